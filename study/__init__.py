"""The study harness: `from study import launch`, or `python -m study --help`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from study.launcher.api import launch
    from study.run.processes import warm

__all__ = ["launch", "warm"]

_HOMES = {"launch": "study.launcher.api", "warm": "study.run.processes"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command's help and refusals come at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'study' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
