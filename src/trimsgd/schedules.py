"""Schedules: the factor by which η or Q is multiplied at progress θ, from 0 (first epoch) to 1 (last)."""

import math
from collections.abc import Callable, Mapping


def progress(epoch: int, epochs: int) -> float:
    """θ = e / (E - 1); a run of one epoch stays at 0."""
    return epoch / max(epochs - 1, 1)


def sigmoid(theta: float) -> float:
    """Falls from 1 to 1/100 along s(θ) = 1 / (1 + exp(10(2θ - 1))), rescaled to meet both ends."""
    start, now, end = (1 / (1 + math.exp(10 * (2 * at - 1))) for at in (0, theta, 1))
    return 0.01 + 0.99 * (now - end) / (start - end)


SCHEDULES: Mapping[str, Callable[[float], float]] = {
    "constant": lambda theta: 1.0,
    "linear": lambda theta: theta,
    "sigmoid": sigmoid,
}
