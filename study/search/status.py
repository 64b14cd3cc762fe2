"""`status`: how far each study has come."""

from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from study.search.cell import count_runs
from study.search.proposals import budget
from study.search.replay import load_state
from study.store.ledger import Ledger
from study.store.plan import study_names
from study.store.state import StudyState


def status(root: Path, name: str | None, console: Console) -> None:
    """Print a table of cells for the study `name`, or for every study under `root`."""
    ledger = Ledger(root)
    for each in [name] if name or not study_names(root) else study_names(root):
        _print(load_state(root, each, ledger), console)


def _print(state: StudyState, console: Console) -> None:
    space = state.plan.space
    names = (
        "Data set",
        "Model",
        "Optimizer",
        "Trials ended",
        "Diverged",
        "Runs",
        f"Best {space.select_on} loss",
    )
    table = Table(*(Column(name, overflow="fold") for name in names), box=None)
    all_finished = all_runs = 0
    for cell, trials in state.trials.items():
        finished, runs = count_runs(space, state.ledger, cell, trials, cell not in state.unfinished)
        all_finished, all_runs = all_finished + finished, all_runs + runs
        best = min(
            (trial.value for trial in trials if trial.state == "complete" and trial.value is not None),
            default=None,
        )
        table.add_row(
            *cell,
            f"{sum(trial.state != 'running' for trial in trials)}/{budget(space, cell)}",
            str(sum(trial.state == "diverged" for trial in trials)),
            f"{finished}/{runs}",
            "" if best is None else f"{best:.4g}",
        )
    at_most = "at most " * bool(space.search.race and state.unfinished)
    standing = (
        f"{len(state.unfinished)} of {len(state.trials)} cells unfinished" if state.unfinished else "finished"
    )
    console.print(f"{space.name}: {standing}; {all_finished:,} of {at_most}{all_runs:,} runs", style="bold")
    console.print(table)
