"""The statistics, on plain arrays. docs/report.md says why each is fair."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtr, stdtrit

ALPHA = 0.05
MIN_SEEDS = 3
"""With fewer seeds there is no interval and no test."""

Floats = NDArray[np.float64]


def half_width(values: Floats, picks: int = 1) -> float:
    """Half of Student's 95% interval for the mean; NaN with too few values.

    If these values won among `picks` samples, the interval is wide enough to hold for all of those at once.
    """
    if len(values) < MIN_SEEDS:
        return math.nan
    return float(stdtrit(len(values) - 1, 1 - ALPHA / (2 * picks)) * _standard_error(values))


def paired_p(differences: Floats) -> float:
    """The two-sided p-value of the paired t-test; NaN with too few pairs."""
    if len(differences) < MIN_SEEDS:
        return math.nan
    mean, error = abs(differences.mean()), _standard_error(differences)
    if error == 0:
        return float(mean == 0)
    return float(2 * stdtr(len(differences) - 1, -mean / error))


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


def _standard_error(values: Floats) -> float:
    return float(values.std(ddof=1) / math.sqrt(len(values)))
