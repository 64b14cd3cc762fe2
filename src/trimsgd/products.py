"""The matrix product that every layer goes through, and a way to make the compiler store a tensor."""

import torch
from torch import Tensor

_ONEDNN_FROM = 1 << 20  # multiply-adds; below that, oneDNN's cost per call outweighs its speed


def product(left: Tensor, right: Tensor) -> Tensor:
    """[G, M, K] @ [G, K, N], by the fastest route for the device and precision. Not differentiable."""
    if (
        left.device.type == "cpu"
        and left.dtype == torch.float32
        and left.shape[1] * left.shape[2] * right.shape[2] >= _ONEDNN_FROM
        and torch.backends.mkldnn.is_available()
    ):
        return torch.ops.trimsgd.onednn_product(left, right)
    if len(left) == 1:
        return torch.mm(left[0], right[0])[None]
    return torch.bmm(left, right)


def stored(tensor: Tensor) -> Tensor:
    """A contiguous copy. The compiler would otherwise compute the values again for each of their readers."""
    return torch.ops.trimsgd.stored(tensor)


def _onednn_product(left: Tensor, right: Tensor) -> Tensor:
    """`torch.mm` sends float32 to MKL, which runs at half the speed of oneDNN on AMD processors."""
    linear = torch.ops.mkldnn._linear_pointwise.default
    parts = [linear(a, b.mT, None, "none", [], "") for a, b in zip(left, right, strict=True)]
    return parts[0][None] if len(parts) == 1 else torch.stack(parts)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


_library = torch.library.Library("trimsgd", "DEF")
_library.define("onednn_product(Tensor left, Tensor right) -> Tensor", tags=[torch.Tag.needs_exact_strides])
_library.impl("onednn_product", _onednn_product, "CPU")
_library.impl("onednn_product", torch.bmm, "Meta")
_library.define("stored(Tensor tensor) -> Tensor", tags=[torch.Tag.needs_contiguous_strides])
_library.impl("stored", _copy, "CompositeExplicitAutograd")
