"""MLflow runs that belong to no study."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from study.views.feed import BUSY_SECONDS, describe, is_busy
from study.views.mlflow_file import MlflowFile
from study.views.runs import TrackedRun
from study.views.store_file import StoreFile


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

    A run with a known id is brought up to date, so call this again as curves grow. It takes milliseconds,
    imports no MLflow, creates or repairs the database as a launch does, and may run beside one.
    """
    file = StoreFile(root, "mlflow", warn)
    store = MlflowFile(file, experiment)
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            store.attach()
            store.write(runs)
            return True
        except Exception as error:
            if not is_busy(error) or time.monotonic() > deadline:
                warn(f"{file.path} could not be written: {describe(error)}")
                return False
        finally:
            file.close()
