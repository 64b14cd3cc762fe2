"""The measures that a study takes of a trained model, in one call."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from trimsgd.curvature.calls import gradient_of
from trimsgd.curvature.covariance import Covariance
from trimsgd.curvature.landscape import Landscape
from trimsgd.curvature.measures import alignment, sharpness
from trimsgd.errors import InputError

BatchLoss = Callable[[Any], Tensor]
"""params -> the scalar training loss of one mini-batch."""


def diagnose(
    landscape: Landscape, batches: Iterable[BatchLoss], *, seed: int = 0, draws: int = 200, probes: int = 32
) -> dict[str, float]:
    """Expected sharpness and the columns of `Alignment` at the landscape's own parameters.

    H and sharpness are those of the landscape's loss. Σ is the covariance of the gradients of `batches`, so
    it includes whatever they do, such as label noise and trimming. Each is called once, in order, and costs
    one Hessian product and one vector of memory. A few dozen are enough.
    """
    theta = landscape.theta

    def flat(batch: BatchLoss, theta: Tensor) -> Tensor:
        return batch(landscape.unflatten(theta))

    gradients = [gradient_of(partial(flat, batch), theta) for batch in batches]
    if len(gradients) < 2:
        raise InputError(f"The gradient's covariance needs at least 2 mini-batches, not {len(gradients)}.")
    covariance = Covariance.of_sample(torch.stack(gradients))
    generator = torch.Generator(theta.device).manual_seed(seed)
    measured = alignment(landscape.hessian(theta), covariance, generator, probes=probes)
    return sharpness(landscape, theta, generator, draws=draws).named("sharpness") | measured.columns()
