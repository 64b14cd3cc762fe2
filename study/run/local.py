"""Workers as processes on this machine, one per core or GPU, and more on a GPU whose runs cannot pack."""

import functools
import threading
from collections.abc import Set
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

import psutil

from study.run import sizes
from study.run.news import Mailbox
from study.run.orders import Abandoned, Order, OutOfMemory, Stall, WorkerFailure
from study.run.processes import FORK_SERVER, WorkerProcess
from study.run.seats import Claim, Seat, Seats
from trimsgd.errors import Failure
from trimsgd.hardware import Hardware


@dataclass
class _Errand:
    """An order that is queued or, with a `seat`, under way."""

    order: Order
    claim: Claim
    mailbox: Mailbox | None
    seat: Seat | None = None
    abandoned: threading.Event = field(default_factory=threading.Event)


class LocalExecutor:
    """A thread for each process waits for its answers."""

    def __init__(self, device: str | None, workers: int | None) -> None:
        self._device, self._count = device, workers
        self._processes: dict[Seat, WorkerProcess] = {}
        self._errands: dict[Future[Any], _Errand] = {}
        self._stalled: dict[Seat, Stall] = {}
        self._lock = threading.Lock()
        self._hardware: Hardware | None = None
        self._threads: ThreadPoolExecutor | None = None
        self._closed = False
        self._held = ExitStack()
        self._held.enter_context(FORK_SERVER.held())

    def hardware(self) -> Hardware:
        if self._hardware is None:
            with closing(WorkerProcess("0")) as looking:  # it takes memory on each GPU that it looks at
                self._hardware = looking.call("hardware", self._device)
        return self._hardware

    def size(self) -> int:
        return self._count or self.hardware().count

    def sharers(self, megabytes: float) -> int:
        hardware = self.hardware()
        if self._count or not hardware.gpu:
            return 1
        return sizes.sharers(megabytes, hardware, _cores())

    def submit(
        self, order: Order, avoid: Set[str] = frozenset(), mailbox: Mailbox | None = None, sharers: int = 1
    ) -> "Future[Any]":
        if self._threads is None:  # they start when needed; one that waits must not idle a process
            self._threads = ThreadPoolExecutor(2 * self.size() * sizes.MOST_SHARERS)
        wanted = [worker for worker in self._devices if worker not in avoid]
        errand = _Errand(order, Claim(wanted or list(self._devices), sharers), mailbox)
        self._seats.join(errand.claim)
        future = self._threads.submit(self._work, errand)
        self._errands[future] = errand
        future.add_done_callback(self._forget)
        return future

    def abandon(self, future: "Future[Any]") -> None:
        if errand := self._errands.get(future):
            errand.abandoned.set()
            self._seats.withdraw(errand.claim)

    def stalls(self) -> list[Stall]:
        stalled = {}
        for future, errand in self._errands.copy().items():
            with suppress(KeyError, ValueError, OSError, psutil.Error):  # it may end at any moment
                if (seat := errand.seat) and (process := self._processes[seat]).is_overdue():
                    known = self._stalled.get(seat)
                    stalled[seat] = known or Stall(seat.worker, future, process.whereabouts())
        self._stalled = stalled
        return list(stalled.values())

    def close(self) -> None:
        with self._held:
            with self._lock:
                self._closed = True
                processes = list(self._processes.values())
            for process in processes:
                process.end()
            if self._threads:
                self._threads.shutdown(cancel_futures=True)
            while self._processes:
                self._processes.popitem()[1].close()

    @functools.cached_property
    def _devices(self) -> dict[str, str]:
        """By worker."""
        numbered = enumerate(islice(cycle(self.hardware().devices), self.size()), 1)
        return {f"{number} ({device})": device for number, device in numbered}

    @functools.cached_property
    def _seats(self) -> Seats:
        return Seats(self._devices)

    def _forget(self, future: "Future[Any]") -> None:
        self._seats.withdraw(self._errands.pop(future).claim)

    def _work(self, errand: _Errand) -> Any:
        seat = errand.seat = self._seats.take(errand.claim)
        if seat is None:
            raise Abandoned
        try:
            self._end_surplus(seat, errand.claim.sharers)
            arguments = (errand.order, self._devices[seat.worker], seat.worker)
            process = self._process(seat)
            return process.call("work", *arguments, mailbox=errand.mailbox, abandoned=errand.abandoned)
        except WorkerFailure as error:
            if not isinstance(error, OutOfMemory):
                self._end(seat)  # an error can spoil a CUDA context for good, so start afresh
            raise
        finally:
            errand.seat = None
            self._seats.leave(seat)

    def _end_surplus(self, seat: Seat, sharers: int) -> None:
        """An idle process still holds a context and its data on the GPU. No seat from number `sharers` on is
        given out while this one is taken."""
        for number in range(sharers, sizes.MOST_SHARERS):
            surplus = Seat(seat.worker, number)
            if not self._seats.is_taken(surplus):
                self._end(surplus)

    def _process(self, seat: Seat) -> WorkerProcess:
        with self._lock:
            if self._closed:
                raise Failure("The launch has ended.")
            if seat not in self._processes:
                self._processes[seat] = WorkerProcess(seat.worker)
            return self._processes[seat]

    def _end(self, seat: Seat) -> None:
        with self._lock:
            process = self._processes.pop(seat, None)
        if process:
            process.close()


@functools.cache
def _cores() -> int:
    import joblib  # slow to import, and only a GPU's plain runs need it here

    return int(joblib.cpu_count(only_physical_cores=True))
