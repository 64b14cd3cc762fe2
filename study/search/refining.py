"""The values that refining tries next on one setting: past an edge, or between two neighbours."""

import math
from collections.abc import Iterable

from trimsgd.settings import Number

RATE_STEP = 10
"""The factor between the first rates that are tried where a space gives none, and the longest step."""

_SHORTEST_STEP = 2


def first_rates(start: float) -> list[float]:
    """Where the search for a rate begins."""
    return [float(f"{start * factor:.6g}") for factor in (1, RATE_STEP, 1 / RATE_STEP)]


def neighbours(best: float, tried: Iterable[float]) -> tuple[float | None, float | None]:
    """The nearest tried values below and above `best`."""
    values = list(tried)
    below = max((value for value in values if value < best), default=None)
    above = min((value for value in values if value > best), default=None)
    return below, above


def past_edge(best: float, tried: Iterable[float], bounds: Number) -> list[float]:
    """A step beyond `best` on each side where nothing has been tried and the setting can go further.

    No step ends at 0, which would switch off what the space asked for.
    """
    below, above = neighbours(best, tried)
    steps = []
    if below is None and best > bounds.low:
        steps.append(_step(best, above, bounds.low, upwards=False))
    if above is None and best < bounds.high:
        steps.append(_step(best, below, bounds.high, upwards=True))
    return steps


def between(best: float, tried: Iterable[float], wider_than: float | None = None) -> list[float]:
    """The middles of the steps on both sides of `best`: all, or those of a factor above `wider_than`."""
    middles = []
    for other in neighbours(best, tried):
        if other is None:
            continue
        low, high = sorted((best, other))
        if wider_than is None or high > wider_than * low:
            middle = math.sqrt(low * high) if low > 0 else (low + high) / 2
            middles.append(_rounded(middle, near=low))
    return middles


def _step(edge: float, inner: float | None, bound: float, *, upwards: bool) -> float:
    """As far beyond `edge` as `inner` lies before it, but no more than half the way to the `bound`."""
    if inner is not None and min(edge, inner) <= 0:
        value = edge + (edge - inner)
    else:
        factor = max(edge / inner, inner / edge) if inner else _SHORTEST_STEP
        factor = min(max(factor, _SHORTEST_STEP), RATE_STEP)
        value = edge * factor if upwards else edge / factor
    if value >= bound if upwards else value <= bound:
        value = (edge + bound) / 2
    return _rounded(value, near=edge)


def _rounded(value: float, near: float) -> float:
    """`value` in few digits: it moves by little of its own size, and of its distance from `near`."""
    slack = 0.05 * min(abs(value), abs(value - near))
    candidates = (float(f"{value:.{digits}g}") for digits in range(2, 18))
    return next(candidate for candidate in candidates if abs(candidate - value) <= slack)
