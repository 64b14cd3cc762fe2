"""Fashion-MNIST with some random labels: GD finds a sharp minimum, and each dynamics goes on from it.

The work is cut into legs of `save_every` steps. A leg, like a measurement, depends only on the saved
parameters before it and on its own random stream, so resuming and extending change no result.
"""

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from study.noise import convnet
from study.noise.options import Fashion
from study.noise.seeding import stream
from study.store.files import read_archive, replacing
from trimsgd.curvature import Eigenpairs, alignment, sharpness
from trimsgd.data import Dataset
from trimsgd.dynamics import Dynamics, NetworkPoint
from trimsgd.errors import InputError

VERSION = 1
"""Part of the checkpoints' key. Raise it when equal settings would give another result."""

START = "start"
"""The name of the shared first phase, GD up to `gd_steps`."""

_NOT_IN_KEY = {"dynamics", "steps", "measure_every", "draws", "probes", "eigenvalues"}


class Lab:
    """The experiment on one device, with its checkpoints in a folder under `checkpoints`."""

    def __init__(self, settings: Fashion, data: Dataset, checkpoints: Path, device: str) -> None:
        count = settings.clean + settings.corrupt
        if count > len(data.train_x):
            raise InputError(
                f"clean + corrupt is {count:,}, but there are {len(data.train_x):,} training images."
            )
        self.settings, self.device = settings, device
        generator = stream("cpu", settings.seed, "labels")
        random = torch.randint(convnet.CLASSES, (settings.corrupt,), generator=generator)
        labels = torch.cat([torch.tensor(data.train_y[: settings.clean]), random])
        images, self.test_images = (
            torch.tensor(pixels[:, 0], device=device) / 127.5 - 1
            for pixels in (data.train_x[:count], data.test_x)
        )
        self.test_labels = torch.tensor(data.test_y, device=device)
        params = [tensor.to(device) for tensor in convnet.initial(stream("cpu", settings.seed, "weights"))]
        self.landscape = convnet.landscape(params, images, labels)

        deciding = {name: value for name, value in vars(settings).items() if name not in _NOT_IN_KEY}
        key = hashlib.sha256(f"{VERSION} {json.dumps(deciding, separators=(',', ':'))}".encode())
        for array in (data.train_x[:count], labels.numpy(), data.test_x, data.test_y):
            key.update(array.tobytes())
        self.folder = checkpoints / key.hexdigest()[:16]

    def _saved(self, name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, np.ndarray]:
        path = self.folder / f"{name}.npz"
        if not read_archive(path):
            arrays = compute()
            with replacing(path) as file:
                np.savez(file, **arrays)
        with np.load(path) as saved:
            return dict(saved)

    def _stream(self, *purpose: str | int) -> torch.Generator:
        return stream(self.device, self.settings.seed, *purpose)

    def _leg(self, name: str, theta: Tensor, begin: int, end: int) -> dict[str, Any]:
        settings, generator = self.settings, self._stream("leg", name, begin)
        dynamics = Dynamics("gd", settings.gd_lr)
        if name != START:
            dynamics = Dynamics(name, settings.lr, settings.rank, settings.sigma)
        kept: dict[tuple[int, bool], Eigenpairs] = {}
        for step in range(end - begin):
            if step % settings.refresh == 0:
                kept.clear()
            point = NetworkPoint(self.landscape, theta, settings.batch_size, generator, kept)
            theta = dynamics.step(point, generator)
        loss, params = float(self.landscape.value(theta)), self.landscape.unflatten(theta)
        guesses = torch.cat([convnet.logits(params, x).argmax(1) for x in self.test_images.split(200)])
        accuracy = float((guesses == self.test_labels).double().mean()) if math.isfinite(loss) else math.nan
        return {"theta": theta.cpu().numpy(), "train_loss": loss, "test_accuracy": accuracy}

    def _measure(self, name: str, theta: Tensor, step: int) -> dict[str, float]:
        settings, generator = (
            self.settings,
            self._stream("measure", step),
        )  # the same draws for every dynamics
        columns = sharpness(self.landscape, theta, generator, draws=settings.draws).named("sharpness")
        if name in (START, "sgd"):
            covariance = NetworkPoint(self.landscape, theta, settings.batch_size, generator).covariance
            hessian = self.landscape.hessian(theta)
            columns |= alignment(hessian, covariance, generator, probes=settings.probes).columns()
        return columns

    def legs(self) -> list[tuple[str, int, int]]:
        """(dynamics, first step, last step) in the order of work: the dynamics advance side by side."""
        every, branch, end = self.settings.save_every, self.settings.gd_steps, self.settings.steps
        stops = sorted({*range(0, end, every), branch, end})
        chosen = self.settings.dynamics
        return [(name, a, b) for a, b in pairwise(stops) for name in ((START,) if b <= branch else chosen)]

    def rows(self) -> Iterator[dict[str, Any]]:
        """Do each leg that is not saved yet, and yield a row for every leg."""
        settings, thetas = self.settings, {START: self.landscape.theta}
        for name, begin, end in self.legs():
            theta = thetas.get(name, thetas[START])
            found = self._saved(f"{name}-{end}", partial(self._leg, name, theta, begin, end))
            theta = thetas[name] = torch.from_numpy(found.pop("theta")).to(self.device)
            if end % settings.measure_every == 0 or end in (settings.gd_steps, settings.steps):
                file = f"{name}-{end}-measures-{settings.draws}-{settings.probes}"
                found |= self._saved(file, partial(self._measure, name, theta, end))
            yield {"dynamics": name, "step": end} | {key: float(value) for key, value in found.items()}

    def spectrum(self) -> np.ndarray:
        """The top eigenvalues where GD ended, once `rows` has come that far."""
        count = self.settings.eigenvalues

        def compute() -> dict[str, Any]:
            with np.load(self.folder / f"{START}-{self.settings.gd_steps}.npz") as saved:
                hessian = self.landscape.hessian(torch.from_numpy(saved["theta"]).to(self.device))
            return {"values": hessian.eigenpairs(count, self._stream("spectrum")).values.cpu().numpy()}

        return self._saved(f"spectrum-{count}", compute)["values"]
