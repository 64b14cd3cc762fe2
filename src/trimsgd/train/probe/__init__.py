"""Trying a cell's model and rule for a few steps before a study starts, on copies that are thrown away.

It finds mistakes while they are cheap, and the fastest route that trains as the plain loop does.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from trimsgd.plugins.loading import LOADER
from trimsgd.plugins.references import blaming
from trimsgd.spec import Findings, Pack, Run, Traits
from trimsgd.train import pulse
from trimsgd.train.probe import model, optimizer, rounding, routes
from trimsgd.train.probe.brief import alike, first_steps, shortened, trained
from trimsgd.train.resident import Resident
from trimsgd.train.training import Training


def probe(runs: Sequence[Run], data: Resident, diagnose: bool = False) -> Findings:
    """What these sample runs of one cell can do, or an `InputError` that says why they cannot train."""
    pulse.beat()
    files = _files_of_each_piece(runs)
    is_rounded = runs[0].precision == "bfloat16"
    runs = [shortened(run) for run in runs]
    few = partial(first_steps, data)

    inspections = []
    for run in runs:
        with blaming(_trying(run)):
            inspections.append(model.inspect(run, few(run)))
            optimizer.check_settings(run, few(run))
    with blaming(_trying(runs[0])):
        traits = replace(
            optimizer.habits(runs[0], few(runs[0])), cost=max(found.cost for found in inspections)
        )
        traits = optimizer.at_best(traits, runs)

    against_bfloat16 = ""
    for run in runs:
        with blaming(_trying(run)):
            plain, checkpoint = _in_plain_loop(run, few(run), traits)
            for code in run.code.values():
                files[code.reference] |= set(LOADER.opened(code))
            resumable = plain.epoch == 1 or _ends_alike(plain, checkpoint)
            optimizer.check_effect(plain)
            traits = routes.narrowed(replace(traits, resumable=traits.resumable and resumable), plain)
            if is_rounded:
                against_bfloat16 = against_bfloat16 or rounding.objection(plain)
    if all(map(traits.keeps_plain, runs)):
        traits = replace(
            traits, route="plain", obstacle="a task, loss or augmentation of yours is in each step"
        )

    if diagnose and (weights := plain.weights[0]):
        from trimsgd.train.diagnostics import try_out  # brings in SciPy

        with blaming(f"With `diagnostics: true`, differentiating {Path(run.model).name} twice by torch.func"):
            try_out(run, weights, few(run))
    return Findings(
        traits,
        files={reference: sorted(found) for reference, found in files.items()},
        warnings=list(dict.fromkeys(warning for found in inspections for warning in found.warnings)),
        untrained_loss=max(found.untrained_loss for found in inspections),
        against_bfloat16=against_bfloat16,
    )


def _trying(run: Run) -> str:
    options = "".join(f", {name}={value}" for name, value in {**run.options, **run.arguments}.items())
    return f"Trying {Path(run.rule).name} on {Path(run.model).name} with lr={run['lr']}{options}"


def _files_of_each_piece(runs: Sequence[Run]) -> dict[str, set[str]]:
    """Each is imported alone, since a module that another has imported first is not opened again."""
    files = {}
    for code in dict.fromkeys(code for run in runs for code in run.code.values()):
        LOADER.forget()
        LOADER.begin([code])
        files[code.reference] = set(LOADER.opened(code))
    return files


def _in_plain_loop(run: Run, data: Resident, traits: Traits) -> tuple[Training, bytes | None]:
    """The run at its end, and its checkpoint after the first epoch."""
    pack = Pack((run,), replace(traits, route="plain", resumable=True))
    plain = Training(pack, data)
    plain.advance()
    checkpoint = None if plain.done else plain.checkpoint()
    while not plain.done:
        plain.advance()
    return plain, checkpoint


def _ends_alike(plain: Training, checkpoint: bytes | None) -> bool:
    """Whether the run ends the same when it goes on from the checkpoint."""
    try:
        return checkpoint is not None and alike(plain, trained(plain.pack, plain.data, checkpoint))
    except Exception:
        return False
