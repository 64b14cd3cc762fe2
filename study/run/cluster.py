"""Workers of a Dask cluster that the user has started."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence, Set
from concurrent.futures import Future
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from study.run.orders import Probe, Source, Task
from study.store.provenance import code_fingerprint
from study.store.trials import fingerprint
from trimsgd.errors import Failure, InputError
from trimsgd.hardware import Hardware
from trimsgd.own.references import source_hash


@dataclass(frozen=True)
class Requirements:
    """What a worker must have: this package's code, the user's own by reference, and the data."""

    code: str
    own_code: dict[str, str]
    splits: Sequence[Source]

    def check(self, device: str | None) -> Hardware:
        """On a worker: its hardware, if it has all that."""
        if code_fingerprint() != self.code:
            raise InputError("it has another version of this package's code than the coordinator.")
        for reference, expected in self.own_code.items():
            if source_hash(reference) != expected:
                raise InputError(f"its {reference} differs from the coordinator's.")
        worker = import_module("study.run.worker")
        for split in self.splits:
            worker.load(split)
        return worker.hardware(worker.first_device(device))


class ClusterExecutor:
    """Each worker that joins is checked for our code and data, and only then given the resource that our
    tasks ask for. One unit of it also keeps a worker to one task at a time."""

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
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        self._device, self._required, self._warn = device, required, warn
        self._resource = f"study-{fingerprint(repr(required), device)[:12]}"
        self._tasks = self._client.get_executor(resources={self._resource: 1}, pure=False)
        self._verdicts: dict[tuple[str, str], Hardware | str] = {}  # by a worker's address and folder
        self._pinned: dict[Future[Any], Set[str]] = {}  # tasks that only some workers may take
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

    def submit(self, task: Task | Probe, avoid: Set[str] = frozenset()) -> "Future[Any]":
        self._check_connection()
        wanted = self._admitted().keys() - avoid if avoid else set()
        future = self._tasks.submit(_work, task, self._device, workers=wanted or None)
        if wanted:
            self._pinned[future] = wanted
        return future

    def close(self) -> None:
        self._closing.set()
        self._client.close()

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
                self._admit()
            except Exception as error:  # a worker may leave at any moment; the next look finds it gone
                logging.getLogger(__name__).debug("Could not look at the workers: %s", error)
            if self._closing.wait(1):
                return

    def _admit(self) -> None:
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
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
        self._verdicts = verdicts
        if verdicts:
            self._judged.set()
        for future, wanted in list(self._pinned.items()):
            if future.done() or not wanted & workers.keys():
                del self._pinned[future]
                future.cancel()  # else it would wait for ever; the coordinator tries it again


async def _examine(required: Requirements, device: str | None, resource: str, dask_worker: Any) -> Hardware:
    """Runs on a worker."""
    found = await asyncio.to_thread(required.check, device)
    if resource not in dask_worker.state.total_resources:
        await dask_worker.set_resources(**{resource: 1})
    return found


def _work(task: Task | Probe, device: str | None) -> Any:
    name = import_module("distributed").get_worker().address
    return import_module("study.run.worker").work(task, device, name)
