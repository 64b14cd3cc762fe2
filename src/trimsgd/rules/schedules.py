"""Schedules: the factors by which η and Q are multiplied as a run goes on."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from trimsgd.errors import InputError

Schedule = Callable[[float], float]


def progress(epoch: int, epochs: int) -> float:
    """θ = e / (E - 1); a run of one epoch stays at 0."""
    return epoch / max(epochs - 1, 1)


def sigmoid(theta: float) -> float:
    """Falls from 1 to 1/100 along s(θ) = 1 / (1 + exp(10(2θ - 1))), rescaled to meet both ends."""
    start, now, end = (1 / (1 + math.exp(10 * (2 * at - 1))) for at in (0, theta, 1))
    return 0.01 + 0.99 * (now - end) / (start - end)


TRIM: Mapping[str, Schedule] = {"constant": lambda theta: 1.0, "linear": lambda theta: theta}
"""Of θ."""

RATE_BY_EPOCH: Mapping[str, Schedule] = {"constant": lambda theta: 1.0, "sigmoid": sigmoid}
"""Of θ."""

RATE_BY_STEP: Mapping[str, Schedule] = {
    "cosine": lambda u: (1 + math.cos(math.pi * u)) / 2,
    "linear": lambda u: 1 - u,
    "wsd": lambda u: min(1, (1 - u) / 0.2),
    "step": lambda u: 1 if u < 1 / 2 else 0.1 if u < 3 / 4 else 0.01,
}
"""Of u, the share of the steps after the warm-up that have been taken. A user's schedule is of this kind."""


def rate_factors(schedule: str | Schedule, warmup: float, epoch: int, epochs: int, steps: int) -> np.ndarray:
    """The factor on η at each of an epoch's `steps`. Step t of the first W is also scaled by (t + 1)/W."""
    total = epochs * steps
    warm = round(warmup * total)
    t = np.arange(epoch * steps, (epoch + 1) * steps)
    if isinstance(schedule, str) and schedule in RATE_BY_EPOCH:
        factors = np.full(steps, RATE_BY_EPOCH[schedule](progress(epoch, epochs)))
    else:
        function = RATE_BY_STEP[schedule] if isinstance(schedule, str) else schedule
        shares = np.maximum(t - warm, 0) / max(total - warm, 1)
        factors = np.array([float(function(u)) for u in shares.tolist()])
    if not (np.isfinite(factors).all() and factors.min() >= 0):
        raise InputError(
            f"`lr_schedule` gave the factor {factors.min():g}. It must be finite and at least 0."
        )
    return factors * np.minimum((t + 1) / max(warm, 1), 1)
