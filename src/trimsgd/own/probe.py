"""A few steps of a model and a rule before a study starts, to find mistakes while they are cheap."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from trimsgd.errors import InputError
from trimsgd.feed import Resident
from trimsgd.own.references import blaming, is_reference
from trimsgd.settings import Pack, Recipe, Run, Traits
from trimsgd.training import Training

_STEPS = 3


def probe(recipe: Recipe, runs: Sequence[Run], data: Resident, diagnose: bool = False) -> Traits:
    """Train each run briefly, or raise an InputError that says why it cannot be."""
    size = _STEPS * recipe.batch_size
    few = Resident(
        data.train_x[:size], data.train_y[:size], data.held_x[:size], data.held_y[:size], data.classes
    )
    short, rule, model = replace(recipe, epochs=2), Path(recipe.rule).name, Path(recipe.model).name
    resumable = True
    for run in runs:
        options = "".join(f", {name}={value}" for name, value in run.options.items())
        with blaming(f"Trying {rule} on {model} with lr={run.lr}{options}"):
            training = Training(Pack(short, (run,)), few)
            training.advance()
            resumed = _resumed(training)
            training.advance()
            resumable &= resumed is not None and _alike(training.weights(), resumed.weights())
            if is_reference(recipe.rule):
                fault = _pack_fault(training, resumable) if training.packable else _schedule_fault(training)
                if fault:
                    raise InputError(f"{rule} {fault}")
    if diagnose and is_reference(recipe.model):
        from trimsgd.diagnostics import try_out  # brings in SciPy

        with blaming(f"With `diagnostics: true`, differentiating {model} twice by torch.func"):
            try_out(training.program.network, training.weights(), few)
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


def _pack_fault(alone: Training, resumable: bool) -> str | None:
    """What would make a `Rule` train differently once it is packed or compiled."""
    (run,) = alone.pack.runs
    first, second = (
        Training(replace(alone.pack, runs=(run, replace(run, seed=seed, lr=lr))), alone.data)
        for seed, lr in ((run.seed + 1, run.lr), (run.seed + 2, 1.0))
    )
    start = [weight.clone() for weight in second.weights()]
    states = [dict(state) for state in second.state.rule]
    for training in (first, second):
        training.advance()
    for before, after in zip(states, second.state.rule, strict=True):
        for name in (name for name in after if after[name] is not before.get(name)):
            return f"assigns to state[{name!r}]. Make it in `start`, and change it in place, as by `copy_`."
    if _alike(start, second.weights()):
        return "leaves the weights as they were. Change `w` in place, as by `w.sub_(...)`."
    if not resumable:
        return 'does not repeat itself. Keep all that changes in `state`, and take noise from `c["z"]`.'
    if not _alike(*([weight[0] for weight in training.weights()] for training in (first, second))):
        return (
            "lets the runs of a pack affect each other. The first axis of `w` and `g` holds the runs, so "
            "reduce only over the others, as in `g.norm(dim=(1, 2), keepdim=True)`."
        )
    return None


def _schedule_fault(scheduled: Training) -> str | None:
    (run,) = scheduled.pack.runs
    if run.lr_schedule == "constant":
        return None
    constant = Training(replace(scheduled.pack, runs=(replace(run, lr_schedule="constant"),)), scheduled.data)
    constant.advance()
    halfway = [weight.clone() for weight in constant.weights()]
    constant.advance()
    same = all(map(torch.equal, constant.weights(), scheduled.weights()))
    if same and not _alike(halfway, constant.weights()):
        return f'ignores `lr_schedule: {run.lr_schedule}`. Read the rate from `group["lr"]` at every step.'
    return None


def _alike(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    pairs = zip(first, second, strict=True)
    return all(torch.allclose(a, b, rtol=1e-6, atol=1e-9, equal_nan=True) for a, b in pairs)
