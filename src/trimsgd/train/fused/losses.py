"""The built-in tasks' losses for packs, each with its gradient. Outputs are [R, C, B]."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from trimsgd.train.epochs import partners

Loss = Callable[[Tensor, Tensor, Tensor | None, Tensor | None], tuple[Tensor, Tensor]]
"""From outputs, targets, and each run's mixup λ and smoothing: the losses [R, B], and their gradients."""


def cross_entropy(
    logits: Tensor, labels: Tensor, mix: Tensor | None, smoothing: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Against a distribution over the classes, which mixup and smoothing spread."""
    log_p, classes = logits.log_softmax(1), logits.shape[1]
    wanted = (labels[:, None] == torch.arange(classes, device=logits.device)[:, None]).float()
    if mix is not None:
        wanted = partners(wanted, 2).lerp(wanted, mix[:, None, None])
    if smoothing is not None:
        wanted = wanted + smoothing[:, None, None] * (1 / classes - wanted)
    return -torch.where(wanted > 0, wanted * log_p, 0).sum(1), log_p.exp() - wanted


def squared_error(
    outputs: Tensor, targets: Tensor, mix: Tensor | None, smoothing: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The mean over each example's targets."""
    errors = outputs - targets.mT
    squares = errors.square()
    if mix is not None:
        others, share = outputs - partners(targets.mT, 2), mix[:, None, None]
        errors, squares = others.lerp(errors, share), others.square().lerp(squares, share)
    return squares.mean(1), errors * (2 / outputs.shape[1])


LOSSES: Mapping[str, Loss] = {"classification": cross_entropy, "regression": squared_error}
