"""A run's randomness. Every draw is a function of the seed and the epoch, the same on every device."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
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
    MIXUP = 7
    AUGMENT = 8


def stream(seed: int, purpose: Purpose, epoch: int = 0) -> np.random.Generator:
    """The generator of one seed for one purpose."""
    return np.random.default_rng([seed, purpose, epoch])


def seed_torch(seed: int, purpose: Purpose, epoch: int = 0) -> None:
    """Seed the global generators, which users' modules and optimizers draw from."""
    number = int(stream(seed, purpose, epoch).integers(2**32))
    torch.manual_seed(number)
    np.random.seed(number)
    random.seed(number)


def global_state() -> object:
    """Something that changes whenever one of those generators is drawn from."""
    gpu = torch.cuda.get_rng_state().tolist() if torch.cuda.is_initialized() else None
    of_numpy = pickle.dumps(np.random.get_state())
    return torch.get_rng_state().numpy().tobytes(), gpu, of_numpy, random.getstate()


@contextmanager
def aside() -> Iterator[None]:
    """Leave the global generators as they were, whatever the block draws or seeds."""
    of_numpy, of_python = np.random.get_state(), random.getstate()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        np.random.set_state(of_numpy)
        random.setstate(of_python)


class Batches(NamedTuple):
    """An epoch's examples, the uniform numbers that P thresholds, and substitute labels: each [steps, B]."""

    order: np.ndarray
    uniforms: np.ndarray
    substitutes: np.ndarray


def batches(
    generator: np.random.Generator, examples: int, batch_size: int, classes: int, labels: tuple[int, ...] = ()
) -> Batches:
    """One shuffled pass, without the last partial batch. `labels` is the shape of one example's labels."""
    shape = (examples // batch_size, batch_size)
    return Batches(
        generator.permutation(examples)[: shape[0] * batch_size].reshape(shape),
        generator.random((*shape, *labels), dtype=np.float32),
        generator.integers(classes, size=(*shape, *labels)),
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
