"""What a worker does, in whichever process it runs."""

import functools
import gc
import math
import os
import time
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from importlib import metadata
from typing import Any

import joblib
import torch

from study.run import data_loading
from study.run.courier import Courier
from study.run.news import Line, Spent
from study.run.orders import (
    Abandoned,
    Choose,
    Diagnose,
    Diagnosed,
    Ended,
    Estimate,
    Inspect,
    Order,
    OutOfMemory,
    Pace,
    Probe,
    SplitSource,
    Train,
    WorkerFailure,
)
from study.store.folders import cache_folder
from trimsgd import devices
from trimsgd.errors import InputError, Replan
from trimsgd.hardware import Hardware
from trimsgd.memory import is_out_of_memory
from trimsgd.plugins.loading import LOADER
from trimsgd.plugins.references import users_line
from trimsgd.spec import Form
from trimsgd.train import pulse, timing
from trimsgd.train.probe import probe
from trimsgd.train.probe.choice import choose
from trimsgd.train.resident import Resident
from trimsgd.train.training import Training
from trimsgd.train.weights import Weights

Stopwatch = Callable[[float], Spent]
"""From the monotonic time at which the real work began, what has been spent until now."""


def hardware(device: str | None) -> Hardware:
    """The devices of this machine that `device` stands for."""
    return devices.describe(device, joblib.cpu_count(only_physical_cores=True))


def first_device(device: str | None) -> str:
    """Where a worker trains that is given `device`."""
    return devices.first(device)


def work(order: Order, device: str | None, name: str, line: Line) -> Any:
    """Carry out an order as the worker `name`. Users' code is global, so a process takes one at a time.

    Only `InputError`, `Replan`, `Abandoned` and `WorkerFailure` are raised.
    """
    began = time.monotonic()

    def stopwatch(ready: float) -> Spent:
        now = time.monotonic()
        return Spent(name, now - began, now - ready)

    problem: Exception
    try:
        return _work(order, first_device(device), stopwatch, line)
    except (Exception, SystemExit) as error:
        problem = _for_coordinator(error, name)  # raised here, it would keep the pack's tensors alive
    finally:
        _free_gpu_memory()
        pulse.beat(math.inf)
    raise problem


def _for_coordinator(error: BaseException, name: str) -> Exception:
    match error:
        case InputError():
            return InputError(str(error))
        case Replan():
            return Replan(error.files, error.obstacle)
        case Abandoned():
            return Abandoned()
    last = traceback.extract_tb(error.__traceback__)[-1]
    where = users_line(error) or f" ({last.filename}, line {last.lineno})"
    kind = OutOfMemory if is_out_of_memory(error) else WorkerFailure
    return kind(f"{type(error).__name__}: {error}{where}", name)


def _free_gpu_memory() -> None:
    """The next order, or another process on the card, may need all that this one has held."""
    if torch.cuda.is_initialized():
        gc.collect()
        with suppress(RuntimeError):  # a spoilt context refuses, and the order has its own error to tell
            torch.cuda.empty_cache()


def _work(order: Order, device: str, stopwatch: Stopwatch, line: Line) -> object:
    pulse.beat(pulse.LONG)
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder() / "compiled"))
    os.environ.setdefault("NUMBA_CACHE_DIR", str(cache_folder() / "compiled" / "numba"))
    devices.prepare(device)
    match order:
        case Inspect():
            return data_loading.summarise(order.source, order.held_outs)
        case Probe(source=Form() as form):
            data = timing.made_up(form, max(run["batch_size"] for run in order.runs), device)
            return probe(order.runs, data, order.diagnose)
        case Probe(source=SplitSource() as source):
            return probe(order.runs, _resident(source, device), order.diagnose)
        case Choose():
            data = _resident(order.source, device)
            return choose(order.runs, data, order.traits, order.size, order.cost, order.steps)
        case Train():
            return _train(order, device, stopwatch, line)
        case Diagnose():
            return _diagnose(order, _resident(order.source, device), stopwatch)
        case Estimate():
            return Pace(*timing.seconds(order.pack, order.form, device, order.diagnose))
    raise TypeError(order)


def _train(order: Train, device: str, stopwatch: Stopwatch, line: Line) -> Ended:
    data = _resident(order.source, device)
    training = Training(order.pack, data, order.checkpoint, order.places)
    ready = time.monotonic()
    with closing(Courier(line.send, order.intervals)) as courier:
        while not training.done:
            if line.is_abandoned():
                raise Abandoned
            training.advance()
            if not training.done:
                courier.after_epoch(training, stopwatch(ready))
    files = [each.to_bytes(data.form) if each and order.keep_weights else None for each in training.weights]
    provenance = _provenance(device) | {"route": order.pack.traits.route}
    return Ended(training.outcomes, files, provenance, stopwatch(ready))


def _diagnose(order: Diagnose, data: Resident, stopwatch: Stopwatch) -> Diagnosed:
    from trimsgd.train.diagnostics import measure  # brings in SciPy

    ready = time.monotonic()
    try:
        measured = measure(order.run, Weights.from_bytes(order.weights)[0], data)
    except Exception as error:  # no eigensolver always converges, and the run's losses are worth keeping
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        return Diagnosed({}, f"{type(error).__name__}: {error}", stopwatch(ready))
    return Diagnosed(
        {name: value for name, value in measured.items() if math.isfinite(value)}, "", stopwatch(ready)
    )


@functools.lru_cache(maxsize=3)
def _resident(source: SplitSource, device: str) -> Resident:
    split = data_loading.load_split(source)
    if source.data.function:
        LOADER.forget()
    return Resident.of(split, device)


@functools.cache
def _provenance(device: str) -> dict[str, str]:
    return {"device": devices.describe(device, 1).name, "torch": metadata.version("torch")}
