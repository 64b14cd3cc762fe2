"""MLflow runs that belong to no study."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from study.views.addresses import Address
from study.views.follower import Call, Follower
from study.views.process import ClientProcess
from study.views.runs import TrackedRun


def log_runs(
    root: Path, experiment: str, runs: Sequence[TrackedRun], warn: Callable[[str], None] = print
) -> bool:
    """Write `runs` to an experiment of `root/mlflow.db`, and say whether that worked; `warn` is told why not.

        run = TrackedRun(
            id=fingerprint("noise-toy", settings, "sgd"), name="sgd", started=began, ended=time.time(),
            params=settings, curves={"loss": {0: 2.3, 100: 0.4}}, scores={"success_rate": 0.3},
            artifacts=(folder / "report.html",),
        )
        log_runs(root, "noise-toy", [run])

    A run with a known id is brought up to date. This creates or repairs the database as a launch does, and
    may run beside one. Each call starts MLflow's client anew, so use a `RunLog` while curves grow.
    """
    log = RunLog(root, experiment, warn)
    log.write(runs)
    return log.close()


class RunLog:
    """Writes runs as `log_runs` does, but in the background until it is closed."""

    def __init__(self, root: Path, experiment: str, warn: Callable[[str], None] = print) -> None:
        self._warn, self._process = warn, ClientProcess()
        self._follower = Follower(Address("mlflow", root.resolve()), self._process, _View(experiment), warn)
        self._follower.start()

    def write(self, runs: Sequence[TrackedRun]) -> None:
        """Create or update each run, without waiting."""
        for run in runs:
            self._follower.put(run.id, replace(run, artifacts=tuple(map(Path.absolute, run.artifacts))))

    def close(self) -> bool:
        """Wait until every run is written, and say whether that worked."""
        try:
            self._follower.finish()
            problem = self._follower.wait()
        finally:
            self._process.stop()
        if problem:
            self._warn(problem)
        return not problem


class _View:
    pause = 1.0

    def __init__(self, experiment: str) -> None:
        self._experiment = experiment

    def open(self, call: Call) -> None:
        self._call = call
        call("open", self._experiment)

    def write(self, items: Iterable[TrackedRun]) -> None:
        for run in items:
            self._call("write", [run])

    def finish(self) -> None:
        pass
