"""One of a cell's independent searches, from its first trials to its winner's last run."""

import math
from collections.abc import Generator, Iterator
from statistics import fmean, stdev

from study.search import first_format, proposals, racing, refining, stratified
from study.search.needs import FIRST_FINAL_SEED, Guess, Need, spec
from study.space import size
from study.space.bounds import bounds
from study.space.domains import Domain, Range
from study.space.schema import Cell
from study.store.ledger import Ledger
from study.store.objective import objective
from study.store.plan import Plan
from study.store.trials import Settings, Stage, Trial, TrialRun
from trimsgd.settings import Number
from trimsgd.spec import fingerprint

Rounds = Iterator[list[Need]]

_COARSE_RATES = 2
"""Rates that are more than this factor apart are always split: such a step can hide a gain."""

_BRACKET = 4
"""The first search for a rate ends with steps of at most this factor."""


class Repeat:
    """The search `number` of a cell, which trains on `seeds`. Its trials get their numbers from the cell."""

    def __init__(self, plan: Plan, ledger: Ledger, cell: Cell, number: int, seeds: range) -> None:
        self._plan, self._ledger, self._cell = plan, ledger, cell
        self._space, self._number, self._seeds = plan.space, number, seeds
        self._first_seeds = 1 if plan.space.search.race else len(seeds)
        self._refines = size.refines(plan.space, cell)
        self._finishes_winner = self._refines or plan.space.select_on == "test"
        self.trials: list[Trial] = []
        self.spared = 0  # of the most runs that its race could take, those that it can no longer need
        self._racing: tuple[list[Trial], int] = [], 0  # in a round of a race, the field and its seeds

    def rounds(self) -> Rounds:
        """The runs that it waits for, round by round. The next is asked for once they are in the ledger."""
        domains = dict(self._space.domains(self._cell))
        if self._space.optimizers[self._cell.optimizer].find_lr:
            domains["lr"] = yield from self._find_rate(domains)
        yield from self._explore(domains)
        if self._space.search.race:
            yield from self._race()
        self._racing = [], 0
        if self._refines:
            yield from self._refine()
        if winner := self._leader():
            winner.winner = True
            stage: Stage = "final" if self._space.select_on == "validation" else "search"
            yield [Need(winner, run, reported=True) for run in self._runs(winner, stage, len(self._seeds))]

    def settle(self, trial: Trial) -> None:
        """End a trial as soon as its own runs decide how; a race's trials wait for the race."""
        if trial.state == "running" and all(run.key in self._ledger for run in trial.runs):
            mean = self._mean(trial)
            if mean == math.inf:
                trial.state, trial.value = "diverged", mean
            elif not self._space.search.race:
                trial.state, trial.value = "complete", mean

    def guesses(self) -> Iterator[Guess]:
        """What the race goes on to need if its field stays in the order that the last round has left."""
        field, had = self._racing
        known = max(had - 1, 1)
        scored = [trial for trial in field if all(run.key in self._ledger for run in trial.runs[:known])]
        healthy = [trial for trial in scored if trial.state == "running"]
        ranked = sorted(healthy, key=lambda trial: fmean(self._raced(trial, known)))
        outlook = racing.outlook(
            ranked, len(self.trials), had, len(self._seeds), finish_winner=self._finishes_winner
        )
        for trial, place, count, doubt in outlook:
            (run,) = self._new_runs(trial, "search", self._seeds[place : place + 1])
            yield Guess(doubt, count, Need(trial, run))
        if ranked and not self._finishes_winner:
            for run in self._new_runs(ranked[0], "final", self._seeds):
                yield Guess(math.inf, 1, Need(ranked[0], run, reported=True))

    def _find_rate(self, domains: dict[str, Domain]) -> Generator[list[Need], None, Domain]:
        """The rates around the best one, with the other settings at their first choice or their middle.

        It follows the loss whatever the objective, as other scores are flat where a rate is far too low.
        """
        others = {
            name: stratified.value_at(domain, 0.5) if isinstance(domain, Range) else domain[0]
            for name, domain in domains.items()
        }
        first = rates = refining.first_rates(self._plan.start_rate(self._cell))
        while batch := self._add_within_cap([others | {"lr": rate} for rate in rates]):
            yield from self._train(batch, self._first_seeds)
            tried = self._tried("lr")
            leader = min(self.trials, key=self._mean_loss)
            if leader.state == "diverged":
                best, rates = first[0], [refining.first_rates(min(tried))[-1]]
            else:
                best = float(leader.settings["lr"])
                rates = refining.past_edge(best, tried, Number(None)) or refining.between(
                    best, tried, _BRACKET
                )
        below, above = refining.neighbours(best, tried)
        low, high = below or best / _BRACKET, above or best * _BRACKET
        return (
            (low, best, high) if self._space.search.sampler == "grid" else Range(low=low, high=high, log=True)
        )

    def _explore(self, domains: dict[str, Domain]) -> Rounds:
        if self._space.search.sampler == "grid":
            points = proposals.grid(domains)
            if self.trials:  # the first combination has had its rates while they were being found
                first = self.trials[0].settings
                points = [point for point in points if point | {"lr": first["lr"]} != first]
            if batch := self._add(points):
                self._racing = self.trials, self._first_seeds
                yield from self._train(batch, self._first_seeds)
            return
        sampling = proposals.Sampling(self._plan, self._cell, self._number, domains)
        batches: list[list[tuple[Settings, float]]] = []
        while batch := self._add(sampling.next_batch(batches)):
            yield from self._train(batch, self._first_seeds)
            batches.append([(trial.settings, self._mean(trial)) for trial in batch])

    def _race(self) -> Rounds:
        """If all the leaders diverge on a later seed, the dropped trials race again."""
        field = [trial for trial in self.trials if self._raced(trial)[0] < math.inf]
        finalists: list[Trial] = []
        while field and not finalists:
            left = yield from self._heat(field)
            finalists = [trial for trial in left if trial.state == "running"]
            field = [trial for trial in self.trials if trial.state == "running"]
        finished = {trial.number for trial in finalists}
        for trial in self.trials:
            if trial.state == "running":
                trial.state = "complete" if trial.number in finished else "pruned"
                trial.value = self._mean(trial)

    def _heat(self, field: list[Trial]) -> Generator[list[Need], None, list[Trial]]:
        alike: dict[str, list[Trial]] = {}  # trials that train the very same runs count once
        for trial in field:
            alike.setdefault(trial.runs[0].key, []).append(trial)
        rounds = racing.race(
            list(alike),
            lambda key: self._raced(alike[key][0]),
            len(self.trials),
            len(self._seeds),
            finish_winner=self._finishes_winner,
            once=self._space.search.race == "once",
        )
        try:
            while True:
                keys, seeds = next(rounds)
                self._racing = [alike[key][0] for key in keys], seeds
                going_on = [trial for key in keys for trial in alike[key]]
                now = sum(max(seeds - len(trial.runs), 0) for trial in going_on)
                later = racing.most_runs_after(seeds, len(keys), len(self.trials), len(self._seeds))
                self._count_spared(now + later)
                yield from self._train(going_on, seeds)
        except StopIteration as end:
            self._count_spared(0)
            return [trial for key in end.value for trial in alike[key]]

    def _count_spared(self, to_come: int) -> None:
        proposed = size.proposed_trials(self._space, self._cell)
        most = racing.most_runs(proposed, len(self._seeds), self._space.search.race == "once")
        self.spared = max(most - sum(len(trial.runs) for trial in self.trials) - to_come, 0)

    def _refine(self) -> Rounds:
        """Step past the edges until the leader is inside, the rate's first, and then halve its steps."""
        axes = self._axes()
        yield from self._extend({"lr": axes["lr"]})
        yield from self._extend(axes)
        for name in axes:
            yield from self._halve(name)

    def _extend(self, axes: dict[str, Number]) -> Rounds:
        """The settings take turns, so that one that never stops gaining cannot use up the cap alone."""
        count = 0
        while count < len(self.trials):
            count = len(self.trials)
            for name, limits in axes.items():
                if leader := self._leader():
                    steps = refining.past_edge(float(leader.settings[name]), self._tried(name), limits)
                    yield from self._vary(leader, name, steps)

    def _halve(self, name: str) -> Rounds:
        """Split the steps around the leader while that gains more than seed noise, or rates are coarse."""
        wider_than = None
        while leader := self._leader():
            middles = refining.between(float(leader.settings[name]), self._tried(name), wider_than)
            batch = yield from self._vary(leader, name, middles)
            if not batch:
                return
            if self._mean(leader) - min(map(self._mean, batch)) > self._seed_noise(leader):
                wider_than = None
            elif name == "lr":
                wider_than = _COARSE_RATES
            else:
                return

    def _vary(
        self, leader: Trial, name: str, values: list[float]
    ) -> Generator[list[Need], None, list[Trial]]:
        """Train the leader's settings with other values for one, on all seeds, as far as the cap allows."""
        if batch := self._add_within_cap([leader.settings | {name: value} for value in values]):
            yield from self._train(batch, len(self._seeds))
        for trial in batch:
            if trial.state == "running":
                trial.state, trial.value = "complete", self._mean(trial)
        return batch

    def _axes(self) -> dict[str, Number]:
        """The settings to refine, the rate first. Whole numbers are sizes, and stay as listed."""
        names = ["lr", *self._space.varied(self._cell)] if self._space.search.refine else ["lr"]
        found = {name: bounds(self._space, self._cell, name) for name in names}
        return {name: limits for name, limits in found.items() if limits and not limits.integer}

    def _leader(self) -> Trial | None:
        """The best of the complete trials. The lower loss breaks a tie, and then the earlier trial."""
        complete = [trial for trial in self.trials if trial.state == "complete"]
        return min(complete, key=lambda trial: (trial.value, self._mean_loss(trial)), default=None)

    def _tried(self, name: str) -> list[float]:
        return [float(trial.settings[name]) for trial in self.trials]

    def _add(self, points: list[Settings], added: bool = False) -> list[Trial]:
        batch = [Trial(self._cell, -1, point, search=self._number, added=added) for point in points]
        self.trials += batch
        return batch

    def _add_within_cap(self, points: list[Settings]) -> list[Trial]:
        room = size.REFINE_CAP - sum(trial.added for trial in self.trials)
        return self._add(points[:room], added=True)

    def _train(self, trials: list[Trial], seeds: int) -> Rounds:
        yield [Need(trial, run) for trial in trials for run in self._runs(trial, "search", seeds)]
        for trial in trials:
            self.settle(trial)

    def _runs(self, trial: Trial, stage: Stage, count: int) -> list[TrialRun]:
        """The trial's runs of that stage on this search's first `count` seeds, added where it lacks them."""
        runs = [run for run in trial.runs if run.stage == stage]
        new = self._new_runs(trial, stage, self._seeds[len(runs) : count])
        trial.runs += new
        return (runs + new)[:count]

    def _new_runs(self, trial: Trial, stage: Stage, seeds: range) -> list[TrialRun]:
        offset = FIRST_FINAL_SEED if stage == "final" else 0
        common = spec(self._plan, trial, stage, 0)
        return [TrialRun(stage, offset + own, fingerprint(common | {"seed": offset + own})) for own in seeds]

    def _objectives(self, trial: Trial) -> list[float]:
        keys = [run.key for run in trial.runs if run.stage == "search"]
        return [objective(self._plan, self._ledger, self._cell.dataset, key) for key in keys]

    def _raced(self, trial: Trial, seeds: int | None = None) -> list[float]:
        about = (self._plan, self._ledger, self._cell.dataset)
        return [first_format.raced_objective(*about, run.key) for run in trial.runs[:seeds]]

    def _mean(self, trial: Trial) -> float:
        return fmean(self._objectives(trial))

    def _mean_loss(self, trial: Trial) -> float:
        if trial.state == "diverged":
            return math.inf
        return fmean(self._ledger.loss(run.key) for run in trial.runs if run.stage == "search")

    def _seed_noise(self, trial: Trial) -> float:
        """The standard error of the trial's value; 0 with one seed, which shows no noise."""
        objectives = self._objectives(trial)
        return stdev(objectives) / math.sqrt(len(objectives)) if len(objectives) > 1 else 0.0
