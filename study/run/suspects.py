"""Telling a broken worker from a broken pack."""

from collections import Counter
from collections.abc import Callable, Set

_STRIKES = 3


class Suspects:
    """A worker gets a strike for a task that failed there and then succeeded elsewhere, and its own next
    success clears them all. So a pack that fails everywhere counts against no worker."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._strikes: Counter[str] = Counter()

    def set_aside(self) -> set[str]:
        """The workers that should get no more tasks."""
        return {worker for worker, strikes in self._strikes.items() if strikes >= _STRIKES}

    def succeeded(self, worker: str, failed_on: Set[str]) -> None:
        """A task has succeeded on `worker`, after failing on those."""
        del self._strikes[worker]
        for other in failed_on - {worker}:
            self._strikes[other] += 1
            if self._strikes[other] == _STRIKES:
                self._warn(f"Worker {other} is set aside: it keeps failing on packs that others can train.")
