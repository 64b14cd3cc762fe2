"""A background thread that keeps one store in line, however the store behaves."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Protocol

from study.views.addresses import Address, redact
from study.views.process import ClientProcess, StoreError

Call = Callable[..., Any]
"""Calls a method of a store in `study.views.clients`, given its name and arguments."""

BUSY_SECONDS = 30.0
"""How long the end of a launch waits for a locked database, or for a server that makes no headway."""

_FILE_SECONDS = 600.0  # checking or upgrading a large file gives no sign of headway
_UNEXPLAINED_SECONDS = 30.0  # a longer wait at the end gets a message
_TRIES_AT_THE_END = 2


class View(Protocol):
    """Writes items to a store. Each method may raise, and everything is then tried again from `open`."""

    pause: float
    """Seconds between rounds of writing."""

    def open(self, call: Call) -> None:
        """Learn what the store holds."""

    def write(self, items: Iterable[Any]) -> None:
        """Bring the store in line with these items."""

    def finish(self) -> None:
        """Take note that every item has been written since `open`."""


class _OutOfTime(Exception):
    pass


class Follower:
    """Keeps the latest item under each key, and writes those that have changed in the order of arrival."""

    def __init__(
        self, address: Address, process: ClientProcess, view: View, warn: Callable[[str], None]
    ) -> None:
        self._address, self._process, self._view, self._warn = address, process, view, warn
        self._lock = threading.Lock()
        self._latest: dict[Hashable, object] = {}
        self._changed: OrderedDict[Hashable, None] = OrderedDict()
        self._ending = threading.Event()
        self._complete = self._unchecked = self._warned = False
        self._failures = 0
        self._stop_at = math.inf
        self._heard_at = self._wrote_at = time.monotonic()
        self._problem: str | None = "it does not answer"
        self._thread = threading.Thread(target=self._run, name=str(address), daemon=True)

    def start(self) -> None:
        """Open the store in the background."""
        self._thread.start()

    def put(self, key: Hashable, item: object) -> None:
        """Replace the item under `key`."""
        with self._lock:
            self._latest[key] = item
            self._changed[key] = None

    def finish(self) -> None:
        """Say that every item has been put."""
        self._complete, self._failures = True, 0
        self._heard_at = self._wrote_at = time.monotonic()
        self._ending.set()

    def wait(self) -> str | None:
        """Wait for as long as the store makes headway. Returns why it is not in line by then, if it isn't."""
        patience = _FILE_SECONDS if self._address.file else BUSY_SECONDS
        explain_at = time.monotonic() + _UNEXPLAINED_SECONDS
        while self._thread.is_alive() and time.monotonic() < self._heard_at + patience:
            if time.monotonic() > explain_at:
                explain_at = math.inf
                self._warn(f"Waiting for {self._address} to catch up. Ctrl-C loses no result.")
            self._thread.join(0.1)
        return self._problem and f"{self._address} is not up to date: {self._problem}."

    def stop(self, at: float) -> None:
        """Write what can be written until the monotonic time `at`, then leave nothing running."""
        self._stop_at = at
        self._ending.set()

    def join(self, until: float) -> None:
        """Wait for the thread to end, at most until that monotonic time."""
        self._thread.join(max(0, until - time.monotonic()))

    def _run(self) -> None:
        while True:
            try:
                self._follow()
                self._problem = None
                return
            except _OutOfTime:
                break
            except Exception as error:
                if not self._may_try_again(
                    error if isinstance(error, StoreError) else StoreError(repr(error))
                ):
                    return
        with suppress(StoreError):
            self._process.call(self._address.library, "close", (), self._hear)

    def _follow(self) -> None:
        self._open()
        self._unchecked = not self._ending.is_set()
        while not self._ending.is_set():
            self._view.write(self._changes())
            self._ending.wait(self._view.pause)
        self._view.write(self._changes())
        if self._complete:
            if self._unchecked:  # somebody may have deleted or renamed what was written
                self._open()
                self._view.write(self._changes())
            self._view.finish()
        self._call("close")

    def _open(self) -> None:
        self._call("connect", self._address)
        self._view.open(self._call)
        with self._lock:
            self._changed = OrderedDict.fromkeys(self._latest)

    def _changes(self) -> Iterator[object]:
        while self._changed:
            with self._lock:
                key, _ = self._changed.popitem(last=False)
                item = self._latest[key]
            yield item

    def _call(self, method: str, *arguments: object) -> Any:
        if time.monotonic() > self._stop_at:
            raise _OutOfTime
        result = self._process.call(self._address.library, method, arguments, self._hear)
        self._hear("")
        if method == "write" and result:
            self._wrote_at, self._failures, self._unchecked = time.monotonic(), 0, True
        return result

    def _hear(self, message: str) -> None:
        self._heard_at = time.monotonic()
        if message:
            self._warn(message)

    def _may_try_again(self, error: StoreError) -> bool:
        """Note the error, and wait before the next try if there is to be one."""
        self._problem = redact(str(error), self._address.url)
        self._failures += 1
        if self._ending.is_set():
            waiting_helps = error.busy and time.monotonic() < self._wrote_at + BUSY_SECONDS
            if error.unusable or not (waiting_helps or self._failures < _TRIES_AT_THE_END):
                return False
            time.sleep(0.2)
            return True
        if not self._warned and (error.unusable or (self._failures > 1 and not error.busy)):
            self._warned = True
            self._warn(f"{self._address} cannot be written for now; training goes on: {self._problem}")
        self._ending.wait(None if error.unusable else min(0.5 * self._failures, 30))
        return True
