"""The statistics, on plain arrays. docs/report.md says why each is fair."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtr, stdtrit

ALPHA = 0.05
MIN_SEEDS = 3
"""With fewer seeds there is no interval and no test, and fewer searches cannot stand in for seeds."""

MOST_PAIRS = 1000

_SKEW_ALLOWANCE = 18  # calibrated on log-normal noise with σ = 1; tests/simulation.py measures the result
_FOUR_IN_FIVE = 0.84  # the standard normal distribution's 80% quantile
_ROUND_COUNTS = (*range(4, 11), 12, 15, 20, 25, 30, 40, 50, 70, 100, 150, 200, 300, 500, MOST_PAIRS)

Floats = NDArray[np.float64]


def half_width(values: Floats, picks: int = 1) -> float:
    """Half of Student's 95% interval for the mean; NaN with too few values.

    If these values won among `picks` samples, the interval is wide enough to hold for all of those at once.
    """
    if len(values) < MIN_SEEDS:
        return math.nan
    standard_error = float(values.std(ddof=1)) / math.sqrt(len(values))
    return _quantile(len(values), ALPHA / picks) * standard_error


@dataclass(frozen=True)
class Gap:
    """How far one optimizer is ahead of another in `pairs` paired values, of which lower is better.

    An erratic optimizer's few values often miss its rare bad runs, and then look both good and steady. So the
    standard error is widened by `own`, the share of the differences' variance that is the leader's own noise.
    """

    mean: float
    deviation: float
    own: float
    pairs: int

    @classmethod
    def between(cls, leader: Floats, rival: Floats) -> "Gap":
        """The gap between values that are paired by position."""
        differences = rival - leader
        centred = differences - differences.mean()
        squares = float(centred @ centred)
        own = float((leader.mean() - leader) @ centred) / squares if squares else 0.0
        deviation = math.sqrt(squares / max(1, len(differences) - 1))
        return cls(float(differences.mean()), deviation, min(max(own, 0), 1), len(differences))

    def p_value(self) -> float:
        """The two-sided p-value of the paired t-test, with the allowance; NaN with too few pairs."""
        if self.pairs < MIN_SEEDS:
            return math.nan
        return float(2 * stdtr(self.pairs - 1, -self._t(self.pairs)))

    def largest(self, picks: int = 1) -> float:
        """The upper end of the gap's 95% interval, with an allowance for whichever side is more erratic."""
        if self.pairs < MIN_SEEDS:
            return math.nan
        margin = _quantile(self.pairs, ALPHA / picks) * self.deviation / math.sqrt(self.pairs)
        return abs(self.mean) + margin * _widening(max(self.own, 1 - self.own), self.pairs)

    def pairs_needed(self, tests: int) -> float:
        """How many pairs would show a true gap of this size, as one of `tests`, four times in five."""
        if self.pairs < MIN_SEEDS:
            return math.nan
        for pairs in (count for count in _ROUND_COUNTS if count > self.pairs):
            if self._t(pairs) >= _quantile(pairs, ALPHA / tests) + _FOUR_IN_FIVE:
                return pairs
        return math.inf

    def _t(self, pairs: int) -> float:
        if self.mean <= 0:
            return 0.0
        error = self.deviation / math.sqrt(pairs) * _widening(self.own, pairs)
        return self.mean / error if error else math.inf


def _widening(own: float, pairs: int) -> float:
    return math.sqrt(1 + _SKEW_ALLOWANCE * own**2 / math.sqrt(pairs))


def holm(p_values: ArrayLike, family: int) -> Floats:
    """Holm's adjusted p-values, in a `family` of tests of which those not given, or NaN, reject nothing."""
    raw = np.asarray(p_values, dtype=float)
    order = np.argsort(raw)
    adjusted = np.empty_like(raw)
    adjusted[order] = np.maximum.accumulate(raw[order] * (family - np.arange(len(raw))))
    return np.minimum(adjusted, 1.0)


def expected_best(values: ArrayLike) -> Floats:
    """For b = 1..n, the mean over all subsets of b values of the subset's lowest.

    It is infinite as long as some subset holds only infinite values.
    """
    ordered = np.sort(np.asarray(values, dtype=float))
    count = len(ordered)
    higher = np.arange(count - 1, -1, -1)
    chance = np.full(count, 1 / count)  # that each value is the subset's lowest: C(higher, b - 1) / C(n, b)
    curve = np.full(count, np.inf)
    finite = int(np.isfinite(ordered).sum())
    for budget in range(1, count + 1):
        if budget > count - finite:
            curve[budget - 1] = chance[:finite] @ ordered[:finite]
        if budget < count:
            chance *= np.maximum(higher - budget + 1, 0) * (budget + 1) / (budget * (count - budget))
    return curve


def variance_share(values: Floats, groups: NDArray[np.int_], *, sampled: bool) -> float:
    """The share of the variance of `values` that lies between the `groups`, numbered from 0.

    For `sampled` points, unlike a full grid, the share that chance alone would give is taken off.
    """
    centred = values - values.mean()
    sizes = np.bincount(groups)
    if not centred.any() or (sampled and len(sizes) == len(values)):
        return math.nan
    share = (np.bincount(groups, centred) ** 2 / sizes).sum() / (centred @ centred)
    if sampled:
        share = 1 - (1 - share) * (len(values) - 1) / (len(values) - len(sizes))
    return max(float(share), 0.0)


def _quantile(count: int, level: float) -> float:
    """The t that the mean of `count` values exceeds, either way, with the chance `level`."""
    return float(stdtrit(count - 1, 1 - level / 2))
