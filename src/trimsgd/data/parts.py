"""What all forms of a user's data share: the names of its parts, the limit on its size, and its classes.

A dictionary of parts has the keys `train`, `test` and perhaps `validation`.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from trimsgd.data.catalog import VALIDATION_STRIDE
from trimsgd.errors import InputError

Parts = dict[str, np.ndarray]

PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}

MAX_BYTES = 2 * 2**30
"""The most that a user's data set may take in memory."""


def check_size(size: int) -> None:
    """Refuse a data set that would take `size` bytes, if that is too much."""
    if size > MAX_BYTES:
        raise InputError(
            f"it would take {size / 2**30:,.2f} GiB in memory, and the limit is {MAX_BYTES / 2**30:g} GiB. "
            "Use fewer or smaller examples."
        )


def check_file_size(path: Path, limit: int) -> None:
    """Refuse a file of more than `limit` bytes, and anything whose size is unknown, such as a pipe."""
    size = path.stat().st_size
    if not path.is_file():
        raise InputError("this is not a plain file.")
    if size > limit:
        raise InputError(
            f"it has {size / 2**20:,.1f} MiB, and the limit is {limit >> 20} MiB. Use a part of it."
        )


def check_varied(targets: np.ndarray) -> None:
    """Refuse [N, K] regression targets that cannot be standardised."""
    if (constant := targets.min(axis=0) == targets.max(axis=0)).any():
        value = targets[0, constant.argmax()]
        raise InputError(f"a target is {value:g} in all training examples, so there is nothing to predict.")


def listing(names: Iterable[object], most: int = 8) -> str:
    """The first few names, quoted, for a message."""
    every = list(names)
    shown = ", ".join(repr(str(name)[:60]) for name in every[:most])
    return shown + (f" and {len(every) - most:,} more" if len(every) > most else "")


def are_whole(array: np.ndarray) -> bool:
    if array.dtype.kind != "f":
        return True
    return all(np.array_equal(rows, np.rint(rows)) for rows in np.array_split(array, 1 + array.size // 2**20))


def describe_values(x: np.ndarray) -> str:
    return f"{'whole numbers' if are_whole(x) else 'values'} from {float(x.min()):g} to {float(x.max()):g}"


def describe_classes(names: tuple[str, ...]) -> str:
    return f"Its {len(names):,} classes are {listing(names)}."


def class_order(name: str) -> tuple[float, str]:
    """Whole numbers by value, then all other names."""
    return (float(name) if name.removeprefix("-").isdecimal() else np.inf, name)


def number_classes(labels: Parts) -> tuple[Parts, tuple[str, ...]]:
    """Labels from 0 and the classes' names. The training part alone decides which classes there are."""
    found, counts = np.unique(labels["train"], return_counts=True)
    if len(found) < 2:
        raise InputError(f"the training part has a single class, {listing(found)}. It needs at least two.")
    if len(found) > max(20, len(labels["train"]) // 2):
        raise InputError(
            f"{len(labels['train']):,} training examples have {len(found):,} different labels. "
            "These look like identifiers or continuous targets. For the latter, set `task: regression`."
        )
    names = sorted(map(str, found), key=class_order)
    numbers = {name: number for number, name in enumerate(names)}
    numbered = {}
    for part, given in labels.items():
        present, where = np.unique(given, return_inverse=True)
        if missing := [name for name in present if str(name) not in numbers]:
            raise InputError(
                f"the {part} part has classes that are missing from training: {listing(missing)}. "
                f"Training has {listing(names)}."
            )
        numbered[part] = np.array([numbers[str(name)] for name in present], np.int64)[where]
    if "validation" not in labels and (counts.sum() < VALIDATION_STRIDE or counts.min() < 2):
        raise InputError(
            f"it is too small to split. Holding out a validation part takes {VALIDATION_STRIDE} training "
            f"examples, and 2 of each class. There are {counts.sum():,}, "
            f"with {counts.min()} of class {listing([found[counts.argmin()]])}."
        )
    return numbered, tuple(names)
