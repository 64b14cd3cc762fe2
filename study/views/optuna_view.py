"""What Optuna shows of a study: one Optuna study per cell, with a trial for each of the cell's."""

import time
from collections.abc import Iterable, Iterator
from statistics import fmean

from study.space.domains import Domain
from study.store.ledger import Ledger
from study.store.plan import Plan
from study.store.trials import TrialRun, fingerprint
from study.views.optuna_store import OptunaStore, StoredTrial
from study.views.snapshots import Snapshot
from trimsgd.settings import Value

_STATES = {"running": "RUNNING", "complete": "COMPLETE", "diverged": "COMPLETE", "pruned": "PRUNED"}


class OptunaView:
    """A `View` of trials. `run_ids` says whether MLflow knows the runs by the ids that we give them."""

    def __init__(self, store: OptunaStore, plan: Plan, ledger: Ledger, run_ids: bool) -> None:
        self._store, self._space, self._ledger, self._run_ids = store, plan.space, ledger, run_ids
        self._versions: dict[tuple[str, int], str] = {}

    def open(self) -> None:
        self._versions = self._store.open(f"{self._space.name}/")

    def write(self, items: Iterable[Snapshot]) -> None:
        self._store.write(self._outdated(items))

    def finish(self, items: Iterable[Snapshot]) -> bool:
        return self._store.sound()

    def close(self) -> None:
        self._store.close()

    def _outdated(self, snapshots: Iterable[Snapshot]) -> Iterator[StoredTrial]:
        for snapshot in snapshots:
            trial = snapshot.trial
            runs = [run for run in trial.runs if run.stage == "search"]
            if trial.state == "running":
                runs = runs[:1]  # its curve is the first seed's, so that the other seeds cost no writes
            live = [snapshot.live[run].curves.get("held_loss") for run in runs if run in snapshot.live]
            landed = [run for run in runs if run.key in self._ledger]
            attrs = self._attrs(snapshot)
            version = fingerprint(trial.state, trial.value, attrs, landed, live)[:16]
            if self._versions.get((snapshot.study, trial.number)) != version:
                yield self._stored(snapshot, landed, [curve for curve in live if curve], attrs, version)
                self._versions[snapshot.study, trial.number] = version

    def _attrs(self, snapshot: Snapshot) -> dict[str, object]:
        trial = snapshot.trial
        errors = [live.error for live in snapshot.live.values() if live.error is not None]
        attrs: dict[str, object] = {
            "status": "failed" if errors and trial.state == "running" else trial.state,
            "winner": trial.winner,
            "seeds": sum(run.stage == "search" for run in trial.runs),
            "mlflow_filter": f"tags.trial_id = '{snapshot.trial_id}'",
        }
        if self._run_ids:
            attrs["mlflow_run_ids"] = [snapshot.run_id(run) for run in trial.runs]
        return attrs | ({"error": errors[0]} if errors else {})

    def _stored(
        self,
        snapshot: Snapshot,
        landed: list[TrialRun],
        live: list[list[float]],
        attrs: dict[str, object],
        version: str,
    ) -> StoredTrial:
        trial, now = snapshot.trial, time.time()
        records = [self._ledger.read(run.key) for run in landed]
        curves = [record.outcome.curves.get("held_loss", []) for record in records] or live
        domains = self._space.optimizers[trial.cell.optimizer].settings
        state = "FAIL" if attrs["status"] == "failed" else _STATES[trial.state]
        starts = [record.started for record in records] + [run.started for run in snapshot.live.values()]
        return StoredTrial(
            study=snapshot.study,
            study_attrs=trial.cell._asdict() | {"mlflow_experiment": self._space.name},
            metric=f"mean_{self._space.select_on}_loss",
            number=trial.number,
            state=state,
            value=trial.value,
            started=min(starts, default=now),
            ended=None if state == "RUNNING" else max((record.ended for record in records), default=now),
            params={name: _param(domains[name], trial.settings[name]) for name in domains},
            curve=[fmean(epoch) for epoch in zip(*curves, strict=False)],
            attrs=attrs,
            version=version,
        )


def _param(domain: Domain, value: Value) -> tuple[float, str]:
    import optuna  # not needed while the store is in line

    from study.space.distributions import distribution

    found = distribution(domain)
    return found.to_internal_repr(value), optuna.distributions.distribution_to_json(found)
