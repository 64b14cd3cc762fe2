"""Making Inductor write CUDA code for a card that is not there."""

import contextlib
import types

import torch
import triton
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import config
from torch._inductor.codecache import PyCodeCache
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime import triton_helpers
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch._subclasses import fake_tensor
from torch.utils import _triton
from triton.backends.compiler import GPUTarget

from trimsgd.train.fused.engine import compile_flat


def install(card):
    """From now on, this process answers questions about the GPU as that card would."""
    answers = {
        "get_device_properties": card,
        "get_device_capability": (card.major, card.minor),
        "get_device_name": card.name,
        "current_device": 0,
        "is_bf16_supported": card.major >= 8,
    }
    for name, answer in answers.items():
        for owner in (torch.cuda, CudaInterface, CudaInterface.Worker):
            setattr(owner, name, _always(answer))
    CudaInterface.is_available = _always(True)
    _triton.has_triton.cache_clear()
    fake_tensor.init_gpu_context = triton_helpers.set_driver_to_gpu = _always(None)
    driver = types.SimpleNamespace(
        get_current_target=_always(GPUTarget("cuda", card.architecture, card.warp_size)),
        get_current_device=_always(0),
        get_current_stream=_always(0),
    )
    triton.runtime.driver.set_active(driver)
    config.fx_graph_cache = False


def _always(answer):
    return lambda *_, **__: answer


def compile_for_card(function, tensors, launcher):
    """What `engine.compile_flat` gives on the card, but to be called with tensors on the device of these.

    Each of Inductor's Triton kernels is launched by the function that `launcher(kernel)` returns.
    """

    def load(graph):
        graph.cache_key, graph.cache_path, graph.cache_linemap = "", "", []
        return _module(graph.codegen()[0].value, tensors[0].device, launcher)

    GraphLowering.compile_to_module = load
    with fake_tensor.FakeTensorMode():
        on_card = [
            torch.empty_strided(each.shape, each.stride(), dtype=each.dtype, device="cuda:0")
            for each in tensors
        ]
    return compile_flat(function, on_card)


def _module(source, device, launcher):
    """Inductor's program as it is, but for where it allocates and how it launches."""

    def empty_strided(shape, strides, dtype):
        unwritten = torch.nan if dtype.is_floating_point else 1
        return torch.empty_strided(shape, strides, dtype=dtype, device=device).fill_(unwritten)

    source = source.replace("async_compile.wait(globals())", "")  # it would load the kernels onto the card
    source = source.replace("torch.cuda._DeviceGuard(", "nullcontext(")
    source = source.replace("torch.cuda.set_device(0)", "pass")
    source = source.replace("device(type='cuda', index=0)", f"device('{device}')")
    module = PyCodeCache.load_by_key_path(*PyCodeCache.write(source), attrs={})  # a new one each time
    for name, value in vars(module).items():
        if isinstance(value, CachingAutotuner):
            setattr(module, name, types.SimpleNamespace(run=launcher(value)))
    vars(module).update(
        nullcontext=contextlib.nullcontext, empty_strided_cuda=empty_strided, get_raw_stream=_always(0)
    )
    return module
