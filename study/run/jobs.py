"""What the coordinator knows of an order on its way."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from study.run.checkpoints import Checkpoint
from study.run.lanes import Lane
from study.run.news import Mailbox, Spent
from study.search.needs import Need
from trimsgd.spec import Pack

_NOTHING = Spent("", 0.0, 0.0)


@dataclass(eq=False)
class Job:
    """A pack to train or, without a checkpoint, one run's curvature measures.

    `sharers` counts the jobs that may be on its device at once, itself included.
    """

    lane: Lane
    needs: Sequence[Need]
    pack: Pack
    checkpoint: Checkpoint | None
    sharers: int = 1
    started: float = field(default_factory=time.time)
    failures: int = 0
    failed_on: set[str] = field(default_factory=set)
    mailbox: Mailbox = field(default_factory=Mailbox)
    _counted: Spent = _NOTHING

    @property
    def cell(self) -> str:
        """As messages name it."""
        return "/".join(self.needs[0].trial.cell)

    def begin_attempt(self) -> None:
        """News of an earlier attempt no longer reach it."""
        self.mailbox, self._counted = Mailbox(), _NOTHING

    def stretch(self, spent: Spent) -> Spent:
        """What has been spent since this was last asked."""
        before, self._counted = self._counted, spent
        if before.worker != spent.worker:
            return spent
        return Spent(spent.worker, spent.busy - before.busy, spent.working - before.working)
