"""How a space describes one data set. Nothing here imports NumPy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DataSpec:
    """`data` is a built-in name, a path, or a reference to a function that returns torch Datasets.

    `task` is a built-in task's name or a reference to a user's own; None leaves it to the kind of data.
    """

    data: str
    task: str | None = None
