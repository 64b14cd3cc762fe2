"""A run's randomness. Every draw is a function of the seed and the epoch, the same on every device."""

import random
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch

SPARE_NORMALS = 1 << 18


class Purpose(IntEnum):
    """Separates the streams of one seed."""

    WEIGHTS = 0
    BATCHES = 1
    NORMALS = 2
    WINDOWS = 3
    HISTOGRAM = 4
    DIAGNOSTICS = 5
    OWN_CODE = 6


def stream(seed: int, purpose: Purpose, epoch: int = 0) -> np.random.Generator:
    """The generator of one seed for one purpose."""
    return np.random.default_rng([seed, purpose, epoch])


def seed_torch(seed: int, purpose: Purpose, epoch: int = 0) -> None:
    """Seed the global generators, which users' modules and optimizers draw from."""
    number = int(stream(seed, purpose, epoch).integers(2**32))
    torch.manual_seed(number)
    np.random.seed(number)
    random.seed(number)


class Batches(NamedTuple):
    """An epoch's examples, the uniform numbers that P thresholds, and substitute labels: each [steps, B]."""

    order: np.ndarray
    uniforms: np.ndarray
    substitutes: np.ndarray


def batches(generator: np.random.Generator, examples: int, batch_size: int, classes: int) -> Batches:
    """One shuffled pass over the examples, without the last partial batch."""
    shape = (examples // batch_size, batch_size)
    return Batches(
        generator.permutation(examples)[: shape[0] * batch_size].reshape(shape),
        generator.random(shape, dtype=np.float32),
        generator.integers(classes, size=shape),
    )


def normal_pool(seed: int, size: int) -> np.ndarray:
    """Standard normal numbers, from which each step takes `size` in a row: see `normal_windows`."""
    return stream(seed, Purpose.NORMALS).standard_normal(size + SPARE_NORMALS, dtype=np.float32)


def normal_windows(seed: int, epoch: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """For each step, where its normal numbers start in the pool, and their sign.

    Drawing a fresh number per weight would cost more than the rest of the step. A window of the pool is
    exactly N(0, I), and the random sign leaves different steps uncorrelated.
    """
    generator = stream(seed, Purpose.WINDOWS, epoch)
    return generator.integers(SPARE_NORMALS, size=steps), generator.choice([-1.0, 1.0], size=steps)
