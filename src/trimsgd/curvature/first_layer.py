"""A faster second derivative for a convolution of the data.

PyTorch's double backward of a convolution always computes the term for its input, even where that is the
data and the term is thrown away. For a small network that is about half of a Hessian product. A matrix
product with the image's patches gives the same values without the waste.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    wasteful = weight.requires_grad and not input.requires_grad
    if not wasteful or groups != 1 or input.dim() != 4 or isinstance(padding, str):
        return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)
    patches = F.unfold(input, weight.shape[2:], dilation, padding, stride)
    reach = _pair(dilation)[0] * (weight.shape[2] - 1) + 1
    height = (input.shape[2] + 2 * _pair(padding)[0] - reach) // _pair(stride)[0] + 1
    output = torch.bmm(weight.flatten(1).expand(len(input), -1, -1), patches).unflatten(2, (height, -1))
    return output if bias is None else output + bias[:, None, None]


class PatchProducts(TorchFunctionMode):
    """Within this context, a `conv2d` of constant images with trainable weights is a matrix product."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return (_conv2d if func is torch.conv2d else func)(*args, **kwargs or {})
