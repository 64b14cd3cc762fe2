"""Workers of a Dask cluster that the user has started."""

import asyncio
import logging
import random
import runpy
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator, Sequence, Set
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from study.run.data_loading import load_split
from study.run.news import Line, Mailbox, News
from study.run.orders import Order, SplitSource, Stall
from study.store.provenance import code_fingerprint
from trimsgd.errors import Failure, InputError
from trimsgd.hardware import Hardware
from trimsgd.plugins.references import is_users
from trimsgd.plugins.sources import source_hash
from trimsgd.spec import Code, fingerprint
from trimsgd.train import pulse


@dataclass(frozen=True)
class Requirements:
    """What a worker must have: this package's code, the user's own by reference, and the data."""

    code: str
    own_code: Sequence[Code]
    splits: Sequence[SplitSource]

    def check(self, device: str | None) -> Hardware:
        """On a worker: its hardware, if it has all that."""
        if code_fingerprint() != self.code:
            raise InputError("it has another version of this package's code than the coordinator.")
        for code in self.own_code:
            if source_hash(code) != code.source:
                raise InputError(
                    f"its {code.reference} differs from the coordinator's, or else a file, a package or an "
                    "environment variable that this uses."
                )
        for split in self.splits:
            if not (split.data.function or split.data.task):  # users' code runs only within an order
                load_split(split)
        _leave_random_to_runs()
        worker = import_module("study.run.worker")
        return worker.hardware(worker.first_device(device))


def _leave_random_to_runs() -> None:
    """Dask's threads draw from Python's global generator, which a run has seeded. Give them another."""
    private = ModuleType("random")
    vars(private).update(runpy.run_module("random"))
    for name, module in list(sys.modules.items()):
        if name.startswith(("dask.", "distributed.", "tornado.")):
            for attribute, value in list(vars(module).items()):
                if value is random:
                    setattr(module, attribute, private)
                elif value is random.randint:
                    setattr(module, attribute, private.randint)


class ClusterExecutor:
    """Each worker that joins is checked for our code and data, and only then given the resource that our
    orders ask for. One unit of it also keeps a worker to one order at a time."""

    def __init__(
        self, address: str, device: str | None, required: Requirements, warn: Callable[[str], None]
    ) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError("--scheduler needs Dask: install this package with its `dask` extra.") from None
        try:
            self._client = distributed.Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
        self._logger = logging.getLogger("distributed")
        self._level = self._logger.level
        self._logger.setLevel(logging.CRITICAL)
        self._device, self._required, self._warn = device, required, warn
        self._resource = f"study-{fingerprint(repr(required), device)[:12]}"
        self._orders = self._client.get_executor(resources={self._resource: 1}, pure=False)
        self._verdicts: dict[tuple[str, str], Hardware | str] = {}  # by a worker's address and folder
        self._pinned: dict[Future[Any], Set[str]] = {}  # orders that only some workers may take or go on with
        self._stalls: list[Stall] = []
        self._futures: dict[str, Future[Any]] = {}  # the orders under way, by a ticket that a worker can name
        self._mailboxes: dict[str, Mailbox] = {}  # likewise
        self._judged, self._closing = threading.Event(), threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def hardware(self) -> Hardware:
        if not self._judged.wait(5):
            self._warn("Waiting for a worker to join the cluster.")
            self._judged.wait()
        admitted = list(self._admitted().values())
        if not admitted:
            reasons = "; ".join(dict.fromkeys(map(str, self._verdicts.values()))) or "the last one has left"
            raise InputError(f"No worker of the cluster can train this study: {reasons}")
        return replace(admitted[0], count=len(admitted))

    def size(self) -> int:
        self._check_connection()
        return max(1, len(self._admitted()))

    def sharers(self, megabytes: float) -> int:
        return 1  # the user has started the processes

    def submit(
        self, order: Order, avoid: Set[str] = frozenset(), mailbox: Mailbox | None = None, sharers: int = 1
    ) -> "Future[Any]":
        self._check_connection()
        wanted = self._admitted().keys() - avoid if avoid else set()
        ticket = uuid.uuid4().hex
        self._mailboxes[ticket] = mailbox or Mailbox()
        future = self._futures[ticket] = self._orders.submit(
            _work, order, self._device, ticket, workers=wanted or None
        )
        future.add_done_callback(lambda _: self._forget(ticket))
        if wanted:
            self._pinned[future] = wanted
        return future

    def abandon(self, future: "Future[Any]") -> None:
        future.cancel()

    def stalls(self) -> list[Stall]:
        return self._stalls

    def close(self) -> None:
        self._closing.set()
        with suppress(TimeoutError):
            self._client.close(timeout=3)
        self._logger.setLevel(self._level)

    def _forget(self, ticket: str) -> None:
        del self._futures[ticket], self._mailboxes[ticket]

    def _check_connection(self) -> None:
        while self._client.status == "connecting":  # until Dask's own time limit
            time.sleep(0.1)
        if self._client.status != "running":
            raise Failure("The Dask scheduler has gone. Nothing is lost: launch again to go on.")

    def _admitted(self) -> dict[str, Hardware]:
        return {
            address: found for (address, _), found in self._verdicts.items() if isinstance(found, Hardware)
        }

    def _watch(self) -> None:
        while self._client.status != "closed":
            try:
                workers = self._client.scheduler_info(n_workers=-1)["workers"]
                self._admit(workers)
                self._stalls = list(self._find_stalls(workers))
            except Exception as error:  # a worker may leave at any moment; the next look finds it gone
                logging.getLogger(__name__).debug("Could not look at the workers: %s", error)
            if self._closing.wait(1):
                return

    def _listen(self, name: tuple[str, str]) -> None:
        """Fetch one worker's news for as long as it is there. A silent worker thus holds up no other's."""
        address, _ = name
        while not self._closing.wait(1) and name in self._verdicts:
            try:
                found = self._client.run(_news, list(self._mailboxes), workers=[address])[address]
            except Exception as error:  # it may leave at any moment
                logging.getLogger(__name__).debug("Could not reach %s: %s", address, error)
                continue
            for ticket, news in found:
                with suppress(KeyError):  # the order has just ended
                    self._mailboxes[ticket].put(news)
                    # If this worker left, Dask would start the order again from where it first began.
                    self._pinned[self._futures[ticket]] = {address}

    def _find_stalls(self, workers: dict[str, Any]) -> Iterator[Stall]:
        for address in self._admitted().keys() & workers.keys():
            if workers[address]["status"] == "paused":
                yield Stall(
                    address,
                    None,
                    "Dask has paused it at its memory limit. Restart it with `--memory-limit 0`",
                )
                continue
            try:
                overdue = self._client.sync(self._ask_overdue, address, callback_timeout=pulse.PATIENCE)
            except TimeoutError:
                overdue = (None, "its process is stopped or does not respond")
            if overdue:
                stall = Stall(address, self._futures.get(overdue[0]), overdue[1])
                # A hung loop is at another line each time that it is asked.
                yield next((known for known in self._stalls if known[:2] == stall[:2]), stall)

    async def _ask_overdue(self, address: str) -> tuple[str | None, str] | None:
        return (await self._client.run(_overdue, workers=[address]))[address]

    def _admit(self, workers: dict[str, Any]) -> None:
        # A worker that is restarted at the same address gets a new folder.
        present = {address: (address, about["local_directory"]) for address, about in workers.items()}
        verdicts = {name: self._verdicts[name] for name in present.values() if name in self._verdicts}
        if new := [address for address, name in present.items() if name not in verdicts]:
            arguments = (self._required, self._device, self._resource)
            for address, verdict in self._client.run(
                _examine, *arguments, workers=new, on_error="return"
            ).items():
                if not isinstance(verdict, Hardware):
                    verdict = str(verdict)
                    self._warn(f"Worker {address} is refused: {verdict}")
                verdicts[present[address]] = verdict
            if any(isinstance(verdicts[present[address]], Hardware) for address in new):
                self._free_stranded_orders()
        self._verdicts = verdicts
        for address in self._admitted().keys() & new:
            threading.Thread(target=self._listen, args=[present[address]], daemon=True).start()
        if verdicts:
            self._judged.set()
        for future, wanted in list(self._pinned.items()):
            if future.done() or not wanted & workers.keys():
                del self._pinned[future]
                future.cancel()  # the coordinator tries it again, from its last checkpoint

    def _free_stranded_orders(self) -> None:
        """Dask places an order that no worker could take only when one joins, which is before that one
        has the resource. The coordinator sends a cancelled order again."""
        present = self._client.scheduler_info(n_workers=-1)["workers"]
        if not self._admitted().keys() & present.keys():
            for future in list(self._futures.values()):
                future.cancel()


async def _examine(required: Requirements, device: str | None, resource: str, dask_worker: Any) -> Hardware:
    """Runs on a worker."""
    found = await asyncio.to_thread(required.check, device)
    if resource not in dask_worker.state.total_resources:
        await dask_worker.set_resources(**{resource: 1})
    return found


class _UnderWay(NamedTuple):
    thread: int
    mailbox: Mailbox


_working: dict[str, _UnderWay] = {}  # on a worker: the order under way, by its ticket
_one_at_a_time = threading.Lock()  # on a worker: an earlier launch's order may still be ending its epoch


def _work(order: Order, device: str | None, ticket: str) -> Any:
    dask_worker = import_module("distributed").get_worker()
    task = dask_worker.state.tasks[dask_worker.get_current_task()]
    worker = import_module("study.run.worker")
    mailbox = Mailbox()
    line = Line(mailbox.put, lambda: task.state == "cancelled")  # as it also is once its client has gone
    with _one_at_a_time:
        pulse.beat(pulse.LONG)
        _working[ticket] = _UnderWay(threading.get_ident(), mailbox)
        try:
            return worker.work(order, device, dask_worker.address, line)
        finally:
            del _working[ticket]


def _news(tickets: list[str]) -> list[tuple[str, News]]:
    """On a worker: what is new of those orders."""
    asked = [(ticket, order) for ticket, order in list(_working.items()) if ticket in tickets]
    return [(ticket, news) for ticket, order in asked for news in order.mailbox.take()]


def _overdue() -> tuple[str, str] | None:
    """On a worker: the ticket of an order whose sign of life is overdue, and where it is."""
    for ticket, (thread, _) in list(_working.items()):
        if pulse.deadline[0] < time.time():
            stack = traceback.extract_stack(sys._current_frames()[thread])
            last = ([frame for frame in stack if is_users(frame.filename)] or stack)[-1]
            return ticket, f"it is at {last.filename}, line {last.lineno}"
    return None
