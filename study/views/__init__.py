"""MLflow and Optuna as views of the ledger: written in the background, and never read by the search."""

import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Self

from study.store.files import write_text
from study.store.ledger import Ledger
from study.store.plan import Plan
from study.store.trials import Trial, TrialRun, fingerprint
from study.views.addresses import redact, storage_address, tracking_address
from study.views.feed import Feed, View
from study.views.mlflow_file import MlflowFile
from study.views.mlflow_server import MlflowServer
from study.views.mlflow_view import MlflowView
from study.views.snapshots import Live, Snapshot, Snapshots
from study.views.store_file import StoreFile
from trimsgd.spec import Curves


class Views:
    """Keeps both stores in line with one study, for whoever holds the lock on `root`.

    Only `finish` waits, and no method raises for a store's sake. `warn` is called from background threads.
    Leaving the `with` block without `finish` takes two seconds at most.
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
        self._root, self._plan, self._ledger = root, plan, ledger
        self._tracking_uri = tracking_uri and tracking_address(tracking_uri)
        self._storage = storage and storage_address(storage)
        self._uris = (tracking_uri, storage, self._storage)
        self._warn = lambda message: warn(self._redacted(message))
        self._owner = _folder_id(root) if tracking_uri or storage else ""
        self._snapshots = Snapshots(plan, ledger, self._owner if storage else "")
        self._mlflow: Feed[Snapshot | Path] = Feed(
            f"MLflow at {tracking_uri or root / 'mlflow.db'}", self._open_mlflow, self._warn
        )
        self._optuna: Feed[Snapshot] = Feed(
            f"Optuna at {storage or root / 'optuna.db'}", self._open_optuna, self._warn
        )
        self._feeds = (self._mlflow, self._optuna)

    def __enter__(self) -> Self:
        for feed in self._feeds:
            feed.start()
        return self

    def __exit__(self, *_: object) -> None:
        now = time.monotonic()
        for feed in self._feeds:
            feed.stop(now + 1)
        for feed in self._feeds:
            feed.join(now + 2)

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
        self._show(trial, {run: Live(last.started, last.curves, self._redacted(str(error)))})

    def report(self, path: Path, table: object = None) -> None:
        """Attach the finished report to the MLflow run called `report`."""
        self._mlflow.put("report", path)

    def finish(self) -> list[str]:
        """Wait until both stores are in line, and return a message for each that could not be.

        Every trial must have been given: MLflow runs of any other are tagged as no longer current.
        """
        for feed in self._feeds:
            feed.finish()
        return [self._redacted(problem) for feed in self._feeds if (problem := feed.wait())]

    def _show(self, trial: Trial, news: dict[TrialRun, Live]) -> None:
        for snapshot in self._snapshots.take(trial, news):
            for feed in self._feeds:
                feed.put((trial.cell, snapshot.trial.number), snapshot)

    def _redacted(self, message: str) -> str:
        for uri in self._uris:
            message = redact(message, uri)
        return message

    def _open_mlflow(self, pulse: Callable[[], None]) -> View[Snapshot | Path]:
        name = self._plan.space.name
        store = (
            MlflowServer(self._tracking_uri, name, self._owner, pulse)
            if self._tracking_uri
            else MlflowFile(StoreFile(self._root, "mlflow", self._warn, pulse), name)
        )
        return MlflowView(store, self._plan, self._ledger, pulse)

    def _open_optuna(self, pulse: Callable[[], None]) -> View[Snapshot]:
        from study.views.optuna_store import OptunaStore
        from study.views.optuna_view import OptunaView

        place = self._storage or StoreFile(self._root, "optuna", self._warn, pulse)
        store = OptunaStore(place, self._owner if self._storage else "")
        return OptunaView(store, self._plan, self._ledger, run_ids=not self._tracking_uri)


def _folder_id(root: Path) -> str:
    """What tells this results folder from a colleague's on a shared server. It moves with the folder."""
    path = root / "views" / "id"
    if not path.exists():
        write_text(path, uuid.uuid4().hex)
    return fingerprint(path.read_text(errors="replace").strip())
