"""The matrix product that every layer goes through."""

import torch
from torch import Tensor

from trimsgd.opaque import opaque

_ONEDNN_FROM = 1 << 20  # multiply-adds; below that, oneDNN's cost per call outweighs its speed


def product(left: Tensor, right: Tensor) -> Tensor:
    """[G, M, K] @ [G, K, N], by the fastest route for the device and precision. Not differentiable."""
    if (
        left.device.type == "cpu"
        and left.dtype == torch.float32
        and left.shape[1] * left.shape[2] * right.shape[2] >= _ONEDNN_FROM
        and torch.backends.mkldnn.is_available()
    ):
        return _onednn_product(left, right)
    if len(left) == 1:
        return torch.mm(left[0], right[0])[None]
    return torch.bmm(left, right)


@opaque(torch.Tag.needs_exact_strides, shape_of=torch.bmm)
def _onednn_product(left: Tensor, right: Tensor) -> Tensor:
    """`torch.mm` sends float32 to MKL, which runs at half the speed of oneDNN on AMD processors."""
    linear = torch.ops.mkldnn._linear_pointwise.default
    parts = [linear(a, b.mT, None, "none", [], "") for a, b in zip(left, right, strict=True)]
    return parts[0][None] if len(parts) == 1 else torch.stack(parts)
