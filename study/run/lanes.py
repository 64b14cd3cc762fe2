"""Cells whose runs can share packs go through their rounds in step."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from study.run import packing
from study.search.cell import CellSearch
from study.search.needs import Need
from study.store.plan import Plan


class Lane:
    """The cells of one data set, model and rule. A round ends when all their runs have, so its packs never
    depend on which finished first. Lanes do not wait for each other.

    `waiting` maps each run of the round that has not ended to the trials that need it.
    """

    def __init__(self, plan: Plan, searches: list[CellSearch]) -> None:
        self.plan, self.searches = plan, searches
        self.waiting: dict[str, list[Need]] = {}
        self.packs: Iterator[Sequence[Need]] = iter(())
        self._given_up: set[str] = set()

    def next_round(self) -> None:
        """Move on to the next round that has something to train, if there is one."""
        while not self.waiting:
            for search in self.searches:
                for need in search.missing():
                    if need.run.key not in self._given_up:
                        self.waiting.setdefault(need.run.key, []).append(need)
            if not self.waiting and not sum(search.advance() for search in self.searches):
                break
        whole_round = [need for search in self.searches for need in search.round]
        self.packs = packing.packs(self.plan, [needs[0] for needs in self.waiting.values()], whole_round)

    def likely_needs(self) -> list[Need]:
        """Runs that a race is likely to ask for later, each in a pack of its own; the likeliest first."""
        searches = [search for search in self.searches if not search.done]
        guesses = [guess for search in searches for guess in search.guesses()]
        return [
            need
            for _, field, need in sorted(guesses, key=lambda guess: guess.doubt)
            if need.run.key not in self.waiting
            and packing.trains_alone(self.plan, need, field * len(searches))
        ]

    def end(self, key: str, failed: bool = False) -> list[Need]:
        """Take a run off the round, and return those who waited for it. A failed run stalls their cells."""
        if failed:
            self._given_up.add(key)
        return self.waiting.pop(key)


def lanes(plan: Plan, searches: Sequence[CellSearch]) -> list[Lane]:
    """Sort the searches into lanes."""
    alike: dict[object, list[CellSearch]] = defaultdict(list)
    for search in searches:
        dataset, model, optimizer = search.cell
        alike[dataset, model, plan.space.optimizers[optimizer].rule].append(search)
    return [Lane(plan, members) for members in alike.values()]
