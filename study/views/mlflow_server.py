"""Runs sent to an MLflow server, through MLflow's own client."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.views.runs import (
    EXPERIMENT_TAGS,
    RETIRED,
    VERSION,
    Points,
    TrackedRun,
    as_text,
    experiment_names,
    milliseconds,
)
from study.views.store_file import UnusableStore

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # the address may hold a password
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # a request to create a run, sent twice, makes two
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_ID, _OWNER = "study.run", "study.folder"


@dataclass
class _Remote:
    """A run on the server. `points` is what it holds, where that is known without asking."""

    id: str
    started: int
    version: str = ""
    points: Points | None = None


class MlflowServer:
    """A `RunStore` on the experiment `name`. It touches only the runs of the results folder `owner`."""

    def __init__(self, uri: str, name: str, owner: str, pulse: Callable[[], None]) -> None:
        for variable, value in _DEFAULTS.items():
            os.environ.setdefault(variable, value)
        import mlflow

        logging.getLogger("mlflow").setLevel(logging.CRITICAL)
        self._client, self._entities = mlflow.MlflowClient(uri), mlflow.entities
        self._name, self._owner, self._pulse = name, owner, pulse
        self._experiment = ""
        self._runs: dict[str, _Remote] = {}
        self._running: set[str] = set()

    def open(self) -> dict[str, str]:
        self._experiment = self._find_experiment()
        self._runs, self._running = {}, set()
        for run in self._search():
            ended = run.info.status in ("FINISHED", "FAILED")
            version = run.data.tags.get(VERSION, "") if ended else ""
            self._runs[run.data.tags[_ID]] = _Remote(run.info.run_id, run.info.start_time, version)
            if run.info.status == "RUNNING":
                self._running.add(run.info.run_id)
        self.close()
        return {run_id: remote.version for run_id, remote in self._runs.items()}

    def write(self, runs: Iterable[TrackedRun]) -> None:
        for run in runs:
            remote = self._runs.get(run.id) or self._create(run)
            points: Points | None = {}
            if remote.version.partition(".")[0] != run.version.partition(".")[0]:
                points = run.missing(self._stored(remote))
            if points is None:  # a server cannot take a metric back
                self._client.set_terminated(remote.id, "KILLED")
                self._client.delete_run(remote.id)
                self._running.discard(remote.id)
                remote, points = self._create(run), run.points()
            self._send(run, remote, points)

    def retire(self, ids: Iterable[str]) -> None:
        for run_id in ids:
            self._pulse()
            self._tag(self._runs[run_id].id, RETIRED)

    def lacks(self, run_id: str, artifact: Path) -> bool:
        return False

    def sound(self) -> bool:
        return True

    def close(self) -> None:
        while self._running:
            remote_id = self._running.pop()
            self._tag(remote_id, {"status": "interrupted"})
            self._client.set_terminated(remote_id, "KILLED")

    def _find_experiment(self) -> str:
        for name in experiment_names(self._name):
            found = self._client.get_experiment_by_name(name)
            if found is None:
                return self._client.create_experiment(name, tags=EXPERIMENT_TAGS)
            if "study.view" in found.tags:
                if found.lifecycle_stage != "active":
                    self._client.restore_experiment(found.experiment_id)
                return found.experiment_id
        raise UnusableStore(
            f"another tool's experiment is called {self._name!r}; give the study another name"
        )

    def _search(self) -> Iterator[Any]:
        ours, token = f"tags.`{_OWNER}` = '{self._owner}'", None
        while True:
            self._pulse()
            page = self._client.search_runs([self._experiment], ours, max_results=500, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _create(self, run: TrackedRun) -> _Remote:
        tags = {_ID: run.id, _OWNER: self._owner}
        info = self._client.create_run(self._experiment, milliseconds(run.started), tags, run.name[:250]).info
        self._running.add(info.run_id)
        self._runs[run.id] = _Remote(info.run_id, info.start_time, points={})
        return self._runs[run.id]

    def _stored(self, remote: _Remote) -> Points:
        if remote.points is None:
            remote.points = {
                (name, metric.step): metric.value
                for name in self._client.get_run(remote.id).data.metrics
                for metric in self._client.get_metric_history(remote.id, name)
            }
        return remote.points

    def _send(self, run: TrackedRun, remote: _Remote, points: Points) -> None:
        """The version goes last, so a write that is cut short is done again. Equal rows are never doubled."""
        metrics = [
            self._entities.Metric(name, value, remote.started, step) for (name, step), value in points.items()
        ]
        params = [self._entities.Param(*entry) for entry in as_text(run.params).items()]
        self._client.log_batch(remote.id, metrics, params, synchronous=True)
        for artifact in run.artifacts:
            self._client.log_artifact(remote.id, str(artifact))
        if run.status == "RUNNING":
            if remote.id not in self._running:
                self._running.add(remote.id)
                self._client.update_run(remote.id, "RUNNING")
            if remote.points is not None:
                remote.points |= points
        else:
            self._client.set_terminated(remote.id, run.status, milliseconds(run.ended))
            self._running.discard(remote.id)
            remote.points = None
        self._tag(remote.id, as_text({**run.tags, "mlflow.runName": run.name[:250], VERSION: run.version}))
        remote.version = run.version

    def _tag(self, remote_id: str, tags: dict[str, str]) -> None:
        entries = [self._entities.RunTag(*entry) for entry in tags.items()]
        self._client.log_batch(remote_id, tags=entries, synchronous=True)
