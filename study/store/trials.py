"""Cells, trials and runs, as the search hands them to the views and the report."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from study.space.schema import Cell
from trimsgd.settings import Value

Stage = Literal["search", "final"]
Settings = dict[str, Value]


class TrialRun(NamedTuple):
    """One seed of a trial. Trials that ask for the very same training share a ledger `key`."""

    stage: Stage
    seed: int
    key: str


@dataclass
class Trial:
    """One configuration of a cell, with the runs asked of it so far.

    A cell's trials are numbered from 0 in the order proposed. `value` is the mean objective over the trial's
    search runs: None while it is `running`, infinite if it `diverged`, which one diverged seed is enough for.
    Racing ends a trial as `pruned`. Under `select_on: validation` the `winner` goes on to gain `final` runs.
    `search` numbers the cell's independent searches, each of which has a winner. A trial is `added` if it
    came from finding a rate or from refining, so that its settings may lie outside the space's domains.
    """

    cell: Cell
    number: int
    settings: Settings
    runs: list[TrialRun] = field(default_factory=list)
    state: Literal["running", "complete", "pruned", "diverged"] = "running"
    value: float | None = None
    winner: bool = False
    search: int = 0
    added: bool = False
