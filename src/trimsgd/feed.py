"""What a pack trains on: data that stays on the device, and each epoch's draws and coefficients."""

import math
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from trimsgd import draws
from trimsgd.data import Split
from trimsgd.loss import noise_labels, trim_window
from trimsgd.rules import Named, Rule
from trimsgd.schedules import SCHEDULES, progress
from trimsgd.settings import Pack
from trimsgd.step import Epoch


@dataclass(frozen=True)
class Resident:
    """A split on its device."""

    train_x: Tensor
    train_y: Tensor
    held_x: Tensor
    held_y: Tensor
    classes: int

    @classmethod
    def of(cls, split: Split, device: str) -> "Resident":
        """Copy `split` to `device`."""
        train_x, train_y, held_x, held_y = (
            torch.tensor(array, device=device).contiguous()
            for array in (split.train_x, split.train_y, split.held_x, split.held_y)
        )
        return cls(train_x, train_y, held_x, held_y, split.classes)

    def sample(self, stream: np.random.Generator, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """One batch of at most `size` training examples: see `draws.Batches`."""
        drawn = draws.batches(stream, len(self.train_y), min(size, len(self.train_y)), self.classes)
        order, uniforms, substitutes = (torch.from_numpy(part[0]).to(self.train_y.device) for part in drawn)
        return order, uniforms, substitutes


class Feed:
    """Draws the epochs of one pack."""

    def __init__(self, pack: Pack, rule: Rule, data: Resident, weights: int) -> None:
        self.pack, self.rule, self.data = pack, rule, data
        self.device = data.train_x.device
        self.steps = len(data.train_y) // pack.recipe.batch_size
        seeds = [run.seed for run in pack.runs]
        self.sharing = math.gcd(*(len(list(alike)) for _, alike in groupby(seeds)))
        self.seeds = seeds[:: self.sharing]
        pools = [draws.normal_pool(seed, weights) if rule.normals else np.zeros(1) for seed in self.seeds]
        self.pool = self._tensor(pools).float()
        self.names = tuple(self._coefficients(0, torch.ones(self.steps, len(seeds))))

    def rates(self, epoch: int) -> tuple[list[float], list[float]]:
        """Each run's η and Q in that epoch."""
        theta = progress(epoch, self.pack.recipe.epochs)
        return (
            [run.lr * SCHEDULES[run.lr_schedule](theta) for run in self.pack.runs],
            [run.trim * SCHEDULES[run.trim_schedule](theta) for run in self.pack.runs],
        )

    def epoch(self, epoch: int) -> Epoch:
        """All that the steps of that epoch read."""
        size = self.pack.recipe.batch_size
        drawn = {
            seed: (
                *draws.batches(
                    draws.stream(seed, draws.Purpose.BATCHES, epoch),
                    len(self.data.train_y),
                    size,
                    self.data.classes,
                ),
                *draws.normal_windows(seed, epoch, self.steps),
            )
            for seed in set(self.seeds)
        }
        order, uniforms, substitutes, starts, signs = (
            self._tensor(part, axis=1) for part in zip(*(drawn[seed] for seed in self.seeds), strict=True)
        )
        noise = torch.tensor([float(run.noise) for run in self.pack.runs], device=self.device).view(
            -1, self.sharing, 1
        )
        true = self.data.train_y[order][:, :, None]
        labels = noise_labels(true, noise, uniforms[:, :, None], substitutes[:, :, None])
        coefficients = self._coefficients(epoch, signs.cpu().repeat_interleave(self.sharing, 1))
        return Epoch(
            examples=self.data.train_x,
            order=order,
            labels=labels.flatten(1, 2),
            wrong=(labels != true).flatten(1, 2),
            window=torch.stack([trim_window(trim, size) for trim in self.rates(epoch)[1]]).to(noise),
            coefficients=torch.stack(list(coefficients.values()), 1)[..., None, None].to(noise),
            pool=self.pool,
            starts=starts,
        )

    def _coefficients(self, epoch: int, signs: Tensor) -> Named:
        runs = self.pack.runs
        settings = {"lr": self.rates(epoch)[0]} | {
            name: [run.options.get(name, default) for run in runs]
            for name, default in self.rule.options.items()
        }
        h = {name: torch.tensor(values, dtype=torch.float64) for name, values in settings.items()}
        h["t"] = torch.arange(epoch * self.steps, (epoch + 1) * self.steps, dtype=torch.float64)[:, None]
        named = dict(self.rule.coefficients(h))
        if any(run.weight_decay for run in runs):
            named["weight_decay"] = torch.tensor([run.weight_decay for run in runs], dtype=torch.float64)
        if self.rule.normals:
            named["sign"] = signs
        return {name: values.expand(self.steps, len(runs)) for name, values in named.items()}

    def _tensor(self, arrays: "list[np.ndarray] | tuple[np.ndarray, ...]", axis: int = 0) -> Tensor:
        return torch.from_numpy(np.stack(arrays, axis)).to(self.device)
