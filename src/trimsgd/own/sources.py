"""Which files make up a user's code. Finding them runs none of it."""

import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

from trimsgd.errors import InputError

_PACKAGE = 5  # how `modulefinder` marks a folder


class _Finder(ModuleFinder):
    """Also enters folders without an `__init__.py`, on which the standard one fails."""

    def find_module(self, name: str, path: str | None, parent: Any = None) -> Any:
        for folder in (Path(place, name) for place in path or self.path):
            if folder.is_dir() and not folder.with_suffix(".py").exists():
                return None, str(folder), ("", "", _PACKAGE)
        return super().find_module(name, path, parent)

    def load_package(self, fqname: str, pathname: str) -> Any:
        if Path(pathname, "__init__.py").exists():
            return super().load_package(fqname, pathname)
        package: Any = self.add_module(fqname)
        package.__path__ = [pathname]
        return package


class Sources:
    """A file or a whole package, with what it imports from the folder that it lies in.

    `modules` has the files that those imports reach, by their modules' names.
    """

    def __init__(self, place: str) -> None:
        if place.endswith(".py"):
            if not Path(place).is_file():
                raise InputError(f"There is no file {place}. Paths are relative to the space file.")
            tops = [Path(place)]
        else:
            tops = _package(place.partition(".")[0])
        self._finder = _Finder([str(top.parent) for top in tops])
        if place.endswith(".py"):
            self._finder.run_script(place)
        elif tops and not _installed(tops[0]):
            self._finder.import_hook(place)
        found = {name: getattr(module, "__file__", None) for name, module in self._finder.modules.items()}
        self.modules = {name: Path(file) for name, file in found.items() if file}
        inside = (file for top in tops for file in (top.rglob("*.py") if top.is_dir() else [top]))
        self.files = sorted({*inside, *self.modules.values()})

    def strays(self) -> Iterator[Path]:
        """Once the code has been imported: what it took from elsewhere, other than installed packages."""
        for name in sorted(self._finder.badmodules):
            file = getattr(sys.modules.get(name), "__file__", None)
            ours = name.partition(".")[0] in ("torch", "trimsgd", "__main__")
            if file and not ours and not _installed(Path(file)) and Path(file) not in self.files:
                yield Path(file)


def _package(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    if spec is None:
        raise InputError(f"No package `{name}` is installed. For a file of yours, write `{name}.py:...`.")
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    return list(map(Path, places))


def _installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & {*path.parts}) or path.is_relative_to(
        sysconfig.get_path("stdlib")
    )
