"""Running a trace, with a faster operation in place of each one that has one."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node

from trimsgd.train.fused.operators import stored
from trimsgd.train.traced import images, products, reductions

aten = torch.ops.aten

PRODUCTS = (aten.mm.default, aten.addmm.default)
_VIEWS = (aten.view.default, aten._unsafe_view.default)
_POOL, _POOL_BACKWARD = aten.max_pool2d_with_indices.default, aten.max_pool2d_with_indices_backward.default


class Replay(Interpreter):
    """`drawn` has the numbers of the random nodes, and `sparse` the side of the factor whose zeros a node
    skips. With `compiling`, an operation may be split into parts for the compiler to fuse."""

    def __init__(
        self, graph: GraphModule, drawn: Mapping[Node, Tensor], sparse: Mapping[Node, int], compiling: bool
    ) -> None:
        super().__init__(graph)
        self._drawn, self._sparse, self._compiling = drawn, sparse, compiling

    def run_node(self, node: Node) -> Any:
        operator, (args, kwargs) = node.target, self.fetch_args_kwargs_from_env(node)
        if node in self._drawn:
            return _with_draws(operator, args, self._drawn[node])
        if operator in _VIEWS:  # the layout may no longer be the traced one
            return args[0].reshape(args[1])
        if operator in (aten.alias.default, aten.detach.default):
            return args[0]
        if operator is aten._to_copy.default and _is_cast(node):
            return args[0].to(kwargs["dtype"])
        if operator in PRODUCTS and not kwargs:
            return self._product(node, args)
        if operator is aten.convolution.default:
            return images.convolution(*args)
        if operator is aten.convolution_backward.default:
            backward = (
                images.sparse_convolution_backward if node in self._sparse else images.convolution_backward
            )
            return backward(*args)
        if self._compiling and operator in (_POOL, _POOL_BACKWARD):
            return self._pooling(node, args)
        if self._compiling and _is_on_cpu(node) and not kwargs:
            return self._for_cpu_compiler(node, args)
        return super().run_node(node)

    def _for_cpu_compiler(self, node: Node, args: Sequence[Any]) -> Any:
        operator = node.target
        if operator is aten.native_batch_norm.default and reductions.is_plain_norm(*args[:2]):
            return reductions.batch_norm(*args)
        if operator is aten.native_batch_norm_backward.default:
            dy, x, weight, _, _, mean, inverse_deviation, is_training, *_ = args
            if is_training and reductions.is_plain_norm(x, weight):
                return reductions.batch_norm_backward(dy, x, weight, mean, inverse_deviation)
        if operator is aten.sum.dim_IntList and reductions.is_tall_sum(*args):
            return reductions.column_sums(args[0])[None].to(args[0].dtype)
        if operator is aten._safe_softmax.default and len(args) == 2:
            return reductions.safe_softmax(*args)
        result = super().run_node(node)
        # Attention's mask, which would otherwise be worked out again for every example and head.
        is_mask = operator is aten.where.self and node.all_input_nodes[0].target is aten.tril.default
        return stored(result) if is_mask else result

    def _product(self, node: Node, args: Sequence[Any]) -> Tensor:
        *bias, left, right = args
        result = (
            products.sparse(left, right, self._sparse[node])
            if node in self._sparse
            else products.dense(left, right)
        )
        return result + bias[0] if bias else result

    def _pooling(self, node: Node, args: Sequence[Any]) -> Any:
        if node.target is _POOL_BACKWARD:
            return images.pool_backward(*args[:2]) if images.halves(*args[1:-1]) else _POOL_BACKWARD(*args)
        pooled, indices = _POOL(*args)  # the compiler drops whichever of these nothing reads
        return images.pool(args[0]) if images.halves(*args) else pooled, indices


def _is_on_cpu(node: Node) -> bool:
    first = node.all_input_nodes[0].meta.get("val") if node.all_input_nodes else None
    return isinstance(first, Tensor) and first.device.type == "cpu"


def _is_cast(node: Node) -> bool:
    stays = node.all_input_nodes[0].meta["val"].device == node.meta["val"].device
    return stays and "dtype" in node.kwargs


def _with_draws(operator: object, args: Sequence[Any], drawn: Tensor) -> Any:
    if operator is not aten.native_dropout.default:
        return drawn
    x, share = args[:2]
    return x * drawn * (1 / (1 - share)), drawn
