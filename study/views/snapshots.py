"""A trial at one moment, with the names that it goes by in both stores."""

from collections import Counter
from dataclasses import dataclass, replace

from study.space.domains import Range
from study.space.schema import Cell
from study.store.ledger import Ledger
from study.store.plan import Plan
from study.store.trials import Trial, TrialRun
from study.views.runs import training_run_id
from trimsgd.spec import Curves, fingerprint


@dataclass(frozen=True, slots=True)
class Live:
    """A run that is not in the ledger: in training since `started`, or given up with an `error`."""

    started: float
    curves: Curves
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A copy of a trial. `study` is its Optuna study's name, and `run_ids` has an id for each of its runs."""

    trial: Trial
    study: str
    run_ids: dict[TrialRun, str]
    live: dict[TrialRun, Live]

    @property
    def trial_id(self) -> str:
        """What the trial's runs share. It survives an edit that renumbers the trial."""
        return self.run_ids[self.trial.runs[0]][:16] if self.trial.runs else ""


class Snapshots:
    """The latest snapshot of each trial. `owner` tells this folder's Optuna studies from a colleague's."""

    def __init__(self, plan: Plan, ledger: Ledger, owner: str) -> None:
        self._plan, self._ledger, self._owner = plan, ledger, owner
        self._cells: dict[Cell, dict[int, Snapshot]] = {}
        self._studies: dict[Cell, str] = {}
        self._repeats: Counter[tuple[Cell, TrialRun]] = Counter()

    def live(self, trial: Trial, run: TrialRun) -> Live | None:
        """What was last said of a run in training."""
        last = self._cells.get(trial.cell, {}).get(trial.number)
        return last.live.get(run) if last else None

    def take(self, trial: Trial, news: dict[TrialRun, Live]) -> list[Snapshot]:
        """Copy `trial`, and return the snapshots to write: none until its cell's first trial has a run."""
        cell = self._cells.setdefault(trial.cell, {})
        last = cell.get(trial.number)
        live = (last.live if last else {}) | news
        known_ids = last.run_ids if last else {}
        cell[trial.number] = Snapshot(
            replace(trial, settings=dict(trial.settings), runs=list(trial.runs)),
            self._studies.get(trial.cell, ""),
            {run: known_ids.get(run) or self._new_run_id(trial.cell, run) for run in trial.runs},
            {run: state for run, state in live.items() if run.key not in self._ledger},
        )
        if trial.cell in self._studies:
            return [cell[trial.number]]
        if trial.number or not trial.runs:
            return []
        study = self._studies[trial.cell] = self._study_name(trial)
        cell.update({number: replace(held, study=study) for number, held in cell.items()})
        return [cell[number] for number in sorted(cell)]

    def _new_run_id(self, cell: Cell, run: TrialRun) -> str:
        self._repeats[cell, run] += 1  # a sampler may propose the same settings again
        return training_run_id("/".join(cell), run.stage, run.key, self._repeats[cell, run])

    def _study_name(self, first: Trial) -> str:
        """The suffix covers what decides the trials. The first key stands for fixed settings and data."""
        space = self._plan.space
        domains = space.domains(first.cell)
        varied = {name: domains[name] for name in space.varied(first.cell)}
        suffix = fingerprint(
            {
                name: domain.model_dump(exclude_defaults=True) if isinstance(domain, Range) else domain
                for name, domain in varied.items()
            },
            space.search.model_dump(mode="json", exclude={"trials"}, exclude_defaults=True),
            space.seeds,
            space.objective,
            first.runs[0].key,
            self._owner,
        )
        return "/".join((space.name, *first.cell, suffix[:8]))
