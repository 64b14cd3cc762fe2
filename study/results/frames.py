"""The flat tables: a row per cell, search, trial, run or epoch."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from study.results import stats
from study.results.cells import CellResult
from study.space.schema import Cell
from study.store.ledger import Ledger
from study.store.trials import Settings, Trial
from trimsgd.settings import COMMON
from trimsgd.spec import Metric

DIAGNOSTICS = ("sharpness", "top_eigenvalue", "trace_h_sigma", "trace_h_sigma_isotropic")
COSTS = ("gradient_evaluations", "training_seconds")

Row = dict[str, Any]


def all_metrics(cells: Iterable[CellResult]) -> list[Metric]:
    """The metrics of all the cells' data sets, each once, with the objective first."""
    by_column: dict[str, Metric] = {}
    for result in cells:
        for metric in (result.objective, *result.metrics):
            by_column.setdefault(metric.column, metric)
    return list(by_column.values())


def frame(rows: list[tuple[Row, Settings]], columns: list[str]) -> pd.DataFrame:
    """A table with `columns`, then the other settings. One named like a column gains a prefix."""
    taken = set(columns) - set(COMMON)
    merged = [
        row | {f"setting_{name}" if name in taken else name: value for name, value in settings.items()}
        for row, settings in rows
    ]
    names = dict.fromkeys([*columns, *(name for row in merged for name in row)])
    return pd.DataFrame(merged, columns=list(names))


def best_of_frame(cells: list[CellResult], verdicts: dict[tuple[Cell, str], str]) -> pd.DataFrame:
    """A row per cell: its winners' test scores and standing, the recommended settings, and its budget."""
    metrics = all_metrics(cells)
    diagnostics = DIAGNOSTICS if cells[0].space.diagnostics else ()
    rows = {result.cell: _best_of(result, diagnostics) for result in cells}
    for (cell, column), verdict in verdicts.items():
        rows[cell][f"{column}_verdict"] = verdict
    scores = [*(metric.column for metric in metrics), *diagnostics]
    columns = [*Cell._fields, *scores[:2], *COMMON, "trials", "seeds", "selected_on", "status", *scores[2:]]
    columns += [f"{metric.column}_{part}" for metric in metrics if metric.best for part in ("ci", "verdict")]
    columns += ["rule", "search_runs", "diverged_runs", "searches", "compared", "search_spread", *COSTS]
    settings = [result.winner.settings if result.winner else {} for result in cells]
    return frame(list(zip(rows.values(), settings, strict=True)), columns)


def _best_of(result: CellResult, diagnostics: tuple[str, ...]) -> Row:
    row: Row = result.cell._asdict() | {
        "trials": len(result.trials),
        "seeds": len(result.test_runs),
        "selected_on": result.space.select_on,
        "status": result.status,
        "rule": result.space.optimizers[result.cell.optimizer].rule,
        "search_runs": result.count("search"),
        "diverged_runs": result.diverged_runs,
        "searches": len(result.searches),
        "compared": result.compared,
    }
    if result.status != "finished":
        return row
    for metric in result.metrics:
        row[metric.column] = result.score(metric)
        if metric.best:
            row[f"{metric.column}_ci"] = stats.half_width(result.values(metric.name), result.picks)
    row |= {name: result.values(name).mean() for name in diagnostics}
    if len(result.searches) > 1:
        row["search_spread"] = result.by_search(result.objective.name).std(ddof=1)
    return row | dict(zip(COSTS, (result.cost("gradients"), result.cost("seconds")), strict=True))


def winners_frame(cells: list[CellResult]) -> pd.DataFrame:
    """A row per search that has a winner: its settings, and its mean test scores."""
    rows = []
    for result in cells:
        for trial in result.winners:
            row = _identity(result, trial) | {"recommended": trial is result.winner}
            row["objective"] = _objective(result, trial.value)
            if runs := result.test_runs_of(trial):
                row |= {metric.column: result.scores(metric.name, runs).mean() for metric in result.metrics}
            rows.append((row, trial.settings))
    scores = [metric.column for metric in all_metrics(cells)]
    columns = [*Cell._fields, "search", "trial", "recommended", *COMMON, "objective", *scores]
    return frame(rows, [*columns, "winner", "selected_on"])


def trials_frame(cells: list[CellResult]) -> pd.DataFrame:
    """A row per trial. `objective` is the mean over its `seeds` search runs."""
    rows = []
    for result in cells:
        for trial in result.trials:
            row = _identity(result, trial) | {"state": trial.state, "added": trial.added}
            row["objective"] = _objective(result, trial.value)
            row["seeds"] = len(result.ended(trial, "search"))
            rows.append((row, trial.settings))
    columns = [*Cell._fields, "trial", *COMMON, "state", "objective", "seeds", "winner", "selected_on"]
    return frame(rows, [*columns, "search", "added"])


def runs_frame(cells: list[CellResult]) -> pd.DataFrame:
    """A row per ended run. Only runs that held out the test set have test scores."""
    rows = []
    for result in cells:
        for trial in result.trials:
            for run in result.ended(trial):
                ended = result.runs[run.key]
                row = _identity(result, trial) | run._asdict()
                row["status"] = "diverged" if result.diverged(run) else "finished"
                row["objective"] = _objective(result, ended.objective)
                row["held_out"] = "test" if result.on_test(run) else "validation"
                row |= dict(zip(COSTS, (ended.gradients, ended.seconds), strict=True))
                if result.on_test(run):
                    row |= {one.column: ended.scores.get(one.name, math.nan) for one in result.metrics}
                rows.append((row, trial.settings))
    scores = [metric.column for metric in all_metrics(cells)]
    columns = ["stage", "seed", *COMMON, "status", "objective", *scores, "held_out", "trial", "winner"]
    return frame(rows, [*Cell._fields, *columns, "selected_on", "key", "search", *COSTS])


def curves_frame(cells: list[CellResult], ledger: Ledger) -> pd.DataFrame:
    """A row per ended run and epoch, counted from 1. A diverged run has the epochs that it got through."""
    identities, curves = [], []
    for result in cells:
        for trial in result.trials:
            for run in result.ended(trial):
                identities.append(
                    (*result.cell, trial.search, trial.number, run.stage, run.seed, trial.winner)
                )
                curves.append(ledger.read(run.key).outcome.curves)
    lengths = [max(map(len, own.values()), default=0) for own in curves]
    runs = pd.DataFrame(identities, columns=[*Cell._fields, "search", "trial", "stage", "seed", "winner"])
    table = runs.loc[runs.index.repeat(lengths)]
    table = table.assign(epoch=table.groupby(level=0).cumcount() + 1).reset_index(drop=True)
    starts = np.cumsum([0, *lengths])
    for name in dict.fromkeys(name for own in curves for name in own):
        column = np.full(len(table), math.nan)
        for start, own in zip(starts, curves, strict=False):
            values = own.get(name, [])
            column[start : start + len(values)] = values
        table[name] = column
    return table


def _identity(result: CellResult, trial: Trial) -> Row:
    about = {"search": trial.search, "trial": trial.number, "winner": trial.winner}
    return result.cell._asdict() | about | {"selected_on": result.space.select_on}


def _objective(result: CellResult, value: float | None) -> float:
    """A lower-is-better value as the objective's own score."""
    return math.nan if value is None else result.objective.sign * value
