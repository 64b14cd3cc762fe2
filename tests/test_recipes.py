"""Each recipe, task and built-in model against the independent plain loop, alone and in a pack."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import plain_loop
from small import (
    alone,
    assert_close,
    assert_follows_plain_loop,
    few_digits,
    few_numbers,
    few_tokens,
    run_of,
    vectors,
)
from trimsgd.errors import InputError
from trimsgd.models.resnet import ResNet
from trimsgd.models.transformer import Transformer
from trimsgd.spec import Pack, Traits
from trimsgd.train.probe import probe
from trimsgd.train.probe.brief import trained
from trimsgd.train.training import Training

NARROW = {"width": 32}
RECIPES = {
    "cosine": {"lr_schedule": "cosine", "warmup": 0.25},
    "linear": {"lr_schedule": "linear"},
    "wsd": {"lr_schedule": "wsd", "warmup": 0.1},
    "step": {"lr_schedule": "step"},
    "warm sigmoid": {"lr_schedule": "sigmoid", "warmup": 0.5},
    "clip": {"clip": 0.05, "weight_decay": 0.05},
    "nesterov": {"nesterov": True},
    "no decay on biases": {"weight_decay": 0.5, "decay_on": "matrices"},
    "ema": {"ema": 0.8},
    "batch size": {"batch_size": 10},
    "smoothing": {"label_smoothing": 0.2},
    "mixup": {"mixup": 0.4, "noise": 0.2, "label_smoothing": 0.1},
    "high": {"trim": 0.3, "trim_side": "high", "noise": 0.3},
    "low": {"trim": 0.3, "trim_side": "low", "trim_schedule": "constant"},
    "crop": {"augment": "crop"},
    "flip": {"augment": "flip"},
    "crop-flip": {"augment": "crop-flip"},
}
OWN = """\
import math, torch
from trimsgd.rules import Rule
from trimsgd.tasks import Task

def falling(u):
    return (1 + math.cos(math.pi * u)) / 2

def negative(u):
    return 0.5 - u

def gce(outputs, targets):
    return (1 - outputs.softmax(1).gather(1, targets[:, None])[:, 0] ** 0.7) / 0.7

def averaged(outputs, targets):
    return gce(outputs, targets).mean()

def mirrored(x):
    return x.flip(-1)

def jitter(x):
    return x + 0.1 * torch.randn_like(x)

class Absolute(Task):
    data = "regression"
    metrics = {"close": "max"}
    def loss(self, outputs, targets):
        return (outputs - targets).abs().mean(1)
    def scores(self, outputs, targets):
        return {"close": ((outputs - targets).abs() < 0.5).float().mean()}

class Horizon(torch.optim.SGD):
    def __init__(self, params, lr, total_steps, until=None):
        super().__init__(params, lr=lr)
        self.told = total_steps, until

class Ahead(torch.nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.table = torch.nn.Embedding(classes, classes)
    def forward(self, x):
        return self.table(x.roll(-1, 1))
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "recipes.py"
    path.write_text(OWN)
    return path


def with_mates(run):
    """The run between two that differ from it in all that a pack allows."""
    shared = {name: run[name] for name in ("batch_size", "mixup", "augment")}
    mate = run_of(run.model, run.rule, 1, run.arguments, **shared)
    return mate, run, replace(mate, seed=2)


@pytest.mark.parametrize("route", ["plain", "shared", "fused"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_follows_the_plain_loop(recipe, route):
    run, resident = run_of("nn2", "sgd", 0, NARROW, **RECIPES[recipe]), few_digits()
    training = trained(Pack((run,) if route == "plain" else with_mates(run), Traits(route)), resident)
    assert_follows_plain_loop(training, resident)


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_makes_a_difference_and_a_new_key(recipe):
    bare = run_of("nn2", "sgd", 0, NARROW)
    for name, value in RECIPES[recipe].items():
        full = replace(bare, settings=bare.settings | RECIPES[recipe])
        without = replace(
            bare, settings=bare.settings | {k: v for k, v in RECIPES[recipe].items() if k != name}
        )
        assert full.key != without.key, (name, value)
        assert not torch.allclose(*(vectors(alone(run, few_digits(), Traits())) for run in (full, without)))


def test_settings_at_their_default_or_idle_stay_out_of_the_key():
    bare = run_of("nn2", "sgd", trim=0.0, weight_decay=0.0)
    idle = {"clip": 0.0, "warmup": 0.0, "nesterov": False, "trim_side": "high", "decay_on": "matrices"}
    assert replace(bare, settings=bare.settings | idle, arguments={"width": 256}).key == bare.key


@pytest.mark.parametrize("rule", ["adamw", "entropy-sgd", "torch.optim:AdamW"])
def test_all_recipes_at_once_with_other_rules(rule):
    everything = {
        name: value
        for recipe in ("cosine", "clip", "ema", "mixup", "high", "crop-flip")
        for name, value in RECIPES[recipe].items()
    }
    twin = rule.replace("torch.optim:AdamW", "adamw")
    if twin == "adamw":
        everything |= RECIPES["no decay on biases"]
    runs, resident = with_mates(run_of("nn2", twin, 0, NARROW, **everything)), few_digits()
    pack = Pack(tuple(replace(run, rule=rule) for run in runs), Traits("fused" if rule == twin else "shared"))
    training = trained(pack, resident)
    assert_follows_plain_loop(training, resident, runs)
    first = Training(pack, resident)
    first.advance()
    assert trained(pack, resident, first.checkpoint()).outcomes == training.outcomes


@pytest.mark.parametrize("route", ["plain", "shared", "fused"])
@pytest.mark.parametrize("settings", [{}, {"trim": 0.4, "mixup": 0.5}])
def test_regression_follows_the_plain_loop(route, settings):
    run = run_of("nn3", "adam", 0, NARROW, lr=0.01, **settings)
    training = trained(Pack((run,) if route == "plain" else with_mates(run), Traits(route)), few_numbers())
    assert_follows_plain_loop(training, few_numbers())


def test_next_token_prediction_follows_the_plain_loop():
    run = run_of("transformer", "sgd", 0, NARROW, noise=0.1, trim=0.3, label_smoothing=0.1)
    training = alone(run, few_tokens())
    assert_follows_plain_loop(
        training, few_tokens(), build=lambda shape, n: Transformer(shape, n, n, "next-token", 32)
    )
    assert probe([run], few_tokens(), diagnose=True).traits.route == "plain"


def test_a_model_that_looks_ahead_is_refused(own):
    with pytest.raises(InputError, match="Ahead looks ahead"):
        probe([run_of(f"{own}:Ahead", "adam")], few_tokens())


@pytest.mark.parametrize(("rule", "settings"), [("sgd", {}), ("sgd", {"ema": 0.7}), ("entropy-sgd", {})])
def test_batch_norm_is_measured_anew_where_other_weights_are_scored(rule, settings):
    training = alone(run_of("resnet", rule, 0, {"width": 4}, **settings), few_digits())
    assert_follows_plain_loop(training, few_digits(), build=lambda shape, classes: ResNet(shape, classes, 4))
    assert training.route.learners[0].module[0][1].num_batches_tracked == 3 * 4


def test_corrupted_labels_are_counted_as_trimmed_and_as_memorised():
    digits = few_digits()
    wrong = torch.arange(100) % 4 == 0
    corrupted = replace(digits, train_y=(digits.train_y + wrong) % 10, true_y=digits.train_y)
    keen, wary = (
        run_of("nn2", "adam", lr=0.003, trim=trim, trim_side="high", trim_schedule="constant")
        for trim in (0.0, 0.4)
    )
    assert_follows_plain_loop(trained(Pack((keen, wary)), corrupted), corrupted)
    training = trained(Pack(tuple(replace(run, epochs=60) for run in (keen, wary))), corrupted)
    for outcome, weights in zip(training.outcomes, training.weights, strict=True):
        net = plain_loop.paper_module("nn2", (784,), 10, 0)
        net.load_state_dict(weights.tensors)
        repeated = net(digits.train_x[wrong] / 255).argmax(1) == corrupted.train_y[wrong]
        assert outcome.scores["memorised"] == pytest.approx(repeated.float().mean().item())
    memorising, trimming = (outcome.scores for outcome in training.outcomes)
    assert memorising["memorised"] > 0.6 > trimming["memorised"]
    assert trimming["wrong_trimmed"] > 0.5 > memorising["wrong_trimmed"] == 0


def test_a_users_schedule_loss_and_augmentation(own):
    digits, cosine = few_digits(), run_of("nn2", "sgd", 0, NARROW, lr_schedule="cosine", warmup=0.2)
    theirs = replace(cosine, settings=cosine.settings | {"lr_schedule": f"{own}:falling"})
    assert torch.equal(*(vectors(alone(run, digits, Traits())) for run in (cosine, theirs)))

    def gce(outputs, targets):
        return (1 - (-nn.functional.cross_entropy(outputs, targets, reduction="none") * 0.7).exp()) / 0.7

    assert_follows_plain_loop(
        alone(run_of("nn2", "sgd", 0, NARROW, loss=f"{own}:gce", trim=0.3), digits), digits, loss=gce
    )

    mirrored = alone(run_of("nn2", "sgd", 0, NARROW, augment=f"{own}:mirrored"), digits)
    assert_follows_plain_loop(
        mirrored, replace(digits, train_x=digits.train_x.flip(-1)), [run_of("nn2", "sgd", 0, NARROW)]
    )
    first, again = (alone(run_of("nn2", "sgd", 0, NARROW, augment=f"{own}:jitter"), digits) for _ in range(2))
    assert first.outcomes == again.outcomes


@pytest.mark.parametrize(
    ("settings", "named"),
    [({"loss": "averaged"}, r"one loss for each: \[24\]"), ({"lr_schedule": "negative"}, "at least 0")],
)
def test_a_users_function_with_the_wrong_result_is_refused(own, settings, named):
    with pytest.raises(InputError, match=named):
        probe(
            [run_of("nn2", "sgd", **{name: f"{own}:{value}" for name, value in settings.items()})],
            few_digits(),
        )


def test_a_users_task_trains_and_scores_by_its_own_loss(own):
    numbers, run = few_numbers(), run_of("nn2", "sgd", 0, NARROW, task=f"{own}:Absolute")
    training = alone(run, numbers)
    _, wanted, start = plain_loop.train(
        run, numbers, loss=lambda outputs, targets: (outputs - targets).abs().mean(1)
    )
    assert_close(vectors(training), wanted[None], start[None])
    errors = (training.route.learners[0].module(numbers.held_x) - numbers.held_y).abs()
    scores = training.outcomes[0].scores
    assert (scores["last_loss"], scores["close"]) == pytest.approx(
        (errors.mean().item(), (errors < 0.5).float().mean().item())
    )


def test_an_optimizer_learns_the_number_of_steps(own):
    training = alone(run_of("nn2", f"{own}:Horizon", until="$steps"), few_digits())
    assert training.route.learners[0].update.optimizer.told == (12, 12)


@pytest.mark.long
@pytest.mark.parametrize("model", ["nn3", "lenet"])
def test_muon_is_pytorchs_on_hidden_matrices_and_adamw_on_the_rest(model):
    class Both(torch.optim.Optimizer):
        def __init__(self, net):
            weights = [p for p in net.parameters() if p.ndim > 1]
            self.hidden = weights[1:-1]
            self.flat = [nn.Parameter(p.data.flatten(1)) for p in self.hidden]
            rest = [p for p in net.parameters() if not any(p is other for other in self.hidden)]
            muon = torch.optim.Muon(self.flat, 0.003, 0.1, adjust_lr_fn="match_rms_adamw")
            self.parts = [muon, torch.optim.AdamW(rest, 0.003, weight_decay=0.1)]
            self.param_groups = [part.param_groups[0] for part in self.parts]

        def step(self):
            for flat, p in zip(self.flat, self.hidden, strict=True):
                flat.grad = p.grad.flatten(1)
            for part in self.parts:
                part.step()

    run = run_of(model, "muon", lr=0.003, weight_decay=0.1, lr_schedule="cosine")
    run = replace(run, epochs=2, arguments=NARROW if model == "nn3" else {})
    _, wanted, start = plain_loop.train(run, few_digits(), optimize=Both)
    got = vectors(alone(run, few_digits()))[0]
    assert (got - wanted).norm() < 0.05 * (wanted - start).norm()  # Muon orthogonalises in bfloat16
