"""What MLflow shows of a study: a run for each seed of each trial, and one that holds the report."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from study.store.ledger import Ledger
from study.store.plan import Plan
from study.store.trials import TrialRun, fingerprint
from study.views.runs import RETIRED, VERSION, RunStore, TrackedRun
from study.views.snapshots import Snapshot
from trimsgd.spec import Curves

_FAILED = ".failed"
_NAMES = {
    "held_loss": "{}_loss",
    "held_accuracy": "{}_accuracy",
    "mean_loss": "mean_{}_loss",
    "min_loss": "min_{}_loss",
    "last_loss": "last_{}_loss",
    "scaled_loss": "scaled_{}_loss",
    "accuracy": "last_{}_accuracy",
    "calibration_error": "{}_calibration_error",
}


class MlflowView:
    """A `View` of trials, and of the path of the finished report."""

    def __init__(self, store: RunStore, plan: Plan, ledger: Ledger, pulse: Callable[[], None]) -> None:
        self._store, self._plan, self._ledger, self._pulse = store, plan, ledger, pulse
        self._report_id = fingerprint(plan.space.name, "report")
        self._versions: dict[str, str] = {}

    def open(self) -> None:
        self._versions = self._store.open()

    def write(self, items: Iterable[Snapshot | Path]) -> None:
        self._store.write(self._outdated(items))

    def finish(self, items: Iterable[Snapshot | Path]) -> bool:
        current = {
            item.run_id(run) for item in items if isinstance(item, Snapshot) for run in item.trial.runs
        }
        former = self._versions.keys() - current - {self._report_id}
        self._store.retire(run_id for run_id in former if self._versions[run_id] != RETIRED[VERSION])
        return self._store.sound()

    def close(self) -> None:
        self._store.close()

    def _outdated(self, items: Iterable[Snapshot | Path]) -> Iterator[TrackedRun]:
        for item in items:
            for run in self._report(item) if isinstance(item, Path) else self._runs(item):
                self._pulse()
                yield run
                self._versions[run.id] = run.version

    def _report(self, path: Path) -> Iterator[TrackedRun]:
        with path.open("rb") as file:
            version = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        if self._versions.get(self._report_id) != version or self._store.lacks(self._report_id, path):
            written = path.stat().st_mtime
            tags = {"stage": "report"}
            yield TrackedRun(
                self._report_id, "report", written, written, tags=tags, artifacts=(path,), version=version
            )

    def _runs(self, snapshot: Snapshot) -> Iterator[TrackedRun]:
        trial = snapshot.trial
        labels = fingerprint(snapshot.study, trial.number, trial.winner)[:8]
        for run in trial.runs:
            landed, live = run.key in self._ledger, snapshot.live.get(run)
            if landed:
                content = self._ledger.stamp(run.key)
            elif live:
                content = (live.curves.get("held_loss"), live.error)
            else:
                continue
            failed = not landed and live is not None and live.error is not None
            version = f"{fingerprint(content)[:12]}.{labels}{_FAILED * failed}"
            shown = self._versions.get(snapshot.run_id(run), "")
            if shown != version:
                tracked = self._landed(snapshot, run) if landed else self._live(snapshot, run)
                cleared = {"error": ""} if shown.endswith(_FAILED) else {}
                yield replace(tracked, version=version, tags={**cleared, **tracked.tags})

    def _landed(self, snapshot: Snapshot, run: TrialRun) -> TrackedRun:
        record = self._ledger.read(run.key)
        outcome = record.outcome
        tags = record.provenance | {"status": outcome.status, "spec": json.dumps(record.spec)}
        return replace(
            self._described(snapshot, run, record.started, outcome.curves, tags),
            status="FINISHED" if outcome.status == "finished" else "FAILED",
            ended=record.ended,
            scores={self._metric(name, run): score for name, score in outcome.scores.items()},
        )

    def _live(self, snapshot: Snapshot, run: TrialRun) -> TrackedRun:
        live = snapshot.live[run]
        tags = {"status": "running"} if live.error is None else {"status": "failed", "error": live.error}
        described = self._described(snapshot, run, live.started, live.curves, tags)
        return described if live.error is None else replace(described, status="FAILED", ended=live.started)

    def _described(
        self, snapshot: Snapshot, run: TrialRun, started: float, curves: Curves, tags: dict[str, str]
    ) -> TrackedRun:
        space, trial, held_out = self._plan.space, snapshot.trial, self._held_out(run)
        cell = trial.cell._asdict()
        recipe = {"epochs": space.epochs, "batch_size": space.batch_size, "precision": self._plan.precision}
        rule = space.optimizers[trial.cell.optimizer].rule
        labels = {
            "cell": "/".join(trial.cell),
            "trial": trial.number,
            "trial_id": snapshot.trial_id,
            "optuna_study": snapshot.study,
            "stage": run.stage,
            "seed": run.seed,
            "winner": json.dumps(trial.winner),
            "current": "true",
            "held_out": held_out,
            "data_checksum": self._plan.checksums.get(trial.cell.dataset, {}).get(held_out, ""),
            "ledger_key": run.key,
        }
        return TrackedRun(
            id=snapshot.run_id(run),
            name=f"{labels['cell']} #{trial.number} {'final ' * (run.stage == 'final')}seed {run.seed}",
            started=started,
            status="RUNNING",
            params={**trial.settings, **cell, **recipe, "rule": rule, "seed": run.seed},
            tags={**tags, **cell, **labels},
            curves={self._metric(name, run): dict(enumerate(values)) for name, values in curves.items()},
        )

    def _held_out(self, run: TrialRun) -> str:
        return "test" if run.stage == "final" else self._plan.space.select_on

    def _metric(self, name: str, run: TrialRun) -> str:
        return _NAMES[name].format(self._held_out(run)) if name in _NAMES else name
