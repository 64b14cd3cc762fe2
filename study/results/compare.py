"""The winners side by side: means, intervals, paired tests and ranks."""

import math
from itertools import combinations, permutations

import numpy as np
import pandas as pd

from study.results import stats
from study.results.cells import DIAGNOSTICS, SCORES, CellResult, Groups, Row, frame
from study.space.schema import Cell
from trimsgd.settings import COMMON

MEASURES = {"mean_test_loss": 1, "test_accuracy": -1, "calibration_error": 1, "scaled_test_loss": 1}
"""The columns that optimizers are compared on, each with the sign that makes lower better."""

_PAIR = ["measure", "dataset", "model", "better", "worse", "difference", "difference_ci", "seeds", "p"]


def decided(group: list[CellResult]) -> bool:
    """Whether all the optimizers of a data set and model have had their full turn."""
    return not any(result.unfinished for result in group)


def ranking(group: list[CellResult], measure: str) -> list[CellResult]:
    """The cells that have test scores, best first; none while one of them is unfinished."""
    scored = [result for result in group if result.status == "finished" and decided(group)]
    return sorted(scored, key=lambda result: MEASURES[measure] * result.values(measure).mean())


def comparisons_frame(groups: Groups) -> pd.DataFrame:
    """A row per measure and pair of optimizers, with the paired test of their difference.

    A measure's family is every pair that the whole study will have, so picking the best afterwards, or
    reading many rows, or looking before the study has ended, adds no false claims.
    """
    family = sum(math.comb(len(group), 2) for group in groups.values())
    rows = []
    for measure in MEASURES:
        pairs = [pair for group in groups.values() for pair in combinations(ranking(group, measure), 2)]
        tests = [_test(measure, better, worse) for better, worse in pairs]
        raw = [test["p"] * better.picks for test, (better, _) in zip(tests, pairs, strict=True)]
        for test, p in zip(tests, stats.holm(raw, family), strict=True):
            rows.append(test | {"p_adjusted": p, "distinguishable": bool(p <= stats.ALPHA)})
    return pd.DataFrame(rows, columns=[*_PAIR, "p_adjusted", "distinguishable"])


def _test(measure: str, better: CellResult, worse: CellResult) -> Row:
    differences = MEASURES[measure] * (worse.values(measure) - better.values(measure))
    values = (
        *(measure, *better.cell, worse.cell.optimizer, differences.mean()),
        *(stats.half_width(differences, better.picks * worse.picks), len(differences)),
        stats.paired_p(differences),
    )
    return dict(zip(_PAIR, values, strict=True))


def best_of_frame(groups: Groups, comparisons: pd.DataFrame) -> pd.DataFrame:
    """A row per cell: its winner's test scores, settings and standing, and the budget that it had."""
    tests = {(t.measure, t.dataset, t.model, t.better, t.worse): t for t in comparisons.itertuples()}
    cells = [result for group in groups.values() for result in group]
    scores = [*SCORES, *(DIAGNOSTICS if cells[0].space.diagnostics else ())]
    rows = {result.cell: _best_of(result, scores) for result in cells}
    for measure in MEASURES:
        for group in groups.values():
            order = ranking(group, measure)
            for result in order:
                row, test = rows[result.cell], tests.get((measure, *order[0].cell, result.cell.optimizer))
                if test is None or row[measure] == rows[order[0].cell][measure]:
                    verdict = "best"
                elif math.isnan(test.p):
                    verdict = "untested"
                else:
                    verdict = "worse" if test.distinguishable else "tied"
                row[f"{measure}_verdict"] = verdict
    columns = [*Cell._fields, *scores[:2], *COMMON, "trials", "seeds", "selected_on", "status", *scores[2:]]
    columns += [f"{measure}_{part}" for measure in MEASURES for part in ("ci", "verdict")]
    columns += ["rule", "search_runs", "diverged_runs"]
    return frame([(rows[r.cell], r.winner.settings if r.winner else {}) for r in cells], columns)


def _best_of(result: CellResult, scores: list[str]) -> Row:
    row: Row = result.cell._asdict() | {
        "trials": len(result.trials),
        "seeds": len(result.test_runs),
        "selected_on": result.space.select_on,
        "status": result.status,
        "rule": result.space.optimizers[result.cell.optimizer].rule,
        "search_runs": result.count("search"),
        "diverged_runs": result.diverged_runs,
    }
    if result.status == "finished":
        row |= {column: result.values(column).mean() for column in scores}
        row["min_test_loss"] = result.values("min_test_loss").min()
        row |= {f"{name}_ci": stats.half_width(result.values(name), result.picks) for name in MEASURES}
    return row


def _losses(groups: Groups) -> list[pd.DataFrame]:
    """For each decided data set and model, test loss by seed and optimizer; infinite for a failed cell."""
    return [
        pd.DataFrame(
            {
                result.cell.optimizer: result.values("mean_test_loss")
                if result.status == "finished"
                else math.inf
                for result in group
            }
        )
        for group in groups.values()
        if ranking(group, "mean_test_loss")
    ]


def ranks_frame(groups: Groups) -> pd.DataFrame:
    """A row per optimizer: its mean rank by mean test loss, over `tasks` pairs of data set and model."""
    ranks = pd.DataFrame([losses.mean().rank() for losses in _losses(groups)])
    rows = [(name, ranks[name].mean(), len(ranks)) for name in ranks]
    return pd.DataFrame(rows, columns=["optimizer", "mean_rank", "tasks"])


def improvement_frame(groups: Groups) -> pd.DataFrame:
    """For each pair, the share of tasks and seeds on which `optimizer` beats `over`; ties count half."""
    tasks = _losses(groups)
    rows = [
        (a, b, np.mean([((task[a] < task[b]) + (task[a] == task[b]) / 2).mean() for task in tasks]))
        for a, b in permutations(tasks[0] if tasks else (), 2)
    ]
    return pd.DataFrame(rows, columns=["optimizer", "over", "probability"])
