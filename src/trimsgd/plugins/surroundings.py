"""What a user's code takes from outside its files: environment variables and installed packages."""

import ast
import dis
import functools
import os
import re
import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from trimsgd.plugins.file_hashes import hash_of_tree
from trimsgd.plugins.references import is_installed

_OF_THE_MACHINE = re.compile(
    r"_|HOME|HOST|HOSTNAME|USER|LOGNAME|PATH|PWD|SHELL|TERM|LANG|DISPLAY|TMP|TMPDIR|TEMP|(LOCAL_)?RANK|WORLD_SIZE"
    r"|(CUDA|SLURM|DASK|MASTER|NCCL|XDG|SSH|KMP|PYTHON).*|.*_(THREADS|CACHE_DIR|TOKEN|KEY|SECRET|PASSWORD)"
)
"""Variables that say where code runs or as whom, and differ between like workers."""

_BY_NAME_ALONE = {"torch", "torchvision", "numpy", "trimsgd", "study", *sys.stdlib_module_names}
"""Built-in runs rest on these too, and are reused across their versions."""


class Surroundings(NamedTuple):
    """The `texts` that some code spells out, any of which may name a variable, and the modules it imports."""

    texts: frozenset[str]
    modules: frozenset[str]

    @classmethod
    def of_files(cls, files: Iterable[str]) -> Self:
        """Of the Python files among these."""
        found = [_of_source(path.read_bytes()) for path in map(Path, files) if _is_source(path)]
        texts = frozenset(text for each in found for text in each.texts)
        return cls(texts, frozenset(module for each in found for module in each.modules))

    @classmethod
    def of_objects(cls, reached: Iterable[object]) -> Self:
        """Of code without a file, given all that it reaches."""
        texts: set[str] = set()
        modules: set[str] = set()
        for value in reached:
            if isinstance(value, types.CodeType):
                modules.update(_imports(value))
                value = value.co_consts
            if isinstance(value, tuple):
                texts.update(part for part in value if isinstance(part, str))
            elif isinstance(value, types.ModuleType):
                modules.add(value.__name__)
            elif isinstance(value, type | types.FunctionType):
                modules.add(str(value.__module__))
        return cls(frozenset(texts), frozenset(modules))

    def variables(self) -> dict[str, str | None]:
        """The value of each variable that the texts could name; None if it is not set."""
        names = (text for text in self.texts if text.isidentifier() and not _OF_THE_MACHINE.fullmatch(text))
        return {name: os.environ.get(name) for name in names}

    def described(self) -> str:
        """The variables that are set and a hash of each package, in one text."""
        values = sorted((name, value) for name, value in self.variables().items() if value is not None)
        packages = sorted({module.partition(".")[0] for module in self.modules} - _BY_NAME_ALONE)
        hashes = [hash_of_tree(tops) for tops in map(_installed, packages) if tops]
        return ascii(values + hashes) if values or hashes else ""


def _is_source(path: Path) -> bool:
    return path.suffix == ".py" and path.is_file()


@functools.lru_cache(4096)
def _of_source(source: bytes) -> Surroundings:
    texts: set[str] = set()
    modules: set[str] = set()
    with suppress(SyntaxError):  # its import reports that, if there is one
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                texts.add(node.value)
            elif isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                modules.add(node.module)
    return Surroundings(frozenset(texts), frozenset(modules))


def _imports(code: types.CodeType) -> Iterator[str]:
    return (step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")


def _installed(package: str) -> tuple[Path, ...]:
    """Its first installed folder or file on the import path, whatever this process has imported."""
    places = (Path(folder, name) for folder in sys.path for name in (package, f"{package}.py"))
    return next(((place,) for place in places if package and place.exists() and is_installed(place)), ())
