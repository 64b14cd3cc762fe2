"""Importing users' code, and starting it afresh whenever it has been edited or has changed
its own globals."""

import ast
import importlib
import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

from trimsgd import draws
from trimsgd.errors import InputError, Replan
from trimsgd.plugins.digest import digest, namespace
from trimsgd.plugins.references import blaming, is_users_module, place_of, places_of
from trimsgd.plugins.sources import source_hash
from trimsgd.plugins.surroundings import Surroundings
from trimsgd.plugins.torch_state import TorchState
from trimsgd.plugins.watch import Watch
from trimsgd.spec import Code
from trimsgd.spelling import suggest


class Loader:
    """The users' code in one worker. Pieces from one file share one module, as in a script of the user's."""

    def __init__(self) -> None:
        self._watch = Watch()
        self._loaded: dict[str, tuple[Code, object]] = {}  # by reference
        self._modules: dict[str, ModuleType] = {}  # by place
        self._own_modules: dict[str, ModuleType] = {}  # those that they have brought into `sys.modules`
        self._folders: list[str] = []
        self._unpickled: dict[bytes, dict[str, object]] = {}
        self._torch: TorchState | None = None
        self._variables: dict[str, str | None] = {}  # as they were before the code could set them
        self._fresh = self.state()

    def begin(self, codes: Iterable[Code]) -> None:
        """Have these pieces at hand, as they are right after their import."""
        codes = list(dict.fromkeys(codes))
        at_hand = [code for code, _ in self._loaded.values()]
        if codes == at_hand and not self.has_changed():
            return
        self.forget()  # pieces that are imported together always find each other in the same state
        self._torch = TorchState() if codes else None
        for code in codes:
            if code.source not in (None, source_hash(code)):
                raise InputError(
                    f"{code.reference} differs from the code that this launch began with. Launch again."
                )
            self._variables |= _variables_of(code)
        for code in codes:
            self._load(code)
        self._fresh = self.state()

    def get(self, reference: str) -> object:
        """What an absolute reference given to `begin` names."""
        return self._loaded[reference][1]

    def state(self, opaque: Iterable[object] = ()) -> str:
        """A hash of the globals and classes of all that is loaded."""
        modules = [namespace(module) for module in self._own_modules.values()]
        return digest([modules, [found for _, found in self._loaded.values()]], opaque)

    @property
    def has_code(self) -> bool:
        """Whether any code of a user's is at hand."""
        return bool(self._loaded)

    def has_changed(self) -> bool:
        """Whether the code has changed its globals or classes since it was imported."""
        return self.state() != self._fresh

    def opened(self, code: Code) -> list[str]:
        """The files that a piece has loaded so far."""
        return sorted(self._watch.files.get(_name(code), ()))

    def check_files(self, codes: Iterable[Code]) -> None:
        """Raise `Replan` if a piece has loaded a file that its hash does not cover."""
        unknown = {
            code.reference: files
            for code in codes
            if code.source and (files := [file for file in self.opened(code) if file not in code.files])
        }
        if unknown:
            raise Replan(unknown)

    def forget(self) -> None:
        """Drop all of the users' modules, so that the next import runs them again."""
        watched = {file for files in self._watch.files.values() for file in files}
        for name, module in list(sys.modules.items()):
            if name in self._own_modules or getattr(module, "__dict__", {}).get("__file__") in watched:
                del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if entry not in self._folders]
        self._watch.clear()
        if self._torch:
            self._torch.restore()
        _put_back(self._variables)
        self._torch, self._unpickled, self._variables = None, {}, {}
        self._loaded, self._modules, self._own_modules, self._folders = {}, {}, {}, []
        self._fresh = self.state()
        importlib.invalidate_caches()

    def _load(self, code: Code) -> None:
        place, name = place_of(code.reference), _name(code)
        sys.dont_write_bytecode = True  # cached bytecode goes by size and second, and can miss a quick edit
        draws.seed_torch(0, draws.Purpose.OWN_CODE)
        if name not in self._watch.files:
            self._watch.add(name, _folder(code), has_file=code.pickled is None)
        before, self._watch.importing = dict(sys.modules), name
        try:
            with blaming(f"Importing {place}"):
                found = self._unpickle_or_import(code)
        finally:
            self._watch.importing = None
            added = {key: module for key, module in sys.modules.items() if before.get(key) is not module}
            self._own_modules |= {key: module for key, module in added.items() if is_users_module(module)}
        self._loaded[code.reference] = code, found

    def _unpickle_or_import(self, code: Code) -> object:
        place = place_of(code.reference)
        if code.pickled is not None:
            if code.pickled not in self._unpickled:
                self._unpickled[code.pickled] = pickle.loads(code.pickled)
            return self._unpickled[code.pickled][code.reference]
        if place not in self._modules:
            if place.endswith(".py"):
                folder = str(Path(place).parent)
                self._hide_namesakes(Path(folder))
                sys.path.insert(0, folder)
                if sys.path.count(folder) == 1:
                    self._folders.append(folder)
                else:
                    sys.path[1:] = [entry for entry in sys.path[1:] if entry != folder]
                if (root := _package_of(Path(place))[1]) and root not in sys.path:
                    sys.path.append(root)
                    self._folders.append(root)
            self._modules[place] = self._import(place)
        return _attribute(self._modules[place], code.reference)

    def _import(self, place: str) -> ModuleType:
        """A file that a neighbour has imported is that very module, so that both see the same classes."""
        if not place.endswith(".py"):
            return importlib.import_module(place)
        imported = self._own_modules.get(Path(place).stem)
        return imported if imported and imported.__file__ == place else _execute(place)

    def _hide_namesakes(self, folder: Path) -> None:
        """A file imports its own neighbours, not those of the same name beside another file."""
        for name, module in self._own_modules.items():
            top = name.partition(".")[0]
            has_namesake = (folder / top).is_dir() or (folder / f"{top}.py").is_file()
            if has_namesake and not any(Path(place).is_relative_to(folder) for place in places_of(module)):
                sys.modules.pop(name, None)


LOADER = Loader()


@contextmanager
def borrowed(code: Code) -> Iterator[object]:
    """What `code` names, in a process that is no worker. Its import path and environment are put back."""
    place, path = place_of(code.reference), list(sys.path)
    before, variables = set(sys.modules), _variables_of(code)
    if place.endswith(".py"):
        sys.path[:] = [str(Path(place).parent), *path, *filter(None, [_package_of(Path(place))[1]])]
    try:
        with blaming(f"Importing {place}"):
            module = _execute(place) if place.endswith(".py") else importlib.import_module(place)
        yield _attribute(module, code.reference)
    finally:
        sys.path[:] = path
        _put_back(variables)
        for name in sys.modules.keys() - before:
            if is_users_module(sys.modules[name]):
                del sys.modules[name]


def _variables_of(code: Code) -> dict[str, str | None]:
    return Surroundings.of_files([place_of(code.reference), *code.files]).variables()


def _put_back(variables: dict[str, str | None]) -> None:
    """They count in the code's hash, which the code itself must not change."""
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _execute(place: str) -> ModuleType:
    stem = Path(place).stem
    is_free = stem.isidentifier() and stem not in sys.modules and stem not in sys.stdlib_module_names
    module = ModuleType(stem if is_free else f"own_{stem}")
    package = _package_of(Path(place))[0]
    module.__file__, module.__package__ = place, package
    module.__spec__ = spec_from_file_location(f"{package}.{module.__name__}".lstrip("."), place)
    sys.modules[module.__name__] = module
    exec(compile(Path(place).read_bytes(), place, "exec"), vars(module))
    return module


def _package_of(file: Path) -> tuple[str, str]:
    """The package that a file lies in, and the folder that holds it; two empty texts for a
    file on its own."""
    tree = ast.parse(file.read_bytes(), str(file))
    levels = max((node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)), default=0)
    while (file.parents[levels] / "__init__.py").is_file():
        levels += 1
    if not levels:
        return "", ""
    root = file.parents[levels]
    return ".".join(file.parent.relative_to(root).parts), str(root)


def _attribute(module: ModuleType, reference: str) -> object:
    place, _, attribute = reference.rpartition(":")
    if not hasattr(module, attribute):
        defined = [
            name for name, value in vars(module).items() if callable(value) and not name.startswith("_")
        ]
        raise InputError(f"{place} has no `{attribute}`. {suggest(attribute, defined) if defined else ''}")
    return getattr(module, attribute)


def _name(code: Code) -> str:
    """What the watch calls the piece: those of one file load the same files."""
    return place_of(code.reference) if code.pickled is None else code.reference


def _folder(code: Code) -> Path:
    place = place_of(code.reference)
    return Path(place).parent if place.endswith(".py") else Path.cwd()
