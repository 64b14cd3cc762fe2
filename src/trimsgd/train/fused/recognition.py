"""Whether a module computes nothing but layers that we have fused code for."""

import math
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from trimsgd.train import frozen
from trimsgd.train.fused.layers import KERNEL

_RELUS = (functional.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_)
_RESHAPES = (torch.flatten, torch.reshape, Tensor.flatten, Tensor.reshape, Tensor.view, Tensor.contiguous)
_SIZES = (Tensor.size, Tensor.dim, Tensor.__len__, Tensor.shape.__get__, Tensor.ndim.__get__)  # type: ignore[attr-defined]
_CONVOLUTION = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
_POOL = {"kernel_size": 2, "stride": 2, "padding": 0, "dilation": 1, "ceil_mode": False}
_EXAMPLES = 3


def layers_of(module: nn.Module, shape: Sequence[int]) -> tuple[int, tuple[tuple[int, int], ...]]:
    """For pooled 5×5 convolutions and then dense layers, with ReLU between: how many convolutions there are,
    and each layer's (out, in). It goes by the functions that the module calls, whatever its class."""
    frozen.check_parts(module)
    evaluating, training = (_Chain.of(module.train(mode), shape) for mode in (False, True))
    if training.letters != evaluating.letters or not re.fullmatch("(C(PR|RP))*(LR)*L", training.letters):
        raise frozen.obstacle(
            "its layers are not pooled 5×5 convolutions and dense layers, with ReLU between"
        )
    parameters = list(map(id, module.parameters()))
    if any(list(map(id, chain.used)) != parameters for chain in (training, evaluating)) or list(
        module.buffers()
    ):
        raise frozen.obstacle("it has shared, unused or missing weights, or uses them out of order")
    sizes = tuple((len(weight), math.prod(weight.shape[1:])) for weight in training.used[::2])
    return training.letters.count("C"), sizes


class _Chain(TorchFunctionMode):
    """Notes a letter for each call, all of which must take the result of the one before."""

    def __init__(self, x: Tensor) -> None:
        self.last, self.letters = x, ""
        self.used: list[Tensor] = []

    @classmethod
    def of(cls, module: nn.Module, shape: Sequence[int]) -> "_Chain":
        chain = cls(next(module.parameters()).new_zeros(_EXAMPLES, *shape))
        with frozen.stateless(module), torch.enable_grad(), chain:
            outputs = module(chain.last)
        if outputs is not chain.last or chain.is_rerouted():
            raise frozen.obstacle("its model does more than call one layer after another")
        return chain

    def is_rerouted(self) -> bool:
        """Whether the last result is differentiated by anything but PyTorch's own rule."""
        return isinstance(self.last.grad_fn, torch.autograd.function.BackwardCFunction)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in _SIZES:
            return result
        letter = self._letter(function, args, kwargs or {}, result)
        is_rounded = torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda")
        if args[0] is not self.last or self.is_rerouted() or is_rounded or not torch.is_grad_enabled():
            raise frozen.obstacle("its model does more than call one layer after another")
        self.letters, self.last = self.letters + letter, result
        return result

    def _letter(self, function: Any, args: Any, kwargs: dict[str, Any], result: Any) -> str:
        if function in _RELUS:
            return "R"
        if function in _RESHAPES and result.shape in (self.last.shape, self.last.flatten(1).shape):
            return ""
        if function is functional.linear and len(args) == 3 and self.last.ndim == 2:
            self.used += args[1:]
            return "L"
        is_convolution = function is functional.conv2d and len(args) >= 3
        if is_convolution and args[1].shape[2:] == (KERNEL, KERNEL) and _has(_CONVOLUTION, args[3:], kwargs):
            self.used += args[1:3]
            return "C"
        if function is functional.max_pool2d and _has(_POOL, args[1:], kwargs):
            return "P"
        raise frozen.obstacle(f"we have no fused code for `{getattr(function, '__name__', function)}`")


def _has(wanted: dict[str, int], args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    given = dict(zip(wanted, args, strict=False)) | kwargs
    return all(given.get(name) in (None, value, (value, value)) for name, value in wanted.items())
