"""How far a launch has come, and how long it has to go."""

import time
from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from statistics import median
from typing import Self

from rich import progress
from rich.console import Console

from study.run.orders import Spent
from study.run.packing import work
from study.search.cell import CellSearch, count_runs
from study.search.runs import Need
from study.space.schema import Cell
from study.store.plan import Plan

_RECENT = 50
_LINE_SECONDS = 30  # between lines, where the output is no terminal


def duration(seconds: float) -> str:
    """Such as `1:02:03`."""
    return str(timedelta(seconds=round(seconds)))


class Progress:
    """A bar on a terminal, and a line now and then elsewhere."""

    def __init__(self, plan: Plan, console: Console) -> None:
        self._plan, self._console = plan, console
        self._counts: dict[Cell, tuple[int, int]] = {}
        self._partly: dict[str, float] = {}  # the work done so far on runs in training
        self._busy = self._available = self._pace = 0.0
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT)  # seconds and work, by task
        self.runs = 0
        self._began = self._looked = self._printed = time.monotonic()
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.TextColumn("{task.description}"),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def recount(self, search: CellSearch) -> None:
        """A cell has begun a round."""
        done, total = count_runs(self._plan.space, search.ledger, search.cell, search.trials, search.done)
        to_diagnose = sum(need.run.key in search.ledger for need in search.missing())
        self._counts[search.cell] = done - to_diagnose, total

    def trained(self, needs: Sequence[Need], epochs: int, spent: Spent) -> None:
        """A pack has got through that many epochs in all; `spent` is for the last stretch."""
        self._busy += spent.busy
        self.runs += len(needs) * (epochs == self._plan.space.epochs)
        gained = 0.0
        for trial, run, _ in needs:
            so_far = self._cost(trial.cell) * epochs / self._plan.space.epochs
            gained += so_far - self._partly.get(run.key, 0)
            self._partly[run.key] = so_far
        if gained > 0:  # the halves of a pack that was too large start over
            self._recent.append((spent.training, gained))
            self._pace = median(seconds / done for seconds, done in self._recent)

    def finished(self, cell: Cell, key: str) -> None:
        """One of a cell's runs is in the ledger."""
        done, total = self._counts[cell]
        self._counts[cell] = min(done + 1, total), total
        self._partly.pop(key, None)

    def show(self, workers: int) -> None:
        """Bring the display up to date."""
        now = time.monotonic()
        self._available += workers * (now - self._looked)
        self._looked = now
        done, total = map(sum, zip(*self._counts.values(), strict=True))
        left = sum((most - finished) * self._cost(cell) for cell, (finished, most) in self._counts.items())
        left = max(left - sum(self._partly.values()), 0)
        text = f"{done:,} of {'at most ' * self._plan.space.search.race}{total:,} runs"
        if self._pace:
            text += f", about {duration(left * self._pace / workers)} left"
        whole = sum(most * self._cost(cell) for cell, (_, most) in self._counts.items())
        self._bar.update(self._task, description=text, total=whole, completed=whole - left)
        if not self._console.is_terminal and now - self._printed >= _LINE_SECONDS:
            self._printed = now
            self._console.print(text)

    def summary(self) -> str:
        """What this launch has trained."""
        if not self.runs:
            return "No run was trained."
        busy = min(self._busy / self._available, 1)
        runs, took = f"{self.runs:,} run{'s' * (self.runs > 1)}", duration(self._looked - self._began)
        return f"Trained {runs} in {took}; workers were busy {busy:.1%} of that time."

    def _cost(self, cell: Cell) -> float:
        return work(self._plan, cell.dataset, cell.model)
