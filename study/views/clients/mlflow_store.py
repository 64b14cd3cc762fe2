"""Runs written through MLflow's client, to a file or a server alike."""

import math
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType

from study.store.files import replacing
from study.views.addresses import Address
from study.views.clients import release_0_1
from study.views.clients.mlflow_experiment import all_pages, open_experiment
from study.views.runs import StoredRun, TrackedRun

Points = dict[tuple[str, int], float]
"""Metric values by name and step."""

_ID, _OWNER, _VERSION = "study.id", "study.folder", "study.version"
_GIVEN_NAME = "study.name"  # a run that is called otherwise was renamed by a user
_GENERATION = "study.generation"  # how often the run has been replaced
_RUN_NAME, _DESCRIPTION = "mlflow.runName", "mlflow.note.content"
_RELATIVE = "mlflow-artifacts:/"  # an absolute path would break when the results folder is moved


class _Found(NamedTuple):
    """A run in the store. Of several under one id, the last in this order counts."""

    generation: int
    version: str
    mlflow_id: str
    active: bool
    current: bool


class MlflowStore:
    """One experiment. Only the runs of the address's owner are touched. `pulse` signals headway."""

    def __init__(self, url: str, address: Address, pulse: Callable[[], None]) -> None:
        self._client, self._owner, self._pulse = MlflowClient(url), address.owner, pulse
        self._artifacts = None if address.url else address.root / "artifacts"
        self._mlflow_ids: dict[str, str] = {}
        self._running: set[str] = set()

    def open(self, name: str) -> tuple[str, dict[str, StoredRun]]:
        """Find the study's experiment. Returns its id, and its active runs by their `TrackedRun.id`."""
        location = _RELATIVE + re.sub(r"[^A-Za-z0-9_-]", "_", name)[:100] if self._artifacts else None
        self._experiment = open_experiment(self._client, name, location)
        stored = {}
        for run_id, copies in self._search().items():
            *replaced, latest = sorted(copies)
            for copy in replaced:
                if copy.active:
                    self._discard(copy.mlflow_id)
            self._mlflow_ids[run_id] = latest.mlflow_id
            if latest.active:
                stored[run_id] = StoredRun(latest.mlflow_id, latest.version, latest.current)
        return self._experiment.experiment_id, stored

    def tag_experiment(self, tags: dict[str, str]) -> None:
        """Give the experiment those of these tags that it lacks."""
        for key, value in tags.items():
            if self._experiment.tags.get(key) != value:
                self._client.set_experiment_tag(self._experiment.experiment_id, key, value)

    def write(self, runs: list[TrackedRun]) -> dict[str, StoredRun]:
        """Create or update each run, and return those that have changed."""
        changed = {}
        for run in runs:
            self._pulse()
            if self._write(run):
                changed[run.id] = StoredRun(self._mlflow_ids[run.id], run.version, "current" in run.tags)
        return changed

    def retire(self, mlflow_id: str) -> None:
        """Mark a run that an edit has taken out of its study."""
        self._log(mlflow_id, {"current": "false", "winner": "false", _VERSION: ""})

    def close(self) -> None:
        """End a study's runs that are still running, whichever launch has started them."""
        for mlflow_id in self._running:
            self._pulse()
            self._client.set_terminated(mlflow_id, "KILLED")
            self._log(mlflow_id, {"status": "interrupted"})

    def _search(self) -> dict[str, list[_Found]]:
        query = f"tags.`{_OWNER}` = '{self._owner}'" if self._owner else ""
        search = partial(self._client.search_runs, [self._experiment.experiment_id], query, ViewType.ALL)
        found: dict[str, list[_Found]] = {}
        earlier = release_0_1.EarlierRuns[_Found]()
        seen = set()  # pages overlap if somebody adds a run meanwhile
        for run in all_pages(search):
            info, tags = run.info, run.data.tags
            if tags.get(_OWNER, "") != self._owner or info.run_id in seen:
                continue
            seen.add(info.run_id)
            self._pulse()
            active = info.lifecycle_stage == "active"
            # A run is RUNNING while it is written, so only one that has ended holds all of its version.
            version = tags.get(_VERSION, "") if info.status in ("FINISHED", "FAILED") else ""
            generation, current = int(tags.get(_GENERATION, 0)), tags.get("current") == "true"
            entry = _Found(generation, version, info.run_id, active, current)
            if active and info.status == "RUNNING" and _VERSION in tags and "current" in tags:
                self._running.add(info.run_id)
            if _ID in tags:
                found.setdefault(tags[_ID], []).append(entry)
            else:
                earlier.add(run, entry._replace(version=""))
        return found | {run_id: [entry] for run_id, entry in earlier.by_id(taken=found).items()}

    def _write(self, run: TrackedRun) -> bool:
        points, params = _points(run), _as_text(run.params)
        stored, missing = None, None
        if run.id in self._mlflow_ids:
            stored = self._client.get_run(self._mlflow_ids[run.id])
            if stored.info.lifecycle_stage != "active":
                self._client.restore_run(stored.info.run_id)
            elif self._is_up_to_date(stored, run):
                return False
            missing = self._missing_points(stored, run, points) if _has_params(stored, run, params) else None
        if stored is None or missing is None:
            stored, missing = self._create(run, wrong=stored), points
        elif stored.info.status != "RUNNING":
            self._client.update_run(stored.info.run_id, "RUNNING")

        mlflow_id, started = stored.info.run_id, stored.info.start_time
        if "current" in run.tags:
            self._running.add(mlflow_id)
        self._log(
            mlflow_id,
            _changed(self._tags(run, stored), stored.data.tags),
            [Metric(name, value, started, step) for (name, step), value in sorted(missing.items())],
            [Param(*entry) for entry in params.items() if entry[0] not in stored.data.params],
        )
        for artifact in run.artifacts:
            self._upload(stored, artifact)
        if run.status != "RUNNING":
            ended = None if run.ended is None else int(run.ended * 1000)
            self._client.set_terminated(mlflow_id, run.status, ended)
            self._running.discard(mlflow_id)
        return True

    def _is_up_to_date(self, stored: Run, run: TrackedRun) -> bool:
        has_version = bool(run.version) and stored.data.tags.get(_VERSION) == run.version
        has_ended = run.status != "RUNNING" and stored.info.status == run.status
        return has_version and has_ended and all(self._has_artifact(stored, path) for path in run.artifacts)

    def _missing_points(self, stored: Run, run: TrackedRun, points: Points) -> Points | None:
        """The points that the stored run lacks, or None if it holds a wrong one."""
        if run.only_grows:  # its curves' last points then stand for the rest, and come with the run
            names = {name for name, _ in points}
            held = [last for last in stored.data.to_proto().metrics if last.key in names]
        else:
            history = partial(self._client.get_metric_history, stored.info.run_id)
            held = [point for name in stored.data.metrics for point in history(name)]
        for point in held:
            wanted = points.get((point.key, point.step))
            is_ahead = wanted is None and run.status == "RUNNING"  # a retry passes through epochs again
            if wanted != point.value and not is_ahead:
                return None
        if run.only_grows:
            last_steps = {point.key: point.step for point in held}
            return {at: value for at, value in points.items() if at[1] > last_steps.get(at[0], -1)}
        present = {(point.key, point.step) for point in held}
        return {at: value for at, value in points.items() if at not in present}

    def _create(self, run: TrackedRun, wrong: Run | None) -> Run:
        """MLflow cannot take back a metric or a parameter, so a new run takes over a wrong one's tags."""
        tags = {}
        if wrong:
            tags = wrong.data.tags | {_GENERATION: str(int(wrong.data.tags.get(_GENERATION, 0)) + 1)}
        tags |= _changed(self._tags(run, wrong), tags)
        created = self._client.create_run(self._experiment.experiment_id, int(run.started * 1000), tags)
        self._mlflow_ids[run.id] = created.info.run_id
        if wrong:
            self._discard(wrong.info.run_id)
        return created

    def _discard(self, mlflow_id: str) -> None:
        self._client.set_terminated(mlflow_id, "KILLED")
        self._client.delete_run(mlflow_id)
        self._running.discard(mlflow_id)

    def _tags(self, run: TrackedRun, stored: Run | None) -> dict[str, str]:
        """The tags that the run should have. A name or a description that a user has given stays."""
        name, held = run.name[:250], stored.data.tags if stored else {}
        tags = {**run.tags, _ID: run.id, _OWNER: self._owner, _VERSION: run.version, _GIVEN_NAME: name}
        if stored is None or stored.info.run_name == (held.get(_GIVEN_NAME) or release_0_1.given_name(held)):
            tags[_RUN_NAME] = name
        if not held.get(_DESCRIPTION):
            tags[_DESCRIPTION] = run.description
        return _as_text(tags)

    def _log(
        self,
        mlflow_id: str,
        tags: dict[str, str],
        metrics: Sequence[Metric] = (),
        params: Sequence[Param] = (),
    ) -> None:
        entries = [RunTag(*entry) for entry in tags.items()]
        self._client.log_batch(mlflow_id, metrics, params, entries, synchronous=True)

    def _own_copy(self, stored: Run, artifact: Path) -> Path | None:
        """Where `ui` serves an artifact from. MLflow's client reaches such a place only through a server."""
        if self._artifacts is None:
            return None
        return self._artifacts / stored.info.artifact_uri.removeprefix(_RELATIVE) / artifact.name

    def _has_artifact(self, stored: Run, artifact: Path) -> bool:
        if copy := self._own_copy(stored, artifact):
            return copy.exists()
        return any(file.path == artifact.name for file in self._client.list_artifacts(stored.info.run_id))

    def _upload(self, stored: Run, artifact: Path) -> None:
        if copy := self._own_copy(stored, artifact):
            with artifact.open("rb") as source, replacing(copy) as target:
                shutil.copyfileobj(source, target)
        else:
            self._client.log_artifact(stored.info.run_id, str(artifact))


def _has_params(stored: Run, run: TrackedRun, params: dict[str, str]) -> bool:
    """Whether none of the stored run's parameters is wrong."""
    may_have_others = run.only_grows or run.status == "RUNNING"
    return all(
        params[name] == value if name in params else may_have_others
        for name, value in stored.data.params.items()
    )


def _changed(tags: dict[str, str], held: Mapping[str, str]) -> dict[str, str]:
    """An empty value clears a tag, and creates none."""
    return {key: value for key, value in tags.items() if held.get(key, "") != value}


def _points(run: TrackedRun) -> Points:
    """Every metric value that can be charted."""
    series = {name: {0: score} for name, score in run.scores.items()} | dict(run.curves)
    return {
        (key, int(step)): float(value)
        for key, values in zip(map(_key, series), series.values(), strict=True)
        for step, value in values.items()
        if math.isfinite(value)
    }


def _as_text(entries: Mapping[str, object]) -> dict[str, str]:
    """Parameters or tags within MLflow's limits."""
    return {_key(name): str(value)[:5000] for name, value in entries.items()}


def _key(name: str) -> str:
    return re.sub(r"[^\w\-. ]", "_", name)[:250]
