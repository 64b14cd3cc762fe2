"""Whether a module computes nothing but layers that we have fused code for."""

import math
import re
from collections.abc import Iterator, Sequence

import torch
from torch import nn

from trimsgd.train.fused.layers import KERNEL
from trimsgd.train.fused.network import Network

_AS_BUILT = vars(nn.Module()).keys()
_HOOKS = [name for name in _AS_BUILT if "hooks" in name]


class Unfusable(Exception):
    """The message says what stands in the way."""


def network_of(module: nn.Module, shape: Sequence[int]) -> Network:
    """The fused twin of pooled 5×5 convolutions and then dense layers, with ReLU between."""
    lettered = [(_letter(layer), layer) for layer in _layers(module)]
    letters = "".join(letter for letter, _ in lettered)
    flattened = "F*" if len(shape) == 1 else "F+"
    if not re.fullmatch(f"(C(PR|RP))*{flattened}(LR)*L", letters):
        raise Unfusable("its layers are not pooled 5×5 convolutions and dense layers, with ReLU between")
    weighted = [layer for _, layer in lettered if isinstance(layer, nn.Linear | nn.Conv2d)]
    used = [p for layer in weighted for p in (layer.weight, layer.bias)]
    if list(map(id, used)) != list(map(id, module.parameters())) or list(module.buffers()):
        raise Unfusable("it has shared, unused or missing weights")
    for p in module.parameters():
        has_hooks = p._backward_hooks or p._post_accumulate_grad_hooks
        if type(p) is not nn.Parameter or has_hooks or not p.requires_grad or p.dtype != torch.float32:
            raise Unfusable("a parameter is frozen, has a hook or is not in float32")
    sizes = tuple((len(layer.weight), math.prod(layer.weight.shape[1:])) for layer in weighted)
    return Network(letters.count("C"), sizes)


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    overridden = ("forward", "train", "eval", "__call__", "__iter__", "__getattr__", "__getattribute__")
    if all(getattr(type(module), name, None) is getattr(nn.Sequential, name) for name in overridden):
        for child in module:  # type: ignore[attr-defined]
            yield from _layers(child)
    elif type(module) is not nn.Identity:
        yield module
    if any(vars(module)[name] for name in _HOOKS) or "forward" in vars(module):
        raise Unfusable("it has hooks")


def _letter(layer: nn.Module) -> str:
    """A letter for each layer that is exactly of a fused kind."""
    kind = type(layer)
    if kind is nn.Linear:
        return "L"
    if kind is nn.ReLU:
        return "R"
    if kind is nn.Flatten and (layer.start_dim, layer.end_dim) == (1, -1):
        return "F"
    if kind is nn.Conv2d and _has(layer, kernel_size=KERNEL, stride=1, padding=0, dilation=1, groups=1):
        return "C"
    if kind is nn.MaxPool2d and _has(layer, kernel_size=2, stride=2, padding=0, dilation=1, ceil_mode=False):
        return "P"
    raise Unfusable(f"we have no fused code for {kind.__name__}")


def _has(layer: nn.Module, **wanted: int) -> bool:
    return all(getattr(layer, name) in (value, (value, value)) for name, value in wanted.items())
