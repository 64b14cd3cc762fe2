"""A study's state, from its recorded plan and the ledger alone."""

from collections.abc import Sequence
from pathlib import Path

from study.search.cell import CellSearch, replay
from study.store.ledger import Ledger
from study.store.plan import Plan, read_plan, study_names
from study.store.state import StudyState
from trimsgd.errors import InputError


def load_state(root: Path, name: str | None, ledger: Ledger | None = None) -> StudyState:
    """Where the study `name` stands; by default, the one launched last. It writes nothing."""
    ledger = ledger or Ledger(root)
    names = study_names(root)
    if not names:
        raise InputError(f"{root} holds no study. Launch one first, or give --root.")
    plan = read_plan(root, name or names[-1])
    if plan is None:
        raise InputError(f"{root} holds no study called {name!r}. It holds: {', '.join(names)}.")
    return state_of(plan, ledger, replay(plan, ledger, plan.space.cells()))


def state_of(plan: Plan, ledger: Ledger, searches: Sequence[CellSearch]) -> StudyState:
    """The state that these searches have reached."""
    trials = {search.cell: search.trials for search in searches}
    return StudyState(plan, ledger, trials, frozenset(s.cell for s in searches if not s.done))
