"""Processes in which PyTorch and Triton are led to believe in a GPU, which cannot be undone."""

import importlib.util
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import pytest
import torch

needs_triton = pytest.mark.skipif(
    importlib.util.find_spec("triton") is None or torch.version.cuda is None,
    reason="needs Triton and a build of PyTorch for CUDA",
)


@pytest.fixture(scope="module")
def on_card(tmp_path_factory):
    """`on_card(card, function, *arguments)` makes that call in a process that believes in that card."""
    processes = {}
    with ExitStack() as stack:

        def call(card, function, *arguments, interpret=False):
            if (card, interpret) not in processes:
                setup = (card, interpret, tmp_path_factory.mktemp("compiled"))
                pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up, setup)
                processes[card, interpret] = stack.enter_context(pool)
            return processes[card, interpret].submit(function, *arguments).result()

        yield call


def _set_up(card, interpret, cache):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ["TRITON_INTERPRET"] = str(int(interpret))  # Triton reads it on import
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = str(cache)
    from cuda_code import interpreter, pretence

    pretence.install(card)
    if interpret:
        interpreter.install()
