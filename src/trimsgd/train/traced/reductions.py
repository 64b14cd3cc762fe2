"""Sums, batch norm and softmax in forms that compile to faster code on a CPU than PyTorch's own do."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from trimsgd.train.fused.operators import stored

_ROWS_AT_ONCE = 64


def column_sums(values: Tensor) -> Tensor:
    """Of [..., columns] over all other axes, in float32. The compiler goes down one column after another,
    so we give it blocks of rows that stay in the first cache."""
    rows = values.numel() // values.shape[-1]
    blocks = values.reshape(-1, math.gcd(rows, _ROWS_AT_ONCE), values.shape[-1])
    return stored(blocks.sum(1, dtype=torch.float32)).sum(0)


def is_tall_sum(values: Tensor, axes: Sequence[int] | None = None, keepdim: bool = False) -> bool:
    """Whether these arguments of `aten.sum` ask for a bias's gradient over many rows."""
    is_tall = values.ndim == 2 and len(values) >= 16 * _ROWS_AT_ONCE and values.is_floating_point()
    return is_tall and values.dtype != torch.float64 and axes == [0] and keepdim


def is_plain_norm(x: Tensor, weight: Tensor | None) -> bool:
    """Whether `batch_norm` and its backward pass can stand in for PyTorch's."""
    return x.ndim == 4 and x.dtype == torch.float32 and weight is not None


def batch_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    is_training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """`aten.native_batch_norm`. The compiler's own would take each channel's root anew for every pixel."""
    x = x.permute(0, 2, 3, 1)
    if is_training:
        count = x.numel() // x.shape[-1]
        mean = stored(column_sums(x) / count)
        variance = column_sums((x - mean).square()) / count
        if running_mean is not None and running_variance is not None:
            running_mean.copy_(running_mean.lerp(mean, momentum))
            running_variance.copy_(running_variance.lerp(variance * (count / (count - 1)), momentum))
    else:
        assert running_mean is not None and running_variance is not None
        mean, variance = running_mean, running_variance
    inverse_deviation = (variance + eps).rsqrt()
    y = (x - mean) * stored(inverse_deviation * weight)
    y = y if bias is None else y + bias
    return y.permute(0, 3, 1, 2), mean, inverse_deviation


def batch_norm_backward(
    dy: Tensor, x: Tensor, weight: Tensor, mean: Tensor, inverse_deviation: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of its input, weight and bias, in training."""
    dy, centred = dy.permute(0, 2, 3, 1), x.permute(0, 2, 3, 1) - mean
    count = x.numel() // x.shape[1]
    d_bias, d_weight = column_sums(dy), column_sums(dy * centred) * inverse_deviation
    of_channels = [d_bias / count, d_weight * inverse_deviation / count, inverse_deviation * weight]
    shift, slope, scale = stored(torch.stack(of_channels))
    dx = (dy - shift - centred * slope) * scale
    return dx.permute(0, 3, 1, 2), d_weight, d_bias


def safe_softmax(scores: Tensor, axis: int) -> Tensor:
    """`aten._safe_softmax`: a row that is all -inf gives zeros. Any other row's sum is at least 1."""
    wide = scores.to(torch.promote_types(scores.dtype, torch.float32))
    highest = wide.amax(axis, keepdim=True).clamp(min=torch.finfo(wide.dtype).min)
    powers = (wide - highest).exp()
    return (powers * powers.sum(axis, keepdim=True).clamp(min=1).reciprocal()).to(scores.dtype)
