"""Trials written straight into Optuna's tables, in SQLite or PostgreSQL.

Optuna's own interface commits each point of a curve by itself, and cannot change a trial that has ended.
Here a batch of trials is one transaction. Optuna still makes the schema.
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sql

from study.views.store_file import StoreFile

_OWNER, _VERSION = "study:folder", "study:version"
_DETAILS = (
    "trial_params",
    "trial_values",
    "trial_intermediate_values",
    "trial_user_attributes",
    "trial_system_attributes",
)
_STUDY_TABLES = ("studies", "study_directions", "study_user_attributes", "study_system_attributes")


@dataclass(frozen=True)
class StoredTrial:
    """A trial as it should be. `params` holds Optuna's internal value and distribution JSON for each name."""

    study: str
    study_attrs: Mapping[str, object]
    metric: str
    number: int
    state: str
    value: float | None
    started: float
    ended: float | None
    params: Mapping[str, tuple[float, str]]
    curve: list[float]
    attrs: Mapping[str, object]
    version: str


class OptunaStore:
    """The studies of the results folder `owner`, in a file or at a database URL. No other is touched."""

    def __init__(self, place: StoreFile | str, owner: str) -> None:
        self._owner = json.dumps(owner)
        self._tables: Mapping[str, sql.Table] = {}
        self._studies: dict[str, int] = {}
        self._trials: dict[tuple[str, int], int] = {}
        self._place = place
        self._file = place if isinstance(place, StoreFile) else None
        if isinstance(place, StoreFile):
            self._engine = sql.create_engine("sqlite://", creator=place.connect, poolclass=sql.NullPool)
        else:
            self._engine = sql.create_engine(place, **_engine_options(place))

    def open(self, prefix: str) -> dict[tuple[str, int], str]:
        """Halt what a dead launch left running. Returns the other trials' versions, by study and number."""
        if isinstance(self._place, StoreFile):
            self._place.prepare()
        else:
            import optuna

            optuna.storages.RDBStorage(self._place, _engine_options(self._place)).engine.dispose()
        with self._transaction() as db:
            if not self._tables:
                schema = sql.MetaData()
                schema.reflect(db, only=("trials", *_DETAILS, *_STUDY_TABLES))
                self._tables = schema.tables
            self._halt(db)
            studies, trials = self._tables["studies"], self._tables["trials"]
            attrs = self._tables["trial_system_attributes"]
            named = studies.c.study_name.startswith(prefix, autoescape=True)
            self._studies = dict(
                db.execute(sql.select(studies.c.study_name, studies.c.study_id).where(named)).all()
            )
            rows = db.execute(
                sql.select(studies.c.study_name, trials.c.number, trials.c.trial_id, trials.c.state)
                .add_columns(attrs.c.value_json)
                .select_from(studies.join(trials))
                .outerjoin(attrs, (attrs.c.trial_id == trials.c.trial_id) & (attrs.c.key == _VERSION))
                .where(named)
            ).all()
        self._trials = {(row.study_name, row.number): row.trial_id for row in rows}
        return {
            (row.study_name, row.number): json.loads(row.value_json)
            for row in rows
            if row.value_json and row.state != "WAITING"
        }

    def write(self, trials: Iterable[StoredTrial]) -> None:
        """Create or replace each trial."""
        with self._transaction() as db:
            for trial in trials:
                trial_id = self._put_trial(db, trial)
                for table, rows in zip(_DETAILS, _details(trial), strict=True):
                    self._insert(db, table, rows, trial_id=trial_id)

    def sound(self) -> bool:
        """False if the store has to be opened again before it can be trusted."""
        return self._file is None or self._file.untouched()

    def close(self) -> None:
        """Put the trials that are still running back to waiting."""
        with self._transaction() as db:
            self._halt(db)
        self._engine.dispose()
        if self._file:
            self._file.close()

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        with self._file.watched() if self._file else nullcontext(), self._engine.begin() as db:
            yield db

    def _halt(self, db: sql.Connection) -> None:
        trials, attrs = self._tables["trials"], self._tables["study_system_attributes"]
        ours = sql.select(attrs.c.study_id).where(attrs.c.key == _OWNER, attrs.c.value_json == self._owner)
        running = (trials.c.state == "RUNNING") & trials.c.study_id.in_(ours)
        if db.scalar(sql.select(sql.exists().where(running))):
            db.execute(trials.update().where(running).values(state="WAITING"))

    def _insert(self, db: sql.Connection, table: str, rows: list[dict[str, Any]], **parent: int) -> None:
        if rows:
            db.execute(self._tables[table].insert(), [row | parent for row in rows])

    def _create(self, db: sql.Connection, table: str, **row: object) -> int:
        key = db.execute(self._tables[table].insert(), row).inserted_primary_key
        assert key is not None
        return key[0]

    def _put_trial(self, db: sql.Connection, trial: StoredTrial) -> int:
        row = {
            "state": trial.state,
            "datetime_start": _utc(trial.started),
            "datetime_complete": None if trial.ended is None else _utc(trial.ended),
        }
        trial_id = self._trials.get((trial.study, trial.number))
        if trial_id is None:
            study_id = self._studies.get(trial.study) or self._create_study(db, trial)
            trial_id = self._create(db, "trials", study_id=study_id, number=trial.number, **row)
            self._trials[trial.study, trial.number] = trial_id
        else:
            trials = self._tables["trials"]
            db.execute(trials.update().where(trials.c.trial_id == trial_id), row)
            for name in _DETAILS:
                extra = f" AND key = '{_VERSION}'" if name == "trial_system_attributes" else ""
                db.exec_driver_sql(f"DELETE FROM {name} WHERE trial_id = {trial_id:d}{extra}")
        return trial_id

    def _create_study(self, db: sql.Connection, trial: StoredTrial) -> int:
        study_id = self._studies[trial.study] = self._create(db, "studies", study_name=trial.study)
        system = _attrs({_OWNER: json.loads(self._owner), "study:metric_names": [trial.metric]})
        self._insert(db, "study_directions", [{"direction": "MINIMIZE", "objective": 0}], study_id=study_id)
        self._insert(db, "study_user_attributes", _attrs(trial.study_attrs), study_id=study_id)
        self._insert(db, "study_system_attributes", system, study_id=study_id)
        return study_id


def _engine_options(url: str) -> dict[str, Any]:
    """With libpq's time limits, a connection to a host that has gone fails and is made anew."""
    limits = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 30_000}
    libpq = sql.make_url(url).get_driver_name().startswith("psycopg")
    return {"pool_pre_ping": True, "connect_args": limits if libpq else {}}


def _details(trial: StoredTrial) -> Iterator[list[dict[str, Any]]]:
    """The trial's rows in each of `_DETAILS`."""
    yield [
        {"param_name": name, "param_value": value, "distribution_json": distribution}
        for name, (value, distribution) in trial.params.items()
    ]
    if trial.value is None:
        yield []
    elif math.isfinite(trial.value):
        yield [{"objective": 0, "value": trial.value, "value_type": "FINITE"}]
    else:
        yield [{"objective": 0, "value": None, "value_type": "INF_POS"}]
    yield [
        {"step": step, "intermediate_value": value, "intermediate_value_type": "FINITE"}
        for step, value in enumerate(trial.curve)
        if math.isfinite(value)
    ]
    yield _attrs(trial.attrs)
    yield _attrs({_VERSION: trial.version})


def _attrs(attrs: Mapping[str, object]) -> list[dict[str, Any]]:
    return [{"key": key, "value_json": json.dumps(value)} for key, value in attrs.items()]


def _utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None)
