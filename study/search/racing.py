"""Seed racing: after each seed, which trials could still win and so get another."""

import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from importlib import import_module
from statistics import fmean

_FIELD = 0.72  # the k-th seed goes to at most this share of the trials, divided by k
_SMALLEST_FIELD = 3
_RISK = 0.05  # of dropping one of two equal trials in one round; docs/search.md has the rates of whole races


def field_size(trials: int, seed_number: int) -> int:
    """The most trials, of a cell's `trials`, that get a `seed_number`-th seed."""
    if seed_number == 1:
        return trials
    return min(trials, max(_SMALLEST_FIELD, int(_FIELD * trials / seed_number)))


def most_runs(trials: int, seeds: int, once: bool) -> int:
    """The most runs that a race takes, unless all its leaders diverge."""
    if once:
        return trials + field_size(trials, 2) * (seeds - 1)
    return sum(field_size(trials, number) for number in range(1, seeds + 1))


def most_runs_after(had: int, field: int, trials: int, seeds: int) -> int:
    """The most further runs of a race whose `field` has `had` that many seeds."""
    return sum(min(field, field_size(trials, number)) for number in range(had + 1, seeds + 1))


def outlook[Name](
    ranked: Sequence[Name], trials: int, had: int, seeds: int, *, finish_winner: bool
) -> Iterator[tuple[Name, int, int, float]]:
    """If a field that has `had` that many seeds stays so `ranked`: who gets which further seed, counted from
    0, in how large a field, and how doubtful that is, in seeds ahead.

    With `finish_winner` a leader that stays needs all its seeds, so its later ones beat a rival's next.
    """
    doubt_per_rank = 2.5 if finish_winner else 0.1
    for place in range(had, seeds):
        field = ranked[: field_size(trials, place + 1)]
        for rank, name in enumerate(field):
            yield name, place, len(field), place - had + rank * doubt_per_rank


def race[Name](
    field: list[Name],
    objectives: Callable[[Name], Sequence[float]],
    trials: int,
    seeds: int,
    *,
    finish_winner: bool,
    once: bool = False,
) -> Generator[tuple[list[Name], int], None, list[Name]]:
    """Race a `field` that has had one seed. Each round yields who goes on, and how many seeds they need.

    It returns those left at the end: none, if all that led it diverged on a later seed. One that is left
    alone has won, and gets its other seeds only with `finish_winner`. With `once`, trials are dropped only
    after the first seed, and the rest get all their seeds in one round.
    """
    for had in range(1, seeds):
        kept = set(survivors({name: objectives(name)[:had] for name in field}, trials))
        field = [name for name in field if name in kept]
        alone = len(field) == 1
        if alone and not finish_winner:
            break
        needed = seeds if alone or once else had + 1
        yield field, needed
        field = [name for name in field if math.inf not in objectives(name)[:needed]]
        if needed == seeds or not field:
            break
    return field


def survivors[Name](objectives: Mapping[Name, Sequence[float]], trials: int) -> list[Name]:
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


def prepare() -> None:
    """Import what the margin needs, at a time when no worker waits for it."""
    import_module("scipy.special")


def _margin(table: list[Sequence[float]]) -> float:
    """The one-sided confidence bound on a difference of two means, from the trial × seed residuals."""
    from scipy.special import stdtrit  # slow to import, and only races need it

    seeds = len(table[0])
    by_seed = [fmean(column) for column in zip(*table, strict=True)]
    centred = [[value - mean for value, mean in zip(row, by_seed, strict=True)] for row in table]
    squares = 0.0
    for row in centred:
        mean = fmean(row)
        squares += sum((value - mean) * (value - mean) for value in row)
    freedom = (len(table) - 1) * (seeds - 1)
    return float(stdtrit(freedom, 1 - _RISK)) * math.sqrt(2 * squares / freedom / seeds)
