"""A table's target columns: which rows have a target, and the classes or numbers in them."""

import numpy as np

from trimsgd.data.parts import class_order, listing
from trimsgd.data.tables.kinds import Categories, no_number, no_value
from trimsgd.data.tables.recognising import Recogniser
from trimsgd.data.tables.sheet import Column

MOST_NUMBERED_CLASSES = 20
"""With more distinct whole numbers, a target could as well be a quantity."""


def lacks_target(column: Column, task: str) -> np.ndarray:
    """Which rows have no target. A word such as None is a class among words, and a gap among numbers."""
    gaps = no_number(column.texts)
    if task == "classification" and not all(text[-1].isdigit() for text in column.texts[~gaps]):
        gaps = no_value(column.texts)
    return gaps[column.codes]


def read_quantities(columns: list[Column], recogniser: Recogniser) -> np.ndarray:
    """[N, K] numbers, in the file's units."""
    advice = "Correct or empty the cell. If the column holds classes, set `task: classification`."
    read = [
        recogniser.numbers(column).read(column, recogniser.numerals[column], advice) for column in columns
    ]
    return np.column_stack(read)


def read_classes(column: Column, recogniser: Recogniser, stated: bool) -> tuple[np.ndarray, tuple[str, ...]]:
    """Labels from 0, and the classes' names. Unless the task was `stated`, numbers must look like classes."""
    categories = Categories.of(column)
    numerals, counts = recogniser.numerals[column], column.counts()
    if not stated and 2 * counts[numerals.valid].sum() > counts.sum():
        values = np.fmin(np.abs(numerals.point), np.abs(numerals.comma))
        fractions = numerals.valid & (values != np.rint(values))
        if fractions.any() or len(categories.names) > MOST_NUMBERED_CLASSES:
            column.refuse(
                fractions if fractions.any() else numerals.valid,
                f"is one of {len(categories.names):,} different values. Set `task: regression` to predict "
                "the quantity, or `task: classification` if each value is a class.",
            )
    names = tuple(sorted(categories.names, key=class_order))
    labels = Categories(names).read(column).astype(np.int64)
    lone = np.zeros(len(column.texts), bool)
    lone[column.codes] = np.bincount(labels)[labels] == 1
    if lone.any():
        column.refuse(lone, f"is the only row of its class, among {listing(names)}. Correct or delete it.")
    if len(names) == 1:
        column.refuse(~lone, "is the only class. It takes at least two.")
    return labels, names


def spelling_cautions(names: tuple[str, ...]) -> list[str]:
    """A sentence on classes that may be one class, typed in two ways."""
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(name.casefold(), []).append(name)
    alike = [name for group in spellings.values() if len(group) > 1 for name in group]
    return (
        [f"The classes {listing(alike)} differ only in letter case, and count as different."] if alike else []
    )
