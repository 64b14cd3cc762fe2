"""A cell's next trials: the grid's points, or a sampler's proposals, which the plan records."""

import math
from itertools import product

from study.space.domains import Domain, Range
from study.space.schema import Cell, Space
from study.store.plan import Plan
from study.store.trials import Settings, fingerprint

_TPE_FIRST_BATCH = 8
_TPE_BATCH = 4


def budget(space: Space, cell: Cell) -> int:
    """How many trials a cell gets."""
    domains = space.domains(cell).values()
    return space.search.trials or math.prod(len(domain) for domain in domains if isinstance(domain, tuple))


def next_batch(plan: Plan, cell: Cell, history: list[tuple[Settings, float]]) -> list[Settings]:
    """The trials to follow `history`: all of the budget, except for TPE, which learns between batches."""
    space, done = plan.space, len(history)
    domains = space.domains(cell)
    if space.search.sampler == "grid":
        choices = {name: domain for name, domain in domains.items() if isinstance(domain, tuple)}
        return [dict(zip(choices, point, strict=True)) for point in product(*choices.values())]

    total = budget(space, cell)
    count = total if space.search.sampler != "tpe" else _TPE_BATCH if done else _TPE_FIRST_BATCH
    ordered = {name: _sorted(domains[name]) for name in sorted(domains)}
    recorded = plan.proposals.setdefault(_search_key(plan, cell, ordered), [])
    if len(recorded) < done + count:
        from study.search.samplers import propose  # Optuna is slow to import

        recorded += propose(space.search.sampler, ordered, history, count)[len(recorded) - done :]
    return [{name: point[name] for name in domains} for point in recorded[done : min(done + count, total)]]


def _sorted(domain: Domain) -> Domain:
    return domain if isinstance(domain, Range) else tuple(sorted(domain, key=repr))


def _search_key(plan: Plan, cell: Cell, domains: dict[str, Domain]) -> str:
    """Leaves out `trials`, `seeds` and `race`, so that changing them keeps the trials proposed so far."""
    space, rule = plan.space, plan.space.optimizers[cell.optimizer].rule
    return fingerprint(
        repr(domains),
        [plan.sources.get(name, name) for name in (cell.model, rule)],
        plan.checksums[cell.dataset][space.select_on],
        (space.search.sampler, space.epochs, space.batch_size, plan.precision),
    )
