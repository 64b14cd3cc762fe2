"""A study's results as pandas DataFrames: `load("quick").table`. docs/report.md lists the columns."""

from functools import cached_property
from pathlib import Path

import pandas as pd

from study.results import cells, compare, flags, tuning
from study.store.state import StudyState


class Results:
    """The tables of a study, finished or not. Each is made when first asked for."""

    def __init__(self, state: StudyState) -> None:
        self.state = state
        self.space = state.plan.space
        self.groups, self.provenance = cells.read_groups(state)
        self.cells = [result for group in self.groups.values() for result in group]

    @cached_property
    def table(self) -> pd.DataFrame:
        """The best-of table, as in table.csv: a row per data set, model and optimizer."""
        return compare.best_of_frame(self.groups, self.comparisons)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row per ended run, as in runs.csv."""
        return cells.runs_frame(self.cells)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row per trial."""
        return cells.trials_frame(self.cells)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """The paired test of every two optimizers, on each measure."""
        return compare.comparisons_frame(self.groups)

    @cached_property
    def budget(self) -> pd.DataFrame:
        """The best objective against the number of trials."""
        return tuning.budget_frame(self.groups)

    @cached_property
    def importance(self) -> pd.DataFrame:
        """How much each varied setting mattered."""
        return tuning.importance_frame(self.groups)

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """Each optimizer's mean rank over data sets and models."""
        return compare.ranks_frame(self.groups)

    @cached_property
    def improvement(self) -> pd.DataFrame:
        """The probability that one optimizer improves on another."""
        return compare.improvement_frame(self.groups)

    @cached_property
    def flags(self) -> pd.DataFrame:
        """Winners at the edge of their range, unequal budgets and diverged runs."""
        return flags.flags_frame(self.groups)


def load(name: str | None = None, root: str | Path = "mlruns") -> Results:
    """The results of the study `name` under the results folder `root`. It writes nothing."""
    from study.search.replay import load_state

    return Results(load_state(Path(root).expanduser(), name))
