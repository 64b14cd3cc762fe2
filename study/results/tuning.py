"""What the search saw: the objective against the budget, and which settings mattered."""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from study.results import stats
from study.results.cells import CellResult, Groups
from study.space.domains import Range
from study.space.schema import Cell
from study.space.size import refines
from study.store.trials import Trial, TrialRun

_BINS = 4


class Scored(NamedTuple):
    """A trial with the `runs` that it can be compared on, and their mean objective: lower is better."""

    result: CellResult
    trial: Trial
    runs: list[TrialRun]
    score: float


def scored_trials(group: list[CellResult]) -> Iterator[tuple[CellResult, list[Scored]]]:
    """Each fully searched cell with its trials, scored on the seeds that all trials of their search had.

    Racing gives more seeds to trials that did well on the first, so the trials' own means are not alike.
    A diverged trial's score is infinite.
    """
    searched = [result for result in group if result.searched]
    shared: dict[int, set[int]] = {}
    for result in searched:
        for trial in (trial for trial in result.trials if trial.state != "diverged"):
            seeds = {run.seed for run in result.ended(trial, "search")}
            shared[trial.search] = shared.get(trial.search, seeds) & seeds

    def scored(result: CellResult, trial: Trial) -> Scored:
        if trial.state == "diverged":
            return Scored(result, trial, [], np.inf)
        runs = [run for run in result.ended(trial, "search") if run.seed in shared[trial.search]]
        return Scored(result, trial, runs, fmean(result.runs[run.key].objective for run in runs))

    for result in searched:
        yield result, [scored(result, trial) for trial in result.trials]


def in_any_order(result: CellResult) -> bool:
    """Whether the cell's trials could as well have come in another order."""
    return result.space.search.sampler in ("grid", "random") and not refines(result.space, result.cell)


def budget_frame(groups: Groups) -> pd.DataFrame:
    """A row per cell and number of trials in a search: the best objective, as an expectation or so far.

    It is the mean over the cell's searches, of which one that has ended keeps its best.
    """
    rows = []
    for group in groups.values():
        for result, trials in scored_trials(group):
            best_of = stats.expected_best if in_any_order(result) else np.minimum.accumulate
            curves = [
                best_of([one.score for one in trials if one.trial.search == search])
                for search in range(len(result.searches))
            ]
            longest = max(map(len, curves))
            mean = np.mean([np.pad(curve, (0, longest - len(curve)), "edge") for curve in curves], axis=0)
            kind = "expected" if in_any_order(result) else "so far"
            for budget, best in enumerate(result.objective.sign * mean, 1):
                rows.append((*result.cell, budget, best, kind))
    return pd.DataFrame(rows, columns=[*Cell._fields, "trials", "best_objective", "kind"])


def importance_frame(groups: Groups) -> pd.DataFrame:
    """A row per cell and varied setting: the share of the variance in trials' ranks that it explains."""
    rows = []
    for group in groups.values():
        for result, trials in scored_trials(group):
            scores = pd.Series([one.score for one in trials])
            ranks = scores.groupby([trial.search for trial in result.trials]).rank(pct=True).to_numpy()
            full_grid = result.space.search.sampler == "grid" and in_any_order(result)
            for name in result.varied:
                values = pd.Series([trial.settings[name] for trial in result.trials])
                if not is_listed(result, name):
                    values = (values.rank() - 1) * _BINS // len(values)
                share = stats.variance_share(ranks, values.factorize()[0], sampled=not full_grid)
                rows.append((*result.cell, name, share))
    return pd.DataFrame(rows, columns=[*Cell._fields, "setting", "importance"])


def is_listed(result: CellResult, name: str) -> bool:
    """Whether all the values that the trials have for a setting are choices that the space lists."""
    domain = result.space.domains(result.cell)[name]
    return not isinstance(domain, Range) and all(trial.settings[name] in domain for trial in result.trials)
