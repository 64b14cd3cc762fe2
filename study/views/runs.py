"""An MLflow run as it should be."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from trimsgd.spec import fingerprint


@dataclass(frozen=True)
class TrackedRun:
    """One MLflow run. Writing it again under the same `id` brings it up to date, and doubles no metric.

    `id` is a hash of whatever identifies the run; MLflow's own id is another. `curves` maps a metric's name
    to its values by step, and `scores` holds single values; values that are not finite are left out.
    `started` and `ended` are Unix times. Each of the `artifacts` is copied under its file name.
    `description` is given to a run that has none. `version`, if any, changes whenever the rest does.
    A run that `only_grows` keeps parameters and metrics that are not listed here.
    """

    id: str
    name: str
    started: float
    ended: float | None = None
    status: Literal["RUNNING", "FINISHED", "FAILED", "KILLED"] = "FINISHED"
    params: Mapping[str, object] = field(default_factory=dict)
    tags: Mapping[str, object] = field(default_factory=dict)
    curves: Mapping[str, Mapping[int, float]] = field(default_factory=dict)
    scores: Mapping[str, float] = field(default_factory=dict)
    artifacts: tuple[Path, ...] = ()
    version: str = ""
    description: str = ""
    only_grows: bool = False


class StoredRun(NamedTuple):
    """What MLflow holds of a `TrackedRun`. `current` is false once an edit has taken it out of its study."""

    mlflow_id: str
    version: str
    current: bool = True


def training_run_id(cell: str, stage: str, ledger_key: str, repeat: int) -> str:
    """The id of a trial's run. `repeat` counts from 1 the cell's trials that ask for this very training."""
    return fingerprint(cell, stage, ledger_key, repeat)


def training_run_name(tags: Mapping[str, object]) -> str:
    """The name of a trial's run, unless a user gives it another."""
    seed = "final seed" if tags["stage"] == "final" else "seed"
    return f"{tags['cell']} #{tags['trial']} {seed} {tags['seed']}"
