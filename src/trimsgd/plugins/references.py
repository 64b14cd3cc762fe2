"""References to users' code, and telling their files from everyone else's."""

import functools
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import Distribution
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trimsgd.errors import Failure, InputError
from trimsgd.memory import is_out_of_memory

_OUR_PACKAGES = ("trimsgd", "study")


def place_of(reference: str) -> str:
    """The file or module of a reference."""
    return reference.rpartition(":")[0]


def absolute(name: str, folder: str) -> str:
    """`name`, with the file of a reference taken as relative to `folder`."""
    place, _, attribute = name.rpartition(":")
    return f"{Path(folder, Path(place).expanduser())}:{attribute}" if place.endswith(".py") else name


def is_installed(path: Path) -> bool:
    """Whether a file belongs to Python, to an installed package or to this one."""
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    if in_packages or any(map(path.is_relative_to, _other_folders())):
        return True
    if path.parent.suffix == ".dist-info":  # the watch asks about the very records that are read below
        return True
    return any(str(path) in _installed_into(folder) for folder in sys.path if path.is_relative_to(folder))


@functools.cache
def _installed_into(folder: str) -> frozenset[str]:
    """The files and subfolders that `pip install --target` has put into a folder."""
    packages = map(Distribution.at, Path(folder).glob("*.dist-info"))
    files = {file for package in packages for file in package.files or ()}
    subfolders = {parent for file in files for parent in file.parents[:-1]}
    return frozenset(str(Path(folder, entry)) for entry in files | subfolders)


@functools.cache
def _other_folders() -> list[Path]:
    ours = (spec.origin for name in _OUR_PACKAGES if (spec := find_spec(name)))
    return [Path(sysconfig.get_path("stdlib")), *(Path(origin).parent for origin in ours if origin)]


@functools.cache
def is_users(filename: str) -> bool:
    """Whether a frame with this file name runs code of the user's project or notebook."""
    if filename.startswith("<"):
        return filename.startswith(("<ipython", "<stdin", "<python-input"))
    return not is_installed(Path(filename))


def users_line(error: BaseException) -> str:
    """The last line of the user's that ran, in brackets after a space; empty if none did."""
    theirs = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    return f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""


@contextmanager
def blaming(activity: str) -> Iterator[None]:
    """Report an error of users' code as bad input, with the last line of theirs that ran."""
    try:
        yield
    except (InputError, Failure):
        raise
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"{activity} failed with {type(error).__name__}: {error}{users_line(error)}"
        ) from None


def places_of(module: Any) -> list[str]:
    """A module's file, or the folders of a package without one."""
    attributes = getattr(module, "__dict__", {})
    if attributes.get("__file__"):
        return [attributes["__file__"]]
    return list(getattr(attributes.get("__path__"), "_path", ()))  # a folder without an `__init__.py`


def is_users_module(module: object) -> bool:
    """Whether a module belongs to the user's project, or is their script."""
    if getattr(module, "__dict__", {}).get("__name__") == "__main__":
        return True
    return any(
        isinstance(place, str) and Path(place).is_absolute() and is_users(place)
        for place in places_of(module)
    )
