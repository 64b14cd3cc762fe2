"""What a worker does, in whichever process it runs."""

import functools
import os
import time
from importlib import metadata

import joblib
import torch

from study.folders import cache_folder, data_folder
from study.run.tasks import Ended, OutOfMemory, Paused, Probe, Source, Spent, Task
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


def work(task: Task | Probe, device: str | None) -> Paused | Ended | Traits:
    """Carry out a task on the first of the devices that `device` stands for."""
    began, name = time.monotonic(), devices.resolve(device)[0]
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_folder() / "compiled"))
    devices.prepare(name)
    if isinstance(task, Probe):
        return probe(task.recipe, task.runs, _resident(task.source, name))
    try:
        training = Training(task.pack, _resident(task.source, name), task.checkpoint)
        ready = time.monotonic()

        def spent() -> Spent:
            return Spent(time.monotonic() - began, time.monotonic() - ready)

        while True:
            before = time.monotonic()
            training.advance()
            if training.done:
                return Ended(training.outcomes(), _provenance(name), spent())
            if 2 * time.monotonic() - before - began > task.seconds and (checkpoint := training.checkpoint()):
                return Paused(training.curves(), checkpoint, len(training.history), spent())
    except torch.OutOfMemoryError as error:
        raise OutOfMemory(str(error)) from None


@functools.lru_cache(maxsize=3)
def _resident(source: Source, device: str) -> Resident:
    return Resident.of(load(source), device)


@functools.cache
def _provenance(device: str) -> dict[str, str]:
    return {"device": devices.describe(device, 1).name, "torch": metadata.version("torch")}
