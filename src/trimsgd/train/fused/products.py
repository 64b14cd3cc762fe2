"""The matrix product that every layer goes through."""

import torch
from torch import Tensor

from trimsgd.train.fused.operators import opaque

_ONEDNN_FROM = 1 << 20  # multiply-adds; below that, oneDNN's cost per call outweighs its speed
# `torch.mm` sends float32 to MKL. On AMD processors that leaves AVX-512 unused, and so runs at half the speed
# of oneDNN. Without AVX-512 it is the faster of the two.
_PREFER_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def product(left: Tensor, right: Tensor) -> Tensor:
    """[G, M, K] @ [G, K, N], by the fastest route for the device and precision. Not differentiable."""
    large = left.shape[1] * left.shape[2] * right.shape[2] >= _ONEDNN_FROM
    overlapping = len(right) > 1 and right.stride(0) < right.shape[1] * right.shape[2]  # `bmm` would copy it
    if left.device.type == "cpu" and large and (_through_onednn(left) or overlapping):
        return _one_by_one(left, right)
    if len(left) == 1:
        return torch.mm(left[0], right[0])[None]
    return torch.bmm(left, right)


@opaque(torch.Tag.needs_exact_strides, shape_of=torch.bmm)
def _one_by_one(left: Tensor, right: Tensor) -> Tensor:
    if len(left) == 1:
        return _mm(left[0], right[0])[None]
    result = left.new_empty(*left.shape[:2], right.shape[2])
    for a, b, place in zip(left, right, result, strict=True):
        _mm(a, b, place)
    return result


def _through_onednn(left: Tensor) -> bool:
    return _PREFER_ONEDNN and left.dtype == torch.float32


def _mm(a: Tensor, b: Tensor, place: Tensor | None = None) -> Tensor:
    if not _through_onednn(a):
        return torch.mm(a, b, out=place)
    result = torch.ops.mkldnn._linear_pointwise.default(a, b.mT, None, "none", [], "")
    return result if place is None else place.copy_(result)
