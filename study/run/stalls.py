"""Saying what has stalled, once for each stall."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import Any

from study.run.orders import Executor


class StallWatch:
    """A stalled worker is left alone, as a debugger or a very slow step looks just the same."""

    def __init__(self, executor: Executor, warn: Callable[[str], None]) -> None:
        self._executor, self._warn = executor, warn
        self._stalled: set[tuple[str, str]] = set()

    def check(self, labels: "Mapping[Future[Any], str]") -> int:
        """How many workers have stalled. `labels` say what each order under way is for."""
        stalls = self._executor.stalls()
        for worker, future, state in stalls:
            if (worker, state) not in self._stalled:
                what = f" on {labels[future]}" if future and future in labels else ""
                self._warn(
                    f"Worker {worker} has stalled{what}: {state}. Ctrl-C ends the launch, and loses nothing."
                )
        self._stalled = {(stall.worker, stall.state) for stall in stalls}
        return len(stalls)

    def wait_for(self, future: "Future[Any]", labels: "Mapping[Future[Any], str]") -> Any:
        """The future's result, with a message about whatever stalls meanwhile."""
        while not wait([future], timeout=1).done:
            self.check(labels)
        return future.result()
