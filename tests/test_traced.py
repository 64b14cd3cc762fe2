"""A traced module trains as the plain loop does, or is left to that loop."""

import runpy
from dataclasses import replace

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import users_code
from small import (
    DEVICES,
    PLAIN,
    alone,
    assert_close,
    assert_follows_plain_loop,
    few_digits,
    few_numbers,
    few_tokens,
    gaps,
    run_of,
    start_of,
    vectors,
)
from test_users_code import CODE, in_slices, theirs
from trimsgd.errors import Replan
from trimsgd.models.transformer import Transformer
from trimsgd.spec import Pack, Traits
from trimsgd.train import frozen, pieces
from trimsgd.train.probe import probe, routes
from trimsgd.train.probe.brief import trained
from trimsgd.train.probe.choice import choose
from trimsgd.train.traced.zeros import sparse_nodes
from trimsgd.train.training import Training

TRACED = Traits(traced=True)
TRACEABLE = (
    "Tied WeightNorm SpectralNorm BatchNorm LayerNorm Dropout InBuffer Reversed Jitters Cached LooksBack"
)
OBSTACLES = {
    "Hooked": "has a hook",
    "LateHook": "keeps state in Python",
    "Tagged": "attributes of your own",
    "Clamped": "`.data`",
    "FirstBatch": "`.data`",
    "Annealed": "keeps state in Python",
    "Tabled": "keeps state in Python",
    "InClosure": "has hooks",
    "InGlobal": "keeps state in Python",
    "Thawed": "frozen",
    "Frozen": "frozen",
    "Unused": "no gradient",
    "InTensor": "keeps state in Python",
    "Bounded": "changes a parameter",
    "ByChance": "random numbers",
    "Shuffled": "differs from seed to seed",
    "Listed": "outside its parameters",
    "Recomputed": "in the backward pass",
    "Reentrant": "cannot be traced",
}


def two_seeds(run):
    """Two runs of each, unlike in their settings."""
    other = replace(run, settings=run.settings | {"lr": run["lr"] / 2, "noise": 0.2, "trim": 0.3})
    return run, other, replace(other, seed=1), replace(run, seed=1)


@pytest.mark.parametrize("route", ["fused", "shared"])
def test_a_pack_of_every_traceable_feature_follows_a_hand_written_loop(route):
    runs, resident = two_seeds(theirs("Assembled", "sgd", {"layers": TRACEABLE}, lr=0.1)), few_digits()
    training = in_slices(Pack(runs, replace(TRACED, route=route)), resident)
    assembled = runpy.run_path(CODE)["Assembled"]
    assert_follows_plain_loop(training, resident, build=lambda *form: assembled(*form, TRACEABLE))


@pytest.mark.parametrize("layer", OBSTACLES)
def test_what_a_trace_would_freeze_is_refused(layer):
    with pytest.raises(Replan, match=OBSTACLES[layer]):
        Training(Pack(two_seeds(theirs("Assembled", "sgd", {"layers": layer})), TRACED), few_digits())


def test_every_feature_is_one_or_the_other():
    assert {*TRACEABLE.split(), *OBSTACLES} == users_code.LAYERS.keys()


def test_a_model_that_differs_by_seed_is_found_before_training():
    run = theirs("Assembled", "sgd", {"layers": "Shuffled"})
    assert routes.by_trace([run], few_digits(), PLAIN).route == "plain"


def test_parameters_never_share_a_gradient():
    pack, resident = Pack((theirs("Summed", "DecaysInPlace"),), replace(TRACED, route="shared")), few_digits()
    assert_close(
        vectors(trained(pack, resident)), vectors(alone(pack.runs[0], resident)), start_of(pack, resident)
    )


def test_an_lstm_is_counted_and_survives_the_choice(monkeypatch):
    monkeypatch.setattr("trimsgd.train.probe.choice._step_seconds", lambda *given, compile: 1)
    run = theirs("Recurrent", "sgd")
    traits = probe([run], few_digits()).traits
    assert traits.cost > 2
    assert choose([run], few_digits(), traits, size=1, cost=traits.cost, steps=1).timed


def test_torchvisions_models_on_grey_images_do_not_differ_by_seed():
    run = run_of("torchvision.models:squeezenet1_1", "sgd")
    pieces.load_code(run)
    first, second = (pieces.module_of(replace(run, seed=seed), few_digits().form) for seed in (0, 1))
    assert frozen.structure(first) == frozen.structure(second)


def test_a_loss_may_be_a_module():
    run = run_of("nn2", "sgd", 0, {"width": 8}, loss=f"{CODE}:WEIGHTED")
    assert routes.by_trace([run], few_digits(), PLAIN).route == "fused"


@pytest.mark.long
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("count", "sparse", "compile"), [(4, False, False), (1, True, False), (1, True, True)]
)
def test_convolutions_norms_and_pooling_follow_the_plain_loop(count, sparse, compile, device, recwarn):
    runs = two_seeds(theirs("Pictures", "sgd", label_smoothing=0.1, mixup=0.4, clip=1.0))[:count]
    resident = few_digits(device)
    way = routes.checked_trace(
        runs[0], resident, replace(TRACED, sparse=sparse and device == "cpu", alone=count == 1)
    )
    assert way.route == "fused", way.obstacle
    training = trained(Pack(runs, way, compile), resident)
    assert training.route.packed.program.network.skips_zeros == way.sparse
    for index, run in enumerate(runs):
        plain = alone(run, resident)
        assert training.curves()[index]["held_loss"] == pytest.approx(
            plain.curves()[0]["held_loss"], rel=1e-3
        )
        torch.testing.assert_close(
            training.weights[index].tensors, plain.weights[0].tensors, atol=1e-3, rtol=0.01
        )
    assert not [warning for warning in recwarn if "Training without" in str(warning.message)]


@pytest.mark.parametrize("route", ["fused", "shared"])
def test_skipping_zeros_in_dense_layers_follows_the_plain_loop(route):
    resident = few_digits()
    resident = replace(resident, train_x=resident.train_x * (resident.train_x > 160))
    runs = two_seeds(run_of("nn2", "sgd", batch_size=32))
    training = in_slices(Pack(runs, Traits(route, traced=True, sparse=True)), resident)
    assert_follows_plain_loop(training, resident)
    if route == "fused":
        assert training.route.packed.state.weights[0].mT.is_contiguous()
    else:  # the pack's weights lie transposed, but an optimizer may call `view` on its own
        parameters = training.route.learners[0].parameters
        assert all(p.is_contiguous() and p.grad.is_contiguous() for p in parameters)


@pytest.mark.parametrize(("capability", "skipping"), [("AVX2", 2), ("AVX512", 0)])
def test_half_zeros_are_skipped_only_in_the_inputs_and_only_with_avx2(monkeypatch, capability, skipping):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    weights, x = [torch.randn(128, 128), torch.randn(128, 128)], torch.randn(128, 128).relu()

    def passes(weights, x):
        hidden = (x @ weights[0]).relu() @ weights[1]
        return x.T @ hidden

    found = sparse_nodes(make_fx(passes)(weights, x), [weights, x])
    assert list(found.values()) == [0] * skipping


def test_tokens_follow_the_plain_loop_in_a_pack():
    runs = two_seeds(run_of("transformer", "sgd", 0, {"width": 8, "depth": 1}, label_smoothing=0.1))
    training = trained(Pack(runs, TRACED), few_tokens())
    assert_follows_plain_loop(
        training, few_tokens(), build=lambda shape, n: Transformer(shape, n, n, "next-token", 8, 1)
    )


def test_a_users_loss_is_traced_with_the_model():
    runs = two_seeds(run_of("nn2", "sgd", 0, {"width": 8}, loss=f"{CODE}:absolute_error"))
    way = routes.by_trace(runs[:1], few_numbers(), probe(runs[:1], few_numbers()).traits)
    assert (way.route, way.traced) == ("fused", True)
    wanted = torch.cat([vectors(alone(run, few_numbers())) for run in runs])
    assert_close(
        vectors(trained(Pack(runs, way), few_numbers())), wanted, start_of(Pack(runs, way), few_numbers())
    )


def test_statistics_that_scoring_measures_anew_take_the_shared_route():
    run = theirs("Assembled", "sgd", {"layers": "BatchNorm"}, ema=0.7)
    way = routes.by_trace([run], few_digits(), PLAIN)
    assert (way.route, way.obstacle) == ("shared", "its model's statistics are measured anew for scoring")
    packed, plain = trained(Pack(two_seeds(run), way), few_digits()), alone(run, few_digits())
    assert packed.curves()[0]["held_loss"] == pytest.approx(plain.curves()[0]["held_loss"], rel=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_bfloat16_stays_near_float32(device):
    runs, resident = (
        two_seeds(theirs("Assembled", "sgd", {"layers": "LayerNorm BatchNorm"})),
        few_digits(device),
    )
    exact = Pack(runs, TRACED)
    rounded = Pack(tuple(replace(run, precision="bfloat16") for run in runs), TRACED)
    differences = gaps(
        *(vectors(trained(pack, resident)) for pack in (rounded, exact)), start_of(exact, resident)
    )
    assert 1e-3 < differences.min() < differences.max() < 0.2


@pytest.mark.parametrize(("twist", "route"), [("", "fused"), ("reversed", "plain"), ("doubled", "plain")])
def test_our_layers_serve_any_class_that_calls_nothing_else(twist, route):
    run = theirs("ByHand", "sgd", {"twist": twist})
    if route == "fused":
        build = lambda *form: users_code.ByHand(*form)  # noqa: E731
        assert_follows_plain_loop(trained(Pack(two_seeds(run)), few_digits()), few_digits(), build=build)
    else:
        with pytest.raises(Replan):
            Training(Pack((run,)), few_digits())


@pytest.mark.parametrize(
    ("name", "keywords", "route"),
    [
        ("SGD", {"lr": 0.1}, "fused"),
        ("SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}, "fused"),
        ("SGD", {"momentum": 0.8, "dampening": 0.01}, "shared"),
        ("RMSprop", {"lr": 1e-4, "eps": 1e-5}, "fused"),
        ("Adam", {"lr": 1e-3, "weight_decay": 0.1, "foreach": True}, "fused"),
        ("AdamW", {"lr": 1e-3, "betas": (0.5, 0.9), "weight_decay": 1.0}, "fused"),
        ("AdamW", {"lr": 1e-3, "amsgrad": True, "weight_decay": 0.0}, "shared"),
    ],
)
def test_pytorchs_optimizers_step_as_rules_where_their_keywords_allow(name, keywords, route):
    keywords = {"lr": 0.02} | keywords
    settings = {key: str(value) if key == "betas" else value for key, value in keywords.items()}
    run = run_of("nn2", f"torch.optim:{name}", 0, {"width": 16}, **settings)
    traits = probe([run], few_digits()).traits
    assert traits.route == route
    training = trained(Pack((run, replace(run, seed=1)), traits), few_digits())
    optimize = lambda net: getattr(torch.optim, name)(net.parameters(), **keywords)  # noqa: E731
    assert_follows_plain_loop(training, few_digits(), optimize=optimize)


def test_timing_chooses_among_the_ways_that_are_right(monkeypatch):
    def seconds(run, data, size, way, compile):
        return {"plain": 3, "fused": 1 if way.alone else 2}[way.route] * (1.5 if compile else 1)

    monkeypatch.setattr("trimsgd.train.probe.choice._step_seconds", seconds)
    ways = [
        choose([theirs("Assembled", "sgd", {"layers": layer})], few_digits(), PLAIN, size=4, cost=1, steps=1)
        for layer in ("LayerNorm", "Annealed")
    ]
    assert ways[0] == Traits("fused", traced=True, alone=True, compiles=False, timed=True)
    assert ways[1] == Traits("plain", "its code keeps state in Python", timed=True)


def test_a_slow_moment_does_not_choose_the_route(monkeypatch):
    timed = []

    def seconds(run, data, size, way, compile):
        timed.append(way)
        drift = 1.3 if len(timed) <= 5 and not way.alone else 1
        return (9 if way.route == "plain" else 1.1 if way.alone else 1) * drift * (1 if compile else 2)

    monkeypatch.setattr("trimsgd.train.probe.choice._step_seconds", seconds)
    run = theirs("Assembled", "sgd", {"layers": "LayerNorm"})
    chosen = choose([run], few_digits(), PLAIN, size=4, cost=1, steps=1e9)
    assert chosen == Traits("fused", traced=True, timed=True)


def test_a_slow_moment_does_not_rule_out_compiling(monkeypatch):
    seen = set()

    def seconds(run, data, size, way, compile):
        drift = 3 if compile and way not in seen else 1
        if compile:
            seen.add(way)
        return (9 if way.route == "plain" else 2 if way.alone else 1) * drift * (1 if compile else 1.3)

    monkeypatch.setattr("trimsgd.train.probe.choice._step_seconds", seconds)
    run = theirs("Assembled", "sgd", {"layers": "LayerNorm"})
    chosen = choose([run], few_digits(), PLAIN, size=4, cost=1, steps=1e9)
    assert chosen == Traits("fused", traced=True, timed=True, compiles=True)


@pytest.mark.parametrize(
    ("run", "resident", "objection"),
    [
        (theirs("Pictures", "adam"), few_digits, ""),
        (theirs("nn2", "Climbs", {"width": 8}), few_digits, "compares or differentiates"),
        (run_of("nn2", "sgd", 0, {"width": 8}), few_numbers, "exact outputs"),
        (theirs("FarFromZero", "sgd"), few_digits, "changes its gradients"),
    ],
)
def test_what_speaks_against_bfloat16(run, resident, objection):
    found = probe([replace(run, precision="bfloat16")], resident()).against_bfloat16
    assert objection in found
    assert bool(found) == bool(objection)


def test_another_threads_draws_do_not_change_a_built_in_models_route(monkeypatch):
    monkeypatch.setattr("trimsgd.draws.global_state", object)  # it differs at each look
    for traits in (Traits(), Traits("shared"), TRACED):
        assert trained(Pack(two_seeds(run_of("nn2", "sgd", 0, {"width": 8})), traits), few_digits()).done
