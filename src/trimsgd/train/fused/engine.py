"""Making a step fast without changing what it computes: compiling it, and replaying it as a CUDA graph."""

import logging
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from trimsgd.train.fused.step import State, Tables

Result = TypeVar("Result")
Call = Callable[[], object]

_OPTIONS = {
    "size_asserts": False,
    "compile_threads": 1,  # every core has a worker already
    # Keep an update, its state and the rounded copy in one pass, with no intermediate array between them.
    "realize_reads_threshold": 64,
    "realize_acc_reads_threshold": 64,
    "realize_opcount_threshold": 200,
}
_compiled: dict[object, Callable[..., Any] | None] = {}


def bind(
    function: Callable[[State, Tables], Result], state: State, tables: Tables, compile: bool, identity: object
) -> Callable[[], Result]:
    """A call that applies `function` to these very tensors. `identity` tells its code from another's."""
    if not compile:
        return partial(function, state, tables)
    tensors, layout = tree_flatten((state, tables))
    key = (identity, str(layout), *((tensor.shape, tensor.dtype, tensor.device) for tensor in tensors))

    def flat_function(*flat: torch.Tensor) -> object:
        return function(*tree_unflatten(flat, layout)) or ()

    if key not in _compiled:
        _compiled[key] = _compile(flat_function, tensors, state)
    fast = _compiled[key]
    return partial(fast, *tensors) if fast else partial(function, state, tables)


def _compile(function: Callable[..., object], tensors: list[Any], state: State) -> Callable[..., Any] | None:
    # These take seconds to import. Tracing once, instead of through Dynamo, spares every call its guards.
    from torch import _inductor
    from torch.fx.experimental.proxy_tensor import make_fx

    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it remarks on a missing GPU
    try:
        graph = make_fx(function, tracing_mode="fake")(*tensors)
        fast = _inductor.compile(graph, tensors, options=_OPTIONS)
        _try_out(partial(fast, *tensors), state)  # a GPU's kernels are tuned at their first call
        return fast
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # no C++ compiler, say, or a user's rule that branches on its values
        _warn("compiling", error)
        return None


def replayed(call: Call, state: State) -> Call:
    """On a GPU, `call` as a CUDA graph. It must do nothing but change `state` in place."""
    if not state.position.is_cuda:
        return call
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        _try_out(call, state)  # libraries set themselves up at their first call, which capture does not allow
    torch.cuda.current_stream().wait_stream(side)
    try:
        with torch.cuda.stream(side), torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            call()
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        _warn("CUDA graphs", error)
        return call
    return checked(graph.replay, call, state)


def checked(replay: Call, plain: Call, state: State) -> Call:
    """`replay`, if two steps of it change `state` as two plain ones do; else `plain`. `state` is restored."""
    pairs = zip(_try_out(replay, state), _try_out(plain, state), strict=True)
    if all(torch.allclose(got, wanted, rtol=1e-5, atol=1e-8, equal_nan=True) for got, wanted in pairs):
        return replay
    _warn("CUDA graphs", "a replayed step differs from a plain one")
    return plain


def _try_out(call: Call, state: State) -> list[torch.Tensor]:
    tensors = tree_leaves(state)
    before = [tensor.clone() for tensor in tensors]
    try:
        call()
        call()
        return [tensor.clone() for tensor in tensors]
    finally:
        for tensor, old in zip(tensors, before, strict=True):
            tensor.copy_(old)


def _warn(without: str, reason: object) -> None:
    first_line = str(reason).strip().partition("\n")[0]
    warnings.warn(f"Training without {without}, which is slower: {first_line}", stacklevel=2)
