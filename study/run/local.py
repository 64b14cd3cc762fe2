"""Workers as processes on this machine, one per core or GPU."""

import threading
from collections.abc import Set
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import cycle, islice, takewhile
from typing import Any

import psutil

from study.run.orders import Order, OutOfMemory, Stall, WorkerFailure
from study.run.processes import FORK_SERVER, WorkerProcess
from trimsgd.errors import Failure
from trimsgd.hardware import Hardware


class LocalExecutor:
    """A thread for each worker waits for its answers."""

    def __init__(self, device: str | None, workers: int | None) -> None:
        self._device, self._count = device, workers
        self._workers: dict[str, WorkerProcess] = {}
        self._busy: dict[str, Order] = {}
        self._futures: dict[int, Future[Any]] = {}  # by the id of an order that is queued or under way
        self._waiting: dict[int, dict[str, str]] = {}  # by the id of an order, the workers that may take it
        self._stalled: dict[str, Stall] = {}
        self._freed = threading.Condition()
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

    def submit(self, order: Order, avoid: Set[str] = frozenset()) -> "Future[Any]":
        if self._threads is None:
            self._threads = ThreadPoolExecutor(2 * self.size())  # one that waits must not idle a worker
        names = enumerate(islice(cycle(self.hardware().devices), self.size()), 1)
        devices = {f"{number} ({device})": device for number, device in names}
        wanted = {name: device for name, device in devices.items() if name not in avoid}
        future = self._futures[id(order)] = self._threads.submit(self._work, order, wanted or devices)
        future.add_done_callback(lambda _: self._futures.pop(id(order), None))
        return future

    def stalls(self) -> list[Stall]:
        stalled = {}
        for name, order in list(self._busy.items()):
            with suppress(KeyError, ValueError, OSError, psutil.Error):  # it may end at any moment
                worker = self._workers[name]
                if worker.is_overdue():
                    stalled[name] = self._stalled.get(name) or Stall(
                        name, self._futures[id(order)], worker.whereabouts()
                    )
        self._stalled = stalled
        return list(stalled.values())

    def close(self) -> None:
        with self._held:
            with self._freed:
                self._closed = True
                workers = list(self._workers.values())
            for worker in workers:
                worker.end()
            if self._threads:
                self._threads.shutdown(cancel_futures=True)
            while self._workers:
                self._workers.popitem()[1].close()

    def _work(self, order: Order, devices: dict[str, str]) -> Any:
        """Give the order to the first of these workers that is free."""
        with self._freed:
            self._waiting[id(order)] = devices
            name = min(self._freed.wait_for(lambda: self._free_for(id(order))))
            del self._waiting[id(order)]
            self._busy[name] = order
            self._freed.notify_all()
        try:
            return self._worker(name).call("work", order, devices[name], name)
        except WorkerFailure as error:
            if not isinstance(error, OutOfMemory) and name in self._workers:
                self._workers.pop(name).close()  # an error can spoil a CUDA context for good, so start afresh
            raise
        finally:
            with self._freed:
                del self._busy[name]
                self._freed.notify_all()

    def _free_for(self, order_id: int) -> set[str]:
        """The idle workers that may take the order, and that no order ahead of it is waiting for."""
        free = self._waiting[order_id].keys() - self._busy.keys()
        for other in takewhile(lambda other: other != order_id, self._waiting):
            free -= self._waiting[other].keys()
        return free

    def _worker(self, name: str) -> WorkerProcess:
        with self._freed:
            if self._closed:
                raise Failure("The launch has ended.")
            if name not in self._workers:
                self._workers[name] = WorkerProcess(name)
            return self._workers[name]
