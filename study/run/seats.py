"""Which local process takes which order, and when."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple


class Seat(NamedTuple):
    """A process of a worker. Those with a `number` above 0 exist only while runs share the worker's GPU."""

    worker: str
    number: int


@dataclass(eq=False)
class Claim:
    """An order's wish for a seat at one of these `workers`, with at most that many `sharers` in all."""

    workers: Sequence[str]
    sharers: int


class Seats:
    """First come, first served: an order that needs a whole GPU is never overtaken by those that share."""

    def __init__(self, workers: Iterable[str]) -> None:
        self._seated: dict[str, dict[int, Claim]] = {worker: {} for worker in workers}
        self._queue: list[Claim] = []
        self._changed = threading.Condition()

    def join(self, claim: Claim) -> None:
        """Queue up."""
        with self._changed:
            self._queue.append(claim)

    def take(self, claim: Claim, timeout: float | None = None) -> Seat | None:
        """Wait for a seat. None if the time is up, or the claim has left the queue."""
        with self._changed:
            self._changed.wait_for(lambda: claim not in self._queue or self._open_to(claim), timeout)
            if claim not in self._queue or not (workers := self._open_to(claim)):
                return None
            worker = min(workers, key=lambda name: len(self._seated[name]))
            number = next(number for number in count() if number not in self._seated[worker])
            self._seated[worker][number] = claim
            self.withdraw(claim)
            return Seat(worker, number)

    def is_taken(self, seat: Seat) -> bool:
        """Whether an order is under way there."""
        return seat.number in self._seated[seat.worker]

    def withdraw(self, claim: Claim) -> None:
        """Leave the queue, if the claim is still in it."""
        with self._changed:
            if claim in self._queue:
                self._queue.remove(claim)
                self._changed.notify_all()

    def leave(self, seat: Seat) -> None:
        """Make way for the next."""
        with self._changed:
            del self._seated[seat.worker][seat.number]
            self._changed.notify_all()

    def _open_to(self, claim: Claim) -> list[str]:
        """The workers that have room for it, and that no claim ahead of it is waiting for."""
        ahead = self._queue[: self._queue.index(claim)]
        return [
            worker
            for worker in claim.workers
            if self._has_room(worker, claim) and not any(worker in other.workers for other in ahead)
        ]

    def _has_room(self, worker: str, claim: Claim) -> bool:
        together = [claim, *self._seated[worker].values()]
        return all(len(together) <= each.sharers for each in together)
