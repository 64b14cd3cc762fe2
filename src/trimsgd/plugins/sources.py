"""The files of a user's code that can be found without running it, and the hash of its files."""

import hashlib
import importlib.util
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

from trimsgd.errors import InputError
from trimsgd.plugins.digest import Walk
from trimsgd.plugins.file_hashes import file_hash, hash_of_tree, python_files
from trimsgd.plugins.references import blaming, is_installed, place_of
from trimsgd.plugins.surroundings import Surroundings
from trimsgd.spec import Code

_PACKAGE = 5  # how `modulefinder` marks a folder
_VERSION = 2  # of how users' code is trained and hashed; it keeps runs of an earlier one from being reused


class _Finder(ModuleFinder):
    """Also enters folders without an `__init__.py`, on which the standard one fails."""

    def find_module(self, name: str, path: str | None, parent: Any = None) -> Any:
        for folder in (Path(place, name) for place in path or self.path):
            if folder.is_dir() and not folder.with_suffix(".py").exists():
                return None, str(folder), ("", "", _PACKAGE)
        return super().find_module(name, path, parent)

    def scan_code(self, co: Any, m: Any) -> None:
        with suppress(ImportError, AttributeError, AssertionError):  # a relative import, seen once it runs
            super().scan_code(co, m)

    def load_package(self, fqname: str, pathname: str) -> Any:
        if Path(pathname, "__init__.py").exists():
            return super().load_package(fqname, pathname)
        package: Any = self.add_module(fqname)
        package.__path__ = [pathname]
        return package


def hashed(code: Code, loaded: Iterable[str] = ()) -> Code:
    """`code` with its `source`, over the files that its text imports and those that it was seen to load."""
    files = tuple(sorted({*_imported_files(code), *code.files, *loaded}))
    with_files = replace(code, files=tuple(file for file in files if Path(file).is_file()))
    return replace(with_files, source=source_hash(with_files))


def source_hash(code: Code) -> str:
    """The code's name, with a hash of its files and their surroundings as they are now.

    Moving all the files changes nothing.
    """
    place, _, attribute = code.reference.rpartition(":")
    digest = hashlib.sha256(f"{_VERSION} {code.digest} {_installed_hash(code)}".encode())
    for entry in sorted(f"{Path(file).name} {file_hash(Path(file))}" for file in code.files):
        digest.update(entry.encode(errors="backslashreplace"))
    digest.update(Surroundings.of_files(code.files).described().encode())
    return f"{Path(place).name}:{attribute}@{digest.hexdigest()[:32]}"


def object_hash(definition: object) -> str:
    """Of a class or function that workers get as it is, and of its surroundings."""
    walk = Walk(())
    own = walk.digest(definition)
    return walk.digest((own, Surroundings.of_objects(walk.reached()).described()))


def _imported_files(code: Code) -> list[str]:
    """A file or a whole package of the user's, with what its text imports from the folder that it lies in."""
    place = place_of(code.reference)
    if code.digest:
        return []
    if place.endswith(".py") and not Path(place).is_file():
        raise InputError(f"There is no file {place}. Paths are relative to the space file.")
    tops = [Path(place)] if place.endswith(".py") else _package(place.partition(".")[0])
    if not place.endswith(".py") and all(map(is_installed, tops)):
        return []
    finder = _Finder([str(top.parent) for top in tops])
    with blaming(f"Reading {place}"):
        if place.endswith(".py"):
            finder.run_script(place)
        else:
            finder.import_hook(place)
    imported = (getattr(module, "__file__", None) for module in finder.modules.values())
    return [*map(str, python_files(tops)), *filter(None, imported)]


def _installed_hash(code: Code) -> str:
    """Of the installed package that the reference names. PyTorch, like our own rules, goes by name alone."""
    place = place_of(code.reference)
    package = place.partition(".")[0]
    if code.digest or place.endswith(".py") or package == "torch":
        return ""
    return hash_of_tree(tuple(filter(is_installed, _package(package))))


def _package(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    if spec is None:
        raise InputError(
            f"No package `{name}` is installed. For code of yours, give the file's path, as in "
            f"`{name}.py:Name` or `{name}/net.py:Name`."
        )
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    return list(map(Path, places))
