"""What keeps a study of the first format on the path that it took, so that it needs no new runs.

A sampled one had one search a cell, whose proposals are in `Plan.proposals`. A race kept blown-up trials.
"""

import math

from study.space import size
from study.space.domains import Range
from study.space.schema import Cell
from study.store.ledger import Ledger
from study.store.objective import objective
from study.store.plan import Plan
from study.store.trials import Settings
from trimsgd.spec import fingerprint


def stored_points(plan: Plan, cell: Cell) -> list[Settings]:
    """The trials of the cell's one stored search; none if it has none, or has been edited since."""
    space = plan.space
    if not plan.proposals or space.search.seed:
        return []
    domains = {
        name: domain if isinstance(domain, Range) else tuple(sorted(domain, key=repr))
        for name, domain in sorted(space.domains(cell).items())
    }
    key = fingerprint(
        repr(domains),
        [plan.sources.get(name, name) for name in (cell.model, space.optimizers[cell.optimizer].rule)],
        plan.checksums[cell.dataset][space.select_on],
        (space.search.sampler, space.epochs, space.batch_size, plan.precision),
    )
    return plan.proposals.get(key, [])


def raced_objective(plan: Plan, ledger: Ledger, dataset: str, key: str) -> float:
    """A run's objective as a race takes it. A blown-up run of the first format raced with its finite loss."""
    value = objective(plan, ledger, dataset, key)
    blown_up = value == math.inf and ledger.loss(key) < math.inf
    if blown_up and plan.space.objective == "loss" and ledger.read(key).outcome.steps is None:
        return ledger.loss(key)
    return value


def repeats(plan: Plan) -> int:
    """How many searches each cell gets. A study stored with one keeps one, until its space asks for more."""
    space = plan.space
    if space.search.repeats is None and any(stored_points(plan, cell) for cell in space.cells()):
        return 1
    return size.repeats(space)
