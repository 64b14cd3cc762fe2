"""Where a study stands."""

from dataclasses import dataclass

from study.space.schema import Cell
from study.store.ledger import Ledger
from study.store.plan import Plan
from study.store.trials import Trial


@dataclass(frozen=True)
class StudyState:
    """Every cell's trials so far, in the space's order. A run that is not in `ledger` has yet to end.

    `unfinished` holds the cells with work left. A finished cell has no winner only if every trial diverged.
    """

    plan: Plan
    ledger: Ledger
    trials: dict[Cell, list[Trial]]
    unfinished: frozenset[Cell]
