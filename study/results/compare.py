"""The winners side by side: paired tests, verdicts and ranks."""

import math
from dataclasses import replace
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np
import pandas as pd

from study.results import stats
from study.results.cells import CellResult, Groups
from study.space.schema import Cell
from trimsgd.spec import Metric

CLEAR_FACTOR = 2
"""A loss that is shown to be this many times another needs no allowance for the other's rare bad runs."""


class Comparison(NamedTuple):
    """The paired test of two optimizers on one measure. docs/report.md explains each field."""

    measure: str
    dataset: str
    model: str
    better: str
    worse: str
    difference: float
    difference_ci: float
    seeds: int
    p: float
    p_adjusted: float
    distinguishable: bool
    unit: str
    scale: str
    largest_gap: float
    units_needed: float


Comparisons = dict[tuple[str, Cell, str], Comparison]
"""By measure, the better cell and the worse optimizer."""


def decided(group: list[CellResult]) -> bool:
    """Whether all the optimizers of a data set and model have had their full turn."""
    return not any(result.unfinished for result in group)


def ranking(group: list[CellResult], metric: Metric | None = None) -> list[CellResult]:
    """The cells that have that test score, by default the objective, best first.

    It is empty while one of them is unfinished.
    """
    chosen = metric or group[0].objective
    if not decided(group):
        return []
    scored = [one for one in group if one.status == "finished" and math.isfinite(one.score(chosen))]
    return sorted(scored, key=lambda result: chosen.sign * result.score(chosen))


def compare_all(groups: Groups) -> Comparisons:
    """The test of every two optimizers on each measure.

    A measure's family is every pair that the whole study will have, so picking the best afterwards, or
    reading many rows, or looking before the study has ended, adds no false claims.
    """
    by_measure: dict[str, list[tuple[Metric, list[CellResult]]]] = {}
    for group in groups.values():
        for metric in (metric for metric in group[0].metrics if metric.best):
            by_measure.setdefault(metric.column, []).append((metric, group))
    comparisons: Comparisons = {}
    for scored in by_measure.values():
        family = sum(math.comb(len(group), 2) for _, group in scored)
        pairs = [
            (metric, *two) for metric, group in scored for two in combinations(ranking(group, metric), 2)
        ]
        tests = [_test(metric, better, worse, family) for metric, better, worse in pairs]
        raw = [test.p * better.picks for test, (_, better, _) in zip(tests, pairs, strict=True)]
        for test, p in zip(tests, stats.holm(raw, family), strict=True):
            key = test.measure, Cell(test.dataset, test.model, test.better), test.worse
            comparisons[key] = test._replace(p_adjusted=float(p), distinguishable=bool(p <= stats.ALPHA))
    return comparisons


def _test(metric: Metric, better: CellResult, worse: CellResult, family: int) -> Comparison:
    ahead, behind = better.values(metric.name), worse.values(metric.name)
    differences = metric.sign * (behind - ahead)
    logarithmic = metric.is_loss and metric.best == "min" and min(ahead.min(), behind.min()) > 0
    if logarithmic:
        gap = stats.Gap.between(np.log(ahead), np.log(behind))
        ways = [gap, replace(stats.Gap.between(CLEAR_FACTOR * ahead, behind), own=0)]
    else:
        gap = stats.Gap.between(metric.sign * ahead, metric.sign * behind)
        ways = [gap]
    p, largest = min(way.p_value() for way in ways), gap.largest(better.picks * worse.picks)
    if metric.percent and gap.deviation < 1e-3 * gap.mean:
        # Counts of examples often differ by one amount throughout. Only the signs are evidence then.
        p = max(p, 2.0 ** (1 - gap.pairs))
    return Comparison(
        metric.column,
        *better.cell,
        worse=worse.cell.optimizer,
        difference=float(differences.mean()),
        difference_ci=stats.half_width(differences, better.picks * worse.picks),
        seeds=len(better.test_runs),
        p=p,
        p_adjusted=math.nan,
        distinguishable=False,
        unit=better.unit,
        scale="log" if logarithmic else "linear",
        largest_gap=-math.expm1(-largest) if logarithmic else largest,
        units_needed=min(way.pairs_needed(family * better.picks) for way in ways),
    )


def verdicts(groups: Groups, comparisons: Comparisons) -> dict[tuple[Cell, str], str]:
    """Each cell's standing against the best of its group, by cell and measure."""
    found = {}
    for group in groups.values():
        for metric in (metric for metric in group[0].metrics if metric.best):
            order = ranking(group, metric)
            for result in order:
                test = comparisons.get((metric.column, order[0].cell, result.cell.optimizer))
                if test is None or result.score(metric) == order[0].score(metric):
                    verdict = "best"
                elif math.isnan(test.p):
                    verdict = "untested"
                else:
                    verdict = "worse" if test.distinguishable else "tied"
                found[result.cell, metric.column] = verdict
    return found


def _objectives(groups: Groups) -> list[pd.DataFrame]:
    """For each decided group, the test objective by unit and optimizer: lower is better, infinite if none."""
    tables = []
    for group in groups.values():
        if order := ranking(group):
            metric = group[0].objective
            failed = {result.cell.optimizer: math.inf for result in group}
            scored = {result.cell.optimizer: metric.sign * result.values(metric.name) for result in order}
            tables.append(pd.DataFrame(failed | scored))
    return tables


def ranks_frame(groups: Groups) -> pd.DataFrame:
    """A row per optimizer: its mean rank in the objective. `tasks` counts the pairs of data set and model."""
    ranks = pd.DataFrame([table.mean().rank() for table in _objectives(groups)])
    rows = [(name, ranks[name].mean(), len(ranks)) for name in ranks]
    return pd.DataFrame(rows, columns=["optimizer", "mean_rank", "tasks"])


def improvement_frame(groups: Groups) -> pd.DataFrame:
    """For each pair, the share of groups and units in which `optimizer` beats `over`; ties count half."""
    tables = _objectives(groups)
    rows = []
    for one, other in permutations(tables[0] if tables else (), 2):
        wins = [(table[one] < table[other]) + (table[one] == table[other]) / 2 for table in tables]
        rows.append((one, other, np.mean([won.mean() for won in wins])))
    return pd.DataFrame(rows, columns=["optimizer", "over", "probability"])
