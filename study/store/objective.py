"""What the search minimises."""

import math

from study.store.ledger import Ledger
from study.store.plan import Plan
from trimsgd.tasks.metrics import LOSS


def diverged(plan: Plan, ledger: Ledger, dataset: str, key: str) -> bool:
    """Whether a finished run has diverged."""
    return ledger.loss(key) == math.inf


def objective(plan: Plan, ledger: Ledger, dataset: str, key: str) -> float:
    """A finished run's score in the objective, negated if higher is better; infinite if it diverged."""
    if diverged(plan, ledger, dataset, key):
        return math.inf
    metric = plan.objective_of(dataset)
    if metric == LOSS:
        return ledger.loss(key)
    score = ledger.scores(key).get(metric.name)
    return math.inf if score is None else metric.sign * score
