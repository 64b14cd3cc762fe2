"""The stock MLflow UI and Optuna dashboard on a results folder, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from study.views.blank import QUIET
from study.views.store_file import StoreFile, UnusableStore
from trimsgd.errors import Failure, InputError

HOST = "127.0.0.1"
_TITLES = {"mlflow": "MLflow", "optuna": "Optuna"}
_ARGUMENTS = {
    "mlflow": [
        *("mlflow", "server", "--workers", "1"),
        *("--backend-store-uri", "sqlite:///mlflow.db", "--artifacts-destination", "artifacts"),
    ],
    "optuna": ["optuna_dashboard._cli", "sqlite:///optuna.db", "--server", "wsgiref"],
}
# A server's input is a pipe from this process: should we be killed, the pipe's end stops the server.
_TIED = 'exec 3<&0; (read _ <&3; kill 0) & exec "$@"'
_CLASSIC = "?workflowType=machine_learning"  # without it, MLflow opens its pages for language models
_EXPERIMENTS = """
    SELECT experiment_id, experiments.name, run_uuid FROM experiments
    LEFT JOIN (SELECT experiment_id, run_uuid FROM runs WHERE name = 'report' AND lifecycle_stage = 'active')
        USING (experiment_id)
    WHERE lifecycle_stage = 'active' AND experiment_id != 0 GROUP BY experiment_id
"""
_print_now = partial(print, flush=True)


def serve(
    root: Path,
    mlflow_port: int = 5000,
    optuna_port: int = 8080,
    say: Callable[[str], None] = _print_now,
) -> None:
    """Run a UI for each store under `root`, and `say` its links. Port 0 stands for any free port.

    Both are stopped before this returns (on SIGTERM or SIGHUP) or raises (`KeyboardInterrupt` on Ctrl-C).
    """
    files = {library: StoreFile(root, library) for library in _TITLES}
    files = {library: file for library, file in files.items() if file.path.exists()}
    if not files:
        raise InputError(f"{root} holds no mlflow.db or optuna.db. Launch a study first, or give --root.")
    wanted = {"mlflow": mlflow_port, "optuna": optuna_port}
    with ExitStack() as held:
        ports = {library: held.enter_context(_reserved(library, wanted[library])) for library in files}
    for file in files.values():
        _check(file)
    links = [link for library, file in files.items() for link in _links(file, ports[library])]

    with ExitStack() as stack:
        stopped = stack.enter_context(_signals())
        checks = [stack.enter_context(_server(library, root, ports[library])) for library in files]
        announced = False
        while not stopped:
            for check in checks:
                check()
            if not announced and all(map(_listening, ports.values())):
                announced = True
                for line in (*links, "Ctrl-C stops the servers."):
                    say(line)
            time.sleep(0.2)
    if signal.SIGINT in stopped:
        raise KeyboardInterrupt


@contextmanager
def _reserved(library: str, port: int) -> Iterator[int]:
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "no such port"
        raise InputError(
            f"{_TITLES[library]} cannot use port {port}: {cause}. Choose another with --{library}-port."
        ) from None
    with listener:
        yield listener.getsockname()[1]


def _check(file: StoreFile) -> None:
    """The stock servers would migrate another version's database in place, or fill an empty file."""
    try:
        sound = file.check(thorough=False)
    except UnusableStore as error:
        raise InputError(f"{error}.") from None
    if not sound:
        raise InputError(f"{file.path} is damaged. Launch the study again to have it rebuilt.")


def _links(file: StoreFile, port: int) -> Iterator[str]:
    base = f"http://{HOST}:{port}"
    if file.path.stem == "optuna":
        yield f"Optuna: {base}/dashboard"
        return
    with closing(file.connect()) as db:
        experiments = db.execute(_EXPERIMENTS).fetchall()
    if not experiments:
        yield f"MLflow: {base}"
    for number, name, report in experiments:
        runs = f"{base}/#/experiments/{number}/runs"
        yield f"MLflow, runs of {name!r}: {runs}{_CLASSIC}"
        if report:
            yield f"MLflow, report of {name!r}: {runs}/{report}/artifacts/report.html{_CLASSIC}"


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def _signals() -> Iterator[list[int]]:
    """Collect the signals that ask us to stop, so that none cuts the clean-up short."""
    received: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _server(library: str, root: Path, port: int) -> Iterator[Callable[[], None]]:
    """Run one UI in a process group of its own. Yields a check that raises once it has ended."""
    command = [sys.executable, "-m", *_ARGUMENTS[library], "--host", HOST, "--port", str(port)]
    with (
        tempfile.TemporaryFile("a+", errors="replace") as log,
        subprocess.Popen(
            ["sh", "-c", _TIED, "sh", *command],
            cwd=root,
            env=os.environ | QUIET | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as child,
    ):

        def check() -> None:
            if child.poll() is not None:
                log.seek(0)
                raise Failure(f"The {_TITLES[library]} server has stopped:\n{log.read()[-1500:]}")

        try:
            yield check
        finally:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(child.pid, signal.SIGTERM)
                child.wait(3)
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
