"""How long a pack takes, from a few steps on made-up data."""

import time
from dataclasses import replace

import torch

from trimsgd.spec import Form, Pack
from trimsgd.train.resident import Resident
from trimsgd.train.training import Training

_STEPS = 12
_EPOCHS = 3


def seconds(pack: Pack, form: Form, device: str, diagnose: bool) -> tuple[float, float]:
    """One run's seconds for each example: in an epoch, evaluation included, and in its curvature measures."""
    data = made_up(form, pack.runs[0]["batch_size"], device)
    runs = tuple(replace(run, epochs=_EPOCHS + 1) for run in pack.runs)
    training = Training(replace(pack, runs=runs), data)
    times: list[float] = []
    untrained = training.route.weights(0)
    while len(times) < _EPOCHS and not training.done:
        began = time.perf_counter()
        training.advance()
        times.append(time.perf_counter() - began)
    for_example = min(times) / len(data.train_y) / len(runs)
    if not diagnose:
        return for_example, 0.0
    from trimsgd.train.diagnostics import estimated_seconds  # brings in SciPy

    return for_example, estimated_seconds(runs[0], untrained, data)


def made_up(form: Form, batch_size: int, device: str) -> Resident:
    """Random examples for a few steps, with a sixth as many held out."""
    count = _STEPS * batch_size
    if form.vocabulary:
        x = torch.randint(form.vocabulary, (count, *form.shape), device=device)
    else:
        x = torch.randint(256, (count, *form.shape), dtype=torch.uint8, device=device)
    if form.task == "regression":
        y = torch.randn(count, form.classes, device=device)
    else:
        y = torch.randint(form.classes, x.shape if form.task == "next-token" else (count,), device=device)
    return Resident(x, y, x[: count // 6], y[: count // 6], form.classes, form.task, form.vocabulary)
