"""Which of a trace's products have so many zeros that a CPU is faster without them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node

from trimsgd import draws
from trimsgd.train.traced import images
from trimsgd.train.traced.replay import PRODUCTS

_SMALLEST = 1 << 20  # multiply-adds
_NARROWEST = 32  # numbers that each one that is not zero multiplies


def sparse_nodes(graph: GraphModule, examples: Sequence[Any]) -> dict[Node, int]:
    """Run the graph on these inputs, whose buffers it changes. For each such node, which factor is sparse."""
    census = _Census(graph)
    with draws.aside():
        torch.manual_seed(0)
        census.run(*examples)
    return census.found


class _Census(Interpreter):
    def __init__(self, graph: GraphModule) -> None:
        super().__init__(graph)
        self.found: dict[Node, int] = {}

    def run_node(self, node: Node) -> Any:
        args: Any = self.fetch_args_kwargs_from_env(node)[0]
        if node.target in PRODUCTS and not node.kwargs:
            left, right = args[-2:]
            is_large = left.numel() * right.shape[1] >= _SMALLEST
            # The right one wins, so that a weight's gradient comes out in the layout that its layer reads.
            for side, factor, width in ((0, left, right.shape[1]), (1, right, len(left))):
                if is_large and width >= _NARROWEST and _is_sparse(factor):
                    self.found[node] = side
        is_backward = node.target is torch.ops.aten.convolution_backward.default
        if is_backward and images.is_simple(*args) and _is_sparse(args[0]):
            self.found[node] = 0
        return super().run_node(node)


def _is_sparse(factor: Tensor) -> bool:
    """The faster the dense product is, the fewer numbers may be left. One that is all zeros, as behind a
    layer that starts at 0, will not stay so."""
    if factor.dtype == torch.bfloat16:
        limit = 0.26
    else:
        limit = 0.4 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 0.6
    return 0 < int(factor.count_nonzero()) <= limit * factor.numel()
