"""Compiling that takes too long for the ordinary tests. It runs only when named.

python -m pytest tests/compiling.py
"""

from dataclasses import replace

import pytest
import torch
from torch._dynamo.utils import counters

from small import DEVICES, assert_close, few_digits, mixed_pack, start_of, vectors
from trimsgd.train.fused import engine
from trimsgd.train.probe.brief import trained


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("model", "rule"), [("nn2", "entropy-sgd"), ("lenet", "adam")])
def test_compiling_changes_nothing_but_rounding(model, rule, device, recwarn):
    pack, resident = mixed_pack(model, rule), few_digits(device)
    start = start_of(pack, resident)
    compiled = trained(replace(pack, compile=True), resident)
    assert_close(vectors(compiled), vectors(trained(pack, resident)), start)
    assert not [warning for warning in recwarn if "Training without" in str(warning.message)]


def test_the_compilers_cache_is_used_and_tells_constants_apart():
    def scaled(factors):
        return engine.compile_flat(lambda x: x * factors, [torch.ones(40)])[1](torch.ones(40))

    for factors in (torch.arange(40.0), torch.arange(40.0) + 1):
        assert torch.equal(scaled(factors), factors)
    hits = counters["inductor"]["fxgraph_cache_hit"]
    scaled(factors)
    assert counters["inductor"]["fxgraph_cache_hit"] == hits + 1
