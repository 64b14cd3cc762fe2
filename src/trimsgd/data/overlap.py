"""Inputs that occur in two parts of a data set, where they make a held-out score too good."""

import math
from collections.abc import Iterator

import numpy as np

from trimsgd.data.splits import Dataset
from trimsgd.errors import InputError

STRAY_SHARE = 0.1
STRAY_COUNT = 2
"""Up to this share of a part's distinct inputs, or this many, may also be in another part."""

_SAMPLED_VALUES = 2**24


def check(dataset: Dataset) -> None:
    """Refuse parts that share far more inputs than stray duplicates, or chance, would explain."""
    for (name, x), (other_name, other) in _given_pairs(dataset):
        if len(x) > len(other):
            name, x, other_name, other = other_name, other, name, x
        prints, other_prints = _fingerprints(x), _fingerprints(other)
        distinct = np.unique(prints)
        shared = np.count_nonzero(np.isin(distinct, other_prints))
        allowed = max(STRAY_COUNT, STRAY_SHARE * len(distinct))
        if shared <= allowed:
            continue
        if _repeat_by_chance(other, other_prints) and not np.array_equal(prints, other_prints):
            allowed += _share_with_a_twin(other_prints) * len(distinct) + 2 * math.sqrt(len(distinct))
        if shared > allowed:
            count = np.count_nonzero(np.isin(prints, other_prints))
            raise InputError(
                f"its {name} and {other_name} parts overlap: {count:,} of the {len(x):,} {name} inputs are "
                f"also among the {other_name} inputs, so a held-out score would mean little. Keep each "
                "example once, in one part. Without a validation part, one is cut from training."
            )


def describe(dataset: Dataset) -> list[str]:
    """A sentence for each two parts that share an input."""
    found = [
        (name, other_name, np.isin(_fingerprints(x), _fingerprints(other)))
        for (name, x), (other_name, other) in _given_pairs(dataset)
    ]
    if not dataset.validation:
        prints, cut = _fingerprints(dataset.train_x), dataset.validation_cut()
        found.append(("validation", "training", np.isin(prints[cut], prints[~cut])))
    return [
        f"{shared.sum():,} of its {len(shared):,} {name} inputs are also among the {other_name} inputs."
        for name, other_name, shared in found
        if shared.any()
    ]


def originals(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each example, the index of the one that it is a copy of, or else its own.

    Equal examples are no copies where chance explains them, or where they are a common case, such as a row of
    zeros.
    """
    prints = _fingerprints(x)
    own = np.arange(len(x))
    if _repeat_by_chance(x, prints):
        return own
    examples = prints ^ _fingerprints(y.reshape(len(y), -1))
    _, first, group, counts = np.unique(examples, return_index=True, return_inverse=True, return_counts=True)
    return np.where(counts[group] <= max(10, len(x) // 100), first[group], own)


def _given_pairs(dataset: Dataset) -> Iterator[tuple[tuple[str, np.ndarray], tuple[str, np.ndarray]]]:
    training, test = ("training", dataset.train_x), ("test", dataset.test_x)
    if dataset.validation:
        validation = ("validation", dataset.validation[0])
        yield validation, test
        yield validation, training
    yield test, training


def _fingerprints(x: np.ndarray) -> np.ndarray:
    return np.fromiter((hash(example.tobytes()) for example in x), np.int64, len(x))


def _share_with_a_twin(prints: np.ndarray) -> float:
    """Which is also how often a fresh example would equal one of these (Good and Turing's estimate)."""
    _, counts = np.unique(prints, return_counts=True)
    return counts[counts > 1].sum() / len(prints)


def _repeat_by_chance(x: np.ndarray, prints: np.ndarray) -> bool:
    """Whether there are so few possible inputs, as with some yes-or-no columns, that examples coincide."""
    if len(np.unique(prints)) <= len(x) / 10:
        return True
    rows = np.random.RandomState(0).permutation(len(x))[: max(2, _SAMPLED_VALUES // x[0].size)]
    sample = x[rows].reshape(len(rows), -1)
    agreements = np.count_nonzero(sample[1:] == sample[:-1], axis=0)
    chance_of_a_pair = np.prod((agreements + 1) / len(rows))
    return bool(len(x) * chance_of_a_pair > STRAY_SHARE / 10)
