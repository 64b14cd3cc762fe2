"""Finding, hashing and importing the class that a reference names. Only the import runs users' code."""

import functools
import hashlib
import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from trimsgd.errors import InputError
from trimsgd.own.sources import Sources

_folders: set[str] = set()  # those put on `sys.path` so far
_imported: dict[str, str] = {}  # by package, the hash of its source when this process imported it


def is_reference(name: str) -> bool:
    """Whether `name` stands for a class rather than a built-in rule or model."""
    return ":" in name


def absolute(name: str, folder: str) -> str:
    """`name`, with the file of a reference taken as relative to `folder`."""
    place, _, attribute = name.rpartition(":")
    return f"{Path(folder, Path(place).expanduser())}:{attribute}" if place.endswith(".py") else name


def source_hash(reference: str) -> str:
    """The class's name with a hash of its source: see `Sources`. PyTorch's own classes, like the built-in
    rules, go by their name alone."""
    place, _, attribute = reference.rpartition(":")
    if place.partition(".")[0] == "torch" and not place.endswith(".py"):
        return reference
    digest = hashlib.sha256()
    for path in _sources(place).files:
        digest.update(hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).digest())
    return f"{Path(place).name}:{attribute}@{digest.hexdigest()[:32]}"


@functools.cache
def load(reference: str, expected: str | None, *bases: type) -> type:
    """The subclass of one of `bases` that `reference` names, if its source still has the `expected` hash."""
    source = source_hash(reference)
    if expected not in (None, source):
        raise InputError(f"{reference} differs from the code that this launch began with. Launch again.")
    place, _, attribute = reference.rpartition(":")
    with blaming(f"Importing {place}"):
        module = _import(place, source.partition("@")[2])
    if source != reference and (stray := next(_sources(place).strays(), None)):
        raise InputError(
            f"{place} imports {stray}, where an edit would go unnoticed and leave stale results. Put that "
            "module or its package in the same folder (a symbolic link will do), or install it without -e."
        )
    found = getattr(module, attribute, None)
    if not (isinstance(found, type) and issubclass(found, bases)) or found in bases:
        kinds = " or ".join(base.__name__ for base in bases)
        fitting = [
            name
            for name, value in vars(module).items()
            if isinstance(value, type) and issubclass(value, bases) and value not in bases
        ]
        problem = (
            f"has no `{attribute}`"
            if found is None
            else f"has `{attribute}`, which is no subclass of {kinds}"
        )
        raise InputError(f"{place} {problem}. Its subclasses of {kinds}: {', '.join(fitting) or 'none'}.")
    return found


@contextmanager
def blaming(activity: str) -> Iterator[None]:
    """Report an error of users' code as bad input, with the last line of theirs that ran."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        ours = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]), "<")
        theirs = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)]
        where = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
        raise InputError(f"{activity} failed with {type(error).__name__}: {error}{where}") from None


def _sources(place: str) -> Sources:
    with blaming(f"Reading {place}"):
        return Sources(place)


def _import(place: str, source: str) -> ModuleType:
    """A cluster's worker outlives a launch, so it may hold modules as they were before an edit."""
    if not place.endswith(".py"):
        if _imported.setdefault(place.partition(".")[0], source) != source:
            raise InputError(f"{place} has changed since this worker imported it. Restart the workers.")
        return importlib.import_module(place)
    local = {name.partition(".")[0] for name in _sources(place).modules} - {"__main__"}
    for name in [name for name in sys.modules if name.partition(".")[0] in local]:
        del sys.modules[name]
    sys.dont_write_bytecode = True  # cached bytecode goes by size and second, and can miss a quick edit
    # Imports start at the file's folder, not at the working directory, which no hash covers.
    folder = str(Path(place).parent)
    sys.path[:] = [folder, *(entry for entry in sys.path if entry not in {"", str(Path.cwd()), *_folders})]
    _folders.add(folder)
    module = sys.modules[f"own_{Path(place).stem}"] = ModuleType(f"own_{Path(place).stem}")
    module.__file__ = place
    try:
        exec(compile(Path(place).read_bytes(), place, "exec"), vars(module))
    except ImportError as error:
        if error.name in (None, Path(folder).name):
            error.msg += (
                ". Imports start at the file's folder; name a class in a package as `package.module:Class`"
            )
        raise
    return module
