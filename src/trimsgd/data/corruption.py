"""Making a share of a data set's training labels wrong, once and for every run alike."""

from dataclasses import replace
from pathlib import Path
from tokenize import TokenError

import numpy as np

from trimsgd.data.description import DataSpec
from trimsgd.data.parts import listing
from trimsgd.data.splits import Dataset
from trimsgd.errors import InputError

_SEED = 2012_11073


def corrupt(dataset: Dataset, spec: DataSpec) -> Dataset:
    """The data set with the wrong training labels that `spec` asks for."""
    if spec.label_file:
        labels = _from_file(Path(spec.label_file), dataset)
    else:
        labels = _drawn(dataset.train_y, dataset.classes, spec.corrupt, spec.corruption)
    wrong = labels != dataset.train_y
    if dataset.validation:
        validation = "Its own validation labels are left as they are."
    elif spec.clean_validation:
        validation = "Validation is scored on the true labels."
    else:
        validation = "The validation labels cut from them are wrong as often."
    note = f"{wrong.sum():,} of its {wrong.size:,} training labels ({wrong.mean():.1%}) are wrong."
    corrupted = replace(dataset, corrupted_y=labels, clean_validation=spec.clean_validation)
    return corrupted.remarking([f"{note} {validation}"], [])


def _drawn(true: np.ndarray, classes: int, share: float, kind: str) -> np.ndarray:
    """A larger share keeps the wrong labels of a smaller one, so that the two can be compared."""
    random = np.random.RandomState(_SEED)  # its numbers are the same in every NumPy version
    chosen = random.permutation(true.size).reshape(true.shape) < round(share * true.size)
    steps = 1 if kind == "pair" else random.randint(1, classes, true.shape, np.int64)
    return np.where(chosen, (true + steps) % classes, true)


def _from_file(path: Path, dataset: Dataset) -> np.ndarray:
    """The file names each class as the data set does."""
    try:
        given = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, TokenError):
        raise InputError(
            f"{path} is not a whole, plain array, and pickled data is never loaded. Save one label for each "
            "training example with `numpy.save`: for CIFAR-10N, one entry of its dictionary."
        ) from None
    true = dataset.train_y
    if given.shape not in (true.shape, (*true.shape, 1)):
        raise InputError(
            f"{path} has labels of shape {given.shape}, but the training labels have {true.shape}. "
            "Give one for each training example, in their order."
        )
    names = dataset.class_names or tuple(map(str, range(dataset.classes)))
    numbers = {name: number for number, name in enumerate(names)}
    present, where = np.unique(given, return_inverse=True)
    written = [_name(label) for label in present.tolist()]
    if unknown := [name for name in written if name not in numbers]:
        raise InputError(f"{path} has the labels {listing(unknown)}, but the classes are {listing(names)}.")
    return np.array([numbers[name] for name in written], np.int64)[where].reshape(true.shape)


def _name(label: object) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace").strip()
    if isinstance(label, bool) or (isinstance(label, float) and label.is_integer()):
        return str(int(label))
    return str(label).strip()
