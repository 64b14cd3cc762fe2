"""What CUDA graphs need of the step, shown without a GPU."""

from dataclasses import replace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from small import RATES, few_digits, mixed_pack
from trimsgd.settings import PAPER_MODELS
from trimsgd.spec import Pack
from trimsgd.train.fused import engine
from trimsgd.train.training import Training


class Devices(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        self.seen |= {
            leaf.device.type for leaf in tree_leaves((args, kwargs, result)) if torch.is_tensor(leaf)
        }
        return result


def packed(pack):
    return Training(pack, few_digits()).route.packed


def on_fake_gpu(step, training):
    """Fake tensors have no values, so reading one on the host or sizing a result by one raises."""
    tensors = (training.state, training.tables)
    with FakeTensorMode():
        fakes = tree_map(lambda real: torch.empty(real.shape, dtype=real.dtype, device="cuda:0"), tensors)
        with Devices() as devices:
            step(*fakes)
    return devices.seen


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("rule", RATES)
@pytest.mark.parametrize("model", PAPER_MODELS)
def test_the_step_has_static_shapes_and_never_touches_the_host(model, rule, precision):
    training = packed(mixed_pack(model, rule, precision=precision))
    assert on_fake_gpu(training.program.step, training) == {"cuda"}
    assert on_fake_gpu(training.program.outer, training) == {"cuda"}


def test_so_has_a_step_with_every_recipe():
    recipes = {
        "clip": 1.0,
        "ema": 0.9,
        "mixup": 0.2,
        "label_smoothing": 0.1,
        "augment": "crop-flip",
        "nesterov": True,
    }
    runs = mixed_pack("lenet", "sgd").runs
    training = packed(Pack(tuple(replace(run, settings=run.settings | recipes) for run in runs)))
    assert on_fake_gpu(training.program.step, training) == {"cuda"}
    assert on_fake_gpu(training.program.average, training) == {"cuda"}


def test_that_check_notices_each_kind_of_fault():
    training = packed(mixed_pack("nn2", "sgd"))
    assert "cpu" in on_fake_gpu(lambda state, _: state.totals * torch.ones(()), training)
    for fault in (lambda state, _: state.position.item(), lambda state, _: state.totals.nonzero()):
        with pytest.raises(RuntimeError, match=r"_local_scalar_dense|nonzero"):
            on_fake_gpu(fault, training)


def test_a_replay_that_differs_from_the_plain_step_is_not_used():
    training = packed(mixed_pack("nn2", "sgd"))
    state, before = training.state, [weight.clone() for weight in training.state.weights]

    def plain():
        training.program.step(state, training.tables)

    def faithful():
        plain()

    def stuck_on_the_first_batch():
        training.program.step(state._replace(position=torch.zeros_like(state.position)), training.tables)
        state.position.add_(1)

    assert engine.checked(faithful, plain, state) is faithful
    with pytest.warns(UserWarning, match="without CUDA graphs"):
        assert engine.checked(stuck_on_the_first_batch, plain, state) is plain
    assert all(map(torch.equal, state.weights, before))
