"""What MLflow shows of a study: a run for each cell, under it one for each training, and the report."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from study.space.schema import Cell
from study.store.ledger import Ledger
from study.store.objective import diverged
from study.store.plan import Plan
from study.store.trials import TrialRun
from study.views.follower import Call
from study.views.metric_names import curve_name, score_name
from study.views.mlflow_cells import CellRuns
from study.views.runs import StoredRun, TrackedRun, training_run_name
from study.views.snapshots import Snapshot
from trimsgd.spec import Curves, fingerprint


@dataclass(frozen=True)
class Report:
    """The finished report's page, and the rows of the best-of table."""

    path: Path
    rows: list[dict[Any, Any]]


class MlflowView:
    """A `View` of trials' snapshots and of the `Report`."""

    pause = 0.5

    def __init__(self, plan: Plan, ledger: Ledger, owner: str) -> None:
        self._plan, self._ledger, self._cells = plan, ledger, CellRuns(plan, owner)
        self._stored: dict[str, StoredRun] = {}
        self._trials: dict[tuple[Cell, int], Snapshot] = {}

    def open(self, call: Call) -> None:
        self._call = call
        self._experiment, self._stored = call("open", self._plan.space.name)
        call("tag_experiment", self._cells.saved_views())

    def write(self, items: Iterable[Snapshot | Report]) -> None:
        for item in items:
            if isinstance(item, Report):
                self._write_report(item)
            else:
                self._write_trial(item)

    def finish(self) -> None:
        wanted = {self._cells.id(cell) for cell in self._plan.space.cells()}
        wanted.update(run_id for snapshot in self._trials.values() for run_id in snapshot.run_ids.values())
        for run_id, stored in self._stored.items():
            if stored.current and run_id not in wanted:
                self._call("retire", stored.mlflow_id)

    def _send(self, runs: list[TrackedRun]) -> None:
        if runs:
            self._stored |= self._call("write", runs)

    def _is_stored(self, run_id: str, version: str) -> bool:
        return run_id in self._stored and self._stored[run_id].version == version

    def _write_report(self, report: Report) -> None:
        with report.path.open("rb") as file:
            version = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        written = report.path.stat().st_mtime
        page = TrackedRun(fingerprint(self._plan.space.name, "report"), "report", written, written)
        self._send([replace(page, tags={"stage": "report"}, artifacts=(report.path,), version=version)])
        cells = [self._cells.decided(row, self._experiment) for row in report.rows]
        self._send([run for run in cells if not self._is_stored(run.id, run.version)])
        for snapshot in list(self._trials.values()):  # a cell's run is replaced when its figures change
            self._write_trial(snapshot)

    def _write_trial(self, snapshot: Snapshot) -> None:
        trial = snapshot.trial
        self._trials[trial.cell, trial.number] = snapshot
        cell_id = self._cells.id(trial.cell)
        if cell_id not in self._stored or not self._stored[cell_id].version:
            self._send([self._cells.undecided(trial.cell, self._experiment)])
        labels = {
            **trial.cell._asdict(),
            "cell": "/".join(trial.cell),
            "cell_id": cell_id,
            "mlflow.parentRunId": self._stored[cell_id].mlflow_id,
            "search": trial.search,
            "trial": trial.number,
            "trial_id": snapshot.trial_id,
            "optuna_study": snapshot.study,
            "winner": json.dumps(trial.winner),
            "current": "true",
        }
        outdated = []
        for run in trial.runs:
            if run.key in self._ledger:
                describe, content = self._finished, repr(self._ledger.stamp(run.key))
            elif run in snapshot.live:
                describe, content = self._live, repr(snapshot.live[run])
            else:
                continue
            version = fingerprint(labels, content)[:16]
            if not self._is_stored(snapshot.run_ids[run], version):
                outdated.append(replace(describe(snapshot, run, labels), version=version))
        self._send(outdated)

    def _finished(self, snapshot: Snapshot, run: TrialRun, labels: dict[str, object]) -> TrackedRun:
        record, dataset = self._ledger.read(run.key), snapshot.trial.cell.dataset
        outcome, has_diverged = record.outcome, diverged(self._plan, self._ledger, dataset, run.key)
        tags = {**record.provenance, **labels, "spec": json.dumps(record.spec), "error": ""}
        tags["status"] = "diverged" if has_diverged else "finished"
        names = {
            one.name: score_name(one, self._held_out(run)) for one in self._plan.facts_of(dataset).metrics
        }
        scores = {names.get(name, name): score for name, score in outcome.scores.items()}
        costs = {
            "gradient_evaluations": outcome.gradients,
            "update_steps": outcome.steps,
            "training_seconds": outcome.seconds,
        }
        return replace(
            self._training_run(snapshot, run, record.started, outcome.curves, tags),
            status="FAILED" if has_diverged else "FINISHED",
            ended=record.ended,
            scores=scores | {name: cost for name, cost in costs.items() if cost is not None},
        )

    def _live(self, snapshot: Snapshot, run: TrialRun, labels: dict[str, object]) -> TrackedRun:
        live = snapshot.live[run]
        tags = labels | {"status": "running" if live.error is None else "failed", "error": live.error or ""}
        tracked = self._training_run(snapshot, run, live.started, live.curves, tags)
        return tracked if live.error is None else replace(tracked, status="FAILED")

    def _training_run(
        self, snapshot: Snapshot, run: TrialRun, started: float, curves: Curves, tags: dict[str, object]
    ) -> TrackedRun:
        space, cell, held_out = self._plan.space, snapshot.trial.cell, self._held_out(run)
        params = {
            "batch_size": space.batch_size,
            **snapshot.trial.settings,
            **cell._asdict(),
            "rule": space.optimizers[cell.optimizer].rule,
            "epochs": space.epochs,
            "precision": self._plan.precision,
            "seed": run.seed,
        }
        tags = tags | {
            "stage": run.stage,
            "seed": run.seed,
            "held_out": held_out,
            "data_checksum": self._plan.checksums.get(cell.dataset, {}).get(held_out, ""),
            "ledger_key": run.key,
        }
        return TrackedRun(
            id=snapshot.run_ids[run],
            name=training_run_name(tags),
            started=started,
            status="RUNNING",
            params=params,
            tags=tags,
            curves={curve_name(name, held_out, params): dict(enumerate(curves[name])) for name in curves},
            only_grows=True,
        )

    def _held_out(self, run: TrialRun) -> str:
        return "test" if run.stage == "final" else self._plan.space.select_on
