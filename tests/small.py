"""Small data and short runs for the trainer's tests, and comparing them with the plain loop."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import plain_loop
from trimsgd import data
from trimsgd.spec import Pack, Run, Traits
from trimsgd.train.probe.brief import trained
from trimsgd.train.resident import Resident
from trimsgd.train.training import Training

RATES = {"sgd": 0.02, "rmsprop": 2e-4, "adam": 3e-4, "adamw": 3e-4, "entropy-sgd": 0.5, "acc-sgd": 0.01}
OTHER_OPTIONS = {
    "sgd": {"momentum": 0.5},
    "rmsprop": {"alpha": 0.8},
    "adam": {"beta1": 0.7},
    "adamw": {"beta1": 0.7},
    "entropy-sgd": {"thermal_noise": 3e-3},
    "acc-sgd": {},
}
PLAIN = Traits(route="plain")
DEVICES = [
    "cpu",
    pytest.param("cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@functools.cache
def _digits():
    return data.load("digits", Path()).split("test")


def few_digits(device="cpu"):
    arrays = {name: getattr(_digits(), name)[:100] for name in ("train_x", "train_y", "held_x", "held_y")}
    return Resident.of(replace(_digits(), **arrays), device)


def few_numbers():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(200, 6)).astype(np.float32)
    y = np.stack([x[:, 0] * x[:, 1], np.sin(x[:, 2])], 1)
    return Resident(*map(torch.from_numpy, (x[:100], y[:100], x[100:], y[100:])), 2, "regression")


def few_tokens():
    text = torch.from_numpy(np.random.default_rng(0).integers(3, size=(200, 9)).cumsum(1) % 11)
    x, y = text[:, :-1].contiguous(), text[:, 1:].contiguous()
    return Resident(x[:100], y[:100], x[100:], y[100:], 11, "next-token", 11)


def run_of(model, rule, seed=0, arguments=None, task=None, **settings):
    settings = {"lr": RATES.get(rule, 0.02), "batch_size": 24} | settings
    return Run(model, rule, settings, seed, epochs=3, arguments=arguments or {}, task=task)


def mixed_pack(model, rule, **fields):
    """Two seeds with two runs each, unlike in every setting."""
    annealing = "constant" if rule == "acc-sgd" else "sigmoid"  # its plain twin needs a fixed rate
    runs = (
        run_of(model, rule),
        run_of(model, rule, lr=RATES[rule] / 2, noise=0.3, trim=0.4, lr_schedule=annealing),
        run_of(model, rule, 1, noise=0.1, trim=0.25, trim_schedule="constant", weight_decay=0.01),
        run_of(model, rule, 1, noise=0.2, **OTHER_OPTIONS[rule]),
    )
    return Pack(tuple(replace(run, **fields) for run in runs))


def alone(run, resident, traits=PLAIN):
    return trained(Pack((run,), traits), resident)


def vectors(training):
    """Each run's parameters: at its end, or else as they are now."""
    weights = training.weights or map(training.route.weights, range(len(training.pack.runs)))
    holder = getattr(training.route, "learners", [training.route])[0]
    names = [name for name, _ in holder.module.named_parameters()]
    return torch.stack([torch.cat([w.tensors[name].flatten() for name in names]) for w in weights]).cpu()


def start_of(pack, resident):
    return vectors(Training(pack, resident))


def gaps(got, wanted, start):
    """For each run, relative to how far training has moved its weights."""
    return (got - wanted).norm(dim=1) / (wanted - start).norm(dim=1)


def assert_close(got, wanted, start):
    """Rounding now and then flips a ReLU, which an adaptive rule turns into a gap of some percent."""
    assert gaps(got, wanted, start).median() < 1e-3
    assert gaps(got, wanted, start).max() < 0.1


def assert_follows_plain_loop(training, resident, runs=None, **how):
    plain, wanted, start = zip(
        *(plain_loop.train(run, resident, **how) for run in runs or training.pack.runs), strict=True
    )
    assert_close(vectors(training), torch.stack(wanted), torch.stack(start))
    for curves, wanted_curves in zip(training.curves(), plain, strict=True):
        assert curves.keys() == wanted_curves.keys()
        for name, values in wanted_curves.items():
            slack = {"held_accuracy": 0.011, "held_r2": 1e-3}.get(name, 0)
            assert curves[name] == pytest.approx(values, rel=1e-3, abs=slack), name
