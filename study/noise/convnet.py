"""The 11,330-parameter network of the Fashion-MNIST experiment."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from trimsgd.curvature import Landscape

CLASSES = 10
SHAPES = ((10, 1, 5, 5), (10,), (10, 10, 5, 5), (10,), (50, 160), (50,), (CLASSES, 50), (CLASSES,))
_STD = 0.02


def initial(generator: torch.Generator) -> list[Tensor]:
    """Normal draws, truncated at two standard deviations."""
    return [
        torch.nn.init.trunc_normal_(torch.empty(shape), 0, _STD, -2 * _STD, 2 * _STD, generator)
        for shape in SHAPES
    ]


def logits(params: Sequence[Tensor], images: Tensor) -> Tensor:
    """Of `images` (n, 28, 28) in [-1, 1]."""
    hidden = images[..., None].permute(0, 3, 1, 2)  # channels-last, which halves the time on a CPU
    for weight, bias in (params[0:2], params[2:4]):
        # The bias commutes with the maximum, and there are a quarter as many values after it.
        hidden = (F.max_pool2d(F.conv2d(hidden, weight), 2) + bias[:, None, None]).relu()
    return F.linear(F.linear(hidden.flatten(1), *params[4:6]).relu(), *params[6:8])


def landscape(params: Sequence[Tensor], images: Tensor, labels: Tensor) -> Landscape:
    """The cross-entropy, in pieces that suit the device: a CPU's cache, or all at once on a GPU."""

    def loss(params: Sequence[Tensor], images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits(params, images), labels)

    if params[0].device.type == "cpu":
        return Landscape(params, loss, images, labels, chunk=100, width=1)
    return Landscape(params, loss, images, labels, chunk=2000, width=20)
