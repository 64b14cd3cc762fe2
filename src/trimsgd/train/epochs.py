"""Each epoch's batches, labels and schedules, drawn ahead and alike for every route."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trimsgd import draws
from trimsgd.data import augment
from trimsgd.loss import noise_labels, trim_window
from trimsgd.rules import schedules
from trimsgd.spec import Run
from trimsgd.train.pieces import function_or_word
from trimsgd.train.resident import Resident, inputs


class Epoch(NamedTuple):
    """What the steps of one epoch read, on the device. G groups of neighbouring runs each share a seed.

    `extras` has an entry for each of these that some run of the pack uses:

    moves       [steps, G, B, 3], see `augment.draw`
    mix         [steps, G], mixup's λ
    smoothing   [R], like `clip`, which is infinite for a run without
    average     [steps, R], how far the average of the weights moves towards them
    """

    order: Tensor  # [steps, G, B]
    targets: Tensor  # [steps, R, B, ...], noised
    wrong: Tensor  # [steps, R, B], where noise or corruption has changed a label
    window: Tensor  # [R, B], see `trim_window`
    extras: dict[str, Tensor]


class Epochs:
    """Draws the epochs of one pack."""

    def __init__(self, runs: Sequence[Run], data: Resident) -> None:
        self.runs, self.data = runs, data
        self.batch_size: int = runs[0]["batch_size"]
        self.steps = len(data.train_y) // self.batch_size
        seeds = [run.seed for run in runs]
        self.sharing = math.gcd(*(len(list(alike)) for _, alike in groupby(seeds)))
        self.seeds = seeds[:: self.sharing]

    def factors(self, epoch: int) -> Tensor:
        """[steps, R] in float64, on the host: what each run's schedule multiplies its η by."""
        by_schedule = {(run["lr_schedule"], run["warmup"]): run for run in self.runs}
        factors = {
            key: schedules.rate_factors(
                function_or_word(run, "lr_schedule"), run["warmup"], epoch, run.epochs, self.steps
            )
            for key, run in by_schedule.items()
        }
        return torch.from_numpy(
            np.stack([factors[run["lr_schedule"], run["warmup"]] for run in self.runs], 1)
        )

    def trims(self, epoch: int) -> list[float]:
        """Each run's Q."""
        return [trim_at(run, epoch) for run in self.runs]

    def draw(self, epoch: int) -> Epoch:
        """All that the steps of that epoch read."""
        data = self.data
        labels = tuple(data.train_y.shape[1:])
        drawn = {
            seed: draws.batches(
                draws.stream(seed, draws.Purpose.BATCHES, epoch),
                len(data.train_y),
                self.batch_size,
                data.classes,
                labels,
            )
            for seed in set(self.seeds)
        }
        order, uniforms, substitutes = map(
            self._stacked, zip(*(drawn[seed] for seed in self.seeds), strict=True)
        )
        given = data.train_y[order][:, :, None]
        true = given if data.true_y is None else data.true_y[order][:, :, None]
        noise = self._by_run("noise").view(-1, self.sharing, 1, *[1] * len(labels))
        targets = noise_labels(given, noise, uniforms[:, :, None], substitutes[:, :, None].to(given.dtype))
        wrong = (targets != true).reshape(*targets.shape[:4], -1).any(-1)
        windows = [
            trim_window(trim, self.batch_size, run["trim_side"])
            for run, trim in zip(self.runs, self.trims(epoch), strict=True)
        ]
        return Epoch(
            order,
            targets.flatten(1, 2),
            wrong.flatten(1, 2),
            torch.stack(windows).to(noise),
            self._extras(epoch),
        )

    def _extras(self, epoch: int) -> dict[str, Tensor]:
        first, extras = self.runs[0], {}
        if first["augment"] in augment.KINDS:
            shape, reach = (self.steps, self.batch_size), augment.margin(*self.data.train_x.shape[2:])
            streams = (draws.stream(seed, draws.Purpose.AUGMENT, epoch) for seed in self.seeds)
            extras["moves"] = self._stacked(
                [augment.draw(each, first["augment"], shape, reach) for each in streams]
            )
        if alpha := first["mixup"]:
            streams = (draws.stream(seed, draws.Purpose.MIXUP, epoch) for seed in self.seeds)
            extras["mix"] = self._stacked([each.beta(alpha, alpha, self.steps) for each in streams]).float()
        if any(run["label_smoothing"] for run in self.runs):
            extras["smoothing"] = self._by_run("label_smoothing")
        if any(run["clip"] for run in self.runs):
            extras["clip"] = self._by_run("clip").where(self._by_run("clip") > 0, math.inf)
        if any(run["ema"] for run in self.runs):
            shares = torch.tensor([1 - run["ema"] for run in self.runs], device=self.data.device)
            extras["average"] = shares.float().repeat(self.steps, 1)
            if epoch == 0:
                extras["average"][0] = 1  # the average starts at the weights after the first step
        return extras

    def _by_run(self, setting: str) -> Tensor:
        return torch.tensor([float(run[setting]) for run in self.runs], device=self.data.device)

    def _stacked(self, arrays: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(arrays, 1)).to(self.data.device)


def trim_at(run: Run, epoch: int) -> float:
    """The run's Q in that epoch."""
    return run["trim"] * schedules.TRIM[run["trim_schedule"]](schedules.progress(epoch, run.epochs))


def batch(examples: Tensor, order: Tensor, moves: Tensor | None, precision: torch.dtype) -> Tensor:
    """The inputs [G, B, ...] of the examples numbered `order` [G, B], cropped and mirrored by `moves`."""
    x = examples.index_select(0, order.flatten())
    if moves is not None:
        x = augment.augmented(x, moves.flatten(0, 1))
    return inputs(x, precision).unflatten(0, order.shape)


def partners(values: Tensor, axis: int) -> Tensor:
    """Mixup blends each example with the one before it in the batch, whose order is random."""
    return values.roll(1, axis)


def mixed(x: Tensor, share: Tensor) -> Tensor:
    """Inputs [G, B, ...] blended with their partners, with the `share` [G] of their own."""
    share = share.view(-1, *[1] * (x.ndim - 1))
    return (share * x + (1 - share) * partners(x, 1)).to(x.dtype)
