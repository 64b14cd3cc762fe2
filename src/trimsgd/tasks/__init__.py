"""Tasks: a loss for each example, and the metrics that a run is scored by. Subclass `Task` for your own."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trimsgd.tasks.task import Task

__all__ = ["Task"]


def __getattr__(name: str) -> Any:
    """Import torch only when it is asked for: reports read `metrics` without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from trimsgd.tasks.task import Task

    return Task
