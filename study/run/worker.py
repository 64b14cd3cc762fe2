"""What a worker does, in whichever process it runs."""

import functools
import os
import time
import traceback
from importlib import metadata

import joblib
import torch

from study.run.orders import Ended, OutOfMemory, Paused, Probe, Source, Spent, Task, TaskFailure
from study.store.folders import cache_folder, data_folder
from trimsgd import data, devices
from trimsgd.errors import InputError
from trimsgd.feed import Resident
from trimsgd.hardware import Hardware
from trimsgd.own.probe import probe
from trimsgd.settings import Traits
from trimsgd.training import Training


def hardware(device: str | None) -> Hardware:
    """The devices of this machine that `device` stands for."""
    return devices.describe(device, joblib.cpu_count(only_physical_cores=True))


def load(source: Source) -> "data.Split":
    """The split, if this machine's copy has the content that the study was planned with."""
    split = data.load(source.dataset, data_folder(source.folder)).split(source.held_out)
    if split.checksum != source.checksum:
        raise InputError(f"This worker's {source.dataset} differs from the data that the study began with.")
    return split


def first_device(device: str | None) -> str:
    """Where a worker trains that is given `device`."""
    return devices.resolve(device)[0]


def work(task: Task | Probe, device: str | None, name: str) -> Paused | Ended | Traits:
    """Carry out a task as the worker `name`. Only `InputError` and `TaskFailure` are raised."""
    try:
        return _work(task, first_device(device), name)
    except InputError as error:
        raise InputError(str(error)) from None
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        kind = OutOfMemory if isinstance(error, torch.OutOfMemoryError) else TaskFailure
        raise kind(f"{type(error).__name__}: {error} ({last.filename}, line {last.lineno})", name) from None


def _work(task: Task | Probe, device: str, name: str) -> Paused | Ended | Traits:
    began = time.monotonic()
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder() / "compiled"))
    devices.prepare(device)
    if isinstance(task, Probe):
        return probe(task.recipe, task.runs, _resident(task.source, device), task.diagnose)
    training = Training(task.pack, _resident(task.source, device), task.checkpoint)
    ready = time.monotonic()

    def spent() -> Spent:
        return Spent(name, time.monotonic() - began, time.monotonic() - ready)

    while True:
        before = time.monotonic()
        training.advance()
        if training.done:
            return Ended(training.outcomes(), _provenance(device), spent())
        if 2 * time.monotonic() - before - began > task.seconds and (checkpoint := training.checkpoint()):
            return Paused(training.curves(), checkpoint, len(training.history), spent())


@functools.lru_cache(maxsize=3)
def _resident(source: Source, device: str) -> Resident:
    return Resident.of(load(source), device)


@functools.cache
def _provenance(device: str) -> dict[str, str]:
    return {"device": devices.describe(device, 1).name, "torch": metadata.version("torch")}
