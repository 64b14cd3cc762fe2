"""A background thread that keeps one store in line, however the store behaves."""

import sqlite3
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

from study.views.store_file import sqlite_code

Item = TypeVar("Item")
Shown = TypeVar("Shown", contravariant=True)

BUSY_SECONDS = 30.0
"""How long the end of a launch waits for a locked database, or for a store that does not answer."""

_FAILING_SECONDS = 1.0  # how long it goes on trying a store that answers with errors
_BATCH_SECONDS = 0.5  # the length of a transaction
_REST = 9  # while training, the thread rests this many times as long as it has worked
_LONGEST_REST = 10.0


class View(Protocol[Shown]):
    """Writes items to a store. Each method may raise, and everything is then tried again from `open`."""

    def open(self) -> None:
        """Connect, and learn what the store holds."""

    def write(self, items: Iterable[Shown]) -> None:
        """Bring the store in line with these items; those that it shows already cost next to nothing."""

    def finish(self, items: Iterable[Shown]) -> bool:
        """Take note that these are all the items. False if the store has to be opened and written again."""

    def close(self) -> None:
        """Leave nothing running."""


class _Stopped(Exception):
    pass


def is_busy(error: BaseException) -> bool:
    """Whether another process holds a lock on the database."""
    return sqlite_code(error) == sqlite3.SQLITE_BUSY


def describe(error: BaseException) -> str:
    """An error's cause on one line, without the statement that SQLAlchemy adds."""
    return " ".join(str(getattr(error, "orig", None) or error).split()) or type(error).__name__


class Feed(Generic[Item]):
    """Keeps the latest item under each key, and writes those that have changed in the order of their arrival.

    `connect` runs on the thread. It is given `pulse`, which the view calls between steps of its work.
    """

    def __init__(
        self, store: str, connect: Callable[[Callable[[], None]], View[Item]], warn: Callable[[str], None]
    ) -> None:
        self._store, self._connect, self._warn = store, connect, warn
        self._lock = threading.Lock()
        self._latest: dict[Hashable, Item] = {}
        self._changed: OrderedDict[Hashable, None] = OrderedDict()
        self._ending = threading.Event()
        self._complete = False
        self._stop_at = float("inf")
        self._pulsed = self._succeeded = time.monotonic()
        self._problem: str | None = "it does not answer"
        self._thread = threading.Thread(target=self._run, name=f"view of {store}", daemon=True)

    def start(self) -> None:
        """Open the store in the background."""
        self._thread.start()

    def put(self, key: Hashable, item: Item) -> None:
        """Replace the item under `key`."""
        with self._lock:
            self._latest[key] = item
            self._changed[key] = None

    def finish(self) -> None:
        """Say that every item has been put."""
        self._complete = True
        self._pulsed = self._succeeded = time.monotonic()
        self._ending.set()

    def wait(self) -> str | None:
        """Wait for as long as the store makes headway. Returns a message if it is not in line by then."""
        while self._thread.is_alive() and time.monotonic() < self._pulsed + BUSY_SECONDS:
            self._thread.join(0.1)
        return self._problem and (
            f"{self._store} is not up to date: {self._problem}. No result is lost: once that is mended, "
            "a launch catches it up."
        )

    def stop(self, at: float) -> None:
        """Write what can be written until the monotonic time `at`, then leave nothing running."""
        self._stop_at = at
        self._ending.set()

    def join(self, until: float) -> None:
        """Wait for the thread to end, at most until that monotonic time."""
        self._thread.join(max(0, until - time.monotonic()))

    def _pulse(self) -> None:
        self._pulsed = time.monotonic()
        if self._pulsed > self._stop_at:
            raise _Stopped

    def _run(self) -> None:
        view: View[Item] | None = None
        failures, warned = 0, False
        while time.monotonic() < self._stop_at:
            try:
                view = view or self._connect(self._pulse)
                view.open()
                with self._lock:
                    self._changed = OrderedDict.fromkeys(self._latest)
                if self._follow(view):
                    view.close()
                    self._problem = None
                    return
            except _Stopped:
                break
            except Exception as error:
                failures += 1
                self._problem = describe(error)
                if self._ending.is_set():
                    patience = BUSY_SECONDS if is_busy(error) else _FAILING_SECONDS
                    if time.monotonic() > self._succeeded + patience:
                        break
                    time.sleep(0.2)
                    continue
                if failures > 1 and not warned and not is_busy(error):
                    warned = True
                    self._warn(f"{self._store} cannot be written for now; training goes on: {self._problem}")
                self._ending.wait(min(0.5 * failures, 30))
        if view:
            with suppress(Exception):
                view.close()

    def _follow(self, view: View[Item]) -> bool:
        """Write changes until the end. False if the store turns out to need opening again."""
        while True:
            ending, began = self._ending.is_set(), time.thread_time()
            while self._changed:
                view.write(self._batch())
                self._succeeded = time.monotonic()
            if ending:
                return not self._complete or view.finish(self._latest.values())
            self._ending.wait(min(0.5 + _REST * (time.thread_time() - began), _LONGEST_REST))

    def _batch(self) -> Iterator[Item]:
        until = time.monotonic() + _BATCH_SECONDS
        while self._changed and time.monotonic() < until:
            self._pulse()
            with self._lock:
                item = self._latest[self._changed.popitem(last=False)[0]]
            yield item
