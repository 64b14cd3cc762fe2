"""Races through the real coordinator and ledger, on workers that are only a clock.

`python tests/race_clock.py [RACES]` prints the table in docs/search.md.
"""

import math
import random
import sys
import tempfile
from concurrent.futures import Future
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from unittest import mock

import synthetic
from study.run import coordinator
from study.run.events import Nobody
from study.run.news import Spent
from study.run.orders import Abandoned, Ended
from study.run.progress import Progress
from study.space.search import Search
from study.store.ledger import Ledger
from trimsgd.spec import Outcome

SECONDS = {1: 0.679, 4: 4 * 0.515}  # by a pack's size, in the ratio of `nn2`'s steps on a CPU
EPOCHS = 3
SEED_NOISE = 0.03


class Clock:
    """An `Executor`. `steepness` says how far apart the trials lie."""

    def __init__(self, workers, steepness, luck):
        self.now, self._workers, self._steepness, self._luck = 0.0, workers, steepness, luck
        self._queue, self._running = {}, {}
        self._jitter = random.Random(luck)

    def size(self):
        return self._workers

    def stalls(self):
        return []

    def submit(self, order, avoid, mailbox, sharers):
        future = Future()
        self._queue[future] = order.pack
        self._hand_out()
        return future

    def abandon(self, future):
        if future in self._running:
            end, pack = self._running[future]
            epoch = SECONDS[len(pack.runs)] / EPOCHS
            self._running[future] = self.now + (end - self.now) % epoch, None
        self._queue.pop(future, None)

    def wait(self, futures, **_):
        """Move on to the next answer."""
        while not any(future.done() for future in futures):
            future = min(self._running, key=lambda each: self._running[each][0])
            self.now, pack = self._running.pop(future)
            if pack:
                spent = Spent("clock", *[SECONDS[len(pack.runs)]] * 2)
                future.set_result(
                    Ended(list(map(self._outcome, pack.runs)), [None] * len(pack.runs), {}, spent)
                )
            else:
                future.set_exception(Abandoned())
            self._hand_out()

    def _hand_out(self):
        while self._queue and len(self._running) < self._workers:
            future = next(iter(self._queue))
            pack = self._queue.pop(future)
            self._running[future] = (
                self.now + SECONDS[len(pack.runs)] * self._jitter.uniform(0.98, 1.02),
                pack,
            )

    def _outcome(self, run):
        distance = math.log10(run["lr"] / 0.04) ** 2 + 50 * (run["noise"] - 0.06) ** 2
        luck = random.Random(f"{self._luck} {run.seed} {distance}").gauss(0, SEED_NOISE)
        return Outcome("finished", {}, {"mean_loss": 1 + self._steepness * distance + luck})


class Race(NamedTuple):
    seconds: float
    waiting: float  # the share of the workers' time that went into no run of the ledger
    trials: list
    packs: list


def race(root, workers, steepness, luck, select_on="test", guessing=True):
    """Of 24 trials with 10 seeds."""
    grid = synthetic.optimizer(lr=(0.005, 0.01, 0.05, 0.1), noise=(0, 0.025, 0.05, 0.075, 0.1, 0.15))
    space = synthetic.space({"sgd": grid}, seeds=10, search=Search(race=True), select_on=select_on)
    plan = synthetic.plan_of(space)
    plan.pack_sizes = {"nn2": 4}
    clock, progress = Clock(workers, steepness, luck), Progress(plan, lambda *_: None)
    leader = coordinator.Coordinator(root, plan, Ledger(root), clock, Nobody(), progress, None, print)
    if not guessing:
        leader._guess = lambda: None
    with mock.patch.object(coordinator, "wait", clock.wait):
        leader.run()
    files = sorted(root.glob("ledger/packs/*.jsonl"))
    used = sum(SECONDS[len(path.read_bytes().splitlines()) - 1] for path in files)
    (search,) = leader.searches.values()
    return Race(clock.now, 1 - used / workers / clock.now, search.trials, [path.name for path in files])


def _means(races, *arguments):
    found = []
    for luck in range(races):
        with tempfile.TemporaryDirectory() as folder:
            found.append(race(Path(folder), *arguments[:2], luck, *arguments[2:]))
    return fmean(each.seconds for each in found), fmean(each.waiting for each in found)


def main(races):
    print("| Workers | Best trials | `select_on` | Waiting without guesses | With | Time saved |")
    for workers in (2, 4):
        for label, steepness in (("apart", 2), ("close", 0.2)):
            for select_on in ("test", "validation"):
                before, after = (_means(races, workers, steepness, select_on, on) for on in (False, True))
                figures = f"{before[1]:.1%} | {after[1]:.1%} | {1 - after[0] / before[0]:.0%}"
                print(f"| {workers} | {label} | `{select_on}` | {figures} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)
