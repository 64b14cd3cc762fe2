"""What the coordinator tells whoever shows a study while it trains."""

from typing import Protocol

from study.store.trials import Trial, TrialRun
from trimsgd.spec import Curves


class Listener(Protocol):
    """No method may wait for long, or raise."""

    def trial(self, trial: Trial) -> None:
        """A trial is new or has changed. A cell's trials first come in the order of their numbers."""

    def progress(self, trial: Trial, run: TrialRun, curves: Curves) -> None:
        """A run in training has these curves so far."""

    def failed(self, trial: Trial, run: TrialRun, error: object) -> None:
        """This launch has given a run up."""


class Nobody:
    """A `Listener` that shows nothing."""

    def trial(self, trial: Trial) -> None: ...

    def progress(self, trial: Trial, run: TrialRun, curves: Curves) -> None: ...

    def failed(self, trial: Trial, run: TrialRun, error: object) -> None: ...
