"""What a user's data must satisfy, whichever form it comes in, and how its parts become a data set.

A dictionary of parts has the keys `train`, `test` and perhaps `validation`.
"""

from collections.abc import Iterable

import numpy as np

from trimsgd.data.catalog import VALIDATION_STRIDE
from trimsgd.data.splits import Dataset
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


def listing(names: Iterable[object]) -> str:
    """The first few names, quoted, for a message."""
    shown = [repr(str(name)[:60]) for name in names]
    return ", ".join(shown[:8]) + (f" and {len(shown) - 8:,} more" if len(shown) > 8 else "")


def number_classes(labels: Parts) -> tuple[Parts, tuple[str, ...]]:
    """Labels from 0 and the classes' names. The training part alone decides which classes there are."""
    found, counts = np.unique(labels["train"], return_counts=True)
    if len(found) < 2:
        raise InputError(f"the training part has a single class, {listing(found)}. It needs at least two.")
    if len(found) > max(20, len(labels["train"]) // 2):
        raise InputError(
            f"{len(labels['train']):,} training examples have {len(found):,} different labels. "
            "These look like continuous targets or identifiers, not classes."
        )
    names = sorted(map(str, found), key=_numbers_first)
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


def assemble(x: Parts, y: Parts, names: tuple[str, ...], notes: list[str]) -> Dataset:
    """The data set that these parts make."""
    train_x, train_y = x["train"], y["train"]
    held = (x["validation"], y["validation"]) if "validation" in x else None
    notes = [*notes, f"Its {len(names):,} classes are {listing(names)}."]
    seen = {hash(example.tobytes()) for example in train_x}
    if repeats := sum(hash(example.tobytes()) in seen for example in x["test"]):
        notes.append(f"{repeats:,} of its {len(x['test']):,} test inputs are also among the training inputs.")
    return Dataset(train_x, train_y, x["test"], y["test"], len(names), held, names, tuple(notes))


def _numbers_first(name: str) -> tuple[float, str]:
    return (float(name) if name.removeprefix("-").isdecimal() else np.inf, name)
