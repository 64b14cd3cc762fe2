"""From a trial and a seed to a run: its description for the trainer, and its key in the ledger."""

from typing import Any, NamedTuple

from study.space.schema import Cell
from study.store.ledger import Ledger
from study.store.objective import diverged
from study.store.plan import Plan
from study.store.trials import Settings, Stage, Trial, TrialRun
from trimsgd.data import HeldOut
from trimsgd.spec import Run

FIRST_FINAL_SEED = 1_000_000
"""Final runs take their seeds from here on, beyond any that a search can have used."""


class Need(NamedTuple):
    """A run that a trial waits for. It is `reported` if it is one of a winner's test runs."""

    trial: Trial
    run: TrialRun
    reported: bool = False


class Guess(NamedTuple):
    """A run that a later round may need, with at most `field` of its search's runs on that seed.

    The less `doubt`, the likelier it is.
    """

    doubt: float
    field: int
    need: Need


def held_out(plan: Plan, stage: Stage) -> HeldOut:
    """What the runs of a stage are scored on."""
    return plan.space.select_on if stage == "search" else "test"


def is_met(plan: Plan, ledger: Ledger, need: Need) -> bool:
    """Whether the ledger has the run, with all that the study wants of it."""
    key = need.run.key
    if key not in ledger:
        return False
    if not need.reported or diverged(plan, ledger, need.trial.cell.dataset, key):
        return True
    if plan.wants_weights and not ledger.has_weights(key):
        return False
    return ledger.diagnosed(key) or not plan.space.diagnostics


def run_of(plan: Plan, cell: Cell, settings: Settings, stage: Stage, seed: int) -> Run:
    """A trial's settings and a seed as the trainer takes them."""
    space = plan.space
    arguments = space.model_arguments(cell.model)
    model, rule = space.model(cell.model).model, space.optimizers[cell.optimizer].rule
    task = space.dataset(cell.dataset).task
    named = (model, rule, task, *settings.values())
    return Run(
        model,
        rule,
        {"batch_size": space.batch_size}
        | {name: settings[name] for name in settings if name not in arguments},
        seed,
        space.epochs,
        plan.precision,
        {own_name: settings[name] for name, own_name in arguments.items()},
        task,
        plan.checksums[cell.dataset][held_out(plan, stage)],
        {str(name): plan.code_of(str(name)) for name in named if name in plan.sources or name in plan.code},
    )


def spec(plan: Plan, trial: Trial, stage: Stage, seed: int) -> dict[str, Any]:
    """All that determines a run's result. Its `fingerprint` is the run's key."""
    run = run_of(plan, trial.cell, trial.settings, stage, seed)
    found = run.spec()
    # In format 1, a user's keyword could have the name of a later setting.
    if run.code and not plan.facts:
        found["batch_size"] = plan.space.batch_size
        found["settings"] = trial.settings | {"trim_schedule": found["settings"]["trim_schedule"]}
    return found
