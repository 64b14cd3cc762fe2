"""A study's results as pandas DataFrames: `load("quick").table`. docs/report.md lists the columns."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from study.results import cells, compare, cost, flags, frames, tuning
from study.space.schema import Cell
from study.store.state import StudyState

if TYPE_CHECKING:
    from study.results.trained import TrainedResults


class Results:
    """The tables of a study, finished or not. Each is made when first asked for."""

    def __init__(self, state: StudyState) -> None:
        self.state = state
        self.space = state.plan.space
        self.groups, self.provenance = cells.read_groups(state)
        self.cells = [result for group in self.groups.values() for result in group]
        self.metrics = frames.all_metrics(self.cells)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The best-of table, as in table.csv: a row per data set, model and optimizer."""
        return frames.best_of_frame(self.cells, self.verdicts)

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row per ended run, as in runs.csv."""
        return frames.runs_frame(self.cells)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row per trial."""
        return frames.trials_frame(self.cells)

    @cached_property
    def winners(self) -> pd.DataFrame:
        """A row per search, with the settings that won it."""
        return frames.winners_frame(self.cells)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row per ended run and epoch."""
        return frames.curves_frame(self.cells, self.state.ledger)

    @cached_property
    def tests(self) -> compare.Comparisons:
        """The rows of `comparisons`, by measure, better cell and worse optimizer."""
        return compare.compare_all(self.groups)

    @cached_property
    def verdicts(self) -> dict[tuple[Cell, str], str]:
        """The verdicts of `table`, by cell and measure."""
        return compare.verdicts(self.groups, self.tests)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """The paired test of every two optimizers, on each measure."""
        return pd.DataFrame(list(self.tests.values()), columns=list(compare.Comparison._fields))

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
        """Reasons to read a result with care, such as a winner at the edge of its range."""
        return flags.flags_frame(self.groups)

    def steps_to(self, target: float | None = None) -> pd.DataFrame:
        """The steps, gradients and time that each cell took to a test score, by default the report's."""
        return cost.target_frame(self.groups, self.state.ledger, target)

    def _repr_html_(self) -> str:
        from study.report import summary_html  # the report is built on this class

        return summary_html(self)


def load(name: str | None = None, root: str | Path = "mlruns") -> "TrainedResults":
    """The results of the study `name` under the results folder `root`. It writes nothing."""
    from study.results.trained import TrainedResults  # it extends `Results`
    from study.search.replay import load_state

    return TrainedResults(load_state(Path(root).expanduser(), name))
