"""Workers as processes on this machine, one per core or GPU."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Set
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from itertools import cycle, islice
from multiprocessing import forkserver, util
from multiprocessing.connection import Connection
from typing import Any

from study.run.orders import OutOfMemory, Probe, Task, TaskFailure
from trimsgd.errors import Failure, InputError
from trimsgd.hardware import Hardware

_WORKER = "study.run.worker"


class LocalExecutor:
    """Each worker has a pipe of its own. In a process pool, one death would fail every task in it."""

    def __init__(self, device: str | None, workers: int | None) -> None:
        self._device, self._workers = device, workers
        self._context = multiprocessing.get_context("forkserver")
        self._lifeline, self._held = self._context.Pipe(duplex=False)
        self._pipes: dict[str, Connection] = {}
        self._busy: set[str] = set()
        self._freed = threading.Condition()
        self._hardware: Hardware | None = None
        self._threads: ThreadPoolExecutor | None = None

    def hardware(self) -> Hardware:
        if self._hardware is None:
            self._start_server()
            self._hardware = self._call("0", "hardware", self._device)
            self._pipes.pop("0").close()  # looking at the GPUs has taken memory on each of them
        return self._hardware

    def size(self) -> int:
        return self._workers or self.hardware().count

    def submit(self, task: Task | Probe, avoid: Set[str] = frozenset()) -> "Future[Any]":
        if self._threads is None:
            self._threads = ThreadPoolExecutor(self.size())
        names = enumerate(islice(cycle(self.hardware().devices), self.size()), 1)
        devices = {f"{number} ({device})": device for number, device in names}
        wanted = {name: device for name, device in devices.items() if name not in avoid}
        return self._threads.submit(self._work, task, wanted or devices)

    def close(self) -> None:
        self._held.close()
        if self._threads:
            self._threads.shutdown(cancel_futures=True)

    def _start_server(self) -> None:
        """Workers fork from a server that has imported torch once. Ctrl-C is for the coordinator alone."""
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
        self._context.set_forkserver_preload([_WORKER])
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            forkserver.ensure_running()
        finally:
            signal.signal(signal.SIGINT, handler)

    def _work(self, task: Task | Probe, devices: dict[str, str]) -> Any:
        """Give the task to the first of these workers that is free."""
        with self._freed:
            name = min(self._freed.wait_for(lambda: devices.keys() - self._busy))
            self._busy.add(name)
        try:
            return self._call(name, "work", task, devices[name], name)
        finally:
            with self._freed:
                self._busy.remove(name)
                self._freed.notify_all()

    def _call(self, name: str, function: str, *arguments: object) -> Any:
        try:
            if name not in self._pipes:
                self._pipes[name], theirs = self._context.Pipe()
                with theirs:
                    self._context.Process(target=_serve, args=(theirs, self._lifeline)).start()
            self._pipes[name].send((function, arguments))
            result = self._pipes[name].recv()
        except (EOFError, ConnectionError):
            result = TaskFailure("its process died, perhaps killed for lack of memory", name)
        if isinstance(result, Failure) and not isinstance(result, OutOfMemory):
            self._pipes.pop(name).close()  # an error can spoil a CUDA context for good, so start afresh
        if isinstance(result, Exception):
            raise result
        return result


def _serve(pipe: Connection, lifeline: Connection) -> None:
    """A worker's life. Functions go by name, so that the coordinator never imports torch."""
    threading.Thread(target=_end_with, args=(lifeline,), daemon=True).start()
    while True:
        try:
            function, arguments = pipe.recv()
            pipe.send(_answer(function, arguments))
        except (EOFError, ConnectionError):
            return


def _answer(function: str, arguments: tuple[object, ...]) -> object:
    try:
        return getattr(import_module(_WORKER), function)(*arguments)
    except (InputError, Failure) as error:
        return error
    except Exception as error:
        return Failure(f"{type(error).__name__}: {error}")


def _end_with(lifeline: Connection) -> None:
    """The coordinator's end of this pipe closes when it is done, and also when it is killed."""
    lifeline.poll(None)
    util._run_finalizers(0)  # type: ignore[attr-defined]  # else libraries' semaphores are reported as leaked
    os._exit(0)
