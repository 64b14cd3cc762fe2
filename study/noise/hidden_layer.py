"""One hidden layer with fixed output weights: Tr(HΣ) against its isotropic equivalent during training."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from study.noise.options import HiddenLayer
from study.noise.seeding import stream
from trimsgd.curvature import Covariance, Landscape, alignment

POINTS = 1000
_CLIP = 1e-3


def outputs(params: Sequence[Tensor], inputs: Tensor) -> Tensor:
    """The first half of the units counts +1 and the second -1."""
    plus, minus = torch.nn.functional.linear(inputs, *params).relu().chunk(2, -1)
    return (plus.sum(-1) - minus.sum(-1)).clamp(_CLIP, 1 - _CLIP)


def _losses(params: Sequence[Tensor], inputs: Tensor, labels: Tensor) -> Tensor:
    return (outputs(params, inputs) - labels).square()


def rate_factor(done: int, rounds: int) -> float:
    """1 for the first 21 rounds of 31, or that share of another count, and then falling linearly to 0."""
    return min(1.0, (rounds - done) / (rounds - round(rounds * 21 / 31) + 1))


def rows(width: int, settings: HiddenLayer) -> Iterator[dict[str, Any]]:
    """Train with full-batch Adam, and yield the measures after each round."""
    inputs = torch.rand(POINTS, 2, generator=stream("cpu", settings.seed, "points")) * 4 - 2
    labels = (inputs[:, 0] >= inputs[:, 1]).float()
    generator, bound = stream("cpu", settings.seed, width), 2**-0.5  # torch.nn.Linear's, for two inputs
    params = [
        torch.empty(shape).uniform_(-bound, bound, generator=generator) for shape in ((width, 2), width)
    ]
    landscape = Landscape(params, _losses, inputs, labels, chunk=250)
    theta = landscape.theta.clone()
    adam = torch.optim.Adam([theta])
    for done in range(settings.rounds):
        adam.param_groups[0]["lr"] = settings.lr * rate_factor(done, settings.rounds)
        for _ in range(settings.round_steps):
            theta.grad = landscape.gradient(theta)
            adam.step()
        gradients = landscape.batch_gradients(theta, landscape.shuffled_pass(settings.batch_size, generator))
        measured = alignment(
            landscape.hessian(theta), Covariance.of_pass(gradients), generator, probes=settings.probes
        )
        yield {
            "width": width,
            "round": done + 1,
            "train_loss": float(landscape.value(theta)),
        } | measured.columns()
