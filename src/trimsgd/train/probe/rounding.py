"""Whether a cell can be trusted to train in bfloat16 much as it does in float32."""

from dataclasses import replace

import torch

from trimsgd.train.probe.brief import by_gradients, gap, trained, vector
from trimsgd.train.training import Training

_TOLERANCE = 0.25
"""Of the gradients. Rounding flips ReLUs, which moves those of a deep network by a tenth or so."""


def objection(plain: Training) -> str:
    """What speaks against it, given the run's end in the plain loop; empty if nothing does."""
    (run,), data, (outcome,) = plain.pack.runs, plain.data, plain.outcomes
    if data.task == "regression" or run.has_own_loss:
        return "its loss may need exact outputs"
    if data.train_x.dtype not in (torch.uint8, torch.int64):
        return "its inputs are neither 8-bit pixels nor tokens"
    if plain.pack.traits.needs_graph or outcome.gradients != outcome.steps:
        return "its optimizer compares or differentiates gradients"
    exact = replace(plain.pack, runs=(by_gradients(run),))
    try:
        trained(replace(plain.pack, runs=(replace(run, precision="bfloat16", epochs=1),)), data)
        rounded = trained(replace(exact, runs=(replace(exact.runs[0], precision="bfloat16"),)), data)
    except Exception as error:
        return f"it fails in bfloat16 with {type(error).__name__}"
    start = vector(Training(exact, data).route.weights(0))
    is_near = gap(trained(exact, data), rounded, start) < _TOLERANCE
    return "" if is_near else "bfloat16 changes its gradients too much"
