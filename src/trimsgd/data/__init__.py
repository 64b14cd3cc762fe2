"""The data sets: their names and sizes, loading and splitting them, and putting their files in place.

The names and sizes are at hand without NumPy, which only the first use of anything else imports.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from trimsgd.data.catalog import NAMES, HeldOut, Info, held_size, info, train_size
from trimsgd.data.description import DataSpec

if TYPE_CHECKING:
    from trimsgd.data.built_in import install
    from trimsgd.data.loading import from_torch, load
    from trimsgd.data.splits import Dataset, Split

__all__ = [
    "NAMES",
    "DataSpec",
    "Dataset",
    "HeldOut",
    "Info",
    "Split",
    "from_torch",
    "held_size",
    "info",
    "install",
    "load",
    "train_size",
]

_LAZY = {
    "Dataset": "splits",
    "Split": "splits",
    "from_torch": "loading",
    "install": "built_in",
    "load": "loading",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
