"""What the search saw: loss against budget, and which settings mattered."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from study.results import stats
from study.results.cells import CellResult, Groups
from study.space.domains import Range
from study.space.schema import Cell

EXCHANGEABLE = ("grid", "random")
"""The samplers whose trials could as well have come in any other order."""

_BINS = 4


def shared_seeds(group: list[CellResult]) -> set[int]:
    """The seeds that every trial of the fully searched cells was trained on, diverged trials aside."""
    seeds = [
        {run.seed for run in result.ended(trial, "search")}
        for result in group
        for trial in result.trials
        if result.searched and trial.state != "diverged"
    ]
    return set.intersection(*seeds) if seeds else set()


def level_scores(group: list[CellResult]) -> Iterator[tuple[CellResult, stats.Floats]]:
    """Each fully searched cell with its trials' objectives on the shared seeds; infinite if diverged.

    Racing gives more seeds to trials that did well on the first, so the trials' own means are not alike.
    """
    shared = shared_seeds(group)
    for result in (result for result in group if result.searched):
        scores = [
            math.inf
            if trial.state == "diverged"
            else np.mean(
                [result.objective(run) for run in result.ended(trial, "search") if run.seed in shared]
            )
            for trial in result.trials
        ]
        yield result, np.array(scores)


def budget_frame(groups: Groups) -> pd.DataFrame:
    """A row per cell and number of trials: the best objective, as an exact expectation or else so far."""
    rows = []
    for group in groups.values():
        for result, scores in level_scores(group):
            exact = result.space.search.sampler in EXCHANGEABLE
            curve = stats.expected_best(scores) if exact else np.minimum.accumulate(scores)
            kind = "expected" if exact else "so far"
            rows += [(*result.cell, budget, best, kind) for budget, best in enumerate(curve, 1)]
    return pd.DataFrame(rows, columns=[*Cell._fields, "trials", "best_objective", "kind"])


def importance_frame(groups: Groups) -> pd.DataFrame:
    """A row per cell and varied setting: the share of the variance in trials' ranks that it explains."""
    rows = []
    for group in groups.values():
        for result, scores in level_scores(group):
            ranks = pd.Series(scores).rank().to_numpy()
            sampled = result.space.search.sampler != "grid"
            for name in result.varied:
                values = pd.Series([trial.settings[name] for trial in result.trials])
                if isinstance(result.space.optimizers[result.cell.optimizer].settings[name], Range):
                    values = (values.rank() - 1) * _BINS // len(values)
                share = stats.variance_share(ranks, values.factorize()[0], sampled=sampled)
                rows.append((*result.cell, name, share))
    return pd.DataFrame(rows, columns=[*Cell._fields, "setting", "importance"])
