"""The search of one cell, from its first trials to its winner's last run."""

import math
from collections.abc import Generator, Iterable, Iterator
from statistics import fmean

from study.search import proposals, racing
from study.search.runs import Need, extend, is_met
from study.space.schema import Cell, Space
from study.store.ledger import Ledger
from study.store.objective import objective
from study.store.plan import Plan
from study.store.trials import Stage, Trial


def most_runs(space: Space, cell: Cell) -> dict[Stage, int]:
    """How many runs a cell takes in each stage. A race may end with fewer."""
    trials = proposals.budget(space, cell)
    return {
        "search": racing.most_runs(trials, space.seeds) if space.search.race else trials * space.seeds,
        "final": space.seeds if space.select_on == "validation" else 0,
    }


class CellSearch:
    """Goes through a cell's search round by round. Resuming is the same walk, with rounds that need nothing.

    `round` holds the runs that the search waits for, finished or not; it is empty once the cell is `done`.
    """

    def __init__(self, plan: Plan, ledger: Ledger, cell: Cell) -> None:
        self.plan, self.ledger, self.cell = plan, ledger, cell
        self.trials: list[Trial] = []
        self._rounds = self._search()
        self.round = next(self._rounds)

    @property
    def done(self) -> bool:
        """Whether nothing is left to train."""
        return not self.round

    def missing(self) -> list[Need]:
        """The round's runs that have yet to be trained."""
        return [need for need in self.round if not self._has(need)]

    def advance(self) -> bool:
        """Go on to the next round, if this one's runs have all finished."""
        if self.done or not all(map(self._has, self.round)):
            return False
        self.round = next(self._rounds, [])
        return True

    def settle(self, trial: Trial) -> None:
        """End a trial as soon as its own runs decide how; a race's trials wait for the race."""
        if trial.state == "running" and all(run.key in self.ledger for run in trial.runs):
            mean = self._mean(trial)
            if mean == math.inf:
                trial.state, trial.value = "diverged", mean
            elif not self.plan.space.search.race:
                trial.state, trial.value = "complete", mean

    def _has(self, need: Need) -> bool:
        return is_met(self.plan, self.ledger, need)

    def _search(self) -> Iterator[list[Need]]:
        space = self.plan.space
        while len(self.trials) < proposals.budget(space, self.cell):
            history = [(trial.settings, self._mean(trial)) for trial in self.trials]
            points = proposals.next_batch(self.plan, self.cell, history)
            batch = [Trial(self.cell, number, point) for number, point in enumerate(points, len(history))]
            self.trials += batch
            yield from self._train(batch, 1 if space.search.race else space.seeds)

        finalists = [trial for trial in self.trials if trial.state == "complete"]
        while not finalists and any(trial.state == "running" for trial in self.trials):
            finalists = yield from self._race([trial for trial in self.trials if trial.state == "running"])
        finished = {trial.number for trial in finalists}
        for trial in self.trials:
            if trial.state == "running":
                trial.state = "complete" if trial.number in finished else "pruned"
                trial.value = self._mean(trial)
        if finalists:
            winner = min(finalists, key=lambda trial: (trial.value, trial.number))
            winner.winner = True
            stage: Stage = "final" if space.select_on == "validation" else "search"
            yield [Need(winner, run, reported=True) for run in extend(self.plan, winner, stage, space.seeds)]

    def _train(self, trials: list[Trial], seeds: int) -> Iterator[list[Need]]:
        yield [Need(trial, run) for trial in trials for run in extend(self.plan, trial, "search", seeds)]
        for trial in trials:
            self.settle(trial)

    def _race(self, field: list[Trial]) -> Generator[list[Need], None, list[Trial]]:
        """The trials left at the end of a race: none, if all that led it diverged on a later seed."""
        space, entered = self.plan.space, len(self.trials)
        for seeds in range(1, space.seeds):
            # Trials that train the very same runs count once.
            objectives = {trial.runs[0].key: self._objectives(trial)[:seeds] for trial in field}
            kept = set(racing.survivors(objectives, entered))
            field = [trial for trial in field if trial.runs[0].key in kept]
            alone = len(kept) == 1
            if alone and space.select_on == "validation":
                break  # it has won, and its test scores come from the final runs
            yield from self._train(field, space.seeds if alone else seeds + 1)
            field = [trial for trial in field if trial.state == "running"]
            if alone or not field:
                break
        return field

    def _objectives(self, trial: Trial) -> list[float]:
        return [
            objective(self.plan, self.ledger, self.cell.dataset, run.key)
            for run in trial.runs
            if run.stage == "search"
        ]

    def _mean(self, trial: Trial) -> float:
        return fmean(self._objectives(trial))


def replay(plan: Plan, ledger: Ledger, cells: Iterable[Cell]) -> list[CellSearch]:
    """Each cell's search, taken as far as the ledger allows."""
    searches = [CellSearch(plan, ledger, cell) for cell in cells]
    for search in searches:
        while search.advance():
            pass
        for trial in search.trials:
            search.settle(trial)
    return searches


def count_runs(space: Space, ledger: Ledger, cell: Cell, trials: list[Trial], done: bool) -> tuple[int, int]:
    """How many of a cell's runs have finished, and how many it takes at most."""
    finished = sum(run.key in ledger for trial in trials for run in trial.runs)
    asked = sum(len(trial.runs) for trial in trials)
    return finished, asked if done else max(asked, sum(most_runs(space, cell).values()))
