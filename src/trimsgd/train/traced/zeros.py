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
    """For each such node, which factor is sparse. It runs the graph on these inputs, which begin with the
    list of weights, and changes their buffers."""
    census = _Census(graph, len(examples[0]))
    with draws.aside():
        torch.manual_seed(0)
        census.run(*examples)
    return census.found


class _Census(Interpreter):
    def __init__(self, graph: GraphModule, weights: int) -> None:
        super().__init__(graph)
        self._from_weights = set(graph.graph.find_nodes(op="placeholder")[:weights])
        self.found: dict[Node, int] = {}

    def run_node(self, node: Node) -> Any:
        args: Any = self.fetch_args_kwargs_from_env(node)[0]
        if self._from_weights.intersection(node.all_input_nodes):
            self._from_weights.add(node)
        if node.target in PRODUCTS and not node.kwargs:
            left, right = args[-2:]
            is_large = left.numel() * right.shape[1] >= _SMALLEST
            # The right one wins, so that a weight's gradient comes out in the layout that its layer reads.
            for side, factor, width in ((0, left, right.shape[1]), (1, right, len(left))):
                is_shared = node.args[-2:][side] not in self._from_weights
                if is_large and width >= _NARROWEST and _is_sparse(factor, is_shared):
                    self.found[node] = side
        is_backward = node.target is torch.ops.aten.convolution_backward.default
        if is_backward and images.is_simple(*args) and _is_sparse(args[0], is_shared=False):
            self.found[node] = 0
        return super().run_node(node)


def _is_sparse(factor: Tensor, is_shared: bool) -> bool:
    """The faster the dense product is, the fewer numbers may be left. More may be left in a factor that the
    runs of a pack share, as its zeros are found once for all. One that is all zeros, as behind a layer that
    starts at 0, will not stay so."""
    if factor.dtype == torch.bfloat16:
        limit = 0.26
    elif is_shared and torch.backends.cpu.get_cpu_capability() != "AVX512":
        limit = 0.6
    else:
        limit = 0.4
    return 0 < int(factor.count_nonzero()) <= limit * factor.numel()
