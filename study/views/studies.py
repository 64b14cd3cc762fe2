"""An Optuna study as it should be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from study.space.domains import Domain
from study.store.trials import Settings, TrialRun


@dataclass(frozen=True)
class TrackedTrial:
    """One Optuna trial. Times are Unix times."""

    state: Literal["RUNNING", "COMPLETE", "FAIL"]
    value: float | None
    params: Settings
    curve: Sequence[float]
    attrs: Mapping[str, object]
    started: float
    ended: float


@dataclass(frozen=True)
class TrackedStudy:
    """One cell's Optuna study. `labels` are the user attributes by which it is found under any name.

    `axes` has a domain for each parameter. `declared` (the space's domains) and `first_run` are what
    identifies the study in a store of release 0.1.
    """

    name: str
    labels: Mapping[str, str]
    fixed: Settings
    metric: str
    direction: Literal["minimize", "maximize"]
    axes: Mapping[str, Domain]
    trials: Sequence[TrackedTrial]
    declared: Mapping[str, Domain]
    first_run: TrialRun
