"""A study's cells, each with what its runs have scored and cost."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from study.results.stats import MIN_SEEDS, Floats
from study.space.schema import Cell, Space
from study.store.objective import diverged, objective
from study.store.plan import Plan
from study.store.state import StudyState
from study.store.trials import Trial, TrialRun
from trimsgd.spec import Metric, Outcome
from trimsgd.tasks.metrics import LOSSES

MIN_LOSS = LOSSES[1]

Status = Literal["finished", "unfinished", "diverged", "no winner"]


class Ended(NamedTuple):
    """A run that has ended. A diverged one has no `scores`, and an infinite `objective` (lower is better)."""

    scores: dict[str, float]
    objective: float
    steps: float
    gradients: float
    seconds: float


@dataclass(frozen=True)
class CellResult:
    """One cell. `runs` holds, by key, every run of it that has ended."""

    cell: Cell
    plan: Plan
    trials: list[Trial]
    unfinished: bool
    runs: dict[str, Ended]

    @property
    def space(self) -> Space:
        """The study's space."""
        return self.plan.space

    @cached_property
    def metrics(self) -> tuple[Metric, ...]:
        """What its data set is scored on."""
        return self.plan.facts_of(self.cell.dataset).metrics

    @cached_property
    def objective(self) -> Metric:
        """The metric that picks its winners."""
        return self.plan.objective_of(self.cell.dataset)

    @cached_property
    def searches(self) -> list[list[Trial]]:
        """The trials of each of its independent searches."""
        by_search: dict[int, list[Trial]] = {}
        for trial in self.trials:
            by_search.setdefault(trial.search, []).append(trial)
        return [by_search[number] for number in sorted(by_search)]

    @cached_property
    def winners(self) -> list[Trial]:
        """The trial that each search chose."""
        return [trial for trials in self.searches for trial in trials if trial.winner]

    @cached_property
    def winner(self) -> Trial | None:
        """The recommended trial: of the searches' winners, the one that did best in its search."""
        return min(self.winners, key=lambda trial: trial.value or 0.0, default=None)

    @property
    def searched(self) -> bool:
        """Whether the searches are over, even if final runs are still to come."""
        return not self.unfinished or 0 < len(self.winners) == len(self.searches)

    @cached_property
    def test_runs(self) -> list[TrialRun]:
        """The winners' runs that were scored on test data, by seed."""
        return sorted(run for trial in self.winners for run in self.test_runs_of(trial))

    def test_runs_of(self, trial: Trial) -> list[TrialRun]:
        """The trial's ended runs that were scored on test data."""
        return [run for run in self.ended(trial) if self.on_test(run)]

    @cached_property
    def status(self) -> Status:
        """`no winner` if every trial diverged; `diverged` if a whole search did, or a winner's test run."""
        if self.unfinished:
            return "unfinished"
        if not self.winners:
            return "no winner"
        if len(self.winners) < len(self.searches) or any(map(self.diverged, self.test_runs)):
            return "diverged"
        return "finished"

    @property
    def unit(self) -> Literal["search", "seed"]:
        """What intervals and tests count."""
        return "search" if len(self.searches) >= MIN_SEEDS else "seed"

    @property
    def compared(self) -> Literal["optimizers", "settings"]:
        """What verdicts are about. One or two sampled searches do not show how lucky they were."""
        return "optimizers" if self.space.search.sampler == "grid" or self.unit == "search" else "settings"

    @property
    def picks(self) -> int:
        """How many trials a winner's test scores were picked from: one, unless test data picked it."""
        return max(map(len, self.searches)) if self.space.select_on == "test" else 1

    @cached_property
    def varied(self) -> list[str]:
        """The names of the settings that the search varies."""
        return list(dict.fromkeys(self.space.varied(self.cell)))

    def ended(self, trial: Trial, stage: str | None = None) -> list[TrialRun]:
        """The trial's runs that are in the ledger: all, or those of one stage."""
        return [run for run in trial.runs if run.key in self.runs and stage in (None, run.stage)]

    def count(self, stage: str | None = None) -> int:
        """How many of the cell's runs have ended."""
        return sum(len(self.ended(trial, stage)) for trial in self.trials)

    def diverged(self, run: TrialRun) -> bool:
        """Whether an ended run diverged."""
        return not self.runs[run.key].scores

    @property
    def diverged_runs(self) -> int:
        """How many of the cell's runs have diverged."""
        return sum(self.diverged(run) for trial in self.trials for run in self.ended(trial))

    def on_test(self, run: TrialRun) -> bool:
        """Whether the run held out the test set."""
        return run.stage == "final" or self.space.select_on == "test"

    def scores(self, name: str, runs: list[TrialRun] | None = None) -> Floats:
        """A score of each of `runs`; by default, of the winners' test runs."""
        chosen = self.test_runs if runs is None else runs
        return np.array([self.runs[run.key].scores.get(name, math.nan) for run in chosen])

    def by_search(self, name: str) -> Floats:
        """Each winner's mean test score."""
        return np.array([self.scores(name, self.test_runs_of(trial)).mean() for trial in self.winners])

    def values(self, name: str) -> Floats:
        """A test score for each unit, in the order that pairs them with a rival's."""
        return self.by_search(name) if self.unit == "search" else self.scores(name)

    def score(self, metric: Metric) -> float:
        """The figure that the table gives: the mean over the units, or for the minimum loss the lowest."""
        if metric.name == MIN_LOSS.name:
            return float(self.scores(metric.name).min())
        return float(self.values(metric.name).mean())

    def cost(self, kind: Literal["steps", "gradients", "seconds"]) -> float:
        """The mean of that over the winners' test runs."""
        return float(np.mean([getattr(self.runs[run.key], kind) for run in self.test_runs]))


Groups = dict[tuple[str, str], list[CellResult]]
"""The cells that are compared with one another, by data set and model."""


def read_groups(state: StudyState) -> tuple[Groups, Counter[tuple[str, str]]]:
    """Read the study's ended runs, and count them under each item of their provenance."""
    ended: dict[str, Ended] = {}
    provenance: Counter[tuple[str, str]] = Counter()
    groups: Groups = {}
    for cell, trials in state.trials.items():
        for trial in trials:
            for run in trial.runs:
                if run.key in state.ledger and run.key not in ended:
                    record = state.ledger.read(run.key)
                    ended[run.key] = _ended(state, trial, run, record.outcome)
                    provenance.update(record.provenance.items())
        result = CellResult(cell, state.plan, trials, cell in state.unfinished, ended)
        groups.setdefault((cell.dataset, cell.model), []).append(result)
    return groups, provenance


def _ended(state: StudyState, trial: Trial, run: TrialRun, outcome: Outcome) -> Ended:
    about = (state.plan, state.ledger, trial.cell.dataset, run.key)
    steps = outcome.steps
    if steps is None and outcome.status == "finished":
        steps = _planned_steps(state.plan, trial, run)
    gradients = steps if outcome.gradients is None else outcome.gradients
    costs = (math.nan if cost is None else float(cost) for cost in (steps, gradients, outcome.seconds))
    return Ended({} if diverged(*about) else outcome.scores, objective(*about), *costs)


def _planned_steps(plan: Plan, trial: Trial, run: TrialRun) -> int | None:
    """For a run that was stored without its counts: one step, and one gradient, for each whole batch."""
    space = plan.space
    examples = plan.examples.get(trial.cell.dataset, {}).get(
        "test" if run.stage == "final" else space.select_on
    )
    batch_size = int(trial.settings.get("batch_size", space.batch_size))
    return None if examples is None else examples // batch_size * space.epochs
