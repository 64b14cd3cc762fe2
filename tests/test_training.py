import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from small import (
    DEVICES,
    PLAIN,
    RATES,
    assert_follows_plain_loop,
    few_digits,
    gaps,
    mixed_pack,
    run_of,
    start_of,
    vectors,
)
from trimsgd.settings import PAPER_MODELS
from trimsgd.spec import Pack
from trimsgd.train.probe.brief import trained
from trimsgd.train.training import Training, train


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rule", RATES)
@pytest.mark.parametrize("model", PAPER_MODELS)
def test_a_pack_follows_the_plain_loop(model, rule, device):
    assert_follows_plain_loop(trained(mixed_pack(model, rule), few_digits(device)), few_digits())


@pytest.mark.parametrize("rule", RATES)
@pytest.mark.parametrize("route", ["plain", "shared"])
def test_a_rule_trains_alike_on_the_other_routes(route, rule):
    runs = mixed_pack("nn2", rule).runs
    pack = Pack(runs[2:3] if route == "plain" else runs, replace(PLAIN, route=route))
    assert_follows_plain_loop(trained(pack, few_digits()), few_digits())


@pytest.mark.parametrize(("model", "rule"), [*(("nn2", rule) for rule in RATES), ("lenet", "adam")])
def test_pack_mates_change_nothing_but_rounding(model, rule):
    pack, resident = mixed_pack(model, rule), few_digits()
    run, wild = pack.runs[1], run_of(model, rule, lr=1e30)
    (single,) = train(replace(pack, runs=(run,)), resident)
    for runs in ((wild, run), (replace(wild, seed=5), run, pack.runs[2])):
        diverged, together, *_ = train(replace(pack, runs=runs), resident)
        assert together.curves["held_loss"] == pytest.approx(single.curves["held_loss"], rel=1e-4)
        assert (diverged.status, diverged.scores, together.status) == ("diverged", {}, "finished")


@pytest.mark.long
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


@pytest.mark.long
@pytest.mark.parametrize("model", PAPER_MODELS)
@pytest.mark.parametrize("device", DEVICES)
def test_bfloat16_stays_near_float32(model, device):
    resident = few_digits(device)
    exact, rounded = (
        trained(mixed_pack(model, "sgd", precision=p), resident) for p in ("float32", "bfloat16")
    )
    differences = gaps(vectors(rounded), vectors(exact), start_of(exact.pack, resident))
    assert 1e-3 < differences.min() < differences.max() < 0.2


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("rule", RATES)
@pytest.mark.parametrize("device", DEVICES)
def test_going_on_from_a_checkpoint_gives_the_same_bits(rule, precision, device):
    pack, resident = mixed_pack("nn2", rule, precision=precision), few_digits(device)
    first = Training(pack, resident)
    first.advance()
    assert trained(pack, resident, first.checkpoint()).outcomes == train(pack, resident)


def test_the_objective_is_the_mean_of_the_last_tenth_of_epochs():
    (outcome,) = train(
        Pack((replace(run_of("nn2", "sgd", lr=0.05, noise=0.5, batch_size=50), epochs=11),)), few_digits()
    )
    losses = outcome.curves["held_loss"]
    assert outcome.scores["mean_loss"] == pytest.approx((losses[-1] + losses[-2]) / 2)
    assert outcome.scores["min_loss"] == min(losses)
    assert sum(outcome.example_losses["true"]) == sum(outcome.example_losses["noised"]) == 100
    assert outcome.example_losses["true"] != outcome.example_losses["noised"]


@pytest.mark.parametrize("route", ["fused", "shared", "plain"])
def test_trimming_does_not_hide_a_loss_that_is_not_finite(route):
    resident = few_digits()
    pixels = resident.train_x / 255
    pixels[3, 0, 0, 0] = torch.nan
    pack = Pack(
        (run_of("nn2", "sgd", batch_size=50, trim=0.5, trim_schedule="constant"),),
        replace(PLAIN, route=route),
    )
    (outcome,) = train(pack, replace(resident, train_x=pixels))
    assert (outcome.status, outcome.curves["train_loss"]) == ("diverged", [])
