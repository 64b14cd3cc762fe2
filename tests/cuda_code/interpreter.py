"""Running the CUDA code on CPU tensors, in Triton's interpreter. Products and sorting go to PyTorch."""

import math
from dataclasses import replace

import numpy as np
import torch
import triton.language as tl
from torch._inductor.runtime.hints import TRITON_MAX_BLOCK
from triton.runtime import interpreter

from cuda_code import pretence
from trimsgd.train.fused import engine

_LIBDEVICE = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "pow": np.power,
    "tanh": np.tanh,
    "erf": lambda x: torch.erf(torch.from_numpy(x)).numpy(),
    "fma": lambda x, y, z: x * y + z,
    "mul_rn": np.multiply,
    "isnan": np.isnan,
    "isinf": np.isinf,
}


def install():
    """From now on, a pack on the CPU that is compiled runs the code that the pretended card would."""
    engine.compile_flat = lambda function, tensors: pretence.compile_for_card(function, tensors, _launcher)
    for name, function in _LIBDEVICE.items():  # the interpreter cannot call CUDA's library
        setattr(tl.extra.libdevice, name, _elementwise(function))
    _teach_bfloat16()
    np.seterr(all="ignore")  # the lanes that a mask leaves out hold anything
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)  # it would take half of the time


def _launcher(kernel):
    """Each block is a pass through Python, so the blocks are made as wide as the kernel allows."""
    blocks = kernel.configs[0].kwargs
    if "XBLOCK" in blocks:
        others = math.prod(size for axis, size in kernel.size_hints.items() if axis != "x")
        room = max(1, tl.TRITON_MAX_TENSOR_NUMEL // others)
        blocks["XBLOCK"] = min(kernel.size_hints["x"], TRITON_MAX_BLOCK["X"], room)
    return kernel.run


def _elementwise(function):
    def on_blocks(*blocks):
        values = function(*(block.handle.data for block in blocks))
        element = tl.int1 if values.dtype == bool else blocks[0].dtype
        shaped = max(blocks, key=lambda block: block.handle.data.size).type
        kind = tl.block_type(element, shaped.shape) if shaped.is_block() else element
        return tl.tensor(interpreter.TensorHandle(values, element), kind)

    return on_blocks


def _teach_bfloat16():
    """The interpreter holds such numbers as integers. It would truncate to them, and multiply those."""
    builder = interpreter.InterpreterBuilder
    cast, dot = builder.cast_impl, builder.create_dot

    def narrowed(values):
        bits = torch.tensor(values, dtype=torch.float32).bfloat16().view(torch.uint16).numpy()
        return interpreter.TensorHandle(bits, tl.bfloat16)

    def widened(handle):
        if handle.dtype.scalar != tl.bfloat16:
            return handle
        return interpreter.TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def rounding_cast(self, handle, kind):
        handle = widened(handle)
        return narrowed(handle.data) if kind.scalar == tl.bfloat16 else cast(self, handle, kind)

    builder.cast_impl = rounding_cast
    builder.create_dot = lambda self, left, right, *rest: dot(self, widened(left), widened(right), *rest)
    builder.get_bf16 = lambda self, value: narrowed([value])
