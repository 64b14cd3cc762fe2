"""The data sets: their names and sizes, loading and splitting them, and putting their files in place.

The names and sizes are at hand without NumPy, which only the first use of anything else imports.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from trimsgd.data.catalog import NAMES, HeldOut, Info, held_size, info, train_size

if TYPE_CHECKING:
    from trimsgd.data.splits import Dataset, Split
    from trimsgd.data.store import install, load

__all__ = [
    "NAMES",
    "Dataset",
    "HeldOut",
    "Info",
    "Split",
    "held_size",
    "info",
    "install",
    "load",
    "train_size",
]

_LAZY = {"Dataset": "splits", "Split": "splits", "install": "store", "load": "store"}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
