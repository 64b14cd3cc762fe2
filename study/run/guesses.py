"""Runs that train before a race has asked for them, on workers that would otherwise wait."""

from concurrent.futures import Future
from typing import Any

from study.run.jobs import Job
from study.run.lanes import Lane
from study.run.orders import Executor


class Guesses:
    """What is guessed depends on timing, so it must leave no trace. A guess counts only if a round later
    forms that very pack, of one run. Until then its news, its answer and its errors are left unread."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._by_key: dict[str, tuple[Future[Any], Job]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._by_key

    def add(self, future: "Future[Any]", job: Job) -> None:
        """Keep a job that has been submitted on a guess."""
        (need,) = job.needs
        self._by_key[need.run.key] = future, job

    def under_way(self) -> "dict[Future[Any], Job]":
        """Those that take up a worker."""
        return {future: job for future, job in self._by_key.values() if not future.done()}

    def claim(self, job: Job) -> "Future[Any] | None":
        """Hand the job the guess of its pack, if there is one. Guesses of its runs alone are dropped if it
        has several."""
        for need in job.needs:
            if need.run.key in self._by_key:
                future, guess = self._by_key.pop(need.run.key)
                if guess.pack == job.pack:
                    job.mailbox, job.started, job.sharers = guess.mailbox, guess.started, guess.sharers
                    return future
                self._executor.abandon(future)
        return None

    def review(self, lane: Lane) -> None:
        """At the start of a round, stop those that are no longer likely. Answers stay until the lane ends."""
        of_lane = {key: future for key, (future, job) in self._by_key.items() if job.lane is lane}
        if not of_lane:
            return
        wanted = lane.waiting.keys() | {need.run.key for need in lane.likely_needs()}
        for key, future in of_lane.items():
            if not lane.waiting or not (key in wanted or future.done()):
                del self._by_key[key]
                self._executor.abandon(future)
