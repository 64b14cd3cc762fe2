"""The one process that writes: it hands out packs, and records what comes back."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from study.launcher.planning import source
from study.run import packing
from study.run.checkpoints import Checkpoint
from study.run.lanes import Lane, lanes
from study.run.orders import Ended, Executor, OutOfMemory, Paused, Task, TaskFailure
from study.run.progress import Progress
from study.run.suspects import Suspects
from study.search.cell import CellSearch
from study.search.runs import Need, held_out, spec
from study.space.schema import Cell
from study.store.ledger import Ledger, Record
from study.store.plan import Plan, write_plan
from study.views import Views
from trimsgd.errors import Failure, InputError
from trimsgd.spec import Outcome

_ATTEMPTS = 3
_SLICE_SECONDS = {False: 5.0, True: 40.0}  # by `gpu`: a GPU's pack is large to send and slow to set up


@dataclass(eq=False)
class _Job:
    """A pack on its way."""

    lane: Lane
    needs: Sequence[Need]
    checkpoint: Checkpoint
    started: float = field(default_factory=time.time)
    failures: int = 0
    failed_on: set[str] = field(default_factory=set)


@dataclass
class Coordinator:
    """Trains what a study lacks. `failures` collects a message for each pack that had to be given up."""

    root: Path
    plan: Plan
    ledger: Ledger
    executor: Executor
    views: Views
    progress: Progress
    data_dir: Path | None
    warn: Callable[[str], None]

    def __post_init__(self) -> None:
        self.searches = {cell: CellSearch(self.plan, self.ledger, cell) for cell in self.plan.space.cells()}
        self.failures: list[str] = []
        self._ready: deque[Lane] = deque()
        self._flying: dict[Future[Paused | Ended], _Job] = {}
        self._suspects = Suspects(self.warn)
        self._too_many: dict[Lane, int] = {}  # the size of a pack that did not fit in memory
        self._proposed = -1
        self._shown: dict[tuple[Cell, int], object] = {}

    def run(self) -> None:
        """Return when every cell is done, or waits for a pack that keeps failing."""
        for lane in lanes(self.plan, list(self.searches.values())):
            self._begin_round(lane)
        try:
            while self._fill():
                done, _ = wait(self._flying, timeout=1, return_when=FIRST_COMPLETED)
                for future in done:
                    self._receive(future, self._flying.pop(future))
                self.progress.show(self.executor.size())
        finally:
            with suppress(OSError):
                for job in self._flying.values():
                    job.checkpoint.save()

    def _begin_round(self, lane: Lane) -> None:
        lane.next_round()
        if (
            proposed := sum(map(len, self.plan.proposals.values())) + self.plan.searches.size()
        ) != self._proposed:
            write_plan(self.root, self.plan)
            self._proposed = proposed
        for search in lane.searches:
            self.progress.recount(search)
            for trial in search.trials:
                search.settle(trial)
                news = (len(trial.runs), trial.state, trial.winner)
                if self._shown.get((trial.cell, trial.number)) != news:
                    self._shown[trial.cell, trial.number] = news
                    self.views.trial(trial)
        if lane.waiting:
            self._ready.append(lane)

    def _fill(self) -> bool:
        """Keep a second task ready for every worker. False once there is nothing left to wait for."""
        while self._ready and len(self._flying) < 2 * self.executor.size():
            lane = self._ready[0]
            if needs := next(lane.packs, None):
                self._start(lane, needs)
            else:
                self._ready.popleft()
        return bool(self._flying)

    def _start(self, lane: Lane, needs: Sequence[Need]) -> None:
        if len(needs) >= self._too_many.get(lane, math.inf):
            self._start(lane, needs[: len(needs) // 2])
            self._start(lane, needs[len(needs) // 2 :])
            return
        checkpoint = Checkpoint(self.root, self.plan.space.name, (need.run.key for need in needs))
        self._submit(_Job(lane, needs, checkpoint))

    def _submit(self, job: _Job) -> None:
        trial, run, _ = job.needs[0]
        split = source(self.plan, trial.cell.dataset, held_out(self.plan, run.stage), self.data_dir)
        seconds = _SLICE_SECONDS[self.plan.gpu] if self.plan.traits_of(trial.cell).resumable else math.inf
        task = Task(packing.describe(self.plan, job.needs), split, seconds, job.checkpoint.content)
        self._flying[self.executor.submit(task, job.failed_on | self._suspects.set_aside())] = job

    def _receive(self, future: "Future[Paused | Ended]", job: _Job) -> None:
        try:
            result = future.result()
        except InputError:
            raise
        except Exception as error:
            self._retry(job, error)
            return
        self._suspects.succeeded(result.spent.worker, job.failed_on)
        if isinstance(result, Paused):
            job.failures, job.failed_on = 0, set()
            job.checkpoint.update(result.checkpoint)
            self._submit(job)
            self.progress.trained(job.needs, result.epochs, result.spent)
            for need, curves in zip(job.needs, result.curves, strict=True):
                for trial, run, _ in job.lane.waiting[need.run.key]:
                    self.views.progress(trial, run, curves)
        else:
            self._record(job, result)
            self.progress.trained(job.needs, self.plan.space.epochs, result.spent)
            self._end(job)

    def _retry(self, job: _Job, error: Exception) -> None:
        cell, size = "/".join(job.needs[0].trial.cell), len(job.needs)
        if isinstance(error, OutOfMemory) and size > 1:
            self.warn(f"A pack of {size} runs of {cell} does not fit in memory; halving it.")
            self._too_many[job.lane] = min(size, self._too_many.get(job.lane, size))
            self._start(job.lane, job.needs)
            return
        job.failures += 1
        if isinstance(error, TaskFailure):
            job.failed_on.add(error.worker)
        problem = str(error) if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
        if job.failures < _ATTEMPTS:
            self._submit(job)
            self.warn(f"Trying a pack of {cell} again: {problem}")
        else:
            self.failures.append(f"{size} run(s) of {cell} failed {_ATTEMPTS} times: {problem}")
            job.checkpoint.save()
            self._end(job, problem)

    def _record(self, job: _Job, result: Ended) -> None:
        provenance = self.plan.provenance | result.provenance | {"pack_size": str(len(job.needs))}
        pairs = zip(job.needs, result.outcomes, strict=True)
        records = [self._as_record(need, outcome, provenance, job.started) for need, outcome in pairs]
        self.ledger.add(records, job.needs[0].reported and self.plan.space.diagnostics)
        job.checkpoint.discard()

    def _as_record(self, need: Need, outcome: Outcome, provenance: dict[str, str], started: float) -> Record:
        trial, (stage, seed, key), _ = need
        if key in self.ledger:  # trained again for its curvature measures, which are all that it gains
            old = self.ledger.read(key)
            return replace(old, outcome=replace(old.outcome, scores=outcome.scores | old.outcome.scores))
        return Record(key, spec(self.plan, trial, stage, seed), outcome, provenance, started, time.time())

    def _end(self, job: _Job, problem: str | None = None) -> None:
        for need in job.needs:
            for trial, run, _ in job.lane.end(need.run.key, failed=bool(problem)):
                if problem:
                    self.views.failed(trial, run, problem)
                else:
                    self.progress.finished(trial.cell, run.key)
                    self.searches[trial.cell].settle(trial)
                    self.views.trial(trial)
        if not job.lane.waiting:
            self._begin_round(job.lane)
