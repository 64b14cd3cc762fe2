"""The metrics of the built-in tasks. Nothing here imports torch, so that reports can use them."""

import math
from collections.abc import Mapping

from trimsgd.spec import Metric

LOSS = Metric("mean_loss", "mean_test_loss", "mean test loss", "min", word="loss", is_loss=True)
"""Every task's first metric: its own loss, averaged over the last tenth of the epochs."""

LOSSES = (
    LOSS,
    Metric("min_loss", "min_test_loss", "minimum test loss", None, is_loss=True),
    Metric("last_loss", "last_test_loss", "last test loss", None, is_loss=True),
)

ACCURACY = Metric("accuracy", "test_accuracy", "test accuracy", "max", word="accuracy", percent=True)

METRICS: Mapping[str, tuple[Metric, ...]] = {
    "classification": (
        *LOSSES,
        ACCURACY,
        Metric(
            "calibration_error",
            "calibration_error",
            "calibration error",
            "min",
            word="calibration_error",
            percent=True,
            meaning="The gap between confidence and accuracy, averaged over 15 equal bins of confidence.",
        ),
        Metric(
            "scaled_loss",
            "scaled_test_loss",
            "test loss after temperature scaling",
            "min",
            word="scaled_loss",
            is_loss=True,
            meaning="The logits of each half of the test set are divided by the number that suits the other "
            "half best, which takes over- and underconfidence out of the loss.",
        ),
        Metric("temperature", "temperature", "temperature", None),
    ),
    "regression": (
        *LOSSES,
        Metric(
            "r2",
            "test_r2",
            "test R²",
            "max",
            word="r2",
            meaning="The share of the targets' variance that the predictions explain.",
        ),
    ),
    "next-token": (
        *LOSSES,
        ACCURACY,
        Metric(
            "perplexity",
            "test_perplexity",
            "test perplexity",
            "min",
            word="perplexity",
            is_loss=True,
            meaning="The exponential of the loss at the last epoch.",
        ),
    ),
}

WRONG_LABELS = (
    Metric(
        "wrong_trimmed",
        "wrong_trimmed",
        "wrong labels trimmed",
        None,
        percent=True,
        meaning="The share of the wrongly labelled examples that trimming removed in the last epoch.",
    ),
    Metric(
        "memorised",
        "memorised",
        "wrong labels memorised",
        None,
        percent=True,
        meaning="The share of the corrupted training examples for which the model predicts the wrong label.",
    ),
)
"""What a run on corrupted labels measures on its training examples."""


def untrained_loss(task: str, classes: int) -> float:
    """The loss of guessing evenly among the classes, or of predicting the mean of standardised targets."""
    return 1.0 if task == "regression" else math.log(classes)
