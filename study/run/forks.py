"""The process that workers are forked from, so that torch is imported once.

It is a program of its own, and not `multiprocessing`'s, which would run the caller's script again. It kills
every worker as soon as the coordinator has gone, whatever the worker is doing.
"""

import ctypes
import faulthandler
import mmap
import os
import signal
import socket
import sys
import traceback
import warnings
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

from study.run import worker
from study.run.news import Line
from trimsgd.errors import Failure, InputError
from trimsgd.train import pulse

_SET_PARENT_DEATH_SIGNAL = 1
_SOMETIMES_NEEDED = ("torch._dynamo", "trimsgd.train.diagnostics")  # PyTorch's optimizers import the former


def main(descriptor: int) -> None:
    """Answer each `fork` with a new worker's process id, and each `end ID` with how that worker ended.

    `preload` imports what only some studies need, and what each of their workers would wait for.
    """
    coordinator, workers = socket.socket(fileno=descriptor), set()
    try:
        while True:
            message, descriptors, _, _ = socket.recv_fds(coordinator, 64, 3)
            if not message:
                return
            if message == b"preload":
                answer = len([import_module(name) for name in _SOMETIMES_NEEDED])
            elif message == b"fork":
                answer = _fork(coordinator, *descriptors)
                workers.add(answer)
            else:
                pid = int(message.split()[1])
                workers.remove(pid)
                answer = _end(pid)
            coordinator.sendall(str(answer).encode())
    except ConnectionError:
        pass
    finally:
        for pid in workers:
            _end(pid)
        os._exit(0)  # unloading torch takes a while, and serves nothing


def _fork(coordinator: socket.socket, pipe: int, log: int, deadline: int) -> int:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid:
        os.setpgid(pid, pid)  # so that whatever it starts ends with it
        for descriptor in (pipe, log, deadline):
            os.close(descriptor)
        return pid
    try:
        coordinator.close()
        os.set_inheritable(pipe, False)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        faulthandler.enable(log, all_threads=False)
        faulthandler.register(signal.SIGUSR1, log, all_threads=False)
        pulse.deadline = memoryview(mmap.mmap(deadline, 8)).cast("d")
        _serve(Connection(pipe))
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    os._exit(0)


def _end(pid: int) -> int:
    """Its exit status, or the signal that it died of, negated."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _serve(pipe: Connection) -> None:
    """A worker's life. It takes on the launch's surroundings, then calls functions of `worker` by name.

    All that can come during a call is None, which abandons it.
    """
    folder, environment, sys.path[:] = pipe.recv()
    os.chdir(folder)
    del sys.argv[1:]  # a user's file may parse them
    os.environ.clear()
    os.environ.update(environment)
    while True:
        call = pipe.recv()
        if call is None:
            continue
        function, arguments = call
        if function == "work":
            arguments += (Line(pipe.send, pipe.poll),)
        try:
            answer = getattr(worker, function)(*arguments)
        except (InputError, Failure) as error:
            answer = error
        except Exception as error:
            answer = Failure(f"{type(error).__name__}: {error}")
        with suppress(OSError):
            sys.stdout.flush()
        pipe.send(answer)
