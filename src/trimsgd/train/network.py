"""What a pack asks of its model."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Batches(NamedTuple):
    """What one step trains on. There are R runs, and G groups of neighbours that share a seed."""

    x: Tensor  # [G, B, ...]
    targets: Tensor  # [R, B, ...]
    window: Tensor  # [R, B], see `trim_window`
    mix: Tensor | None  # [R], mixup's λ
    smoothing: Tensor | None  # [R]
    draws: Sequence[Tensor]  # each [G, ...], such as dropout's masks


class Network(Protocol):
    """A model and its training loss, for weights [R, rows, columns]. Equal ones compute the same."""

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape that each weight has as a parameter."""

    @property
    def input_precision(self) -> torch.dtype:
        """That in which it takes examples."""

    def rounded(self, weights: Sequence[Tensor]) -> dict[int, Tensor]:
        """By their place, the weights that it takes in a lower precision."""

    def differentiate(
        self, weights: Sequence[Tensor], buffers: Sequence[Tensor], batches: Batches
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        """The gradients of each run's trimmed mean loss, its examples' losses, and their shares in that mean.

        It updates the `buffers` [R, ...], such as batch norm's statistics, in place.
        """

    def chunks(self, examples: Tensor) -> Sequence[Tensor]:
        """The examples in the portions that are evaluated at once."""

    def predict(self, weights: Sequence[Tensor], buffers: Sequence[Tensor], x: Tensor) -> Tensor:
        """Each run's outputs [R, n, ...] for one such portion, in evaluation mode."""
