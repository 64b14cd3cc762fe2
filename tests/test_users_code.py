"""Users' modules and optimizers train as in a loop of their own, and their mistakes are found early."""

import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import users_code
from small import alone, assert_follows_plain_loop, few_digits, few_numbers, run_of, vectors
from trimsgd.errors import InputError, Replan
from trimsgd.spec import Pack, Traits
from trimsgd.train import diagnostics, pieces
from trimsgd.train.probe import probe
from trimsgd.train.probe.brief import trained
from trimsgd.train.training import Training
from trimsgd.train.weights import Weights

CODE = users_code.__file__
EXAMPLE = Path(__file__).parents[1] / "examples/own/my_code.py"
CLOSURES = {"Preamble": "only", "ByClosure": "only", "Climbs": "again"}
OPTIMIZERS = ["Descent", "Rebinding", "Remembers", "Noisy", "Wrapper", *CLOSURES]


def theirs(model, rule, arguments=None, **settings):
    """A run whose capitalised names are those of `users_code`."""
    model, rule = (
        f"{CODE}:{name}" if name[0].isupper() or name == "factory" else name for name in (model, rule)
    )
    return run_of(model, rule, 0, arguments, **settings)


def probed(run, resident):
    return alone(run, resident, probe([run], resident).traits)


def in_slices(pack, resident):
    """As workers train it: each epoch goes on from a checkpoint, where one can be made."""
    training = Training(pack, resident)
    while not training.done:
        training.advance()
        if not training.done and (checkpoint := training.checkpoint()):
            training = Training(pack, resident, checkpoint)
    return training


def every_feature(test):
    for index, layer in enumerate(users_code.LAYERS):
        test = example([layer], OPTIMIZERS[index % len(OPTIMIZERS)], 0)(test)
    return test


@pytest.mark.long
@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(sorted(users_code.LAYERS)), max_size=4),
    st.sampled_from(OPTIMIZERS),
    st.integers(0, 9),
)
@every_feature
def test_modules_and_optimizers_follow_a_hand_written_loop(layers, optimizer, seed):
    lr, resident = 0.003 if optimizer == "Wrapper" else 0.2, few_digits()
    run = theirs(
        "Assembled", optimizer, {"layers": " ".join(layers)}, lr=lr, noise=0.1, trim=0.2, lr_schedule="cosine"
    )
    run = replace(run, seed=seed, epochs=4)
    traits = replace(probe([run], resident).traits, resumable=True)  # the checkpoint's own check has to do
    training = in_slices(Pack((run,), traits), resident)

    fresh, name = runpy.run_path(CODE), run.rule.rpartition(":")[2]
    keywords = {"weight_decay": 0} if name == "Wrapper" else {}
    assert_follows_plain_loop(
        training,
        resident,
        build=lambda shape, classes: fresh["Assembled"](shape, classes, " ".join(layers)),
        optimize=lambda net: fresh[name](net.parameters(), lr=lr, **keywords),
        closure=CLOSURES.get(name),
    )
    assert training.outcomes[0].gradients == 16 * (2 if name == "Climbs" else 1)


@pytest.mark.parametrize(
    "layer", ["Annealed", "Tabled", "FirstBatch", "BatchNorm", "SpectralNorm", "Tied", "Thawed"]
)
def test_stored_weights_give_the_last_epochs_loss(layer):
    run, resident = theirs("Assembled", "sgd", {"layers": layer}, ema=0.5), few_digits()
    training = alone(run, resident)
    weights, form = Weights.from_bytes(training.weights[0].to_bytes(resident.form))
    logits = weights.put_into(pieces.module_of(run, form))(resident.held_x / 255)
    loss = torch.nn.functional.cross_entropy(logits, resident.held_y).item()
    assert loss == pytest.approx(training.outcomes[0].scores["last_loss"], rel=1e-5)


def test_a_model_is_refused_only_if_its_outputs_need_what_could_not_be_stored():
    def loaded(gain):
        run = theirs("WithObject", "sgd", {"gain": gain})
        weights, form = Weights.from_bytes(alone(run, few_digits()).weights[0].to_bytes(few_digits().form))
        return weights.put_into(pieces.module_of(run, form))

    assert loaded(0).count.steps == 0
    with pytest.raises(InputError, match="Training changed `count`"):
        loaded(0.01)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_optimizer_on_a_built_in_model_follows_it_too_in_a_pack(optimizer):
    run, resident = theirs("nn2", optimizer, {"width": 16}, lr=0.01, noise=0.1, trim=0.2), few_digits()
    traits = probe([run], resident).traits
    assert traits.route == ("plain" if optimizer == "Noisy" else "shared")
    runs = (run,) if traits.route == "plain" else (run, replace(run, seed=1))
    keywords = {"weight_decay": 0} if optimizer == "Wrapper" else {}
    assert_follows_plain_loop(
        in_slices(Pack(runs, traits), resident),
        resident,
        optimize=lambda net: getattr(users_code, optimizer)(net.parameters(), lr=0.01, **keywords),
        closure=CLOSURES.get(optimizer),
    )


def test_random_numbers_that_start_late_end_a_shared_pack():
    run = replace(theirs("nn2", "LateNoise", {"width": 16}), epochs=5)
    traits = probe([run], few_digits()).traits
    with pytest.raises(Replan, match="draws random numbers"):
        trained(Pack((run, replace(run, seed=1)), traits), few_digits())


def test_lbfgs_gets_a_closure_that_it_may_call_often():
    run = theirs("nn2", "torch.optim:LBFGS", {"width": 8}, lr=0.1, max_iter=3)
    training = alone(run, few_digits())
    lbfgs = lambda net: torch.optim.LBFGS(net.parameters(), lr=0.1, max_iter=3)  # noqa: E731
    assert_follows_plain_loop(training, few_digits(), optimize=lbfgs, closure="only")
    assert training.outcomes[0].gradients == 3 * 12


def test_an_optimizer_may_differentiate_its_gradients():
    training = probed(theirs("Assembled", "Curved", lr=0.1), few_digits())
    how = {"build": users_code.Assembled, "optimize": lambda net: users_code.Curved(net.parameters(), 0.1)}
    assert_follows_plain_loop(training, few_digits(), **how, create_graph=True)


@pytest.mark.parametrize(
    ("rule", "twin", "options"),
    [("Wrapper", "adamw", {}), ("torch.optim:AdamW", "adamw", {}), ("Decoupled", "sgd", {"momentum": 0.0})]
    + [(rule, "sgd", {"momentum": 0.0}) for rule in ("Descent", "Careless", "ByClosure", "torch.optim:SGD")],
)
@pytest.mark.parametrize("decay_on", ["all", "matrices"])
def test_weight_decay_is_applied_once_by_whoever_was_meant(rule, twin, options, decay_on):
    run = theirs("nn2", rule, {"width": 16}, lr=0.01, weight_decay=0.5, decay_on=decay_on)
    reference = replace(run, rule=twin, settings=run.settings | options)
    assert_follows_plain_loop(probed(run, few_digits()), few_digits(), [reference])


def test_a_subclass_that_leaves_the_keyword_out_still_decays_once():
    run = theirs("nn2", "Terse", {"width": 16}, lr=0.01, weight_decay=0.5)
    assert_follows_plain_loop(probed(run, few_digits()), few_digits(), [replace(run, rule="adamw")])


def test_the_schedule_applies_whether_an_optimizer_assigns_or_scales_its_rate():
    runs = (
        theirs("nn2", rule, {"width": 16}, lr=0.3, lr_schedule="cosine", warmup=0.2)
        for rule in ("OwnRate", "ScaledRate")
    )
    assert torch.allclose(*(vectors(probed(run, few_digits())) for run in runs), atol=1e-6)


def test_flat_predictions_are_not_broadcast_in_a_users_loss():
    numbers = few_numbers()
    single = replace(numbers, train_y=numbers.train_y[:, :1], held_y=numbers.held_y[:, :1], classes=1)
    training = probed(theirs("Flat", "sgd", loss=f"{CODE}:absolute_error"), single)
    assert_follows_plain_loop(
        training, single, build=lambda shape, n: torch.nn.Linear(shape[0], n), loss=users_code.absolute_error
    )


def test_a_default_that_is_a_tuple_is_not_taken_for_the_shape():
    assert alone(theirs("WithDefaults", "sgd"), few_digits()).route.learners[0].module[2].weight.shape == (
        10,
        7,
    )


def test_an_optimizer_that_expects_every_gradient_gets_no_frozen_parameter():
    run = replace(theirs("Assembled", f"{EXAMPLE}:Signum", {"layers": "Frozen"}), epochs=1)
    (group,) = probed(run, few_digits()).route.learners[0].update.optimizer.param_groups
    assert group["param_names"] == ["1.weight", "1.bias", "5.weight", "5.bias"]


def test_a_pack_mates_decay_does_not_reach_a_rule_that_has_none():
    runs = tuple(theirs("nn2", "Decoupled", weight_decay=decay) for decay in (0.0, 0.5))
    references = [replace(run, rule="sgd", settings=run.settings | {"momentum": 0.0}) for run in runs]
    assert_follows_plain_loop(trained(Pack(runs), few_digits()), few_digits(), references)


@pytest.mark.parametrize("route", ["plain", "fused"])
def test_a_rule_whose_inner_steps_has_no_default_gets_outer(route):
    assert not vectors(alone(theirs("nn2", "Periodic", inner_steps=4), few_digits(), Traits(route))).any()
    assert vectors(alone(theirs("nn2", "Periodic", inner_steps=5), few_digits(), Traits(route))).any()


def test_an_optimizer_may_wrap_another_or_ask_for_names_or_the_module():
    wrapped = probed(
        theirs("nn2", "Around", optimizer="torch.optim:SGD", every=3, weight_decay=0.0), few_digits()
    )
    tripled = alone(theirs("nn2", "torch.optim:SGD", lr=0.06), few_digits())
    assert torch.allclose(vectors(wrapped), vectors(tripled), atol=1e-6)
    for rule, names in (("ByName", ["1.bias", "3.bias", "5.bias"]), ("OfModel", ["5.weight", "5.bias"])):
        (group,) = probed(theirs("nn2", rule), few_digits()).route.learners[0].update.optimizer.param_groups
        assert group["param_names"] == names


def test_an_error_is_divergence_only_once_the_run_has_blown_up():
    runs = (theirs("nn2", "Fragile", lr=1e5), theirs("nn2", "Fragile"))
    assert [each.status for each in trained(Pack(runs, Traits("shared")), few_digits()).outcomes] == [
        "diverged",
        "finished",
    ]
    assert alone(runs[0], few_digits()).outcomes[0].status == "diverged"
    with pytest.raises(ArithmeticError):
        alone(theirs("nn2", "Fragile", fails_at=7), few_digits())


@pytest.mark.parametrize(
    ("model", "rule", "options", "named"),
    [
        ("TooNarrow", "sgd", {}, r"returns \[2, 9\] for 2 examples, not logits \[2, 10\]"),
        ("Broken", "sgd", {}, r"ZeroDivisionError.*users_code.py, line \d+"),
        ("Soft", "sgd", {}, "returns probabilities"),
        ("TwoHeads", "sgd", {}, "In training mode, TwoHeads returns a tuple of 2"),
        ("ByKeyword", "sgd", {}, "needs the argument `depth`"),
        ("OldStyle", "sgd", {}, "With `diagnostics: true`"),
        ("Descent", "sgd", {}, "no subclass of Module"),
        ("Asembled", "sgd", {}, "has no `Asembled`. Did you mean `Assembled`"),
        ("transformer", "sgd", {}, "transformer needs tokens"),
        ("nn2", "Returning", {}, "leaves the weights as they were"),
        ("nn2", "Periodic", {}, "`inner_steps` of Periodic has no default"),
        ("nn2", "Wrapper", {"epss": 0.9}, "takes no keyword `epss`"),
        ("nn2", "Careless", {"momentum": 0.9}, "takes no keyword `momentum`"),
        ("nn2", "Careless", {"lr_schedule": "sigmoid"}, "ignores `lr_schedule: sigmoid`"),
        ("nn2", "Careless", {"warmup": 0.1}, "ignores `warmup: 0.1`"),
        ("nn2", "Careless", {"noise": 0.1}, "Set that one as `rule.noise`"),
        ("nn2", "DecayOnSelf", {"weight_decay": 0.1, "decay_on": "matrices"}, "ignores `decay_on`"),
        ("nn2", "Around", {}, "Name it, as in `optimizer: torch.optim:AdamW`"),
        ("nn2", "torch.optim:AdamW", {"betas": 0.9}, r"Write it as \[\[0.9, 0.999\]\]"),
        ("nn2", "os:system", {}, "no subclass of Optimizer or Rule"),
        ("nn2", "torch.optim:AdamW", {"beta": 0.9}, "takes no keyword `beta`. Did you mean `betas`"),
        ("nn2", "torch.optim:SGD", {"momentum": -1}, "momentum=-1 failed with ValueError"),
        ("nn2", f"{EXAMPLE}:PackedSignum", {"gamma": 1}, "no option `gamma`"),
    ],
)
def test_mistakes_are_found_by_the_probe(model, rule, options, named):
    with pytest.raises(InputError, match=named):
        probe([theirs(model, rule, **options)], few_digits(), diagnose=True)


def test_a_keyword_that_is_called_like_a_setting_has_a_name_of_its_own():
    training = probed(theirs("nn2", "Careless", noise=0.1, **{"rule.noise": 7}), few_digits())
    assert training.route.learners[0].update.optimizer.noise == 7


@pytest.mark.parametrize(
    ("model", "rule", "route", "obstacle"),
    [
        ("nn2", f"{EXAMPLE}:PackedSignum", "fused", ""),
        ("factory", "adam", "fused", ""),
        ("NoArguments", "torch.optim:AdamW", "fused", ""),
        ("ByHand", "torch.optim:RAdam", "shared", "no `Rule`"),
        ("nn2", "Mixing", "shared", "affect each other"),
        ("nn2", "FirstRate", "shared", "affect each other"),
        ("nn2", "Assigning", "shared", "assigns to state['m']"),
        ("nn2", "Counting", "shared", "keeps something outside `state`"),
        ("nn2", "OfModel", "plain", "holds the module"),
        ("Assembled", "sgd", "plain", "no fused code for `tanh`"),
    ],
)
def test_the_probe_finds_the_fastest_route_that_is_right(model, rule, route, obstacle):
    traits = probe([theirs(model, rule, lr=0.002)], few_digits()).traits
    assert (traits.route, traits.resumable) == (route, True)
    assert obstacle in traits.obstacle


def test_dropout_left_on_in_evaluation_gets_a_warning():
    (warning,) = probe([theirs("AlwaysDrops", "sgd")], few_digits()).warnings
    assert "Two evaluation passes of AlwaysDrops differ" in warning
    assert not probe([theirs("Assembled", "sgd", {"layers": "Recomputed"})], few_digits()).warnings


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        ("ByKeyword", {"depth": 1}),
        ("factory", {"activation": "torch.nn:GELU"}),
        ("torchvision.models:shufflenet_v2_x0_5", {}),
    ],
)
def test_a_model_is_built_by_whichever_constructor_it_has(model, arguments):
    run, digits = theirs(model, "sgd", arguments), few_digits()
    pieces.load_code(run)
    module = pieces.module_of(run, digits.form)
    assert module(digits.held_x[:3] / 255).shape == (3, 10)
    assert ("GELU" in repr(module)) == ("activation" in arguments)


@pytest.mark.parametrize(("schedule", "left"), [("constant", 1), ("sigmoid", 0.01), ("linear", 1 / 12)])
def test_the_schedule_keeps_an_optimizers_own_changes_to_its_rate(schedule, left):
    training = alone(theirs("nn2", "Adaptive", lr_schedule=schedule), few_digits())
    (group,) = training.route.learners[0].update.optimizer.param_groups
    assert group["lr"] == pytest.approx(0.02 * left * 0.5 ** (3 * 4), rel=1e-9, abs=0)


def test_an_optimizer_with_two_modes_is_scored_in_one_and_trained_in_the_other():
    (shifted,), (plain,) = (
        probed(theirs("nn2", rule), few_digits()).curves() for rule in ("TwoPoints", "torch.optim:SGD")
    )
    assert shifted["train_loss"] == pytest.approx(plain["train_loss"], rel=1e-4)
    assert min(shifted["held_loss"]) > 50


def test_a_module_may_change_view_and_squeeze_its_input():
    digits = few_digits()
    pixels = (digits.held_x / 255).repeat(3, 1, 1, 1)[:257]
    held = pixels.clone().as_strided(pixels.shape, (784, 1, 28, 1))  # as from channels-last data
    resident = replace(
        digits, train_x=digits.train_x / 255, held_x=held, held_y=digits.held_y.repeat(3)[:257]
    )
    assert alone(theirs("Squeezed", "sgd"), resident).outcomes[0].status == "finished"
    assert torch.equal(resident.held_x, pixels)
    assert torch.equal(resident.train_x, digits.train_x / 255)


@pytest.mark.long
@pytest.mark.filterwarnings("error:Training without")
def test_compiled_gradients_serve_optimizers():
    run = theirs("nn2", "torch.optim:SGD", {"width": 16}, noise=0.2, trim=0.3, momentum=0.9)
    training = trained(Pack((run, replace(run, seed=1)), Traits("shared"), compile=True), few_digits())
    assert_follows_plain_loop(
        training, few_digits(), [replace(each, rule="sgd") for each in training.pack.runs]
    )


def test_a_module_gets_its_diagnostics():
    run = theirs("Assembled", "sgd", {"layers": "BatchNorm"})
    scores = diagnostics.measure(run, alone(run, few_digits()).weights[0], few_digits())
    assert scores["trace_h_sigma"] > scores["trace_h_sigma_isotropic"] > 0
