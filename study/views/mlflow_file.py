"""Runs written straight into the tables of a results folder's `mlflow.db`.

MLflow's own client takes seconds to import, commits several times a run, and cannot choose a run's id or take
back a metric. Here a batch of runs is one transaction. MLflow still makes the schema.
"""

import re
import shutil
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from study.store.files import replacing
from study.views.runs import (
    EXPERIMENT_TAGS,
    RETIRED,
    VERSION,
    TrackedRun,
    as_text,
    experiment_names,
    milliseconds,
)
from study.views.store_file import StoreFile, UnusableStore

_SCHEME = "mlflow-artifacts:/"
# The runs of studies: plain runs have an empty version.
_OURS = f"FROM runs JOIN tags USING (run_uuid) WHERE key = '{VERSION}' AND value != ''"
_PUT_RUN = """
    INSERT INTO runs (run_uuid, name, status, start_time, end_time, artifact_uri, experiment_id,
        lifecycle_stage, source_type, source_name, entry_point_name, user_id, source_version)
    VALUES (?, ?, ?, ?, ?, ?, ?, 'active', 'UNKNOWN', '', '', '', '')
    ON CONFLICT (run_uuid) DO UPDATE SET name = excluded.name, status = excluded.status,
        start_time = excluded.start_time, end_time = excluded.end_time
"""
_POINTS = "(key, step, value, timestamp, run_uuid, is_nan) VALUES (?, ?, ?, ?, ?, 0)"


class MlflowFile:
    """A `RunStore` on the experiment `name`. Artifact paths are relative, so the folder can move."""

    def __init__(self, file: StoreFile, name: str) -> None:
        self._file, self._name = file, name
        self._slug = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:100]
        self._experiment = -1

    def open(self) -> dict[str, str]:
        self.attach()
        with self._transaction() as db:
            _end_running(db)
            query = f"SELECT run_uuid, iif(status = 'KILLED', '', value) {_OURS} AND experiment_id = ?"
            return dict(db.execute(query, (self._experiment,)))

    def attach(self) -> None:
        """Find, restore or create the database and the experiment. This needs no lock on the folder."""
        self._file.prepare()
        with self._transaction() as db:
            self._experiment = self._find_experiment(db)

    def write(self, runs: Iterable[TrackedRun]) -> None:
        with self._transaction() as db:
            for run in runs:
                for artifact in run.artifacts:
                    with artifact.open("rb") as source, replacing(self._copy(run.id, artifact)) as copy:
                        shutil.copyfileobj(source, copy)
                self._put(db, run)

    def retire(self, ids: Iterable[str]) -> None:
        with self._transaction() as db:
            for run_id in ids:
                _put_text(db, "tags", run_id, RETIRED)

    def lacks(self, run_id: str, artifact: Path) -> bool:
        return not self._copy(run_id, artifact).exists()

    def sound(self) -> bool:
        return self._file.untouched()

    def close(self) -> None:
        with self._transaction() as db:
            _end_running(db)
        self._file.close()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._file.watched(), closing(self._file.connect()) as db, db:
            db.execute("PRAGMA cache_size = -32000")  # readers are shut out once changes spill to the file
            yield db

    def _copy(self, run_id: str, artifact: Path) -> Path:
        return self._file.path.parent / "artifacts" / self._slug / run_id / "artifacts" / artifact.name

    def _find_experiment(self, db: sqlite3.Connection) -> int:
        location = _SCHEME + self._slug
        for name in experiment_names(self._name):
            query = "SELECT experiment_id, artifact_location, lifecycle_stage FROM experiments WHERE name = ?"
            found = db.execute(query, (name,)).fetchone()
            if found is None:
                return _create_experiment(db, name, location)
            if found[1] == location:
                if found[2] != "active":
                    restore = "SET lifecycle_stage = 'active' WHERE experiment_id = ?"
                    for table in ("experiments", "runs"):
                        db.execute(f"UPDATE {table} {restore}", found[:1])
                return found[0]
        raise UnusableStore(
            f"another tool's experiment is called {self._name!r}; give the study another name"
        )

    def _put(self, db: sqlite3.Connection, run: TrackedRun) -> None:
        name, started = run.name[:250], milliseconds(run.started)
        place = f"{_SCHEME}{self._slug}/{run.id}/artifacts"
        db.execute(
            _PUT_RUN, (run.id, name, run.status, started, milliseconds(run.ended), place, self._experiment)
        )
        _put_text(db, "params", run.id, as_text(run.params))
        _put_text(db, "tags", run.id, as_text({**run.tags, "mlflow.runName": name, VERSION: run.version}))
        stored = db.execute("SELECT key, step, value FROM metrics WHERE run_uuid = ?", (run.id,))
        points = run.missing({(key, step): value for key, step, value in stored})
        if points is None:
            for table in ("metrics", "latest_metrics"):
                db.execute(f"DELETE FROM {table} WHERE run_uuid = ?", (run.id,))
            points = run.points()
        rows = [(key, step, value, started, run.id) for (key, step), value in sorted(points.items())]
        db.executemany(f"INSERT INTO metrics {_POINTS}", rows)
        db.executemany(f"REPLACE INTO latest_metrics {_POINTS}", {row[0]: row for row in rows}.values())


def _create_experiment(db: sqlite3.Connection, name: str, location: str) -> int:
    now = milliseconds(time.time())
    experiment = db.execute(
        "INSERT INTO experiments (name, artifact_location, lifecycle_stage, creation_time, last_update_time) "
        "VALUES (?, ?, 'active', ?, ?)",
        (name, location, now, now),
    ).lastrowid
    assert experiment is not None
    rows = [(key, value, experiment) for key, value in EXPERIMENT_TAGS.items()]
    db.executemany("INSERT INTO experiment_tags (key, value, experiment_id) VALUES (?, ?, ?)", rows)
    return experiment


def _put_text(db: sqlite3.Connection, table: str, run_id: str, entries: dict[str, str]) -> None:
    db.executemany(
        f"INSERT INTO {table} (key, value, run_uuid) VALUES (?, ?, ?) "
        "ON CONFLICT (key, run_uuid) DO UPDATE SET value = excluded.value WHERE value != excluded.value",
        [(key, value, run_id) for key, value in entries.items()],
    )


def _end_running(db: sqlite3.Connection) -> None:
    now = milliseconds(time.time())
    running = db.execute(f"SELECT run_uuid {_OURS} AND status = 'RUNNING'").fetchall()
    for (run_id,) in running:
        db.execute("UPDATE runs SET status = 'KILLED', end_time = ? WHERE run_uuid = ?", (now, run_id))
        _put_text(db, "tags", run_id, {"status": "interrupted"})
