"""The MLflow UI and the Optuna dashboard on a results folder, on loopback."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from study.views.addresses import TITLES, Address, Library
from study.views.mlflow_cells import TABLE_VIEW, runs_link
from study.views.process import (
    NO_TELEMETRY,
    ClientProcess,
    StoreError,
    python_command,
    without_store_settings,
)
from trimsgd.errors import Failure, InputError

HOST = "127.0.0.1"
_MLFLOW_SERVER = [
    *("server", "--workers", "1", "--host", HOST),
    *("--backend-store-uri", "sqlite:///mlflow.db", "--artifacts-destination", "artifacts", "--port"),
]
_OFFLINE = NO_TELEMETRY | {
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "PATH": os.devnull,  # MLflow contacts Docker's daemon, wherever that is, if it finds the command
}
# A server's input is a pipe from this process: should we be killed, the pipe's end stops the server.
_TIED = 'exec 3<&0; (read _ <&3; kill 0) & exec "$@"'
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
    libraries = [library for library in TITLES if (root / f"{library}.db").exists()]
    if not libraries:
        raise InputError(f"{root} holds no mlflow.db or optuna.db. Launch a study first, or give --root.")
    wanted = {"mlflow": mlflow_port, "optuna": optuna_port}
    with ExitStack() as held:
        ports = {library: held.enter_context(_reserved(library, wanted[library])) for library in libraries}
    _upgrade(root, libraries, say)

    with ExitStack() as stack:
        stopped = stack.enter_context(_signals())
        checks = [stack.enter_context(_server(library, root, ports[library])) for library in libraries]
        announced = False
        while not stopped:
            for check in checks:
                check()
            if not announced and all(map(_listening, ports.values())):
                announced = True
                for line in (*_links(ports), "Ctrl-C stops the servers."):
                    say(line)
            time.sleep(0.2)
    if signal.SIGINT in stopped:
        raise KeyboardInterrupt


@contextmanager
def _reserved(library: Library, port: int) -> Iterator[int]:
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "no such port"
        raise InputError(
            f"{TITLES[library]} cannot use port {port}: {cause}. Choose another with --{library}-port."
        ) from None
    with listener:
        yield listener.getsockname()[1]


def _upgrade(root: Path, libraries: Iterable[Library], say: Callable[[str], None]) -> None:
    """The stock servers would migrate an older database without a backup, or fail on a damaged one."""
    process = ClientProcess()
    try:
        for library in libraries:
            process.call(library, "upgrade", (Address(library, root.resolve()),), say)
    except StoreError as error:
        advice = " Launch the study again to have it rebuilt." if str(error).endswith("is damaged") else ""
        raise InputError(f"{error}.{advice}") from None
    finally:
        process.stop()


def _links(ports: dict[Library, int]) -> Iterator[str]:
    if "mlflow" in ports:
        yield from list(_mlflow_links(ports["mlflow"])) or [f"MLflow: http://{HOST}:{ports['mlflow']}"]
    if "optuna" in ports:
        yield f"Optuna: http://{HOST}:{ports['optuna']}/dashboard"


def _mlflow_links(port: int) -> Iterator[str]:
    base = f"http://{HOST}:{port}/"
    for experiment in _search(port, "experiments", order_by=["creation_time"]):
        number, name = experiment["experiment_id"], experiment["name"]
        if number == "0":
            continue
        has_table = any(tag["key"].endswith(f".{TABLE_VIEW}") for tag in experiment.get("tags", []))
        if has_table:
            yield f"MLflow, table of {name!r}: {base}{runs_link(number, TABLE_VIEW)}"
        else:
            yield f"MLflow, runs of {name!r}: {base}{runs_link(number)}"
        for report in _search(port, "runs", experiment_ids=[number], filter="tags.stage = 'report'")[:1]:
            page = f"/{report['info']['run_id']}/artifacts/report.html"
            yield f"MLflow, report of {name!r}: {base}{runs_link(number, page=page)}"


def _search(port: int, kind: str, **query: object) -> list[dict[str, Any]]:
    """Ask the MLflow server for its experiments or runs. No proxy of the environment comes between."""
    with closing(HTTPConnection(HOST, port, timeout=60)) as connection:
        body = json.dumps(query | {"max_results": 1000})
        connection.request(
            "POST", f"/api/2.0/mlflow/{kind}/search", body, {"Content-Type": "application/json"}
        )
        return json.load(connection.getresponse()).get(kind, [])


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
def _server(library: Library, root: Path, port: int) -> Iterator[Callable[[], None]]:
    """Run one UI in a process group of its own. Yields a check that raises once it has ended."""
    module, arguments = ("mlflow", _MLFLOW_SERVER) if library == "mlflow" else ("study.views.dashboard", [])
    command, import_path = python_command(module)
    with (
        tempfile.TemporaryFile("a+", errors="replace") as log,
        subprocess.Popen(
            ["/bin/sh", "-c", _TIED, "sh", *command, *arguments, str(port)],
            cwd=root,
            env=without_store_settings() | _OFFLINE | import_path,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as child,
    ):

        def check() -> None:
            if child.poll() is not None:
                log.seek(0)
                raise Failure(f"The {TITLES[library]} server has stopped:\n{log.read()[-1500:]}")

        try:
            yield check
        finally:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(child.pid, signal.SIGTERM)
                child.wait(3)
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
