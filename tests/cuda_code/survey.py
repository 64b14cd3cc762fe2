"""Going through a pack's compiled call without values: compiling each kernel, and counting its bytes."""

import math
import re
from functools import partial
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from cuda_code import machine_code, pretence

_NO_TRAFFIC = ("empty", "fill_", "_reinterpret_tensor", "_unsafe_view")


class Launch(NamedTuple):
    name: str
    bytes: int


def launches(training, method):
    """Those of one call of that method of the pack's program. The pack's tensors may be on any device."""
    packed = training.route.packed
    tensors, layout = tree_flatten((packed.state, packed.tables))
    tensors = [torch.empty_like(tensor, device="meta") for tensor in tensors]

    def function(*flat):
        return getattr(packed.program, method)(*tree_unflatten(flat, layout)) or ()

    counter = _Counter()
    _, program = pretence.compile_for_card(function, tensors, lambda kernel: partial(counter.launch, kernel))
    with counter, machine_code.compiling_in_place_of_launching():
        program(*tensors)
    return counter.launches


class _Counter(TorchDispatchMode):
    """Counts each operand and result of a launch once, as if the card's caches served every further read."""

    def __init__(self):
        super().__init__()
        self.launches = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.namespace == "trimsgd":  # its shape function would launch none of its kernels
            result = operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **kwargs)
        else:
            result = operator(*args, **kwargs)
        name = operator.overloadpacket.__name__
        if not (operator.is_view or name.startswith(_NO_TRAFFIC)):
            tensors = [leaf for leaf in tree_leaves((args, result)) if torch.is_tensor(leaf)]
            self.launches.append(Launch(name, sum(map(_bytes, tensors))))
        return result

    def launch(self, kernel, *arguments, stream):
        with _disable_current_modes():
            machine_code.compile_generated(kernel)
        named = dict(zip(kernel.fn.arg_names, arguments, strict=False))
        points = math.prod(value for name, value in named.items() if name.endswith("numel"))
        moved = 0
        for name, tensor in named.items():
            for access in ("load", "store") if torch.is_tensor(tensor) else ():
                count = len(re.findall(rf"tl\.{access}\({name}\b", kernel.fn.src))
                moved += min(_bytes(tensor), count * points * tensor.itemsize)  # a batch, not the data set
        self.launches.append(Launch(kernel.fn.__name__, moved))


def _bytes(tensor):
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return min(tensor.numel(), span) * tensor.itemsize
