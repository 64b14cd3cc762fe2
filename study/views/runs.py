"""An MLflow run as it should be, and what a store must do to show it."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

Points = dict[tuple[str, int], float]
"""Metric values by name and step."""

VERSION = "study.version"
"""The tag that marks a run as ours, and says which `TrackedRun.version` it shows."""

EXPERIMENT_TAGS = {"study.view": "true", "mlflow.experimentKind": "custom_model_development"}
RETIRED = {"current": "false", "winner": "false", VERSION: "retired"}
"""The tags of a run that an edit has taken out of its study."""


@dataclass(frozen=True)
class TrackedRun:
    """One MLflow run. Writing it again under the same `id` replaces it, and never doubles a metric.

    `id` is 32 hexadecimal digits: a hash of whatever identifies the run. `curves`
    maps a metric's name to its values by step, and `scores` holds single values; values that are not finite
    are left out. `started` and `ended` are Unix times. Each of the `artifacts` is copied under its file name.
    `version` changes whenever the rest does; its part before a dot stands for the metrics.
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

    def points(self) -> Points:
        """Every metric value that can be charted."""
        series = {name: {0: score} for name, score in self.scores.items()} | dict(self.curves)
        return {
            (key, int(step)): float(value)
            for key, values in zip(map(_key, series), series.values(), strict=True)
            for step, value in values.items()
            if math.isfinite(value)
        }

    def missing(self, stored: Points) -> Points | None:
        """The points that `stored` lacks, or None if it holds any that are wrong and must go."""
        wanted = self.points()
        ahead = self.status == "RUNNING"  # a retried run passes through epochs that were already shown
        if any(wanted.get(at, value if ahead else None) != value for at, value in stored.items()):
            return None
        return {at: value for at, value in wanted.items() if at not in stored}


class RunStore(Protocol):
    """One experiment of an MLflow store."""

    def open(self) -> dict[str, str]:
        """Connect, end the runs that a dead launch left running, and return each run's version, if any."""

    def write(self, runs: Iterable[TrackedRun]) -> None:
        """Create or update each run."""

    def retire(self, ids: Iterable[str]) -> None:
        """Give these runs the `RETIRED` tags."""

    def lacks(self, run_id: str, artifact: Path) -> bool:
        """Whether the run's copy of this file is known to be gone."""

    def sound(self) -> bool:
        """False if the store has to be opened again before it can be trusted."""

    def close(self) -> None:
        """End the runs that are still running."""


def as_text(entries: Mapping[str, object]) -> dict[str, str]:
    """Parameters or tags within MLflow's limits."""
    return {_key(name): str(value)[:5000] for name, value in entries.items()}


def experiment_names(name: str) -> list[str]:
    """The experiment's name, then a second choice for when another tool has taken the first."""
    return [name, f"{name} (study)"]


def milliseconds(seconds: float | None) -> int | None:
    """A Unix time as MLflow keeps it."""
    return None if seconds is None else int(seconds * 1000)


def _key(name: str) -> str:
    return re.sub(r"[^\w\-. ]", "_", name)[:250]
