"""From a trial and a seed to a run: its description for the trainer, and its key in the ledger."""

from typing import Any, NamedTuple

from study.space.schema import Cell
from study.store.ledger import Ledger
from study.store.objective import diverged
from study.store.plan import Plan
from study.store.trials import Stage, Trial, TrialRun, fingerprint
from trimsgd.data import HeldOut
from trimsgd.own.references import absolute
from trimsgd.settings import COMMON, TRAINING_VERSION, Recipe, Run

FIRST_FINAL_SEED = 1_000_000
"""Final runs take their seeds from here on, beyond any that a search can have used."""


class Need(NamedTuple):
    """A run that a trial waits for. It is `reported` if it is one of a winner's test runs."""

    trial: Trial
    run: TrialRun
    reported: bool = False


def is_met(plan: Plan, ledger: Ledger, need: Need) -> bool:
    """Whether the ledger has the run, with all that the study wants of it."""
    key = need.run.key
    if key not in ledger:
        return False
    if need.reported and plan.space.diagnostics and not diverged(plan, ledger, need.trial.cell.dataset, key):
        return ledger.diagnosed(key)
    return True


def held_out(plan: Plan, stage: Stage) -> HeldOut:
    """What the runs of a stage are scored on."""
    return plan.space.select_on if stage == "search" else "test"


def spec(plan: Plan, trial: Trial, stage: Stage, seed: int) -> dict[str, Any]:
    """All that determines a run's result."""
    space, cell = plan.space, trial.cell
    rule = space.optimizers[cell.optimizer].rule
    without_trimming = {} if trial.settings["trim"] else {"trim_schedule": COMMON["trim_schedule"].default}
    return {
        "training_version": TRAINING_VERSION,
        "data_checksum": plan.checksums[cell.dataset][held_out(plan, stage)],
        "model": plan.sources.get(cell.model, cell.model),
        "rule": plan.sources.get(rule, rule),
        "epochs": space.epochs,
        "batch_size": space.batch_size,
        "precision": plan.precision,
        "settings": trial.settings | without_trimming,
        "seed": seed,
    }


def extend(plan: Plan, trial: Trial, stage: Stage, count: int) -> list[TrialRun]:
    """The trial's first `count` runs of that stage, added to it where it lacks them."""
    runs = [run for run in trial.runs if run.stage == stage]
    first = FIRST_FINAL_SEED if stage == "final" else 0
    for seed in range(first + len(runs), first + count):
        runs.append(TrialRun(stage, seed, fingerprint(spec(plan, trial, stage, seed))))
        trial.runs.append(runs[-1])
    return runs[:count]


def recipe(plan: Plan, cell: Cell) -> Recipe:
    """What a cell's runs share with their pack mates."""
    space = plan.space
    names = (cell.model, space.optimizers[cell.optimizer].rule)
    model, rule = (absolute(name, space.folder) for name in names)
    return Recipe(model, rule, space.epochs, space.batch_size, plan.precision, *map(plan.sources.get, names))


def description(settings: dict[str, Any], seed: int) -> Run:
    """A run as the trainer takes it."""
    common = {name: settings[name] for name in COMMON}
    return Run(seed, **common, options={name: settings[name] for name in settings if name not in COMMON})
