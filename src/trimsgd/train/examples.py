"""What a trained model makes of single training examples."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from trimsgd import draws
from trimsgd.loss import noise_labels
from trimsgd.spec import LOSS_BINS, Run
from trimsgd.tasks.task import Task
from trimsgd.train.resident import Resident
from trimsgd.train.route import Route

_EXAMPLES = 10_000


@dataclass
class Studied:
    """One run's part of `Outcome.example_losses` and `Outcome.scores`."""

    histograms: dict[str, list[int]] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)


def with_targets(chunks: Iterable[Tensor], targets: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each chunk of outputs with the targets of its examples."""
    start = 0
    for outputs in chunks:
        yield outputs, targets[start : start + len(outputs)]
        start += len(outputs)


def study(
    route: Route, task: Task, runs: Sequence[Run], data: Resident, wanted: Sequence[bool]
) -> list[Studied]:
    """For classification, the losses of a sample that is the same for every run, and how many of its
    corrupted labels the model predicts."""
    studied = [Studied() for _ in runs]
    if data.task != "classification" or not any(wanted):
        return studied
    order, uniforms, substitutes = data.sample(draws.stream(0, draws.Purpose.HISTOGRAM), _EXAMPLES)
    given = data.train_y[order]
    true = given if data.true_y is None else data.true_y[order]
    for index, chunks in enumerate(route.outputs(data.train_x[order])):
        if chunks is None or not wanted[index]:
            continue
        parts = list(chunks)
        outputs = parts[0] if len(parts) == 1 else torch.cat(parts)
        noised = noise_labels(given, runs[index]["noise"], uniforms, substitutes)
        for name, labels in (("true", true), ("noised", noised)):
            studied[index].histograms[name] = _histogram(task.loss(outputs, labels))
        if (given != true).any() and outputs.shape == (len(given), data.classes):
            memorised = (outputs.argmax(1) == given)[given != true]
            studied[index].scores["memorised"] = memorised.double().mean().item()
    return studied


def _histogram(losses: Tensor) -> list[int]:
    bins = torch.bucketize(losses, losses.new_tensor(LOSS_BINS[1:-1]))
    return bins.bincount(minlength=len(LOSS_BINS) - 1).tolist()
