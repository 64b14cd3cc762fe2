"""A trial at one moment, with the names that it goes by in both stores."""

from collections import Counter
from dataclasses import dataclass, replace

from study.space.schema import Cell
from study.store.ledger import Ledger
from study.store.plan import Plan
from study.store.trials import Trial, TrialRun, fingerprint
from trimsgd.spec import Curves


@dataclass(frozen=True, slots=True)
class Live:
    """A run that is not in the ledger: in training since `started`, or given up with an `error`."""

    started: float
    curves: Curves
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A copy of a trial. Its `id` survives an edit that renumbers it; `study` is its Optuna study's name."""

    trial: Trial
    id: str
    study: str
    live: dict[TrialRun, Live]

    @property
    def trial_id(self) -> str:
        """What the trial's runs share, and runs of the same settings with other epochs or data do not."""
        return fingerprint(self.id, self.trial.runs[:1])[:16]

    def run_id(self, run: TrialRun) -> str:
        """The id of one of the trial's runs: in `mlflow.db`, its run id."""
        return fingerprint(self.id, run.stage, run.key)


class Snapshots:
    """The latest snapshot of each trial. `salt` tells this folder's Optuna studies from a colleague's."""

    def __init__(self, plan: Plan, ledger: Ledger, salt: str) -> None:
        self._plan, self._ledger, self._salt = plan, ledger, salt
        self._cells: dict[Cell, dict[int, Snapshot]] = {}
        self._studies: dict[Cell, str] = {}
        self._repeats: Counter[str] = Counter()

    def live(self, trial: Trial, run: TrialRun) -> Live | None:
        """What was last said of a run in training."""
        last = self._cells.get(trial.cell, {}).get(trial.number)
        return last.live.get(run) if last else None

    def take(self, trial: Trial, news: dict[TrialRun, Live]) -> list[Snapshot]:
        """Copy `trial`, and return the snapshots to write: none until its cell's first trial has a run."""
        cell = self._cells.setdefault(trial.cell, {})
        last = cell.get(trial.number)
        live = (last.live if last else {}) | news
        cell[trial.number] = Snapshot(
            replace(trial, settings=dict(trial.settings), runs=list(trial.runs)),
            last.id if last else self._new_id(trial),
            self._studies.get(trial.cell, ""),
            {run: state for run, state in live.items() if run.key not in self._ledger},
        )
        if trial.cell in self._studies:
            return [cell[trial.number]]
        if trial.number or not trial.runs:
            return []
        study = self._studies[trial.cell] = self._study_name(trial)
        cell.update({number: replace(held, study=study) for number, held in cell.items()})
        return [cell[number] for number in sorted(cell)]

    def _new_id(self, trial: Trial) -> str:
        point = fingerprint(self._plan.space.name, trial.cell, trial.settings)
        self._repeats[point] += 1  # a sampler may propose the same settings again
        return fingerprint(point, self._repeats[point])

    def _study_name(self, first: Trial) -> str:
        """The suffix covers all that decides a cell's trials and values; the first key, its data and code."""
        space = self._plan.space
        suffix = fingerprint(
            space.optimizers[first.cell.optimizer].model_dump(),
            space.search.model_dump(exclude=set() if space.search.race else {"trials"}),
            space.model_dump(include={"epochs", "seeds", "batch_size", "select_on"}),
            self._plan.precision,
            self._plan.checksums.get(first.cell.dataset, {}).get(space.select_on),
            first.runs[0].key,
            self._salt,
        )
        return "/".join((space.name, *first.cell, suffix[:8]))
