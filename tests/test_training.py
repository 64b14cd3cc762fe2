import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import plain_loop
from trimsgd import data
from trimsgd.feed import Resident
from trimsgd.settings import MODELS, RULES, Pack, Recipe, Run
from trimsgd.training import Training, train

RATES = {"sgd": 0.02, "rmsprop": 2e-4, "adam": 3e-4, "entropy-sgd": 0.5, "acc-sgd": 0.01}
OTHER_OPTIONS = {
    "sgd": {"momentum": 0.5},
    "rmsprop": {"alpha": 0.8},
    "adam": {"beta1": 0.7},
    "entropy-sgd": {"thermal_noise": 3e-3},
    "acc-sgd": {},
}
DEVICES = [
    "cpu",
    pytest.param("cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def few_digits(device="cpu"):
    split = data.load("digits", Path()).split("test")
    arrays = {name: getattr(split, name)[:100] for name in ("train_x", "train_y", "held_x", "held_y")}
    return Resident.of(replace(split, **arrays), device)


def mixed_pack(model, rule, **recipe):
    """Two seeds with two runs each, unlike in every setting."""
    lr = RATES[rule]
    annealing = "constant" if rule == "acc-sgd" else "sigmoid"  # its plain twin needs a fixed rate
    runs = (
        Run(0, lr),
        Run(0, lr / 2, noise=0.3, trim=0.4, lr_schedule=annealing),
        Run(1, lr, noise=0.1, trim=0.25, trim_schedule="constant", weight_decay=0.01),
        Run(1, lr, noise=0.2, options=OTHER_OPTIONS[rule]),
    )
    return Pack(Recipe(model, rule, epochs=3, batch_size=24, **recipe), runs)


def trained(pack, resident, checkpoint=None):
    training = Training(pack, resident, checkpoint)
    while not training.done:
        training.advance()
    return training


def vectors(training):
    return torch.cat([weight.flatten(1) for weight in training.weights()], 1).cpu()


def gaps(got, wanted, start):
    """For each run, relative to how far training has moved its weights."""
    return (got - wanted).norm(dim=1) / (wanted - start).norm(dim=1)


def assert_close(got, wanted, start):
    """Rounding now and then flips a ReLU, which an adaptive rule turns into a gap of some percent."""
    assert gaps(got, wanted, start).median() < 1e-3
    assert gaps(got, wanted, start).max() < 0.1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("model", MODELS)
def test_a_pack_follows_the_plain_loop(model, rule, device):
    pack = mixed_pack(model, rule)
    training = trained(pack, few_digits(device))
    plain, wanted, start = zip(
        *(plain_loop.train(pack.recipe, run, few_digits()) for run in pack.runs), strict=True
    )
    assert_close(vectors(training), torch.stack(wanted), torch.stack(start))
    for curves, wanted_curves in zip(training.curves(), plain, strict=True):
        assert curves.keys() == wanted_curves.keys()
        for name, values in wanted_curves.items():
            one_example = 0.011 * (name == "held_accuracy")
            assert curves[name] == pytest.approx(values, rel=1e-3, abs=one_example), name


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("model", MODELS)
def test_pack_mates_change_nothing_but_rounding(model, rule):
    pack, resident = mixed_pack(model, rule), few_digits()
    run, wild = pack.runs[1], Run(0, 1e30)
    (alone,) = train(replace(pack, runs=(run,)), resident)
    for runs in ((wild, run), (replace(wild, seed=5), run, pack.runs[2])):
        diverged, together, *_ = train(replace(pack, runs=runs), resident)
        assert together.curves["held_loss"] == pytest.approx(alone.curves["held_loss"], rel=1e-4)
        assert (diverged.status, diverged.scores, together.status) == ("diverged", {}, "finished")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("model", "rule"), [("nn2", "entropy-sgd"), ("lenet", "adam")])
def test_compiling_changes_nothing_but_rounding(model, rule, device, recwarn):
    pack, resident = mixed_pack(model, rule), few_digits(device)
    start = vectors(Training(pack, resident))
    compiled = trained(replace(pack, compile=True), resident)
    assert_close(vectors(compiled), vectors(trained(pack, resident)), start)
    assert not [warning for warning in recwarn if "Training without" in str(warning.message)]


def test_a_machine_without_a_compiler_still_trains(tmp_path):
    script = (
        "import dataclasses, test_training as t;"
        "pack = dataclasses.replace(t.mixed_pack('nn2', 'sgd'), compile=True);"
        "print(t.train(pack, t.few_digits())[0].status)"
    )
    env = os.environ | {"CXX": str(tmp_path / "none"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, env=env, capture_output=True, text=True
    )
    assert done.stdout.strip() == "finished", done.stderr
    assert "Training without compiling" in done.stderr


@pytest.mark.parametrize("model", MODELS)
def test_bfloat16_stays_near_float32(model):
    resident = few_digits()
    exact, rounded = (
        trained(mixed_pack(model, "sgd", precision=p), resident) for p in ("float32", "bfloat16")
    )
    differences = gaps(vectors(rounded), vectors(exact), vectors(Training(exact.pack, resident)))
    assert 1e-3 < differences.min() < differences.max() < 0.2


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("rule", RULES)
def test_going_on_from_a_checkpoint_gives_the_same_bits(rule, precision):
    pack, resident = mixed_pack("nn2", rule, precision=precision), few_digits()
    first = Training(pack, resident)
    first.advance()
    assert trained(pack, resident, first.checkpoint()).outcomes() == train(pack, resident)


def test_the_objective_is_the_mean_of_the_last_tenth_of_epochs():
    (outcome,) = train(
        Pack(Recipe("nn2", "sgd", epochs=11, batch_size=50), (Run(0, 0.05, noise=0.5),)), few_digits()
    )
    losses = outcome.curves["held_loss"]
    assert outcome.scores["mean_loss"] == pytest.approx((losses[-1] + losses[-2]) / 2)
    assert outcome.scores["min_loss"] == min(losses)
    assert sum(outcome.example_losses["true"]) == sum(outcome.example_losses["noised"]) == 100
    assert outcome.example_losses["true"] != outcome.example_losses["noised"]


def test_trimming_does_not_hide_a_loss_that_is_not_finite():
    resident = few_digits()
    pixels = resident.train_x / 255
    pixels[3, 0, 0, 0] = torch.nan
    pack = Pack(
        Recipe("nn2", "sgd", epochs=2, batch_size=50), (Run(0, 0.01, trim=0.5, trim_schedule="constant"),)
    )
    (outcome,) = train(pack, replace(resident, train_x=pixels))
    assert (outcome.status, outcome.curves["train_loss"]) == ("diverged", [])
