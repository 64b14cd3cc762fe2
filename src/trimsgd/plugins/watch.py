"""Which files a user's code really opens, by whatever means, as told by Python's audit events."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from trimsgd.plugins import native
from trimsgd.plugins.references import is_installed, is_users

_NOT_THE_USER = ("linecache", "torch._inductor", "torch._dynamo", "triton", "numba")
"""These open sources to show a line, or keep caches of their own."""

_OF_THE_SYSTEM = (
    "/proc",
    "/sys",
    "/dev",
    "/etc",
    "/usr/lib",
    "/usr/share",
    "/System",
    "/Library",
    sys.prefix,
)


class Watch:
    """Notes, for each watched piece of code, the Python files that it loads from anywhere outside installed
    packages, and the other files that it reads, unless they belong to the system or to a cache."""

    def __init__(self) -> None:
        self.files: dict[str, set[str]] = {}
        self.importing: str | None = None
        self._folders: dict[str, Path] = {}
        self._without_file: set[str] = set()
        self._written: set[str] = set()
        self._listening = False

    def add(self, name: str, folder: Path, has_file: bool) -> None:
        """Watch the piece `name`, which lies in `folder`."""
        if not self._listening:
            sys.addaudithook(self._hear)  # for good: Python cannot take one off
            native.announce_openings()
            self._listening = True
        self.files[name], self._folders[name] = set(), folder
        if not has_file:
            self._without_file.add(name)

    def clear(self) -> None:
        """Watch nothing."""
        self.files, self._folders, self._without_file = {}, {}, set()

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not self.files or isinstance(arguments[0], int):
            return
        path = Path(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100 (links stay as they are)
        if path.suffix == ".pyc" and path.parent.name == "__pycache__":
            path = path.parents[1] / f"{path.name.partition('.')[0]}.py"
        if is_installed(path) or str(path) in self._written:
            return
        for name in self._openers(sys._getframe(1)):
            if arguments[2] & (os.O_WRONLY | os.O_RDWR):
                self._written.add(str(path))  # a log or a cache, which is no input
                self.files[name].discard(str(path))
            elif path.is_file() and (path.suffix in (".py", ".so") or _is_input(path, self._folders[name])):
                self.files[name].add(str(path))

    def _openers(self, innermost: FrameType) -> set[str]:
        openers: set[str] = set()
        for frame in _stack(innermost):
            module, filename = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
            if module.startswith(_NOT_THE_USER):
                return set()
            if frame.f_code.co_name == "<module>" and not openers and _is_a_librarys(filename):
                return set()
            if module == "trimsgd.plugins.loading":
                return {self.importing} if self.importing else set()
            if module.startswith(("trimsgd.", "study.")) and module not in (__name__, native.__name__):
                break
            if is_users(filename):
                owners = {name for name, files in self.files.items() if filename in files}
                openers |= owners or self._without_file
        return openers


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _is_a_librarys(filename: str) -> bool:
    return not filename.startswith("<") and not is_users(filename)


def _is_input(path: Path, folder: Path) -> bool:
    """Hidden folders hold caches, and hidden files outside the code's own `folder` a person's settings."""
    if path.is_relative_to(folder) and folder.parent != folder:
        return not any(part.startswith(".") for part in path.relative_to(folder).parts[:-1])
    is_hidden = any(part.startswith(".") for part in path.parts)
    return not is_hidden and not any(map(path.is_relative_to, _OF_THE_SYSTEM))
