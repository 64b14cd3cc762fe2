"""How many runs a pack should hold, and how many that cannot pack should share a GPU."""

import math
from typing import NamedTuple

from trimsgd.hardware import Hardware
from trimsgd.spec import Traits

_CPU_PACK = 4
_CPU_PACK_BELOW = 5  # a costlier model fills a core's cache on its own
_GPU_PACK = 240
_MNIST_PIXELS = 784
_PROCESS_MEGABYTES = 1500  # on a GPU, a guess: a context, the libraries' kernels and a copy of the data

MOST_SHARERS = 8


class Load(NamedTuple):
    """Of one run: the time of a step relative to `nn2`'s on MNIST, and a generous guess at its GPU memory."""

    cost: float
    megabytes: float


_PAPER = {"nn2": Load(1, 48), "nn3": Load(1.3, 56), "lenet": Load(14, 200)}


def load_of(model: str, traits: Traits, shape: tuple[int, ...], batch_size: int) -> Load:
    """A try-out has counted the arithmetic of any model but the paper's, whose load follows the
    input's size."""
    if traits.cost is None:
        known, scale = _PAPER.get(model, _PAPER["nn2"]), max(1, math.prod(shape) / _MNIST_PIXELS)
    else:
        known, scale = _PAPER["nn2"], traits.cost
    return Load(known.cost * scale, known.megabytes * max(1, scale) * max(1, batch_size / 128))


def pack_size(load: Load, runs: int, hardware: Hardware, workers: int) -> int:
    """For a study of that many runs: fewer than the most where full packs would leave workers idle."""
    share = math.ceil(runs / workers)
    if not hardware.gpu:
        return _CPU_PACK if load.cost < _CPU_PACK_BELOW and share >= 2 * _CPU_PACK else 1
    return min(_GPU_PACK, share, most_that_fit(load, hardware, workers))


def most_that_fit(load: Load, hardware: Hardware, workers: int) -> int:
    """How many runs one worker has room for on its GPU."""
    on_each_card = math.ceil(workers / hardware.count)
    return max(1, int(_usable_megabytes(hardware) / on_each_card / load.megabytes))


def sharers(megabytes: float, hardware: Hardware, cores: int) -> int:
    """How many processes on each GPU train a run of that size each. Every one keeps a core busy."""
    by_memory = int(_usable_megabytes(hardware) / (_PROCESS_MEGABYTES + megabytes))
    return max(1, min(MOST_SHARERS, cores // hardware.count, by_memory))


def _usable_megabytes(hardware: Hardware) -> float:
    return (hardware.free_memory >> 20) * 0.8
