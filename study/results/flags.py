"""Reasons to read a result with care."""

import math
from collections.abc import Iterator

import pandas as pd

from study.results.cells import CellResult, Groups
from study.results.compare import decided, ranking
from study.space.domains import Domain, Range
from study.space.schema import Cell
from trimsgd.settings import COMMON, RULES, Number, Value

_MARGIN = 0.05
"""The share of a range, at either end and on its own scale, that counts as its edge."""


def flags_frame(groups: Groups) -> pd.DataFrame:
    """A row per flag: `edge`, `budget`, `schedule` or `diverged`, with a phrase that explains it."""
    rows = []
    for group in groups.values():
        most = max((len(result.trials) for result in group if result.searched), default=0)
        for result in group:
            rows += [(*result.cell, "edge", detail) for detail in _edges(result)]
            if result.searched and len(result.trials) < most:
                rows.append(
                    (*result.cell, "budget", f"had {len(result.trials)} of the {most} trials of a rival")
                )
            if schedule := untried_schedule(result, group):
                rows.append(
                    (*result.cell, "schedule", f"could not try the best one's lr_schedule, {schedule}")
                )
            if result.diverged_runs:
                rows.append((*result.cell, "diverged", _divergence(result)))
    return pd.DataFrame(rows, columns=[*Cell._fields, "flag", "detail"])


def untried_schedule(result: CellResult, group: list[CellResult]) -> Value | None:
    """The learning-rate schedule of the group's best, if the search of `result` did not have it."""
    order = ranking(group, "mean_test_loss") if decided(group) else []
    if not order or order[0].winner is None:
        return None
    schedule = order[0].winner.settings["lr_schedule"]
    choices = result.space.optimizers[result.cell.optimizer].settings["lr_schedule"]
    return None if schedule in choices else schedule


def _divergence(result: CellResult) -> str:
    detail = f"{result.diverged_runs} of {result.count()} runs diverged"
    if lost := sum(not result.scores[run.key] for run in result.test_runs):
        return f"{detail}, among them {lost} of the winner's {len(result.test_runs)} final runs"
    return detail


def _edges(result: CellResult) -> Iterator[str]:
    if result.winner is None:
        return
    optimizer = result.space.optimizers[result.cell.optimizer]
    known = {**COMMON, **(RULES[optimizer.rule].options if optimizer.rule in RULES else {})}
    for name in result.varied:
        limits, value = known.get(name, Number(None)), result.winner.settings[name]
        if isinstance(limits, Number) and (end := _edge(value, optimizer.settings[name], limits)):
            yield f"{name} = {value:.4g} is at the {end} end of its range"


def _edge(value: Value, domain: Domain, limits: Number) -> str | None:
    """The end of `domain` that `value` lies at, unless the setting allows nothing beyond that end."""
    if isinstance(value, str | bool):
        return None
    if isinstance(domain, Range):
        low, high, scale = domain.low, domain.high, math.log if domain.log else float
        margin = _MARGIN * (scale(high) - scale(low))
    else:
        numbers = [choice for choice in domain if not isinstance(choice, str)]
        low, high, scale, margin = min(numbers), max(numbers), float, 0
    if scale(value) <= scale(low) + margin and low != limits.low:
        return "low"
    if scale(value) >= scale(high) - margin and high != limits.high:
        return "high"
    return None
