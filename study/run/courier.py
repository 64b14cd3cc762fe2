"""Sending a pack's curves and checkpoints from its worker, while it trains on."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from study.run.news import News, Reached, Saved, Spent
from study.run.orders import Intervals
from trimsgd.memory import is_out_of_memory
from trimsgd.train.training import Training


class Courier:
    """Training waits only for a copy of its state. A thread serialises and sends that, and while it does,
    nothing else falls due."""

    def __init__(self, send: Callable[[News], None], intervals: Intervals) -> None:
        self._send, self._intervals = send, intervals
        self._thread = ThreadPoolExecutor(1)
        self._sending: list[Future[None]] = []
        self._curves_sent = self._checkpoint_sent = time.monotonic()

    def after_epoch(self, training: Training, spent: Spent) -> None:
        """Send what is due."""
        if not all(each.done() for each in self._sending):
            return
        while self._sending:
            self._sending.pop().result()
        now = time.monotonic()
        if now - self._curves_sent >= self._intervals.curves:
            self._curves_sent = now
            reached = Reached(training.epoch, training.curves(), spent)
            self._sending.append(self._thread.submit(self._send, reached))
        if now - self._checkpoint_sent >= self._intervals.checkpoint and (content := _frozen(training)):
            self._checkpoint_sent = now
            self._sending.append(self._thread.submit(lambda: self._send(Saved(content()))))

    def close(self) -> None:
        """Wait for what is on its way, so that the order's answer comes last."""
        self._thread.shutdown()


def _frozen(training: Training) -> Callable[[], bytes] | None:
    """What gives the present checkpoint at any later time, if there can be one."""
    snapshot = training.snapshot()
    if snapshot is None:
        return None
    try:
        return snapshot.copy().to_bytes
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    content = snapshot.to_bytes()  # the device has no room for a copy
    return lambda: content
