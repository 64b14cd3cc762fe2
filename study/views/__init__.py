"""MLflow and Optuna as views of the ledger: written in the background, and never read by the search."""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from study.store.files import write_text
from study.store.ledger import Ledger
from study.store.plan import Plan
from study.store.trials import Trial, TrialRun
from study.views import addresses
from study.views.addresses import TRACKING_VARIABLE, Address, Library, redact
from study.views.follower import Follower
from study.views.mlflow_view import MlflowView, Report
from study.views.optuna_view import OptunaView
from study.views.process import ClientProcess
from study.views.snapshots import Live, Snapshots
from trimsgd.spec import Curves, fingerprint

if TYPE_CHECKING:
    import pandas as pd


class Views:
    """Keeps both stores in line with one study, for whoever holds the lock on `root`.

    Only `finish` waits, and no method raises for a store's sake. `warn` is called from background threads.
    Leaving the `with` block without `finish` takes three seconds at most.
    """

    def __init__(
        self,
        root: Path,
        plan: Plan,
        ledger: Ledger,
        tracking_uri: str | None = None,
        storage: str | None = None,
        warn: Callable[[str], None] = print,
    ) -> None:
        tracking_uri = addresses.tracking_uri(tracking_uri)
        storage = storage and addresses.storage_address(storage)
        mlflow, optuna = _address("mlflow", root, tracking_uri), _address("optuna", root, storage)
        if not tracking_uri and os.environ.get(TRACKING_VARIABLE, "").strip():
            warn(
                f"{TRACKING_VARIABLE} names neither a server nor an SQLite file, so runs go to {mlflow.file}."
            )
        self._urls = (tracking_uri, storage)
        self._snapshots = Snapshots(plan, ledger, optuna.owner)
        self._process = ClientProcess(mlflow_server=mlflow.file is None)
        self._mlflow = Follower(mlflow, self._process, MlflowView(plan, ledger, mlflow.owner), warn)
        self._followers = (self._mlflow, Follower(optuna, self._process, OptunaView(plan, ledger), warn))

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Import the libraries while the caller prepares the launch. No store is touched until it enters."""
        self._process.start()
        try:
            yield
        finally:
            self._process.stop()

    def __enter__(self) -> Self:
        for follower in self._followers:
            follower.start()
        return self

    def __exit__(self, *_: object) -> None:
        now = time.monotonic()
        try:
            for follower in self._followers:
                follower.stop(now + 1)
            for follower in self._followers:
                follower.join(now + 2.5)
        finally:
            self._process.stop()
        for follower in self._followers:
            follower.join(now + 3)

    def trial(self, trial: Trial) -> None:
        """Show the trial as it is now. A cell's trials must first be given in the order of their numbers."""
        self._show(trial, {})

    def progress(self, trial: Trial, run: TrialRun, curves: Curves) -> None:
        """Show all the curves so far of a run in training."""
        last = self._snapshots.live(trial, run)
        copy = {name: list(values) for name, values in curves.items()}
        self._show(trial, {run: Live(last.started if last else time.time(), copy)})

    def failed(self, trial: Trial, run: TrialRun, error: object) -> None:
        """Show that this launch has given a run up."""
        last = self._snapshots.live(trial, run) or Live(time.time(), {})
        message = str(error)
        for url in self._urls:
            message = redact(message, url)
        self._show(trial, {run: Live(last.started, last.curves, message)})

    def report(self, path: Path, table: "pd.DataFrame") -> None:
        """Show the finished report in MLflow, and each row of the best-of table as its cell's run."""
        self._mlflow.put("report", Report(path.absolute(), table.to_dict("records")))

    def finish(self) -> list[str]:
        """Wait until both stores are in line, and return a message for each that could not be.

        Every trial must have been given: MLflow runs of any other are tagged as no longer current.
        """
        for follower in self._followers:
            follower.finish()
        problems = [follower.wait() for follower in self._followers]
        advice = "No result is lost: once that is mended, a launch catches it up."
        return [f"{problem} {advice}" for problem in problems if problem]

    def _show(self, trial: Trial, news: dict[TrialRun, Live]) -> None:
        for snapshot in self._snapshots.take(trial, news):
            for follower in self._followers:
                follower.put((trial.cell, snapshot.trial.number), snapshot)


def _address(library: Library, root: Path, url: str | None) -> Address:
    own = Address(library, root.resolve())
    if not url or Address(library, root, url).file == own.file:
        return own
    return Address(library, own.root, url, _folder_id(root))


def _folder_id(root: Path) -> str:
    """What tells this results folder from a colleague's on a shared server. It moves with the folder."""
    path = root / "views" / "id"
    if not path.exists():
        write_text(path, uuid.uuid4().hex)
    return fingerprint(path.read_text(errors="replace").strip())
