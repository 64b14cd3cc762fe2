"""The child process in which MLflow's and Optuna's clients run.

There they take no time from the coordinator, change nothing in a caller's interpreter, and can be stopped at
any moment.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from study.views.addresses import TITLES, Library

NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true"}
_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}
_FIXED = {
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # saves a request for each run
    "MLFLOW_SQLALCHEMYSTORE_POOL_RECYCLE": "1",  # seconds until the client lets go of a replaced file
    "OMP_NUM_THREADS": "1",
}


class StoreError(Exception):
    """A store has refused a call. It is `busy` if waiting may help, and `unusable` if nothing will."""

    def __init__(self, message: str, busy: bool = False, unusable: bool = False) -> None:
        super().__init__(message)
        self.busy, self.unusable = busy, unusable


def python_command(module: str) -> tuple[list[str], dict[str, str]]:
    """The command and the variables that run one of our modules with this interpreter's import path."""
    folders = [str(Path(folder).absolute()) for folder in sys.path]
    return [sys.executable, "-P", "-m", module], {"PYTHONPATH": os.pathsep.join(folders)}


def without_store_settings() -> dict[str, str]:
    """The environment, less all that could point either library to another store or change its ways."""
    theirs = ("MLFLOW_", "_MLFLOW_", "OPTUNA_")
    return {name: value for name, value in os.environ.items() if not name.startswith(theirs)}


class ClientProcess:
    """Starts the process when needed. One thread at a time may call each library.

    MLflow's variables, such as credentials, reach it only if it is to talk to an `mlflow_server`.
    """

    def __init__(self, mlflow_server: bool = False) -> None:
        self._inherited = dict(os.environ) if mlflow_server else without_store_settings()
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None
        self._connections: dict[Library, Connection] = {}
        self._stopped = False

    def call(self, library: Library, method: str, arguments: tuple, hear: Callable[[str], None]) -> Any:
        """Call a method of the library's store. `hear` gets its messages, and "" as a sign of headway."""
        connection = self._connection(library)
        try:
            connection.send((method, arguments))
            while True:
                kind, content = connection.recv()
                if kind == "result":
                    return content
                if kind == "error":
                    raise content
                hear(content)
        except (EOFError, ConnectionError):
            raise StoreError("the process that writes it has ended") from None

    def start(self) -> None:
        """Have it import the libraries ahead of the first call."""
        self._connection("mlflow")

    def stop(self) -> None:
        """End the process for good. Calls that wait for it raise."""
        with self._lock:
            self._stopped = True
            self._connections = {}
            if self._child:
                self._child.kill()
                self._child.wait()

    def _connection(self, library: Library) -> Connection:
        with self._lock:
            if self._stopped:
                raise StoreError("the launch has ended", unusable=True)
            if self._child is None or self._child.poll() is not None:
                self._start()
            return self._connections[library]

    def _start(self) -> None:
        pipes = {library: Pipe() for library in TITLES}
        descriptors = [theirs.fileno() for _, theirs in pipes.values()]
        command, import_path = python_command("study.views.clients.host")
        self._child = subprocess.Popen(
            [*command, str(os.getpid()), *map(str, descriptors)],
            env=_DEFAULTS | self._inherited | _FIXED | NO_TELEMETRY | import_path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # the libraries' logs may show a password
            pass_fds=descriptors,
            start_new_session=True,  # it outlasts Ctrl-C for long enough to end the runs in training
        )
        for library, (ours, theirs) in pipes.items():
            self._connections[library] = ours
            theirs.close()
