"""Compiling that takes too long for the ordinary tests. It runs only when named.

python -m pytest tests/compiling.py
"""

import pytest
import torch
from torch._dynamo.utils import counters

from small import DEVICES
from test_training import assert_compiles_alike
from trimsgd.train.fused import engine


@pytest.mark.parametrize("device", DEVICES)
def test_compiling_lenet_changes_nothing_but_rounding(device, recwarn):
    assert_compiles_alike("lenet", "adam", device, recwarn)


def test_the_compilers_cache_is_used_and_tells_constants_apart():
    def scaled(factors):
        return engine.compile_flat(lambda x: x * factors, [torch.ones(40)])[1](torch.ones(40))

    for factors in (torch.arange(40.0), torch.arange(40.0) + 1):
        assert torch.equal(scaled(factors), factors)
    hits = counters["inductor"]["fxgraph_cache_hit"]
    scaled(factors)
    assert counters["inductor"]["fxgraph_cache_hit"] == hits + 1
