"""What CUDA graphs need of the step, shown without a GPU."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from test_training import few_digits, mixed_pack
from trimsgd import engine
from trimsgd.settings import MODELS, RULES
from trimsgd.training import Training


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


def on_fake_gpu(step, training):
    """Fake tensors have no values, so reading one on the host or sizing a result by one raises."""
    tensors = (training.state, training.epoch)
    with FakeTensorMode():
        fakes = tree_map(lambda real: torch.empty(real.shape, dtype=real.dtype, device="cuda:0"), tensors)
        with Devices() as devices:
            step(*fakes)
    return devices.seen


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("model", MODELS)
def test_the_step_has_static_shapes_and_never_touches_the_host(model, rule, precision):
    training = Training(mixed_pack(model, rule, precision=precision), few_digits())
    assert on_fake_gpu(training.program.step, training) == {"cuda"}
    assert on_fake_gpu(training.program.outer, training) == {"cuda"}


def test_that_check_notices_each_kind_of_fault():
    training = Training(mixed_pack("nn2", "sgd"), few_digits())
    assert "cpu" in on_fake_gpu(lambda state, _: state.totals * torch.ones(()), training)
    for fault in (lambda state, _: state.position.item(), lambda state, _: state.totals.nonzero()):
        with pytest.raises(RuntimeError, match=r"_local_scalar_dense|nonzero"):
            on_fake_gpu(fault, training)


def test_a_replay_that_differs_from_the_plain_step_is_not_used():
    training = Training(mixed_pack("nn2", "sgd"), few_digits())
    state, before = training.state, training.checkpoint()

    def plain():
        training.program.step(state, training.epoch)

    def faithful():
        plain()

    def stuck_on_the_first_batch():
        training.program.step(state._replace(position=torch.zeros_like(state.position)), training.epoch)
        state.position.add_(1)

    assert engine.checked(faithful, plain, state) is faithful
    with pytest.warns(UserWarning, match="without CUDA graphs"):
        assert engine.checked(stuck_on_the_first_batch, plain, state) is plain
    assert all(map(torch.equal, state.weights, Training(training.pack, training.data, before).state.weights))
