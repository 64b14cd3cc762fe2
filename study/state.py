"""Where a study stands."""

from dataclasses import dataclass

from study.ledger import Ledger
from study.plan import Plan
from study.trials import Cell, Trial


@dataclass(frozen=True)
class StudyState:
    """Every cell's trials so far, in the space's order. A run that is not in `ledger` has yet to end.

    `unfinished` holds the cells with work left. A finished cell has no winner only if every trial diverged.
    """

    plan: Plan
    ledger: Ledger
    trials: dict[Cell, list[Trial]]
    unfinished: frozenset[Cell]
