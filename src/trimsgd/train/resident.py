"""Data that stays on its device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from trimsgd import draws
from trimsgd.data import Split
from trimsgd.spec import Form

_CHUNK = 256


@dataclass(frozen=True)
class Resident:
    """A `Split` as tensors. `true_y` has the training labels before any corruption."""

    train_x: Tensor
    train_y: Tensor
    held_x: Tensor
    held_y: Tensor
    classes: int
    task: str = "classification"
    vocabulary: int = 0
    true_y: Tensor | None = None

    @classmethod
    def of(cls, split: Split, device: str) -> Self:
        """Copy `split` to `device`."""

        def copy(array: np.ndarray) -> Tensor:
            return torch.tensor(array, device=device).contiguous()

        arrays = map(copy, (split.train_x, split.train_y, split.held_x, split.held_y))
        true_y = None if split.true_y is None else copy(split.true_y)
        return cls(*arrays, split.classes, split.task, split.vocabulary, true_y)  # type: ignore[call-arg, arg-type]

    @property
    def device(self) -> torch.device:
        """Where it lies."""
        return self.train_x.device

    @property
    def form(self) -> Form:
        """What a model for this data is built for."""
        return Form(tuple(self.train_x.shape[1:]), self.classes, self.task, self.vocabulary)

    def few(self, training: int, held: int) -> Self:
        """At most that many examples of each part, evenly spread, as files are often sorted by class."""
        train = slice(None, None, max(1, len(self.train_y) // training))
        spread = slice(None, None, max(1, len(self.held_y) // held))
        return replace(
            self,
            train_x=self.train_x[train][:training].contiguous(),
            train_y=self.train_y[train][:training],
            true_y=None if self.true_y is None else self.true_y[train][:training],
            held_x=self.held_x[spread][:held].contiguous(),
            held_y=self.held_y[spread][:held],
        )

    def sample(self, stream: np.random.Generator, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """One batch of at most `size` training examples: see `draws.Batches`."""
        count, labels = len(self.train_y), tuple(self.train_y.shape[1:])
        drawn = draws.batches(stream, count, min(size, count), self.classes, labels)
        order, uniforms, substitutes = (torch.from_numpy(part[0]).to(self.device) for part in drawn)
        return order, uniforms, substitutes


def inputs(examples: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
    """Examples as a model takes them: bytes are pixels, scaled to [0, 1], and tokens stay as they are."""
    if examples.dtype == torch.int64:
        return examples
    return (examples * (1 / 255) if examples.dtype == torch.uint8 else examples).to(precision)


def in_chunks(examples: Tensor) -> Sequence[Tensor]:
    """Portions to evaluate: of one size, give or take one, so that the last is not a single example."""
    return examples.tensor_split(math.ceil(len(examples) / _CHUNK))
