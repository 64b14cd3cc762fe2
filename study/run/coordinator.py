"""The one process that writes: it hands out packs, and records what comes back."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from study.run import packing
from study.run.checkpoints import Candidates, Checkpoint
from study.run.events import Listener
from study.run.lanes import Lane, lanes
from study.run.orders import (
    Diagnose,
    Diagnosed,
    Ended,
    Executor,
    OutOfMemory,
    Paused,
    Train,
    WorkerFailure,
    split_source,
)
from study.run.progress import Progress
from study.run.stalls import StallWatch
from study.run.suspects import Suspects
from study.search.cell import CellSearch
from study.search.needs import Need, held_out, is_met
from study.space.schema import Cell
from study.store.ledger import Ledger, Record
from study.store.plan import Plan, write_plan
from trimsgd.errors import Failure, InputError, Replan

_ATTEMPTS = 3
_SLICE_SECONDS = {False: 5.0, True: 40.0}  # by `gpu`: a GPU's pack is large to send and slow to set up


class PlanOutdated(Exception):
    """A pack of these cells has raised `cause`."""

    def __init__(self, cells: set[Cell], cause: Replan) -> None:
        self.cells, self.cause = cells, cause


@dataclass(eq=False)
class _Job:
    """A pack on its way or, without a checkpoint, one run's curvature measures."""

    lane: Lane
    needs: Sequence[Need]
    checkpoint: Checkpoint | None
    started: float = field(default_factory=time.time)
    failures: int = 0
    failed_on: set[str] = field(default_factory=set)

    @property
    def cell(self) -> str:
        return "/".join(self.needs[0].trial.cell)


@dataclass
class Coordinator:
    """Trains what a study lacks. `failures` collects a message for each pack that had to be given up."""

    root: Path
    plan: Plan
    ledger: Ledger
    executor: Executor
    listener: Listener
    progress: Progress
    data_dir: Path | None
    warn: Callable[[str], None]

    def __post_init__(self) -> None:
        self.searches = {cell: CellSearch(self.plan, self.ledger, cell) for cell in self.plan.space.cells()}
        self.failures: list[str] = []
        self._ready: deque[Lane] = deque()
        self._flying: dict[Future[Paused | Ended | Diagnosed], _Job] = {}
        self._suspects = Suspects(self.warn)
        self._stalls = StallWatch(self.executor, self.warn)
        self._candidates = Candidates(self.root, self.plan.space.name)
        self._too_many: dict[Lane, int] = {}  # the size of a pack that did not fit in memory
        self._recorded = -1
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
                stalled = self._stalls.check({future: job.cell for future, job in self._flying.items()})
                self.progress.show(self.executor.size(), stalled)
        finally:
            with suppress(OSError):
                for future, job in self._flying.items():
                    future.cancel()
                    if job.checkpoint:
                        job.checkpoint.save()

    def _begin_round(self, lane: Lane) -> None:
        lane.next_round()
        entries = sum(map(len, self.plan.proposals.values())) + self.plan.searches.size()
        if entries != self._recorded:
            write_plan(self.root, self.plan)
            self._recorded = entries
        for search in lane.searches:
            self.progress.recount(search)
            for trial in search.trials:
                search.settle(trial)
                news = (len(trial.runs), trial.state, trial.winner)
                if self._shown.get((trial.cell, trial.number)) != news:
                    self._shown[trial.cell, trial.number] = news
                    self.listener.trial(trial)
        if self.plan.space.select_on == "test":
            self._sort_out_candidates(lane)
        if lane.waiting:
            self._ready.append(lane)

    def _sort_out_candidates(self, lane: Lane) -> None:
        trials = [trial for search in lane.searches for trial in search.trials]
        for run in (run for trial in trials if trial.winner for run in trial.runs):
            self._candidates.promote(run.key, self.ledger)
        if all(search.done for search in lane.searches):
            for run in (run for trial in trials for run in trial.runs):
                self._candidates.discard(run.key)

    def _fill(self) -> bool:
        """Keep a second order ready for every worker. False once there is nothing left to wait for."""
        while self._ready and len(self._flying) < 2 * self.executor.size():
            lane = self._ready[0]
            if needs := next(lane.packs, None):
                self._start(lane, needs)
            else:
                self._ready.popleft()
        return bool(self._flying)

    def _start(self, lane: Lane, needs: Sequence[Need]) -> None:
        if all(need.run.key in self.ledger and self.ledger.has_weights(need.run.key) for need in needs):
            self._diagnose_or_end(lane, needs)
        elif len(needs) >= self._too_many.get(lane, math.inf):
            self._start(lane, needs[: len(needs) // 2])
            self._start(lane, needs[len(needs) // 2 :])
        else:
            route = packing.describe(self.plan, needs).traits.route
            checkpoint = Checkpoint(self.root, self.plan.space.name, route, (need.run.key for need in needs))
            self._submit(_Job(lane, needs, checkpoint))

    def _submit(self, job: _Job) -> None:
        first, pack = job.needs[0], packing.describe(self.plan, job.needs)
        source = split_source(
            self.plan, first.trial.cell.dataset, held_out(self.plan, first.run.stage), self.data_dir
        )
        order: Train | Diagnose
        if job.checkpoint:
            seconds = _SLICE_SECONDS[self.plan.gpu] if pack.traits.resumable else math.inf
            order = Train(
                pack, source, seconds, job.checkpoint.content, keep_weights=source.held_out == "test"
            )
        else:
            order = Diagnose(pack.runs[0], source, self.ledger.weights_path(first.run.key).read_bytes())
        self._flying[self.executor.submit(order, job.failed_on | self._suspects.set_aside())] = job

    def _receive(self, future: "Future[Paused | Ended | Diagnosed]", job: _Job) -> None:
        try:
            result = future.result()
        except InputError as error:
            raise InputError(f"{job.cell}: {error}") from None
        except Replan as cause:
            raise PlanOutdated({need.trial.cell for need in job.needs}, cause) from None
        except Exception as error:
            self._retry(job, error)
            return
        self._suspects.succeeded(result.spent.worker, job.failed_on)
        match result:
            case Paused():
                self._go_on(job, result)
            case Ended():
                self._record(job, result)
                self.progress.trained(job.needs, self.plan.space.epochs, result.spent)
                self._diagnose_or_end(job.lane, job.needs)
            case Diagnosed():
                self._record_measures(job, result)
                self._end(job.lane, job.needs)

    def _go_on(self, job: _Job, result: Paused) -> None:
        assert job.checkpoint
        job.failures, job.failed_on = 0, set()
        job.checkpoint.update(result.checkpoint)
        self._submit(job)
        self.progress.trained(job.needs, result.epochs, result.spent)
        for need, curves in zip(job.needs, result.curves, strict=True):
            for waiting in job.lane.waiting[need.run.key]:
                self.listener.progress(waiting.trial, waiting.run, curves)

    def _retry(self, job: _Job, error: Exception) -> None:
        size = len(job.needs)
        if isinstance(error, OutOfMemory) and size > 1:
            self.warn(f"A pack of {size} runs of {job.cell} does not fit in memory; halving it.")
            self._too_many[job.lane] = min(size, self._too_many.get(job.lane, size))
            self._start(job.lane, job.needs)
            return
        job.failures += 1
        if isinstance(error, WorkerFailure):
            job.failed_on.add(error.worker)
        problem = str(error) if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
        if job.failures < _ATTEMPTS:
            self._submit(job)
            self.warn(f"Trying a pack of {job.cell} again: {problem}")
        else:
            self.failures.append(f"{size} run(s) of {job.cell} failed {_ATTEMPTS} times: {problem}")
            if job.checkpoint:
                job.checkpoint.save()
            self._end(job.lane, job.needs, problem)

    def _record(self, job: _Job, result: Ended) -> None:
        """The weights go first, so that no crash leaves a new run without them. A run that the ledger has
        already was trained again for its weights, and keeps its record."""
        assert job.checkpoint
        provenance = self.plan.provenance | result.provenance | {"pack_size": str(len(job.needs))}
        runs, records = packing.describe(self.plan, job.needs).runs, []
        for need, run, outcome, weights in zip(job.needs, runs, result.outcomes, result.weights, strict=True):
            if weights and need.reported:
                self.ledger.add_weights(need.run.key, weights)
            elif weights:
                self._candidates.add(need.run.key, weights)
            if need.run.key not in self.ledger:
                records.append(
                    Record(need.run.key, run.spec(), outcome, provenance, job.started, time.time())
                )
        if records:
            self.ledger.add(records)
        job.checkpoint.discard()

    def _record_measures(self, job: _Job, result: Diagnosed) -> None:
        if result.problem:
            self.warn(f"A run of {job.cell} goes without its curvature measures: {result.problem}")
        old = self.ledger.read(job.needs[0].run.key)
        outcome = replace(old.outcome, scores=result.scores | old.outcome.scores)
        self.ledger.add([replace(old, outcome=outcome)], diagnosed=True)
        self.progress.diagnosed(job.needs[0], result.spent)

    def _diagnose_or_end(self, lane: Lane, needs: Sequence[Need]) -> None:
        for need in needs:
            if is_met(self.plan, self.ledger, need):
                self._end(lane, [need])
            elif self.ledger.has_weights(need.run.key):
                self._submit(_Job(lane, [need], None))
            else:
                problem = "it diverged when it was trained again for its weights"
                self.failures.append(f"A run of {'/'.join(need.trial.cell)} is incomplete: {problem}.")
                self._end(lane, [need], problem)

    def _end(self, lane: Lane, needs: Sequence[Need], problem: str | None = None) -> None:
        for need in needs:
            for trial, run, _ in lane.end(need.run.key, failed=bool(problem)):
                if problem:
                    self.listener.failed(trial, run, problem)
                else:
                    self.progress.finished(trial.cell, run.key)
                    self.searches[trial.cell].settle(trial)
                    self.listener.trial(trial)
        if not lane.waiting:
            self._begin_round(lane)
