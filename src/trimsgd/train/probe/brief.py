"""Brief trainings, and how far apart two have ended."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from trimsgd.settings import SETTINGS, Value
from trimsgd.spec import Pack, Run
from trimsgd.train.resident import Resident
from trimsgd.train.training import Training
from trimsgd.train.weights import Weights

_STEPS = 3


def first_steps(data: Resident, run: Run) -> Resident:
    """Examples for a few of the run's steps."""
    return data.few(_STEPS * run["batch_size"], held=32)


def shortened(run: Run) -> Run:
    """The run for two epochs, in float32 so that routes differ by little."""
    return replace(run, epochs=2, precision="float32")


def with_settings(run: Run, **settings: Value) -> Run:
    """The run with some settings changed."""
    return replace(run, settings={**run.settings, **settings})


def by_gradients(run: Run) -> Run:
    """The run with small steps along its gradients, which shows them without amplifying their rounding."""
    of_study = {name: value for name, value in run.settings.items() if name in SETTINGS}
    steady: dict[str, Value] = {
        "lr": 1e-2,
        "lr_schedule": "constant",
        "warmup": 0.0,
        "weight_decay": 0.0,
        "ema": 0.0,
    }
    return replace(run, rule="sgd", settings=of_study | steady | {"momentum": 0.0}, epochs=1)


def trained(pack: Pack, data: Resident, checkpoint: bytes | None = None) -> Training:
    """The pack, taken to its end."""
    training = Training(pack, data, checkpoint)
    while not training.done:
        training.advance()
    return training


def vector(weights: Weights | None) -> Tensor:
    """All of a model's numbers; NaN for a run that has diverged."""
    if weights is None:
        return torch.tensor([torch.nan])
    return torch.cat([tensor.to_dense().flatten().float().cpu() for tensor in weights.tensors.values()])


def alike(first: Training, second: Training) -> bool:
    """Whether the first runs of the two have ended at the same weights."""
    a, b = vector(first.weights[0]), vector(second.weights[0])
    return a.shape == b.shape and torch.allclose(a, b, rtol=1e-6, atol=1e-9, equal_nan=True)


def gap(first: Training, second: Training, start: Tensor) -> float:
    """How far apart their first runs have ended, as a share of how far the first has moved from `start`."""
    a, b = vector(first.weights[0]), vector(second.weights[0])
    if a.shape != b.shape or a.shape != start.shape:
        return 0.0 if a.shape == b.shape else math.inf
    return float((a - b).norm() / (a - start).norm().clamp(min=1e-30))


def agree(wanted: Training, got: Training, share: float) -> bool:
    """Whether the first runs of the two have the same held-out loss, and each of their tensors has ended
    within that share of how far it has moved, or of a small part of how far all have."""
    first, second = wanted.weights[0], got.weights[0]
    if first is None or second is None:
        return False
    start = Training(wanted.pack, wanted.data).route.weights(0)
    whole = (vector(first) - vector(start)).norm()
    for name, tensor in first.tensors.items():
        a, b, before = (each.float() for each in (tensor, second.tensors[name], start.tensors[name]))
        if not (a - b).norm() <= share * ((a - before).norm() + whole / 100):
            return False
    losses = (each.curves()[0]["held_loss"][-1] for each in (wanted, got))
    return math.isclose(*losses, rel_tol=share / 10)
