"""Reading torch Datasets into arrays, once, so that training never calls them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from trimsgd.data.arrays import from_arrays
from trimsgd.data.description import DataSpec
from trimsgd.data.parts import PART_NAMES, Parts, check_size, listing
from trimsgd.data.splits import Dataset
from trimsgd.data.torchvision_sets import read_stored
from trimsgd.errors import InputError

READ_TWICE = 200
"""So many examples of each part are read twice, to see that they do not change."""

_FORM = 'Return a dictionary such as {"train": train_set, "test": test_set}; "validation" is optional.'


def read_parts(returned: object, spec: DataSpec) -> Dataset:
    """The data set that a user's function returned."""
    sets = _by_part(returned)
    check_size(sum(len(examples) * _example(part, examples, 0)[0].nbytes for part, examples in sets.items()))
    x: Parts = {}
    y: Parts = {}
    for part, examples in sets.items():
        _check_repeatable(part, examples)
        x[part], y[part] = read_stored(examples) or _read_each(part, examples)
    return from_arrays(x, y, spec)


def _by_part(returned: object) -> dict[str, Any]:
    if not isinstance(returned, Mapping):
        raise InputError(f"it returned {type(returned).__name__}, which does not name its parts. {_FORM}")
    sets = {PART_NAMES.get(str(name).lower(), ""): examples for name, examples in returned.items()}
    if "" in sets or len(sets) < len(returned) or not {"train", "test"} <= sets.keys():
        raise InputError(f"it returned the parts {listing(returned) or '(none)'}. {_FORM}")
    for part, examples in sets.items():
        if isinstance(examples, torch.utils.data.DataLoader):
            raise InputError(f"its {part} part is a DataLoader. Return the loader's `dataset`.")
        indexed = hasattr(examples, "__len__") and hasattr(examples, "__getitem__")
        if not indexed or isinstance(examples, torch.utils.data.IterableDataset | Mapping):
            kind = type(examples).__name__
            raise InputError(f"its {part} part is {kind}, not a Dataset with a length and numbered examples.")
        if isinstance(examples, tuple) and all(
            isinstance(item, torch.Tensor | np.ndarray) for item in examples
        ):
            raise InputError(
                f"its {part} part is a tuple of arrays. Return `TensorDataset(inputs, targets)`."
            )
        if not len(examples):
            raise InputError(f"the {part} part is empty.")
    return sets


def _check_repeatable(part: str, examples: Any) -> None:
    for index in np.linspace(0, len(examples) - 1, READ_TWICE, dtype=int).tolist():
        first, second = (b"".join(map(np.ndarray.tobytes, _example(part, examples, index))) for _ in range(2))
        if first != second:
            raise InputError(
                f"example {index} of its {part} part differs each time it is read. A data set is read once, "
                "so a random transform would be frozen. Leave it out, and use the setting `augment`: "
                "crop, flip, crop-flip or a function of your own."
            )


def _read_each(part: str, examples: Any) -> tuple[np.ndarray, np.ndarray]:
    first_input, first_target = _example(part, examples, 0)
    check_size(len(examples) * (first_input.nbytes + first_target.nbytes))
    inputs = np.empty((len(examples), *first_input.shape), first_input.dtype)
    targets = []
    for index in range(len(examples)):
        x, y = _example(part, examples, index)
        if (x.shape, x.dtype, y.shape) != (first_input.shape, first_input.dtype, first_target.shape):
            raise InputError(
                f"example {index} of its {part} part is {_describe(x, y)}, but the first is "
                f"{_describe(first_input, first_target)}. Resize, convert or pad all examples alike."
            )
        inputs[index] = x
        targets.append(y.copy())
    return inputs, np.array(targets)


def _example(part: str, examples: Any, index: int) -> tuple[np.ndarray, np.ndarray]:
    pair = examples[index]
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        length = f" of {len(pair)}" if isinstance(pair, tuple | list) else ""
        raise InputError(
            f"example {index} of its {part} part is {type(pair).__name__}{length}, "
            "not a pair (input, target)."
        )
    x, y = _array(pair[0]), _array(pair[1])
    if x is None or y is None:
        kind = type(pair[0] if x is None else pair[1]).__name__
        raise InputError(f"example {index} of its {part} part holds {kind}, not one image, tensor or array.")
    return x, y


def _array(value: object) -> np.ndarray | None:
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    if isinstance(value, Image.Image):
        if value.mode not in ("L", "RGB", "RGBA", "I", "I;16", "F"):
            value = value.convert("L" if value.mode == "1" else "RGB")
        pixels = np.asarray(value)
        return pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)
    try:
        array = np.asarray(value)
    except ValueError:  # a list of things of several shapes
        return None
    return None if array.dtype.hasobject else array


def _describe(x: np.ndarray, y: np.ndarray) -> str:
    return f"{x.dtype} of shape {x.shape} with a target of shape {y.shape}"
