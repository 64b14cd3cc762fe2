"""Whether a fast call does to a pack's state what a plain one does. The state is left as it was found."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from trimsgd.train.fused.step import State

Call = Callable[[], object]

# The gaps allowed, as shares of what a call changes. In 16 bits, rounding may change what gets trimmed.
_FULL_PRECISION_GAP, _HALF_PRECISION_GAP = 0.05, 0.5


def over_two_calls(replay: Call, plain: Call, state: State) -> bool:
    """For two ways to launch the same kernels. The second call shows whether the first left a value stuck."""
    ends = []
    for call in (replay, plain):
        with restoring(state):
            _disturb(state)
            call()
            call()
            ends.append(tree_leaves(_copy(state)))
    pairs = zip(*ends, strict=True)
    return all(torch.allclose(got, wanted, rtol=1e-5, atol=1e-8, equal_nan=True) for got, wanted in pairs)


def but_for_rounding(compiled: Call, plain: Call, state: State, half_precision: bool) -> bool:
    """For other kernels than the plain call's. What the two return is compared too."""
    share = _HALF_PRECISION_GAP if half_precision else _FULL_PRECISION_GAP
    with restoring(state):
        _disturb(state)
        with restoring(state):
            got_result, got = _copy(compiled()), _copy(state)
        with restoring(state):
            wanted_result, wanted = _copy(plain()), _copy(state)
        nothing = tree_map_only(Tensor, torch.zeros_like, wanted_result)
        parts = [*zip(*map(_parts, (got, wanted, state)), strict=True), (got_result, wanted_result, nothing)]
        return all(_are_near(mine, theirs, start, share) for mine, theirs, start in parts)


@contextmanager
def restoring(state: State) -> Iterator[None]:
    """Undo whatever happens to `state` in the block."""
    before = _copy(state)
    try:
        yield
    finally:
        for tensor, old in zip(tree_leaves(state), tree_leaves(before), strict=True):
            tensor.copy_(old)


def _disturb(state: State) -> None:
    """Move every number a little, alike each time and keeping what is positive so.

    A fresh state is too regular for a check: an average equals the weights, so averaging changes nothing.
    """
    generator = torch.Generator(state.position.device).manual_seed(0)
    for tensor in tree_leaves(state):
        if tensor.is_floating_point():
            uniforms = torch.empty_like(tensor).uniform_(generator=generator)
            tensor.addcmul_(tensor, uniforms, value=0.1).add_(uniforms, alpha=1e-4)


def _parts(state: State) -> list[object]:
    """Tensors of like scale. Adam's two moments, for one, lie orders of magnitude apart."""
    names = dict.fromkeys(name for own in state.rule for name in own)
    of_rule = [[own[name] for own in state.rule if name in own] for name in names]
    return [*state._replace(rule=[]), *of_rule]


def _are_near(got_part: object, wanted_part: object, start_part: object, share: float) -> bool:
    """Whether each tensor has ended where it should, within that share of the way from its start."""
    got, wanted, start = _tensors(got_part), _tensors(wanted_part), _tensors(start_part)
    if not wanted:
        return not got
    ways = [_size(end.float() - begin.float(), end) for end, begin in zip(wanted, start, strict=True)]
    # A gradient that should be zero, as that of a bias before batch norm, consists of rounding alone.
    upper_quartile = sorted(ways)[(len(ways) - 1) * 3 // 4]
    least_way = upper_quartile / 10
    for mine, end, way in zip(got, wanted, ways, strict=True):
        if not end.is_floating_point():
            is_near = torch.equal(mine, end)
        else:
            last_digits = 2 * torch.finfo(end.dtype).eps * _size(end, end)
            is_near = _size(mine - end, end) <= share * max(way, least_way) + last_digits
        if not is_near:
            return False
    return True


def _size(values: Tensor, wanted: Tensor) -> float:
    """The norm of `values`, but for the places where a diverging run leaves `wanted` without a number."""
    return float(torch.linalg.vector_norm(values.where(wanted.isfinite(), 0), dtype=torch.float64))


def _tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _copy(tree: object) -> Any:
    return tree_map_only(Tensor, torch.clone, tree)
