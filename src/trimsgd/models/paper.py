"""The three networks of the Trim-SGD paper."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from trimsgd import draws
from trimsgd.errors import InputError


def nn2(shape: Sequence[int], classes: int, width: int = 256) -> nn.Sequential:
    """Two hidden layers."""
    return nn.Sequential(nn.Flatten(), *_dense(math.prod(shape), width, width, classes))


def nn3(shape: Sequence[int], classes: int, width: int = 256) -> nn.Sequential:
    """Three hidden layers."""
    return nn.Sequential(nn.Flatten(), *_dense(math.prod(shape), width, width, width, classes))


def lenet(shape: Sequence[int], classes: int) -> nn.Sequential:
    """Two pooled 5×5 convolutions, and a hidden layer."""
    if len(shape) != 3 or min(shape[1:]) < 16:
        raise InputError(f"lenet needs images of at least 16×16 pixels, not examples of shape {[*shape]}.")
    layers: list[nn.Module] = []
    for channels in (20, 50):
        layers += nn.Conv2d(shape[0], channels, 5), nn.MaxPool2d(2), nn.ReLU()
        shape = (channels, *((side - 4) // 2 for side in shape[1:]))
    return nn.Sequential(*layers, nn.Flatten(), *_dense(math.prod(shape), 500, classes))


@torch.no_grad()
def initialise(module: nn.Module, seed: int) -> None:
    """Uniform within ±1/√inputs, as PyTorch's layers start, but from draws that no release of it changes."""
    generator = draws.stream(seed, draws.Purpose.WEIGHTS)
    for layer in module.children():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            for parameter in layer.parameters():
                uniforms = torch.from_numpy(generator.random(parameter.shape, dtype=np.float32))
                parameter.copy_((uniforms * 2 - 1) / math.sqrt(layer.weight[0].numel()))


def _dense(*widths: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += nn.Linear(inputs, outputs), nn.ReLU()
    return layers[:-1]
