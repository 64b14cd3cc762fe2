"""A few steps of a model and a rule before a study starts, to find mistakes while they are cheap."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from trimsgd.feed import Resident
from trimsgd.own.references import blaming
from trimsgd.settings import Pack, Recipe, Run, Traits
from trimsgd.training import Training

_STEPS = 3


def probe(recipe: Recipe, runs: Sequence[Run], data: Resident) -> Traits:
    """Train each run briefly, or raise an InputError that says why it cannot be."""
    size = _STEPS * recipe.batch_size
    few = Resident(
        data.train_x[:size], data.train_y[:size], data.held_x[:size], data.held_y[:size], data.classes
    )
    short = replace(recipe, epochs=2)
    resumable = True
    for run in runs:
        options = "".join(f", {name}={value}" for name, value in run.options.items())
        with blaming(
            f"Trying {Path(recipe.rule).name} on {Path(recipe.model).name} with lr={run.lr}{options}"
        ):
            training = Training(Pack(short, (run,)), few)
            training.advance()
            resumed = _resumed(training)
            training.advance()
        resumable &= resumed is not None and all(
            torch.allclose(a, b, rtol=1e-6, atol=1e-9, equal_nan=True)
            for a, b in zip(training.weights(), resumed.weights(), strict=True)
        )
    return Traits(packable=training.packable, resumable=resumable)


def _resumed(training: Training) -> Training | None:
    """A twin that has gone on from a checkpoint for an epoch, unless the state cannot be stored."""
    try:
        if not (checkpoint := training.checkpoint()):
            return None
        twin = Training(training.pack, training.data, checkpoint)
        twin.advance()
    except Exception:
        return None
    return twin
