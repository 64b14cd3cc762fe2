"""Reasons to read a result with care."""

import math
from collections import Counter
from collections.abc import Iterator

import pandas as pd

from study.results.cells import CellResult, Groups
from study.results.compare import ranking
from study.space import size
from study.space.bounds import bounds, ends
from study.space.domains import Range
from study.space.schema import Cell
from study.store.trials import Trial
from trimsgd.settings import Value
from trimsgd.tasks.metrics import LOSSES

_MARGIN = 0.05
"""The share of a range, at either end and on its own scale, that counts as its edge."""


def flags_frame(groups: Groups) -> pd.DataFrame:
    """A row per flag, with a phrase that explains it. docs/report.md lists them."""
    rows = [
        (*result.cell, flag, detail)
        for group in groups.values()
        for result in group
        for flag, detail in _flags(result, group)
    ]
    return pd.DataFrame(rows, columns=[*Cell._fields, "flag", "detail"])


def _flags(result: CellResult, group: list[CellResult]) -> Iterator[tuple[str, str]]:
    idle = [name for name in result.varied if result.searched and _had_no_effect(result, name)]
    for name in result.varied:
        if name in idle:
            yield "no effect", f"{name} had no effect"
        elif edge := _edge(result, name):
            yield "edge", edge
    if shortfall := _shortfall(result, group):
        yield "budget", shortfall
    if schedule := untried_schedule(result, group):
        yield "schedule", f"could not try the best one's lr_schedule, {schedule}"
    if divergence := _divergence(result):
        yield "diverged", divergence
    if result.status == "finished" and result.cost("gradients") > result.cost("steps"):
        yield "gradients", f"takes {result.cost('gradients') / result.cost('steps'):.3g} gradients a step"


def untried_schedule(result: CellResult, group: list[CellResult]) -> Value | None:
    """The learning-rate schedule of the group's best, if the search of `result` did not have it."""
    order = ranking(group)
    if not order or order[0].winner is None:
        return None
    schedule = order[0].winner.settings["lr_schedule"]
    return None if schedule in result.space.domains(result.cell)["lr_schedule"] else schedule


def _shortfall(result: CellResult, group: list[CellResult]) -> str:
    """A search that stopped refining early had no smaller budget than one that went on."""

    def allowed(one: CellResult) -> int:
        most = len(one.searches) * size.most_trials(one.space, one.cell)
        return max(most, len(one.trials))

    richer = [len(rival.trials) for rival in group if rival.searched and allowed(rival) > allowed(result)]
    if result.searched and max(richer, default=0) > allowed(result):
        return f"had {len(result.trials)} of the {max(richer)} trials of a rival"
    return ""


def _divergence(result: CellResult) -> str:
    """A step past an edge is meant to find where training fails, so that alone is no news."""
    lost = sum(map(result.diverged, result.test_runs))
    listed = any(trial.state == "diverged" and not trial.added for trial in result.trials)
    if not (lost or listed or result.status in ("diverged", "no winner")):
        return ""
    detail = f"{result.diverged_runs} of {result.count()} runs diverged"
    return (
        f"{detail}, among them {lost} of the winner's {len(result.test_runs)} final runs" if lost else detail
    )


def _had_no_effect(result: CellResult, name: str) -> bool:
    """Whether runs that differ in that setting alone always ended alike.

    Trials that share their runs, as where a schedule has no trimming to act on, count as one.
    """
    alike: dict[object, dict[str, tuple[float | None, ...]]] = {}
    for trial in result.trials:
        others = tuple(value for other, value in trial.settings.items() if other != name)
        for run in result.ended(trial, "search"):
            scores = result.runs[run.key].scores
            alike.setdefault((others, run.seed), {})[run.key] = tuple(scores.get(one.name) for one in LOSSES)
    endings = [set(runs.values()) for runs in alike.values() if len(runs) > 1]
    any_finished = any(None not in losses for ending in endings for losses in ending)
    return any_finished and all(len(ending) == 1 for ending in endings)


def _edge(result: CellResult, name: str) -> str:
    """Where most of the searches' winners lie, if that is at one end of the setting's values."""
    at_end = {trial.number: _end_of(result, trial, name) for trial in result.winners}
    for end, count in Counter(filter(None, at_end.values())).items():
        if 2 * count > len(result.searches):
            value = next(trial.settings[name] for trial in result.winners if at_end[trial.number] == end)
            if len(result.searches) == 1:
                return f"{name} = {value:.4g} is at the {end} end of its range"
            return f"{name} is at the {end} end of its range in {count} of {len(result.searches)} searches"
    return ""


def _end_of(result: CellResult, winner: Trial, name: str) -> str | None:
    """The end that the winner lies at, unless the setting allows nothing beyond that end."""
    domain, limits = result.space.domains(result.cell)[name], bounds(result.space, result.cell, name)
    listed = ends(domain)
    if limits is None or listed is None:
        return None
    value = float(winner.settings[name])
    tried = [float(trial.settings[name]) for trial in result.searches[winner.search]]
    if name == "lr" and result.space.optimizers[result.cell.optimizer].find_lr:
        domain, listed = (value,), (value, value)  # the space's own value is only a placeholder
    low, high = min(listed[0], *tried), max(listed[1], *tried)
    at_low, at_high = value == low, value == high
    if isinstance(domain, Range):
        scale = math.log if domain.log else float
        margin = 0 if result.space.search.refine else _MARGIN * (scale(high) - scale(low))
        at_low = value == min(tried) or scale(value) <= scale(low) + margin
        at_high = value == max(tried) or scale(value) >= scale(high) - margin
    if at_low and low != limits.low:
        return "low"
    if at_high and high != limits.high:
        return "high"
    return None
