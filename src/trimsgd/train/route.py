"""What the trainer asks of a route."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from torch import Tensor

from trimsgd.train.epochs import Epoch
from trimsgd.train.weights import Weights


class Route(Protocol):
    """A way to train the runs of one pack. `gradients` counts each run's evaluations of a batch."""

    gradients: list[int]

    def train(self, number: int, epoch: Epoch, factors: Tensor) -> Tensor:
        """Take an epoch's steps, at η times the `factors` [steps, R].

        Returns sums over the steps as [3, R, B]: the losses, the losses times their shares in the trimmed
        mean, and the wrong labels removed.
        """

    def scoring(self) -> AbstractContextManager[None]:
        """Put the weights to be scored in place, for `outputs` and `weights`."""

    def outputs(self, examples: Tensor) -> list[Iterable[Tensor] | None]:
        """For each run, its outputs for these examples, some at a time; None if it has broken down."""

    def weights(self, run: int) -> Weights:
        """A copy of the scored model of the run at that place in the pack."""

    def save(self) -> Any | None:
        """The state between two epochs, as tensors and plain values; None if it holds more than that."""

    def restore(self, saved: Any) -> None:
        """Go on from what `save` gave."""
