"""The one process that writes: it hands out packs, and records what comes back."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from study.run import packing
from study.run.checkpoints import Checkpoint, Checkpoints
from study.run.events import Listener
from study.run.guesses import Guesses
from study.run.jobs import Job
from study.run.lanes import Lane, lanes
from study.run.news import Reached, Saved
from study.run.orders import (
    Diagnose,
    Diagnosed,
    Ended,
    Executor,
    Intervals,
    OutOfMemory,
    Train,
    WorkerFailure,
    split_source,
)
from study.run.progress import Progress
from study.run.recording import Recorder
from study.run.stalls import StallWatch
from study.run.suspects import Suspects
from study.search import racing
from study.search.cell import CellSearch
from study.search.needs import Need, held_out, is_met
from study.space.schema import Cell
from study.store.ledger import Ledger
from study.store.plan import Plan, write_plan
from trimsgd.errors import Failure, InputError, Replan

_ATTEMPTS = 3
INTERVALS = {False: Intervals(5, 20), True: Intervals(20, 60)}  # by `gpu`, whose packs are large to send


class PlanOutdated(Exception):
    """A pack of these cells has raised `cause`."""

    def __init__(self, cells: set[Cell], cause: Replan) -> None:
        self.cells, self.cause = cells, cause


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
        self._lanes = lanes(self.plan, list(self.searches.values()))
        self._ready: deque[Lane] = deque()
        self._flying: dict[Future[Ended | Diagnosed], Job] = {}
        self._guesses = Guesses(self.executor)
        self._suspects = Suspects(self.warn)
        self._stalls = StallWatch(self.executor, self.warn)
        self._checkpoints = Checkpoints(self.root, self.plan.space.name)
        self._recorder = Recorder(self.root, self.plan, self.ledger)
        self._too_many: dict[Lane, int] = {}  # the size of a pack that did not fit in memory
        self._most_sharers: dict[Lane, int] = {}  # where a run has failed beside others
        self._recorded = -1
        self._shown: dict[tuple[Cell, int], object] = {}

    def run(self) -> None:
        """Return when every cell is done, or waits for a pack that keeps failing."""
        for lane in self._lanes:
            self._begin_round(lane)
        try:
            if self._fill() and self.plan.space.search.race:
                racing.prepare()
            while self._fill():
                self._guess()
                wait([*self._flying, *self._guesses.under_way()], timeout=1, return_when=FIRST_COMPLETED)
                workers = self.executor.size() * next(iter(self._flying.values())).sharers
                for future, job in list(self._flying.items()):
                    if future.done():
                        self._receive(future, self._flying.pop(future))
                    else:
                        self._read_news(job)
                stalled = self._stalls.check({future: job.cell for future, job in self._flying.items()})
                self.progress.show(workers, stalled)
        finally:
            for future in (*self._flying, *self._guesses.under_way()):
                self.executor.abandon(future)
            for job in self._flying.values():
                with suppress(OSError):
                    self._read_news(job)
            self._checkpoints.close()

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
            self._recorder.sort_out_candidates(lane)
        self._guesses.review(lane)
        if lane.waiting:
            self._ready.append(lane)

    def _fill(self) -> bool:
        """Keep a second order ready for every worker. False once there is nothing left to wait for."""
        while self._ready and _workers_taken(self._flying.values()) < 2 * self.executor.size():
            lane = self._ready[0]
            if needs := next(lane.packs, None):
                self._start(lane, needs)
            else:
                self._ready.popleft()
        return bool(self._flying)

    def _guess(self) -> None:
        """Give workers that a race's round leaves idle the runs that later rounds are likely to need."""
        if self._ready or not self.plan.space.search.race:
            return
        if any(future.done() for future in self._flying):
            return  # that answer may begin a round
        jobs = [*self._flying.values(), *self._guesses.under_way().values()]
        for lane in self._lanes:
            if lane.waiting and _workers_taken(jobs) < self.executor.size():
                for need in lane.likely_needs():
                    if need.run.key not in self._guesses and _workers_taken(jobs) < self.executor.size():
                        jobs.append(self._job(lane, [need]))
                        self._guesses.add(self._order(jobs[-1]), jobs[-1])

    def _start(self, lane: Lane, needs: Sequence[Need], checkpoint: Checkpoint | None = None) -> None:
        if all(need.run.key in self.ledger and self.ledger.has_weights(need.run.key) for need in needs):
            self._diagnose_or_end(lane, needs)
            return
        job = self._job(lane, needs, checkpoint)
        if len(needs) >= self._too_many.get(lane, math.inf):
            self._halve(job)
        elif future := self._guesses.claim(job):
            self._flying[future] = job
        else:
            self._submit(job)

    def _job(self, lane: Lane, needs: Sequence[Need], checkpoint: Checkpoint | None = None) -> Job:
        pack = packing.describe(self.plan, needs)
        checkpoint = checkpoint or Checkpoint(self._checkpoints, pack.traits.route, _keys(needs))
        job = Job(lane, needs, pack, checkpoint)
        if pack.traits.route == "plain" or pack.traits.alone:
            sharers = self.executor.sharers(packing.load(self.plan, needs[0].trial.cell).megabytes)
            job.sharers = min(sharers, self._most_sharers.get(lane, sharers))
        return job

    def _halve(self, job: Job) -> None:
        assert job.checkpoint
        halves = packing.halves(job.needs)
        checkpoints = [job.checkpoint.part(_keys(half)) for half in halves]
        for half, checkpoint in zip(halves, checkpoints, strict=True):
            self._start(job.lane, half, checkpoint)

    def _submit(self, job: Job) -> None:
        self._flying[self._order(job)] = job

    def _order(self, job: Job) -> "Future[Ended | Diagnosed]":
        trial, run, _ = job.needs[0]
        source = split_source(self.plan, trial.cell.dataset, held_out(self.plan, run.stage), self.data_dir)
        order: Train | Diagnose
        if job.checkpoint:
            checkpoint, places = job.checkpoint.load()
            keep_weights = source.held_out == "test"
            order = Train(job.pack, source, INTERVALS[self.plan.gpu], checkpoint, places, keep_weights)
        else:
            order = Diagnose(job.pack.runs[0], source, self.ledger.weights_path(run.key).read_bytes())
        job.begin_attempt()
        avoid = job.failed_on | self._suspects.set_aside()
        return self.executor.submit(order, avoid, job.mailbox, job.sharers)

    def _read_news(self, job: Job) -> None:
        for news in job.mailbox.take():
            match news:
                case Saved():
                    assert job.checkpoint
                    job.checkpoint.save(news.checkpoint)
                    job.failures = 0
                case Reached():
                    self.progress.trained(job.needs, news.epochs, job.stretch(news.spent))
                    for need, curves in zip(job.needs, news.curves, strict=True):
                        for waiting in job.lane.waiting[need.run.key]:
                            self.listener.progress(waiting.trial, waiting.run, curves)

    def _receive(self, future: "Future[Ended | Diagnosed]", job: Job) -> None:
        try:
            result = future.result()
        except InputError as error:
            raise InputError(f"{job.cell}: {error}") from None
        except Replan as cause:
            raise PlanOutdated({need.trial.cell for need in job.needs}, cause) from None
        except Exception as error:
            self._read_news(job)
            self._retry(job, Failure("its worker has left") if future.cancelled() else error)
            return
        self._suspects.succeeded(result.spent.worker, job.failed_on)
        match result:
            case Ended():
                assert job.checkpoint
                self._recorder.pack(job, result)
                job.checkpoint.discard()
                self.progress.trained(job.needs, self.plan.space.epochs, job.stretch(result.spent))
                self._diagnose_or_end(job.lane, job.needs)
            case Diagnosed():
                if result.problem:
                    self.warn(f"A run of {job.cell} goes without its curvature measures: {result.problem}")
                self._recorder.measures(job, result)
                self.progress.diagnosed(job.needs[0], result.spent)
                self._end(job.lane, job.needs)

    def _retry(self, job: Job, error: Exception) -> None:
        size = len(job.needs)
        problem = str(error) if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
        if isinstance(error, OutOfMemory) and size > 1:
            self.warn(f"A pack of {size} runs of {job.cell} does not fit in memory; halving it.")
            self._too_many[job.lane] = min(size, self._too_many.get(job.lane, size))
            self._halve(job)
            return
        if job.sharers > 1:  # besides memory, a card may admit only one process
            fewer = job.sharers // 2
            if fewer < self._most_sharers.get(job.lane, math.inf):
                self._most_sharers[job.lane] = fewer
                self.warn(f"Runs of {job.cell} go on with {fewer} on each GPU, as one has failed: {problem}")
            job.sharers = self._most_sharers[job.lane]
            self._submit(job)
            return
        job.failures += 1
        if isinstance(error, WorkerFailure):
            job.failed_on.add(error.worker)
        if job.failures < _ATTEMPTS:
            self._submit(job)
            self.warn(f"Trying a pack of {job.cell} again: {problem}")
        else:
            self.failures.append(f"{size} run(s) of {job.cell} failed {_ATTEMPTS} times: {problem}")
            self._end(job.lane, job.needs, problem)

    def _diagnose_or_end(self, lane: Lane, needs: Sequence[Need]) -> None:
        for need in needs:
            if is_met(self.plan, self.ledger, need):
                self._end(lane, [need])
            elif self.ledger.has_weights(need.run.key):
                self._submit(Job(lane, [need], packing.describe(self.plan, [need]), None))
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


def _workers_taken(jobs: Iterable[Job]) -> float:
    return math.fsum(1 / job.sharers for job in jobs)


def _keys(needs: Sequence[Need]) -> list[str]:
    return [need.run.key for need in needs]
