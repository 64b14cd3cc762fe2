"""Worker processes on this machine: starting them, talking to them, and telling what has become of one."""

import math
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from typing import Any

import psutil

from study.run.news import Mailbox, News
from study.run.orders import WorkerFailure
from trimsgd.plugins.references import is_users
from trimsgd.train import pulse

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from study.run.forks import main; main(int(sys.argv[1]))"
_GLANCE_SECONDS = 0.05
_FRAME = re.compile(r'File "(.+)", line (\d+)')


class _ForkServer:
    """The coordinator's end of `study.run.forks`. It runs for as long as anything in this
    process holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders = 0
        self._process: subprocess.Popen[bytes] | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._stop()

    def _stop(self) -> None:
        """It kills its workers once its socket closes, unless it is still importing torch and has none."""
        process, self._process = self._process, None
        if process:
            self._socket.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(2 if self._has_forked else 0)
            process.kill()
            process.wait()

    def start(self) -> None:
        """Have it import torch in the background, unless it is running."""
        with self._lock:
            if self._process and self._process.poll() is None:
                return
            self._socket, theirs = socket.socketpair()
            self._has_forked = False
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno()), *_import_path()],
                    stdin=subprocess.DEVNULL,
                    env=os.environ | _ONE_THREAD,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for the coordinator alone
                )

    def fork(self, descriptors: list[int]) -> tuple[int, object]:
        """A new worker's process id, and what `end` needs to know of its parent."""
        with self._lock:
            self.start()
            if self._holders > 1 and not self._has_forked:  # it will serve more than one launch
                self._ask(b"preload", [])
            pid = self._ask(b"fork", descriptors)
            self._has_forked = True
            return pid, self._process

    def end(self, pid: int, parent: object) -> int | None:
        """Kill a worker, unless it is dead. Returns its exit status if that is known."""
        with self._lock, suppress(OSError):
            if parent is self._process:
                return self._ask(f"end {pid}".encode(), [])
        return None

    def _ask(self, message: bytes, descriptors: list[int]) -> int:
        try:
            socket.send_fds(self._socket, [message], descriptors)
            answer = self._socket.recv(64)
        except KeyboardInterrupt:
            if self._process:  # its answer would be taken for the next question's
                self._process.kill()
                self._process.wait()
            raise
        if not answer:
            raise ConnectionError("the process that starts the workers has ended")
        return int(answer)


FORK_SERVER = _ForkServer()


def warm() -> Any:
    """A context within which launches share one import of torch, instead of waiting for it one by one."""
    return FORK_SERVER.held()


class WorkerProcess:
    """One worker, with a pipe of its own. In a process pool, one death would fail every order in it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._log, self._deadline = (tempfile.TemporaryFile(buffering=0) for _ in range(2))  # noqa: SIM115
        self._deadline.write(struct.pack("d", math.inf))
        self._pipe, theirs = Pipe()
        with theirs:
            self._pid, self._parent = FORK_SERVER.fork(
                [theirs.fileno(), self._log.fileno(), self._deadline.fileno()]
            )
        self._ending = threading.Lock()
        self._status: int | None = None
        self.ended = False
        self._pipe.send((os.getcwd(), os.environ | _ONE_THREAD, _import_path()))  # noqa: PTH109

    def call(
        self,
        function: str,
        *arguments: object,
        mailbox: Mailbox | None = None,
        abandoned: threading.Event | None = None,
    ) -> Any:
        """What that function of `study.run.worker` returns, or the error that it raises.

        Its news go to `mailbox` meanwhile, and it is told once it is `abandoned`.
        """
        os.pwrite(self._deadline.fileno(), struct.pack("d", time.time() + pulse.PATIENCE), 0)
        try:
            self._pipe.send((function, arguments))
            answer = self._answer(mailbox or Mailbox(), abandoned)
        except (EOFError, OSError):
            raise WorkerFailure(self._cause_of_death(), self.name) from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _answer(self, mailbox: Mailbox, abandoned: threading.Event | None) -> object:
        while True:
            if abandoned and abandoned.is_set():
                self._pipe.send(None)
                abandoned = None
            if self._pipe.poll(_GLANCE_SECONDS):
                message = self._pipe.recv()
                if not isinstance(message, News):
                    return message
                mailbox.put(message)

    def end(self) -> None:
        """Kill it, wherever it is."""
        with self._ending:
            if not self.ended:
                self._status = FORK_SERVER.end(self._pid, self._parent)
                self.ended = True

    def close(self) -> None:
        """End it, once no `call` is waiting."""
        self.end()
        for each in (self._pipe, self._log, self._deadline):
            each.close()

    def is_overdue(self) -> bool:
        """Whether a sign of life should have come by now, or cannot come as the process is stopped."""
        (deadline,) = struct.unpack("d", os.pread(self._deadline.fileno(), 8, 0))
        return deadline < time.time() or psutil.Process(self._pid).status() == psutil.STATUS_STOPPED

    def whereabouts(self) -> str:
        """Where it is in the code, as it tells when asked by a signal."""
        self._log.truncate(0)
        self._log.seek(0)
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGUSR1)
        time.sleep(0.3)
        line = self._last_line()
        self._log.truncate(0)
        self._log.seek(0)
        return f"it is at {line}" if line else f"its process, {self._pid}, is stopped or does not respond"

    def _cause_of_death(self) -> str:
        self.end()
        line = f" at {line}" if (line := self._last_line()) else ""
        if self._status is None or self._status >= 0:
            return (
                f"its process died{'' if self._status is None else f' with exit status {self._status}'}{line}"
            )
        name = signal.Signals(-self._status).name
        return f"its process died of {name}{line}" + (
            ", perhaps for lack of memory" if name == "SIGKILL" else ""
        )

    def _last_line(self) -> str:
        """Of the stack that it has logged, the user's last line, or else anyone's."""
        frames = _FRAME.findall(os.pread(self._log.fileno(), 1 << 16, 0).decode(errors="replace"))
        theirs = [frame for frame in frames if is_users(frame[0])]
        return "{}, line {}".format(*(theirs or frames)[0]) if frames else ""


def _import_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100 (links stay as they are)
