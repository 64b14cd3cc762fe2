"""What curves and scores are called in the stores, where a name must say which examples were held out."""

from collections.abc import Container

from trimsgd.spec import Metric

HELD = "held_"
"""The prefix of the curves that are measured on held-out examples."""


def curve_name(name: str, held_out: str, parameters: Container[str]) -> str:
    """A curve that follows a setting through its schedule is not to be taken for the setting."""
    if name.startswith(HELD):
        return f"{held_out}_{name.removeprefix(HELD)}"
    return f"scheduled_{name}" if name in parameters else name


def score_name(metric: Metric, held_out: str) -> str:
    """The metric's column, with `held_out` in the place of `test`."""
    words = metric.column.split("_")
    if words[0] == "test":
        words.insert(0, "last")  # or it would share its name with a curve
    elif "test" not in words and metric.best:
        words.insert(0, "test")
    return "_".join(held_out if word == "test" else word for word in words)
