"""Random and quasi-random trials.

A setting's draws follow from its name and the stream alone. So every optimizer gets the same ones, and adding
a setting leaves the others' as they were.
"""

import math
import random
from collections.abc import Mapping

from study.space.domains import Domain, Range
from study.store.trials import Settings
from trimsgd.settings import Value
from trimsgd.spec import fingerprint

ZERO_SHARE = 0.15
"""The share of the draws from a range that starts at 0 which are exactly 0."""

_SOBOL_AXES = ("lr", "noise", "trim", "weight_decay", "trim_schedule", "lr_schedule")


def draw(domains: Mapping[str, Domain], count: int, stream: str, *, sobol: bool = False) -> list[Settings]:
    """The first `count` trials of a stream. With `sobol`, the common settings are even jointly too."""
    positions = _sobol(count, stream) if sobol else {}
    for name in domains.keys() - positions.keys():
        positions[name] = _stratified(count, fingerprint(stream, name))
    return [
        {name: value_at(domain, positions[name][index]) for name, domain in domains.items()}
        for index in range(count)
    ]


def value_at(domain: Domain, position: float) -> Value:
    """The value that lies a share `position`, from 0 up to 1, along the domain."""
    if not isinstance(domain, Range):
        return domain[int(position * len(domain))]
    if domain.low == 0:
        position = max(0.0, position - ZERO_SHARE) / (1 - ZERO_SHARE)
    low, high = domain.low, domain.high + (1 if domain.integer else 0)
    value = low * (high / low) ** position if domain.log else low + (high - low) * position
    value = min(value, domain.high)
    return math.floor(value) if domain.integer else value


def _stratified(count: int, seed: str) -> list[float]:
    """Uniform numbers, of which the first 2, 4, 8, ... have one in each half, quarter, eighth, ..."""
    generator = random.Random(seed)
    positions = [generator.random()]
    while len(positions) < count:
        parts = 2 * len(positions)
        taken = {int(position * parts) for position in positions}
        empty = [part for part in range(parts) if part not in taken]
        generator.shuffle(empty)
        positions += [(part + generator.random()) / parts for part in empty]
    return positions


def _sobol(count: int, stream: str) -> dict[str, list[float]]:
    from scipy.stats import qmc  # slow to import

    sequence = qmc.Sobol(len(_SOBOL_AXES), rng=int(fingerprint(stream), 16))
    points = sequence.random_base2(math.ceil(math.log2(count)))
    return dict(zip(_SOBOL_AXES, points.T.tolist(), strict=True))
