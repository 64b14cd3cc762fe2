"""The searches of one cell, which go through their rounds in step."""

from collections.abc import Iterable

from study.search import first_format, racing
from study.search.needs import Guess, Need, is_met
from study.search.repeat import Repeat
from study.space import size
from study.space.schema import Cell, Space
from study.store.ledger import Ledger
from study.store.plan import Plan
from study.store.trials import Stage, Trial


def most_runs(space: Space, cell: Cell) -> dict[Stage, int]:
    """How many runs a cell takes in each stage. Racing and refining may end with fewer."""
    shares = [len(seeds) for seeds in size.seed_shares(space.seeds, size.repeats(space))]
    proposed = size.proposed_trials(space, cell)
    search = size.most_trials(space, cell) * sum(shares)
    if space.search.race:
        once = space.search.race == "once"
        search -= sum(proposed * seeds - racing.most_runs(proposed, seeds, once) for seeds in shares)
    return {"search": search, "final": sum(shares) if space.select_on == "validation" else 0}


class CellSearch:
    """Goes through a cell's searches round by round. Resuming is the same walk, with nothing to train.

    `round` holds the runs that the searches wait for, finished or not; it is empty once the cell is `done`.
    """

    def __init__(self, plan: Plan, ledger: Ledger, cell: Cell) -> None:
        self.plan, self.ledger, self.cell = plan, ledger, cell
        self.trials: list[Trial] = []
        shares = size.seed_shares(plan.space.seeds, first_format.repeats(plan))
        self._repeats = [Repeat(plan, ledger, cell, number, seeds) for number, seeds in enumerate(shares)]
        self._rounds = [repeat.rounds() for repeat in self._repeats]
        self.round = self._next_round()

    @property
    def done(self) -> bool:
        """Whether nothing is left to train."""
        return not self.round

    @property
    def spared(self) -> int:
        """How many of its `most_runs` its races can no longer need."""
        return sum(repeat.spared for repeat in self._repeats)

    def missing(self) -> list[Need]:
        """The round's runs that have yet to be trained."""
        return [need for need in self.round if not is_met(self.plan, self.ledger, need)]

    def guesses(self) -> list[Guess]:
        """The runs that its races may ask for after this round, but for those that have finished."""
        guesses = (guess for repeat in self._repeats for guess in repeat.guesses())
        return [guess for guess in guesses if guess.need.run.key not in self.ledger]

    def advance(self) -> bool:
        """Go on to the next round, if this one's runs have all finished."""
        if self.done or self.missing():
            return False
        self.round = self._next_round()
        return True

    def settle(self, trial: Trial) -> None:
        """End a trial as soon as its own runs decide how; a race's trials wait for the race."""
        self._repeats[trial.search].settle(trial)

    def _next_round(self) -> list[Need]:
        """The searches' new trials are numbered in turn, so that a larger budget renumbers none."""
        counts = [len(repeat.trials) for repeat in self._repeats]
        needs = [need for rounds in self._rounds for need in next(rounds, [])]
        new = [
            (place, trial)
            for repeat, count in zip(self._repeats, counts, strict=True)
            for place, trial in enumerate(repeat.trials[count:])
        ]
        for _, trial in sorted(new, key=lambda placed: placed[0]):
            trial.number = len(self.trials)
            self.trials.append(trial)
        return needs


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
