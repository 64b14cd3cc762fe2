"""What the search minimises."""

import math

from study.store.ledger import Ledger
from study.store.plan import Plan
from trimsgd.tasks.metrics import LOSS

BLOWN_UP = 10
"""A run has diverged if it ends with more than this many times the loss of an untrained model."""


def diverged(plan: Plan, ledger: Ledger, dataset: str, key: str) -> bool:
    """Whether a finished run ended with a loss that is not finite, or is far above an untrained model's."""
    loss, untrained = ledger.loss(key), plan.facts_of(dataset).untrained_loss
    return loss == math.inf or (untrained > 0 and loss > BLOWN_UP * untrained)


def objective(plan: Plan, ledger: Ledger, dataset: str, key: str) -> float:
    """A finished run's score in the objective, negated if higher is better; infinite if it diverged."""
    if diverged(plan, ledger, dataset, key):
        return math.inf
    metric = plan.objective_of(dataset)
    if metric == LOSS:
        return ledger.loss(key)
    score = ledger.scores(key).get(metric.name)
    return math.inf if score is None else metric.sign * score
