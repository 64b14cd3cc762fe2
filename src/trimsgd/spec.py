"""What training returns for a run: plain numbers, ready for JSON."""

from dataclasses import dataclass, field
from typing import Literal

Curves = dict[str, list[float]]
"""A value per epoch, by name. A diverged run's curves stop before its first non-finite epoch.

train_loss      mean loss over all examples of the epoch's batches, on the noised labels
kept_loss       the same over those that trimming kept
held_loss       loss on the held-out examples (validation or test), on their true labels
held_accuracy   accuracy there, as a fraction
lr, trim        η and Q of that epoch
wrong_removed   share of the wrongly labelled examples that trimming removed; 0 where there were none
"""

LOSS_BINS = tuple(10 ** (step / 5) for step in range(-35, 11))
"""Edges of the per-example loss histograms. Losses beyond either end count in the outermost bin."""


@dataclass(frozen=True)
class Metric:
    """A score that a task gives each run, under `name` in `Outcome.scores`.

    `column` and `title` are what tables call it on test data, and `word` is what `objective:` calls it.
    Optimizers are compared on it only if it has a `best` end. `is_loss` marks a positive score whose noise
    grows with its size, and `percent` a fraction that people read in percent. `meaning` explains it.
    """

    name: str
    column: str
    title: str
    best: Literal["min", "max"] | None
    word: str = ""
    is_loss: bool = False
    percent: bool = False
    meaning: str = ""

    @property
    def sign(self) -> int:
        """The factor that makes lower better."""
        return -1 if self.best == "max" else 1


@dataclass(frozen=True)
class Outcome:
    """The end of one run. A diverged run has neither scores nor histograms.

    `scores`, all on the held-out examples:

    mean_loss           mean over the last ceil(E/10) epochs: the objective
    min_loss            lowest over all epochs
    last_loss           at the last epoch, like the four below
    accuracy
    calibration_error   expected calibration error, 15 equal bins of confidence
    scaled_loss         loss after temperature scaling: each half is scored at the other half's temperature
    temperature         geometric mean of those two temperatures

    `example_losses` counts the final model's losses on up to 10,000 training examples in `LOSS_BINS`,
    under their `true` labels and under labels `noised` with the run's P.

    `gradients` counts the batches' gradient evaluations, `steps` the updates, and `seconds` is the run's
    share of its pack's training time. Runs of ledger format 1 have none of the three.
    """

    status: Literal["finished", "diverged"]
    curves: Curves
    scores: dict[str, float] = field(default_factory=dict)
    example_losses: dict[str, list[int]] = field(default_factory=dict)
    gradients: int | None = None
    steps: int | None = None
    seconds: float | None = field(default=None, compare=False)
