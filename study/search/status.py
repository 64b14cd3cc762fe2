"""`status`: how far each study has come."""

from pathlib import Path

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from study.search.cell import count_runs
from study.search.first_format import repeats
from study.search.replay import load_state
from study.space.size import may_end_early, most_trials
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
    best = f"Best {space.select_on} {space.objective}"
    names = ("Data set", "Model", "Optimizer", "Trials ended", "Diverged", "Runs", best)
    table = Table(*(Column(name, overflow="fold") for name in names), box=None)
    all_finished = all_runs = 0
    for cell, trials in state.trials.items():
        done = cell not in state.unfinished
        finished, runs = count_runs(space, state.ledger, cell, trials, done)
        all_finished, all_runs = all_finished + finished, all_runs + runs
        most = len(trials) if done else max(len(trials), repeats(state.plan) * most_trials(space, cell))
        values = [trial.value for trial in trials if trial.state == "complete" and trial.value is not None]
        table.add_row(
            *map(Text, cell),
            f"{sum(trial.state != 'running' for trial in trials)}/{most}",
            str(sum(trial.state == "diverged" for trial in trials)),
            f"{finished}/{runs}",
            f"{state.plan.objective_of(cell.dataset).sign * min(values):.4g}" if values else "",
        )
    standing, at_most = "finished", ""
    if state.unfinished:
        standing = f"{len(state.unfinished)} of {len(state.trials)} cells unfinished"
        at_most = "at most " if may_end_early(space) else ""
    console.print(Text(f"{space.name}: {standing}; {all_finished:,} of {at_most}{all_runs:,} runs", "bold"))
    console.print(table)
