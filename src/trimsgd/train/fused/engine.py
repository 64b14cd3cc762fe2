"""Making a step fast without changing what it computes: compiling it, and replaying it as a CUDA graph."""

import gc
import logging
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from trimsgd.memory import is_out_of_memory
from trimsgd.train.fused import agreement
from trimsgd.train.fused.step import State, Tables

Call = Callable[[], object]

_OPTIONS = {
    "size_asserts": False,
    "compile_threads": 1,  # every core has a worker already
    # Keep an update, its state and the rounded copy in one pass, with no intermediate array between them.
    "realize_reads_threshold": 64,
    "realize_acc_reads_threshold": 64,
    "realize_opcount_threshold": 200,
}
_GPU_OPTIONS = _OPTIONS | {
    "deterministic": True,  # otherwise timing picks each reduction's block size, and with it the rounding
    # These run on the card while compiling. Without them, the code can be tested where there is none.
    "triton.autotune_at_compile_time": False,
    "shape_padding": False,
    "joint_graph_constant_folding": False,
}
_compiled: dict[object, Callable[..., Any] | None] = {}


def bind[Result](
    function: Callable[[State, Tables], Result], state: State, tables: Tables, compile: bool, identity: object
) -> Callable[[], Result]:
    """A call that applies `function` to these very tensors. `identity` tells its code from another's.

    Compiled code is used only if it agrees with `function`, which must therefore draw no random numbers.
    """
    plain = partial(function, state, tables)
    if not compile:
        return plain
    tensors, layout = tree_flatten((state, tables))
    key = (identity, str(layout), *((each.shape, each.stride(), each.dtype, each.device) for each in tensors))

    def flat_function(*flat: torch.Tensor) -> object:
        result = function(*tree_unflatten(flat, layout))
        return () if result is None else result

    if key not in _compiled:
        _compiled[key] = _compile_and_check(flat_function, tensors, state)
    fast = _compiled[key]
    return partial(fast, *tensors) if fast else plain


def _compile_and_check(
    function: Callable[..., object], tensors: list[Any], state: State
) -> Callable[..., Any] | None:
    try:
        graph, fast = compile_flat(function, tensors)
        agrees = agreement.but_for_rounding(
            partial(fast, *tensors), partial(function, *tensors), state, _has_half_precision(graph)
        )
    except Exception as error:  # no C++ compiler, say, or a user's rule that branches on its values
        if is_out_of_memory(error):
            raise
        _warn("compiling", error)
        return None
    if not agrees:
        _warn("compiling", "the compiled code's results differ from the uncompiled code's")
        return None
    return fast


def compile_flat(
    function: Callable[..., object], tensors: list[Any]
) -> tuple[torch.fx.GraphModule, Callable[..., Any]]:
    """The graph of a function of tensors like these, and its compiled code. They may be fake tensors."""
    # These take seconds to import. Tracing once, instead of through Dynamo, spares every call its guards.
    from torch import _inductor
    from torch._functorch import config
    from torch.fx.experimental.proxy_tensor import make_fx

    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it remarks on a missing GPU
    graph = make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(*tensors)
    options = {"config_patches": _GPU_OPTIONS if tensors[0].is_cuda else _OPTIONS}
    # Of the compiler's two caches, the outer one does not tell constants apart by their values.
    has_constants = bool(graph.graph.find_nodes(op="get_attr"))
    with config.patch(enable_autograd_cache=not has_constants):
        # Unlike `_inductor.compile`, this uses those caches.
        return graph, _inductor.standalone_compile(
            graph, tensors, dynamic_shapes="from_example_inputs", options=options
        )


def _has_half_precision(graph: torch.fx.GraphModule) -> bool:
    values = tree_leaves([node.meta.get("val") for node in graph.graph.nodes])
    return any(torch.is_tensor(value) and value.dtype in (torch.bfloat16, torch.float16) for value in values)


def replayed(call: Call, state: State) -> Call:
    """On a GPU, `call` as a CUDA graph. It must do nothing but change `state` in place."""
    if not state.position.is_cuda:
        return call
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side), agreement.restoring(state):
        call()  # libraries set themselves up at their first call, which capture does not allow
    torch.cuda.current_stream().wait_stream(side)
    gc.collect()  # an earlier pack's graph must not be freed in the middle of the capture
    try:
        with torch.cuda.stream(side), torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            call()
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        _warn("CUDA graphs", error)
        return call
    return checked(graph.replay, call, state)


def checked(replay: Call, plain: Call, state: State) -> Call:
    """`replay`, if two steps of it change `state` as two plain ones do; else `plain`. `state` is restored."""
    if agreement.over_two_calls(replay, plain, state):
        return replay
    _warn("CUDA graphs", "a replayed step differs from a plain one")
    return plain


def _warn(without: str, reason: object) -> None:
    first_line = str(reason).strip().partition("\n")[0]
    warnings.warn(f"Training without {without}, which is slower: {first_line}", stacklevel=2)
