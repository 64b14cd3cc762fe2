"""A search's next trials: the grid's points, or a sampler's proposals, which the plan records."""

from collections.abc import Mapping, Sequence
from itertools import product

from study.search import first_format, stratified
from study.search.needs import spec
from study.space import size
from study.space.domains import Domain, Range
from study.space.schema import Cell, Space
from study.store.plan import Plan
from study.store.searches import Proposed
from study.store.trials import Settings, Trial
from trimsgd.settings import Value
from trimsgd.spec import fingerprint

_FIRST_BATCH = 8
_BATCH = 4


def budget(space: Space, cell: Cell) -> int:
    """The most trials that a cell gets, over all its searches."""
    return size.repeats(space) * size.most_trials(space, cell)


def grid(domains: Mapping[str, Domain]) -> list[Settings]:
    """Every combination of the listed values."""
    choices = {name: domain for name, domain in domains.items() if isinstance(domain, tuple)}
    return [dict(zip(choices, point, strict=True)) for point in product(*choices.values())]


class Sampling:
    """The sampled trials of one search, batch by batch."""

    def __init__(self, plan: Plan, cell: Cell, search: int, domains: Mapping[str, Domain]) -> None:
        self._options = plan.space.search
        self._trials = size.proposed_trials(plan.space, cell)
        self._stream = fingerprint(self._options.seed, search)
        self._domains = {name: _in_order(domain) for name, domain in domains.items()}
        self._varied = {name: domain for name, domain in sorted(self._domains.items()) if _varies(domain)}
        self._first = {name: stratified.value_at(domain, 0) for name, domain in self._domains.items()}

        entries = plan.searches.proposed.setdefault(self._key(plan, cell), [])
        if not any(entry.domains == self._domains for entry in entries):
            stored = first_format.stored_points(plan, cell) if search == 0 else []
            entries.append(self._new_entry(entries, stored))
        self._entry = next(entry for entry in entries if entry.domains == self._domains)

    def next_batch(self, batches: Sequence[Sequence[tuple[Settings, float]]]) -> list[Settings]:
        """The trials to follow `batches`, which hold the earlier ones and their values; none at the end."""
        done, total = sum(map(len, batches)), self._trials + self._entry.extra
        if done >= total:
            return []
        count = _BATCH if batches else _FIRST_BATCH
        if self._options.sampler in ("random", "qmc") or not self._varied:
            count = total  # there is nothing to learn between batches
        recorded = self._entry.points
        if len(recorded) < done + count:
            if batches:
                from study.search.samplers import propose  # Optuna is slow to import

                points = propose(self._options.sampler, self._varied, batches, count, self._stream)
            else:
                points = self._draw(count, self._stream)
            recorded += points[len(recorded) - done :]
        return [self._first | point for point in recorded[done : min(done + count, total)]]

    def _draw(self, count: int, stream: str) -> list[Settings]:
        return stratified.draw(self._varied, count, stream, sobol=self._options.sampler == "qmc")

    def _key(self, plan: Plan, cell: Cell) -> str:
        """Leaves out the domains, `trials`, `seeds` and `race`, so that changing those keeps the trials."""
        run = spec(plan, Trial(cell, 0, self._first), "search", 0)
        of_domains = {"settings", "arguments", *self._domains}
        conditions = {name: value for name, value in run.items() if name not in of_domains}
        return fingerprint(cell, self._stream, self._options.sampler, plan.space.objective, conditions)

    def _new_entry(self, earlier: list[Proposed], stored: list[Settings]) -> Proposed:
        """After a widening: the trials that exist, then those of a fresh search that lie in the new part."""
        narrower = next((one for one in reversed(earlier) if _widens(self._domains, one.domains)), None)
        if narrower is None or stored:
            points = [{name: point[name] for name in self._varied} for point in stored]
            return Proposed(domains=self._domains, points=points)
        kept = narrower.points[: self._trials + narrower.extra]
        fresh = self._draw(self._trials, fingerprint(self._stream, len(earlier)))
        beyond = [
            point
            for point in fresh
            if not all(_holds(narrower.domains[name], value) for name, value in point.items())
        ]
        if (room := self._trials - len(kept)) > 0:
            beyond = beyond[:room]
        points = kept + beyond
        return Proposed(domains=self._domains, points=points, extra=max(0, len(points) - self._trials))


def _in_order(domain: Domain) -> Domain:
    """The order in which choices are written does not change the draws."""
    if isinstance(domain, Range):
        return domain
    return tuple(
        sorted(domain, key=lambda one: (one, "") if isinstance(one, int | float) else (0, repr(one)))
    )


def _varies(domain: Domain) -> bool:
    return isinstance(domain, Range) or len(domain) > 1


def _holds(domain: Domain, value: Value) -> bool:
    if isinstance(domain, Range):
        return isinstance(value, int | float) and domain.low <= value <= domain.high
    return value in domain


def _widens(new: Mapping[str, Domain], old: Mapping[str, Domain]) -> bool:
    """Whether the same settings vary in both, and the new domains hold all of the old."""
    if new.keys() != old.keys():
        return False
    for name, domain in old.items():
        wider = new[name]
        if isinstance(domain, Range):
            if not isinstance(wider, Range) or wider.integer != domain.integer:
                return False
            domain = (domain.low, domain.high)
        if _varies(wider) != _varies(domain) or not all(_holds(wider, value) for value in domain):
            return False
    return True
