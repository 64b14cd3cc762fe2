"""What a worker sends while it trains a pack."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from trimsgd.spec import Curves


class Spent(NamedTuple):
    """A worker's seconds on an order so far: in all, and without loading and compiling."""

    worker: str
    busy: float
    working: float


class Reached(NamedTuple):
    """The pack has got through that many epochs."""

    epochs: int
    curves: list[Curves]
    spent: Spent


class Saved(NamedTuple):
    """The pack can go on from here, on any worker."""

    checkpoint: bytes


News = Reached | Saved


class Line(NamedTuple):
    """A worker's line to the coordinator, for one order. `send` is called from a thread of its own."""

    send: Callable[[News], None]
    is_abandoned: Callable[[], bool]


class Mailbox:
    """Passes news between threads. It keeps only the latest of each kind, so no sender waits."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: dict[type, News] = {}

    def put(self, news: News) -> None:
        """Replace any older news of that kind."""
        with self._lock:
            self._latest[type(news)] = news

    def take(self) -> list[News]:
        """Empty the box."""
        with self._lock:
            latest, self._latest = self._latest, {}
        return list(latest.values())
