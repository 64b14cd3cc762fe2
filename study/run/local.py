"""Workers as processes on this machine, one per core or GPU."""

import multiprocessing
import os
import queue
import signal
import threading
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from importlib import import_module
from multiprocessing import forkserver
from typing import Any

from study.run.tasks import Ended, Paused, Task
from trimsgd.hardware import Hardware

_WORKER = "study.run.worker"


class LocalExecutor:
    """Each worker is a pool of one process, so that its death costs only the task that it was on."""

    def __init__(self, device: str | None, workers: int | None) -> None:
        self._device, self._workers = device, workers
        self._context = multiprocessing.get_context("forkserver")
        self._lifeline, self._held = self._context.Pipe(duplex=False)
        self._pools: dict[int, ProcessPoolExecutor] = {}
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._hardware: Hardware | None = None
        self._threads: ThreadPoolExecutor | None = None

    def hardware(self) -> Hardware:
        if self._hardware is None:
            self._start_server()
            self._hardware = self._call(0, "hardware", self._device)
        return self._hardware

    def size(self) -> int:
        return self._workers or self.hardware().count

    def submit(self, task: Task) -> "Future[Paused | Ended]":
        if self._threads is None:
            self._threads = ThreadPoolExecutor(self.size())
            for slot in range(self.size()):
                self._idle.put(slot)
        return self._threads.submit(self._work, task)

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown(wait=False, cancel_futures=True)
        self._held.close()
        if self._threads:
            self._threads.shutdown()
        for pool in self._pools.values():
            pool.shutdown()

    def _start_server(self) -> None:
        """Workers fork from a server that has imported torch once. Ctrl-C is for the coordinator alone."""
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        self._context.set_forkserver_preload([_WORKER])
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            forkserver.ensure_running()
        finally:
            signal.signal(signal.SIGINT, handler)

    def _work(self, task: Task) -> Paused | Ended:
        slot, devices = self._idle.get(), self.hardware().devices
        try:
            return self._call(slot, "work", task, devices[slot % len(devices)])
        finally:
            self._idle.put(slot)

    def _call(self, slot: int, function: str, *arguments: object) -> Any:
        if slot not in self._pools:
            self._pools[slot] = ProcessPoolExecutor(1, self._context, _tie, (self._lifeline,))
        try:
            return self._pools[slot].submit(_in_worker, function, *arguments).result()
        except BrokenProcessPool:
            self._pools.pop(slot).shutdown()
            raise RuntimeError("its worker process died, perhaps killed for lack of memory") from None


def _in_worker(function: str, *arguments: object) -> Any:
    """Goes by name, so that the coordinator never imports torch."""
    return getattr(import_module(_WORKER), function)(*arguments)


def _tie(lifeline: Any) -> None:
    """End this worker when the coordinator closes its end of the pipe, as it does even when killed."""

    def watch() -> None:
        lifeline.poll(None)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
