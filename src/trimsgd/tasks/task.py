"""The interface of a task."""

from collections.abc import Callable, Iterable, Mapping
from typing import ClassVar, Literal

import torch
from torch import Tensor

from trimsgd.errors import InputError
from trimsgd.spec import Form, Metric
from trimsgd.tasks.metrics import LOSSES, METRICS

Chunks = Iterable[tuple[Tensor, Tensor]]
"""A model's outputs with their targets, for some examples at a time."""


class Task:
    """What a model is trained on and scored by.

    `data` names the built-in task whose targets it takes. `metrics` maps each name that `scores` returns to
    its better end.
    """

    data: ClassVar[str] = "classification"
    metrics: ClassVar[Mapping[str, Literal["min", "max"]]] = {}

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One loss for each example, at least 0."""
        raise NotImplementedError(f"{type(self).__name__} has no `loss` method")

    def scores(self, outputs: Tensor, targets: Tensor) -> Mapping[str, Tensor | float]:
        """The metrics of all held-out examples, after each epoch."""
        return {}

    def final_scores(self, outputs: Tensor, targets: Tensor) -> Mapping[str, Tensor | float]:
        """Further metrics, too costly for any epoch but the last."""
        return {}

    def evaluate(
        self, chunks: Chunks, last: bool
    ) -> tuple[dict[str, Tensor | float], dict[str, Tensor | float]]:
        """The mean `loss` with the `scores`, and after the `last` epoch the `final_scores`."""
        outputs, targets = (
            parts[0] if len(parts) == 1 else torch.cat(parts) for parts in zip(*chunks, strict=True)
        )
        scores = {"loss": self.loss(outputs, targets).mean(), **self.scores(outputs, targets)}
        return scores, dict(self.final_scores(outputs, targets)) if last else {}

    def fault(self, predict: Callable[[Tensor], Tensor], x: Tensor, form: Form) -> str | None:
        """What is wrong with a model's outputs for the batch `x`, as a phrase that follows its name."""
        return None

    def described(self) -> tuple[Metric, ...]:
        """All its metrics, for tables."""
        name = type(self).__name__
        if self.data not in METRICS:
            raise InputError(f"`data` of {name} is {self.data!r}. Choose from: {', '.join(METRICS)}.")
        taken = {"loss", *(metric.name for metric in LOSSES)}
        for metric, best in self.metrics.items():
            if best not in ("min", "max") or not metric.isidentifier() or metric in taken:
                raise InputError(
                    f"`metrics` of {name} has {metric!r}: {best!r}. Map plain names other than the loss's "
                    'to "min" or "max".'
                )
        own = (
            Metric(word, f"test_{word}", f"test {word}", best, word) for word, best in self.metrics.items()
        )
        return (*LOSSES, *own)
