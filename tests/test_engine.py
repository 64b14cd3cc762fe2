"""What CUDA graphs need of the step, and the checks on compiled and replayed calls. No GPU is needed."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from small import RATES, few_digits, mixed_pack, run_of
from trimsgd.settings import PAPER_MODELS
from trimsgd.spec import Pack
from trimsgd.train.fused import engine
from trimsgd.train.fused.step import Program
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


@pytest.mark.parametrize("method", [Program.outer, Program.average])
def test_a_replay_that_does_nothing_is_not_used_where_a_fresh_state_would_hide_it(method):
    training = packed(Pack((run_of("nn2", "entropy-sgd", ema=0.9),)))
    plain = partial(method, training.program, training.state, training.tables)
    faithful = partial(plain)
    assert engine.checked(faithful, plain, training.state) is faithful
    with pytest.warns(UserWarning, match="without CUDA graphs"):
        assert engine.checked(lambda: None, plain, training.state) is plain


@pytest.fixture
def bind_as_compiled(monkeypatch):
    """Binds a function as if the compiler had made `output` of it, and tells whether that is then used."""

    def bind(function, output, training):
        _, layout = tree_flatten((training.state, training.tables))

        def fast(*flat):
            return output(*tree_unflatten(flat, layout))

        monkeypatch.setattr(engine, "_compiled", {})
        monkeypatch.setattr("torch._inductor.standalone_compile", lambda *_, **__: fast)
        before = [tensor.clone() for tensor in tree_leaves(training.state)]
        call = engine.bind(function, training.state, training.tables, True, "any")
        assert all(map(torch.equal, tree_leaves(training.state), before))
        return call.func is fast

    return bind


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_compiled_code_that_differs_from_the_uncompiled_is_not_used(bind_as_compiled, precision):
    training = packed(mixed_pack("nn2", "entropy-sgd", precision=precision))
    program = training.program

    def leaves_a_bias(state, tables):
        bias = state.weights[1].clone()
        program.step(state, tables)
        state.weights[1].copy_(bias)

    def spoils_one_number(state, tables):
        program.step(state, tables)
        state.rule[0]["v"][0, 0, 0] = torch.nan

    def loses_a_gradient(state, tables):
        first, *others = program.gradients(state, tables)
        return first * 0, *others

    for function, output in [
        (program.step, leaves_a_bias),
        (program.step, spoils_one_number),
        (program.outer, lambda *_: None),
        (program.gradients, loses_a_gradient),
    ]:
        assert bind_as_compiled(function, function, training)
        with pytest.warns(UserWarning, match="without compiling.*differ"):
            assert not bind_as_compiled(function, output, training)


def test_a_diverging_run_does_not_count_against_compiled_code(bind_as_compiled):
    training = packed(Pack((run_of("nn2", "sgd"), run_of("nn2", "sgd"))))
    training.state.weights[0][1] = torch.inf
    assert bind_as_compiled(training.program.step, training.program.step, training)


def test_a_bound_function_may_return_a_single_tensor(bind_as_compiled):
    def doubled(state, tables):
        return 2 * state.weights[0]

    assert bind_as_compiled(doubled, doubled, packed(mixed_pack("nn2", "sgd")))


def test_each_of_a_rules_tensors_is_judged_beside_its_like(bind_as_compiled):
    training = packed(mixed_pack("nn2", "adam"))
    _, second = training.state.rule[0]

    def leaves_the_second_moments(state, tables):
        before = [own[second].clone() for own in state.rule]
        training.program.step(state, tables)
        for own, old in zip(state.rule, before, strict=True):
            own[second].copy_(old)

    with pytest.warns(UserWarning, match="without compiling.*differ"):
        assert not bind_as_compiled(training.program.step, leaves_the_second_moments, training)
