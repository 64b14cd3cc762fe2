"""A study's cells, each with the scores of its runs, and the flat tables of runs and trials."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from study.results.stats import Floats
from study.space.domains import Range
from study.space.schema import Cell, Space
from study.store.state import StudyState
from study.store.trials import Settings, Trial, TrialRun
from trimsgd.settings import COMMON

SCORES = {
    "mean_test_loss": "mean_loss",
    "min_test_loss": "min_loss",
    "last_test_loss": "last_loss",
    "test_accuracy": "accuracy",
    "calibration_error": "calibration_error",
    "scaled_test_loss": "scaled_loss",
    "temperature": "temperature",
}
"""The columns that are measured on test data, with their names in `Outcome.scores`."""

DIAGNOSTICS = ("sharpness", "top_eigenvalue", "trace_h_sigma", "trace_h_sigma_isotropic")

Scores = dict[str, float]
Row = dict[str, Any]
Status = Literal["finished", "unfinished", "diverged", "no winner"]


@dataclass(frozen=True)
class CellResult:
    """One cell. `scores` holds, by key, those of every run that has ended; a diverged run's are empty."""

    cell: Cell
    space: Space
    trials: list[Trial]
    unfinished: bool
    scores: dict[str, Scores]

    @cached_property
    def winner(self) -> Trial | None:
        """The trial that the search chose."""
        return next((trial for trial in self.trials if trial.winner), None)

    @property
    def searched(self) -> bool:
        """Whether the search is over, even if final runs are still to come."""
        return self.winner is not None or not self.unfinished

    @cached_property
    def test_runs(self) -> list[TrialRun]:
        """The winner's runs that were scored on test data, by seed."""
        return sorted(filter(self.on_test, self.ended(self.winner))) if self.winner else []

    @cached_property
    def status(self) -> Status:
        """`diverged` if one of the winner's test runs did; `no winner` if every trial did."""
        if self.unfinished:
            return "unfinished"
        if self.winner is None:
            return "no winner"
        return "finished" if all(self.scores[run.key] for run in self.test_runs) else "diverged"

    @property
    def picks(self) -> int:
        """How many trials the winner's test scores were picked from: one, unless test data picked it."""
        return len(self.trials) if self.space.select_on == "test" else 1

    @property
    def varied(self) -> list[str]:
        """The names of the settings that the search varies."""
        domains = self.space.optimizers[self.cell.optimizer].settings
        return [name for name, domain in domains.items() if isinstance(domain, Range) or len(domain) > 1]

    def ended(self, trial: Trial, stage: str | None = None) -> list[TrialRun]:
        """The trial's runs that are in the ledger: all, or those of one stage."""
        return [run for run in trial.runs if run.key in self.scores and stage in (None, run.stage)]

    def count(self, stage: str | None = None) -> int:
        """How many of the cell's runs have ended."""
        return sum(len(self.ended(trial, stage)) for trial in self.trials)

    @property
    def diverged_runs(self) -> int:
        """How many of the cell's runs have diverged."""
        return sum(not self.scores[run.key] for trial in self.trials for run in self.ended(trial))

    def on_test(self, run: TrialRun) -> bool:
        """Whether the run held out the test set."""
        return run.stage == "final" or self.space.select_on == "test"

    def objective(self, run: TrialRun) -> float:
        """The run's mean held-out loss; infinite if it diverged."""
        return self.scores[run.key].get("mean_loss", math.inf)

    def values(self, column: str) -> Floats:
        """A score of each of the winner's test runs, by seed."""
        name = SCORES.get(column, column)
        return np.array([self.scores[run.key].get(name, math.nan) for run in self.test_runs])


Groups = dict[tuple[str, str], list[CellResult]]
"""The cells that are compared with one another, by data set and model."""


def read_groups(state: StudyState) -> tuple[Groups, Counter[tuple[str, str]]]:
    """Read the scores of the study's ended runs, and count the runs under each item of their provenance."""
    keys = (run.key for trials in state.trials.values() for trial in trials for run in trial.runs)
    scores: dict[str, Scores] = {}
    provenance: Counter[tuple[str, str]] = Counter()
    for record in (state.ledger.read(key) for key in dict.fromkeys(keys) if key in state.ledger):
        scores[record.key] = record.outcome.scores
        provenance.update(record.provenance.items())
    groups: Groups = {}
    for cell, trials in state.trials.items():
        result = CellResult(cell, state.plan.space, trials, cell in state.unfinished, scores)
        groups.setdefault((cell.dataset, cell.model), []).append(result)
    return groups, provenance


def frame(rows: list[tuple[Row, Settings]], columns: list[str]) -> pd.DataFrame:
    """A table with `columns`, then the rules' own settings. One named like a column gains a prefix."""
    taken = set(columns) - set(COMMON)
    merged = [
        row | {f"setting_{name}" if name in taken else name: value for name, value in settings.items()}
        for row, settings in rows
    ]
    return pd.DataFrame(merged, columns=list(dict.fromkeys([*columns, *(n for row in merged for n in row)])))


def runs_frame(cells: list[CellResult]) -> pd.DataFrame:
    """A row per ended run. Only runs that held out the test set have test scores."""
    rows = []
    for result in cells:
        for trial in result.trials:
            for run in result.ended(trial):
                scores = result.scores[run.key]
                row = _identity(result, trial) | run._asdict()
                row["status"] = "finished" if scores else "diverged"
                row["objective"] = result.objective(run)
                row["held_out"] = "test" if result.on_test(run) else "validation"
                if result.on_test(run):
                    row |= {column: scores.get(name, math.nan) for column, name in SCORES.items()}
                rows.append((row, trial.settings))
    columns = ["stage", "seed", *COMMON, "status", "objective", *SCORES, "held_out", "trial", "winner"]
    return frame(rows, [*Cell._fields, *columns, "selected_on", "key"])


def trials_frame(cells: list[CellResult]) -> pd.DataFrame:
    """A row per trial. `objective` is the mean over its `seeds` search runs."""
    rows = []
    for result in cells:
        for trial in result.trials:
            row = _identity(result, trial) | {"state": trial.state}
            row["objective"] = math.nan if trial.value is None else trial.value
            row["seeds"] = len(result.ended(trial, "search"))
            rows.append((row, trial.settings))
    return frame(
        rows, [*Cell._fields, "trial", *COMMON, "state", "objective", "seeds", "winner", "selected_on"]
    )


def _identity(result: CellResult, trial: Trial) -> Row:
    about = {"trial": trial.number, "winner": trial.winner, "selected_on": result.space.select_on}
    return result.cell._asdict() | about
