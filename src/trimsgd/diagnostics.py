"""The curvature measures, at the end of one run of a pack."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from trimsgd import draws, scores
from trimsgd.curvature.diagnose import BatchLoss, diagnose
from trimsgd.curvature.landscape import Landscape
from trimsgd.feed import Resident
from trimsgd.loss import example_weights, noise_labels, trim_window
from trimsgd.settings import Run
from trimsgd.step import Net, inputs

_EXAMPLES = 2048
_BATCHES = 64


def measure(
    network: Net, weights: Sequence[Tensor], data: Resident, run: Run, batch_size: int, trim: float
) -> dict[str, float]:
    """H and sharpness are those of the loss on true labels, over a fixed sample of the training set. Σ is
    the covariance of the gradient that the run used in its last epoch, with its noise and that `trim`."""

    def batch_loss(params: Sequence[Tensor], x: Tensor, labels: Tensor) -> Tensor:
        each = _losses(network, params, x, labels, training=True)
        return (each * example_weights(each.detach(), trim_window(trim, batch_size).to(each))).sum()

    def batches() -> Iterator[BatchLoss]:
        for index in range(_BATCHES):
            stream = draws.stream(run.seed, draws.Purpose.DIAGNOSTICS, index + 1)
            order, uniforms, substitutes = data.sample(stream, batch_size)
            labels = noise_labels(data.train_y[order], run.noise, uniforms, substitutes)
            yield partial(batch_loss, x=data.train_x[order], labels=labels)

    draws.seed_torch(run.seed, draws.Purpose.DIAGNOSTICS)
    sample, _, _ = data.sample(draws.stream(0, draws.Purpose.DIAGNOSTICS), _EXAMPLES)
    landscape = Landscape(
        weights, partial(_losses, network), data.train_x[sample], data.train_y[sample], width=1
    )
    return diagnose(landscape, batches(), seed=run.seed)


def try_out(network: Net, weights: Sequence[Tensor], data: Resident) -> None:
    """One Hessian product, which raises if `measure` cannot differentiate the network."""
    landscape = Landscape(weights, partial(_losses, network), data.train_x[:2], data.train_y[:2], width=1)
    landscape.hessian(landscape.theta)(landscape.theta[None])


def _losses(
    network: Net, params: Sequence[Tensor], x: Tensor, labels: Tensor, training: bool = False
) -> Tensor:
    return scores.losses(network.logits(params, inputs(x, torch.float32)[None], training), labels)[0]
