"""How far a launch has come, and how long it has to go."""

import functools
import time
from collections import deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from statistics import median

from study.run import packing
from study.run.news import Spent
from study.search.cell import CellSearch, count_runs
from study.search.needs import Need
from study.space import size
from study.space.schema import Cell
from study.store.plan import Plan

_RECENT = 50

Display = Callable[[str, float], None]
"""Shows a line of text, and the share of the work that is done."""


def duration(seconds: float) -> str:
    """Such as `1:02:03`."""
    return str(timedelta(seconds=round(seconds)))


class Progress:
    """Counts the work in the units of `packing.work`, and learns how long one takes."""

    def __init__(self, plan: Plan, display: Display) -> None:
        self._plan, self._display = plan, display
        self._run_work = functools.cache(functools.partial(packing.work, plan))
        self._diagnosis_work = functools.cache(functools.partial(packing.diagnosis_work, plan))
        self._at_most = "at most " if size.may_end_early(plan.space) else ""
        self._counts: dict[Cell, tuple[int, int]] = {}  # runs finished, and runs in all
        self._to_diagnose: dict[Cell, int] = {}
        self._partly: dict[str, float] = {}  # the work done so far on runs in training
        self._busy = self._available = 0.0
        self._training_paces: deque[float] = deque(maxlen=_RECENT)  # seconds for a unit of work
        self._diagnosis_paces: deque[float] = deque(maxlen=_RECENT)
        self.runs = self.diagnoses = 0
        self._began = self._looked = time.monotonic()

    def recount(self, search: CellSearch) -> None:
        """A cell has begun a round."""
        space, ledger = self._plan.space, search.ledger
        done, total = count_runs(space, ledger, search.cell, search.trials, search.done)
        if not search.done:
            total -= search.spared
        incomplete = sum(need.run.key in ledger for need in search.missing())
        self._counts[search.cell] = done - incomplete, total
        measured = sum(
            ledger.diagnosed(run.key) for trial in search.trials if trial.winner for run in trial.runs
        )
        is_due = space.diagnostics and not search.done
        self._to_diagnose[search.cell] = max(space.seeds - measured, 0) if is_due else 0

    def trained(self, needs: Sequence[Need], epochs: int, spent: Spent) -> None:
        """A pack has got through that many epochs in all; `spent` is for the last stretch."""
        self._busy += spent.busy
        if epochs == self._plan.space.epochs:
            self.runs += len(needs)
        gained = 0.0
        for trial, run, _ in needs:
            so_far = self._run_work(trial.cell) * epochs / self._plan.space.epochs
            gained += so_far - self._partly.get(run.key, 0)
            self._partly[run.key] = so_far
        if gained > 0:  # after a failure, a pack goes back to its checkpoint
            self._training_paces.append(spent.working / gained)

    def diagnosed(self, need: Need, spent: Spent) -> None:
        """A run has its curvature measures."""
        cell = need.trial.cell
        self._busy += spent.busy
        self.diagnoses += 1
        self._to_diagnose[cell] = max(self._to_diagnose[cell] - 1, 0)
        self._diagnosis_paces.append(spent.working / self._diagnosis_work(cell))

    def finished(self, cell: Cell, key: str) -> None:
        """One of a cell's runs is in the ledger."""
        done, total = self._counts[cell]
        self._counts[cell] = min(done + 1, total), total
        self._partly.pop(key, None)

    def show(self, workers: int, stalled: int) -> None:
        """Bring the display up to date."""
        now = time.monotonic()
        self._available += workers * (now - self._looked)
        self._looked = now
        done, total = map(sum, zip(*self._counts.values(), strict=True))
        text = f"{done:,} of {self._at_most}{total:,} runs"
        if stalled:
            text += f", stalled on {stalled} of {workers} workers"
        elif self._training_paces or self._diagnosis_paces:
            text += f", about {duration(self.seconds_left() / workers)} left"
        whole = sum(most * self._run_work(cell) for cell, (_, most) in self._counts.items())
        self._display(text, 1 - self._training_left() / whole if whole else 1)

    def seconds_left(self) -> float:
        """For one worker, the curvature measures included."""
        training_pace = median(self._training_paces or self._diagnosis_paces)
        diagnosis_pace = median(self._diagnosis_paces or self._training_paces)
        diagnosing = sum(count * self._diagnosis_work(cell) for cell, count in self._to_diagnose.items())
        return self._training_left() * training_pace + diagnosing * diagnosis_pace

    def summary(self) -> str:
        """What this launch has trained."""
        measured = f" Took the curvature measures of {_runs(self.diagnoses)}." if self.diagnoses else ""
        if not self.runs:
            return f"No run was trained.{measured}"
        busy, took = min(self._busy / self._available, 1), duration(self._looked - self._began)
        return f"Trained {_runs(self.runs)} in {took}; workers were busy {busy:.1%} of that time.{measured}"

    def _training_left(self) -> float:
        left = sum(
            (most - finished) * self._run_work(cell) for cell, (finished, most) in self._counts.items()
        )
        return max(left - sum(self._partly.values()), 0)


def _runs(count: int) -> str:
    return f"{count:,} run{'' if count == 1 else 's'}"
