"""From a path or a ready study's name to a space."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from stat import S_ISDIR

import search_spaces
from study.space.dictionaries import as_tree, name_for
from study.space.nodes import parse
from study.space.overrides import override
from study.space.resolve import resolve
from study.space.schema import Space
from trimsgd.errors import InputError
from trimsgd.spelling import find, suggest

MAX_BYTES = 2**20


def ready_studies() -> dict[str, Path]:
    """The studies that ship with the package, by name."""
    return {path.stem: path for path in sorted(Path(search_spaces.__file__).parent.glob("*.yaml"))}


def load_space(source: str, overrides: Sequence[str] = ()) -> Space:
    """Read the file or ready study `source`, apply each KEY=VALUE in order, and check the result."""
    try:
        path = locate(source)
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the space file {source}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{source} is larger than the limit for a space file, {MAX_BYTES >> 20} MB.")
    root = parse(content, str(source))
    if not isinstance(root.value, dict):
        problem = "is empty" if root.empty else "is not a mapping of keys to values"
        raise InputError(f"{source} {problem}. A space needs `datasets:`, `models:` and `optimizers:`.")
    return resolve(reduce(override, overrides, root), path.stem, path.absolute().parent)


def space_from(
    content: Mapping[str, object], overrides: Sequence[str] = ()
) -> tuple[Space, dict[str, object]]:
    """The space that a dictionary describes, and the classes and functions in it by their references."""
    root, objects = as_tree(content)
    return resolve(reduce(override, overrides, root), name_for(root), Path.cwd()), objects


def locate(source: str) -> Path:
    """The file that `source` stands for."""
    path = Path(source)
    with suppress(FileNotFoundError):  # `exists` would also hide why a file is out of reach
        if not S_ISDIR(path.stat().st_mode):
            return path
    ready = ready_studies()
    if name := find(str(source), ready):
        return ready[name]
    if path.is_dir():
        raise InputError(f"{source!r} is a folder, not a space file or a ready study.")
    raise InputError(f"{source!r} is neither a file nor a ready study. {suggest(path.stem, ready)}")
