"""How well the confidence of logits [R, C, n] matches their accuracy, for R models at once."""

import torch
from torch import Tensor

_CONFIDENCE_BINS = 15
_TEMPERATURES = (0.01, 100.0)


def losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy [R, n], for labels [n] or [R, n]."""
    return -logits.log_softmax(1).gather(1, labels.expand(len(logits), -1)[:, None])[:, 0]


def hits(logits: Tensor, labels: Tensor) -> Tensor:
    """[R, n]: 1 where the most probable class is the label, else 0."""
    return (logits.max(1).indices == labels).float()


def calibration_error(logits: Tensor, labels: Tensor) -> Tensor:
    """The gap between confidence and accuracy in equal bins of confidence, weighted by the bins' sizes."""
    confidence = logits.softmax(1).amax(1).nan_to_num()
    bins = (confidence * _CONFIDENCE_BINS).ceil().long().clamp(1, _CONFIDENCE_BINS) - 1
    gaps = confidence - hits(logits, labels)
    # `scatter_add` would do, but on a GPU timing decides the order of its sums.
    is_in_bin = bins[:, None] == torch.arange(_CONFIDENCE_BINS, device=bins.device)[:, None]
    return (gaps[:, None] * is_in_bin).sum(2).abs().sum(1) / len(labels)


def temperature_scaled(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The mean loss with each half of the examples scored at the other half's best temperature, and the
    geometric mean of the two temperatures."""
    halves = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)).tensor_split(2)
    parts = [(logits[..., half], labels[half]) for half in halves]
    first, second = (_inverse_temperature(*part) for part in parts)
    scaled = [losses(z * beta, y) for (z, y), beta in zip(parts, (second, first), strict=True)]
    return torch.cat(scaled, 1).mean(1), (first * second).rsqrt().flatten()


def _inverse_temperature(logits: Tensor, labels: Tensor) -> Tensor:
    """The loss is convex in β = 1/T. Newton's method finds its minimum, bisecting where it overshoots.

    Without a misclassified example there is no minimum, and β stays 1.
    """
    margins = logits - logits.gather(1, labels.expand(len(logits), 1, -1))
    beta = logits.new_ones(len(logits), 1, 1)
    low, high = (beta / temperature for temperature in reversed(_TEMPERATURES))
    for _ in range(12):
        weighted = (margins * beta).softmax(1) * margins
        means = weighted.sum(1, keepdim=True)
        slope = means.mean(2, keepdim=True)
        curvature = ((weighted * margins).sum(1, keepdim=True) - means**2).mean(2, keepdim=True)
        low, high = torch.where(slope < 0, beta, low), torch.where(slope < 0, high, beta)
        newton = beta - slope / curvature
        beta = torch.where((low <= newton) & (newton <= high), newton, (low * high).sqrt())
    return beta.where(margins.amax((1, 2), keepdim=True) > 0, 1)
