"""A trace's matrix products for the runs of a pack, with a factor that they share multiplied only once."""

from typing import Any

import torch
from torch import Tensor

from trimsgd.train.fused.products import product


class _Dense(torch.autograd.Function):
    """[G, M, K] @ [G, K, N]. Only its rule for `vmap` sets it apart from `product`."""

    forward = staticmethod(product)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(
        info: Any, axes: tuple[int | None, int | None], left: Tensor, right: Tensor
    ) -> tuple[Tensor, int]:
        runs, (of_left, of_right) = info.batch_size, axes
        if of_left is None:  # as the transposed product, for which weights [R, N, K] are one tall matrix
            tall = right.movedim(of_right or 0, 1).mT.flatten(1, 2)
            return _Dense.apply(tall, left.mT).unflatten(1, (runs, -1)).mT, 1
        if of_right is None:
            return _Dense.apply(left.movedim(of_left, 1).flatten(1, 2), right).unflatten(1, (runs, -1)), 1
        left, right = left.movedim(of_left, 1).flatten(0, 1), right.movedim(of_right, 1).flatten(0, 1)
        return _Dense.apply(left, right).unflatten(0, (-1, runs)), 1


class _Sparse(torch.autograd.Function):
    """[G, M, K] @ [R, K, N], as `sparse_product` does it."""

    @staticmethod
    def forward(left: Tensor, right: Tensor) -> Tensor:
        from trimsgd.train.sparse.products import sparse_product  # brings in Numba

        return sparse_product(left, right.contiguous())

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(
        info: Any, axes: tuple[int | None, int | None], left: Tensor, right: Tensor
    ) -> tuple[Tensor, int]:
        runs, (of_left, of_right) = info.batch_size, axes
        right = right.expand(runs, *right.shape) if of_right is None else right.movedim(of_right, 0)
        if of_left is not None:
            left = left.movedim(of_left, 0).flatten(0, 1)
        elif len(left) > 1:
            left = left.repeat(runs, 1, 1)
        return _Sparse.apply(left, right.flatten(0, 1)).unflatten(0, (runs, -1)), 0


def dense(left: Tensor, right: Tensor) -> Tensor:
    """The product of two matrices."""
    return _Dense.apply(left[None], right[None])[0]


def sparse(left: Tensor, right: Tensor, side: int) -> Tensor:
    """The same, without the zeros of the factor on that side: 0 for the left one, and 1 for the right."""
    if side == 1:
        return sparse(right.T, left.T, 0).T
    is_paired = right.dtype == torch.bfloat16 and right.shape[1] % 2 == 0
    right = right if is_paired else right.float()
    return _Sparse.apply(left.float()[None], right[None])[0].to(left.dtype)
