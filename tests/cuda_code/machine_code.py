"""Compiling Triton kernels for the pretended card, down to its machine code."""

from unittest import mock

import torch
from triton.runtime.jit import JITFunction

_done = set()


def compile_generated(kernel):
    """One of Inductor's kernels, in the first of the block sizes that it would try."""
    name = kernel.fn.__name__
    if kernel.inductor_meta["num_reduction"]:
        assert len(kernel.configs) == 1, f"timing would choose the rounding of {name}"
    identity = (kernel.fn.src.replace(name, ""), str(kernel.triton_meta["signature"]))
    if identity not in _done:
        with mock.patch("torch._inductor.config.use_static_cuda_launcher", False):
            _check(kernel._precompile_config(kernel.configs[0]).kernel)
        _done.add(identity)


def compiling_in_place_of_launching():
    """A block in which that is what happens to our own kernels."""
    run = JITFunction.run

    def compile_only(kernel, *arguments, warmup, **options):
        _check(run(kernel, *arguments, warmup=True, **options))

    return mock.patch.object(JITFunction, "run", compile_only)


def _check(binary):
    card = torch.cuda.get_device_properties()
    assert f".target sm_{card.architecture}" in binary.asm["ptx"]
    assert binary.asm["cubin"]
    assert binary.metadata.shared <= card.shared_memory_per_block_optin, f"{binary.name} would not launch"
    assert "tf32" not in binary.asm["ptx"], f"{binary.name} rounds to TF32"
