"""Seed racing: after each seed, which trials could still win and so get another."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TypeVar

Name = TypeVar("Name")

_FIELD = 0.72  # the k-th seed goes to at most this share of the trials, divided by k
_SMALLEST_FIELD = 3
_RISK = 0.05


def field_size(trials: int, seed_number: int) -> int:
    """The most trials, of a cell's `trials`, that get a `seed_number`-th seed."""
    if seed_number == 1:
        return trials
    return min(trials, max(_SMALLEST_FIELD, int(_FIELD * trials / seed_number)))


def most_runs(trials: int, seeds: int) -> int:
    """The most runs that a race takes, unless all its leaders diverge."""
    return sum(field_size(trials, number) for number in range(1, seeds + 1))


def survivors(objectives: Mapping[Name, Sequence[float]], trials: int) -> list[Name]:
    """Those that get another seed, best first, given each one's finite objectives on the same seeds.

    A trial is dropped when its mean trails the leader's by more than paired seed noise explains, or when
    the field is full.
    """
    seeds = len(next(iter(objectives.values())))
    means = {name: fmean(values) for name, values in objectives.items()}
    ranked = sorted(means, key=means.__getitem__)[: field_size(trials, seeds + 1)]
    if seeds == 1 or len(objectives) == 1:
        return ranked
    margin = _margin(list(objectives.values()))
    return [name for name in ranked if means[name] - means[ranked[0]] <= margin]


def _margin(table: list[Sequence[float]]) -> float:
    """The one-sided confidence bound on a difference of two means, from the trial × seed residuals."""
    from scipy.special import stdtrit  # slow to import, and only races need it

    seeds = len(table[0])
    by_seed = [fmean(column) for column in zip(*table, strict=True)]
    centred = [[value - mean for value, mean in zip(row, by_seed, strict=True)] for row in table]
    squares = sum(
        (value - mean) * (value - mean) for row in centred for mean in [fmean(row)] for value in row
    )
    freedom = (len(table) - 1) * (seeds - 1)
    return float(stdtrit(freedom, 1 - _RISK)) * math.sqrt(2 * squares / freedom / seeds)
