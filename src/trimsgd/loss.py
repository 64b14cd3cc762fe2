"""Label noise and trimming (Nakamura, Sohn, Won and Hong, arXiv 2012.11073)."""

import math

import torch
from torch import Tensor


def noise_labels(labels: Tensor, noise: Tensor | float, uniforms: Tensor, substitutes: Tensor) -> Tensor:
    """Take the substitute wherever the uniform number falls below P."""
    return torch.where(uniforms < noise, substitutes, labels)


def trim_count(trim: float, batch_size: int) -> int:
    """How many losses go from each end: k = floor(Q·B/2 + 1/2), lowered if needed to keep one example."""
    return min(_rounded(trim * batch_size / 2), (batch_size - 1) // 2)


def trim_window(trim: float, batch_size: int, side: str = "both") -> Tensor:
    """By rank of loss, each example's weight in the mean of those kept, or 0.

    The sides `high` and `low` drop floor(Q·B + 1/2) losses from that end alone, and keep at least one.
    """
    if side == "both":
        lowest = highest = trim_count(trim, batch_size)
    else:
        dropped = min(_rounded(trim * batch_size), batch_size - 1)
        lowest, highest = (dropped, 0) if side == "low" else (0, dropped)
    window = torch.zeros(batch_size, dtype=torch.float64)
    window[lowest : batch_size - highest] = 1 / (batch_size - lowest - highest)
    return window


def _rounded(count: float) -> int:
    exact_half = 1e-9  # a product such as 0.29 × 50 lands just below the half that it stands for
    return math.floor(count + 0.5 + exact_half)


def example_weights(losses: Tensor, window: Tensor) -> Tensor:
    """Give each example the window's weight for its rank along the last axis. Ties go by position."""
    return torch.zeros_like(window).scatter(-1, losses.argsort(dim=-1, stable=True), window)


def noised_trimmed_loss(
    logits: Tensor,
    labels: Tensor,
    noise: float = 0.0,
    trim: float = 0.0,
    generator: torch.Generator | None = None,
) -> Tensor:
    """The training loss of Label-Noised Trim-SGD, for logits [B, C] and integer labels [B].

    Each label is replaced, with probability `noise`, by a uniform draw over all C classes. Of the resulting
    cross-entropies, the lowest and the highest `trim`/2 are dropped and the rest averaged. If any of them is
    not finite, dropped or not, neither is the result.
    """
    if not (0 <= noise <= 1 and 0 <= trim < 1):
        raise ValueError(f"Need fractions 0 <= noise <= 1 and 0 <= trim < 1, not {noise=} and {trim=}.")
    if logits.ndim != 2 or labels.shape != logits.shape[:1]:
        raise ValueError(f"Need logits [B, C] and labels [B], not {[*logits.shape]} and {[*labels.shape]}.")
    size, classes = logits.shape
    uniforms = torch.rand(size, generator=generator, device=logits.device)
    substitutes = torch.randint(classes, (size,), generator=generator, device=logits.device)
    noised = noise_labels(labels, noise, uniforms, substitutes)
    precise = logits.to(torch.promote_types(logits.dtype, torch.float32))
    losses = torch.nn.functional.cross_entropy(precise, noised, reduction="none")
    return (losses * example_weights(losses.detach(), trim_window(trim, size).to(losses))).sum()
