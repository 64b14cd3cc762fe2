"""What Optuna shows of a study: one Optuna study per cell, with a trial for each of the cell's.

The dashboard takes importances from complete trials alone, misplaces a contour's values if any trial is not
complete, and cannot draw infinity. So trials that were dropped or diverged are complete too, with a finite
value that ranks them truly.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Literal, NamedTuple

from study.space.domains import Domain, Range
from study.space.schema import Cell
from study.store.ledger import Ledger
from study.store.plan import Plan
from study.store.trials import Trial
from study.views.follower import Call
from study.views.metric_names import HELD, score_name
from study.views.snapshots import Snapshot
from study.views.studies import TrackedStudy, TrackedTrial
from trimsgd.settings import Value
from trimsgd.spec import Curves

LIVE_SECONDS = 10.0
"""The least time between writes to a study whose searches are going on. Each point costs a transaction."""

_REST = 9  # a write may have to make the study anew, so the next waits at least this many times as long
_LONGEST_ERROR = 40  # the dashboard's table grows with its widest entry; MLflow has the whole message
_LOG_SPAN = 8  # choices that span this factor get a logarithmic axis


class _Finished(NamedTuple):
    curve: list[float]
    started: float
    ended: float


class OptunaView:
    """A `View` of trials' snapshots."""

    pause = 0.5

    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self._plan, self._ledger = plan, ledger
        self._cells: dict[Cell, dict[int, Snapshot]] = defaultdict(dict)
        self._finished: dict[str, _Finished] = {}
        self._outdated: set[Cell] = set()
        self._due: dict[Cell, float] = {}

    def open(self, call: Call) -> None:
        self._call = call

    def write(self, items: Iterable[Snapshot]) -> None:
        for snapshot in items:
            cell = snapshot.trial.cell
            self._cells[cell][snapshot.trial.number] = snapshot
            self._outdated.add(cell)
            self._due.setdefault(cell, time.monotonic() + LIVE_SECONDS)
        for cell in self._cells:
            if cell in self._outdated and (self._is_decided(cell) or time.monotonic() >= self._due[cell]):
                self._write(cell, has_all_trials=False)

    def finish(self) -> None:
        for cell in self._cells:
            if cell in self._outdated:
                self._write(cell, has_all_trials=True)

    def _is_decided(self, cell: Cell) -> bool:
        trials = [snapshot.trial for snapshot in self._cells[cell].values()]
        return {trial.search for trial in trials} == {trial.search for trial in trials if trial.winner}

    def _write(self, cell: Cell, has_all_trials: bool) -> None:
        began = time.monotonic()
        if self._call("write", self._study(cell), has_all_trials) is not None:
            self._outdated.remove(cell)
        now = time.monotonic()
        self._due[cell] = now + max(LIVE_SECONDS, _REST * (now - began))

    def _study(self, cell: Cell) -> TrackedStudy:
        space, objective = self._plan.space, self._plan.objective_of(cell.dataset)
        snapshots = [snapshot for _, snapshot in sorted(self._cells[cell].items())]
        trials, domains = [snapshot.trial for snapshot in snapshots], space.domains(cell)
        tried = {name: [trial.settings[name] for trial in trials] for name in domains}
        varied = [name for name in domains if name in space.varied(cell) or len(set(tried[name])) > 1]
        name = snapshots[0].study
        return TrackedStudy(
            name=name,
            labels=cell._asdict() | {"mlflow_experiment": space.name, "suffix": name.rpartition("/")[2]},
            fixed={name: tried[name][0] for name in domains if name not in varied},
            metric=score_name(objective, space.select_on),
            direction="maximize" if objective.best == "max" else "minimize",
            axes={name: _axis(domains[name], tried[name]) for name in varied},
            trials=[
                self._trial(snapshot, varied, None if value is None else objective.sign * value)
                for snapshot, value in zip(snapshots, self._values(cell, trials), strict=True)
            ],
            declared=domains,
            first_run=trials[0].runs[0],
        )

    def _values(self, cell: Cell, trials: list[Trial]) -> list[float | None]:
        """Each trial's value, lower being better. A diverged trial has none until another is finite."""
        winners = {trial.search: trial.value for trial in trials if trial.winner}
        values: list[float | None] = []
        for trial in trials:
            value, winning = trial.value, winners.get(trial.search)
            if trial.state == "pruned" and value is not None and winning is not None:
                value = max(value, math.nextafter(winning, math.inf))  # its few seeds may be the easy ones
            values.append(value)
        finite = [value for value in values if value is not None and math.isfinite(value)]
        worst = math.nextafter(max(finite), math.inf) if finite else None
        stand_in = None if worst is None else max(worst, self._value_of_failure(cell))
        return [stand_in if value == math.inf else value for value in values]

    def _value_of_failure(self, cell: Cell) -> float:
        objective = self._plan.objective_of(cell.dataset)
        if objective.best == "max":
            return 0.0
        return 1.0 if objective.percent else self._plan.facts_of(cell.dataset).untrained_loss

    def _trial(self, snapshot: Snapshot, varied: list[str], value: float | None) -> TrackedTrial:
        trial, now = snapshot.trial, time.time()
        runs = [run for run in trial.runs if run.stage == "search"]
        attrs: dict[str, object] = {
            "status": trial.state,
            "winner": trial.winner,
            "search": trial.search,
            "seeds": len(runs),
            "mlflow_filter": f"tags.trial_id = '{snapshot.trial_id}'",
        }
        state: Literal["RUNNING", "COMPLETE", "FAIL"] = "FAIL" if value is None else "COMPLETE"
        errors = [live.error for live in snapshot.live.values() if live.error is not None]
        if trial.state == "running" and errors:
            attrs |= {"status": "failed", "error": errors[0][:_LONGEST_ERROR]}
        elif trial.state == "running":
            state, runs = "RUNNING", runs[:1]  # the first seed's curve, so that the others cost no writes
        finished = [self._read(trial.cell, run.key) for run in runs if run.key in self._ledger]
        live = [snapshot.live[run] for run in runs if run in snapshot.live]
        curves = [run.curve for run in finished] or [self._curve(trial.cell, run.curves) for run in live]
        return TrackedTrial(
            state=state,
            value=value if state == "COMPLETE" else None,
            params={name: trial.settings[name] for name in varied},
            curve=[] if trial.state == "diverged" else [fmean(epoch) for epoch in zip(*curves, strict=False)],
            attrs=attrs,
            started=min([run.started for run in finished] + [run.started for run in live], default=now),
            ended=max((run.ended for run in finished), default=now),
        )

    def _read(self, cell: Cell, key: str) -> _Finished:
        if key not in self._finished:
            record = self._ledger.read(key)
            self._finished[key] = _Finished(
                self._curve(cell, record.outcome.curves), record.started, record.ended
            )
        return self._finished[key]

    def _curve(self, cell: Cell, curves: Curves) -> list[float]:
        """The objective by epoch; the first held-out curve if the objective has none."""
        own = HELD + self._plan.objective_of(cell.dataset).word
        held = [values for name, values in curves.items() if name.startswith(HELD)]
        return curves.get(own, held[0] if held else [])


def _axis(domain: Domain, tried: list[Value]) -> Domain:
    """A domain that holds every value tried. Numbers become a range, as choices are sorted like words.

    Choices that include zero stay choices, since a contour leaves out the zero of a range.
    """
    known = [domain.low, domain.high] if isinstance(domain, Range) else list(domain)
    values = list(dict.fromkeys([*known, *tried]))
    numbers = [float(value) for value in values if type(value) in (int, float)]
    if len(numbers) < len(values):
        return tuple(values)
    low, high = min(numbers), max(numbers)
    if isinstance(domain, Range):
        return Range(low=low, high=high, log=domain.log and low > 0, integer=domain.integer)
    if 0 in numbers:
        return tuple(sorted(values, key=float))
    integer = all(type(value) is int for value in values)
    return Range(low=low, high=high, log=low > 0 and high >= _LOG_SPAN * low, integer=integer)
