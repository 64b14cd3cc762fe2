"""Functions that the compiler calls as they are, where its own code for them would be slower."""

from collections.abc import Callable

import torch
from torch import Tensor

Function = Callable[..., Tensor]

_library = torch.library.Library("trimsgd", "DEF")


def opaque(layout: torch.Tag, shape_of: Function | None = None) -> Callable[[Function], Function]:
    """Register a function as an operator that gets its inputs in `layout`. It is not differentiable.

    `torch.library.custom_op` does the same, but costs every call more and imports the compiler.
    """

    def register(function: Function) -> Function:
        name = function.__name__.lstrip("_")
        _library.define(name + torch.library.infer_schema(function, mutates_args=()), tags=[layout])
        _library.impl(name, function, "CompositeExplicitAutograd")
        _library.impl(name, shape_of or function, "Meta")
        return getattr(torch.ops.trimsgd, name).default

    return register


@opaque(torch.Tag.needs_contiguous_strides)
def stored(tensor: Tensor) -> Tensor:
    """A contiguous copy. The compiler would otherwise compute the values again for each of their readers."""
    return tensor.clone(memory_format=torch.contiguous_format)
