"""The `datasets` section of a space."""

from pathlib import Path

from study.space import values
from study.space.nodes import Node, shown
from trimsgd import data
from trimsgd.data.description import DataSpec
from trimsgd.spelling import find, suggest


def read_datasets(node: Node, folder: Path) -> dict[str, DataSpec]:
    """Built-in names, or paths that exist."""
    found: dict[object, str] = {}
    for item in values.items(node, "datasets"):
        typed = values.text(item, "datasets")
        if name := find(typed, data.NAMES):
            found[name] = name
        elif (
            typed.isprintable() and len(typed) < 256 and (path := folder / Path(typed).expanduser()).exists()
        ):
            found.setdefault(path.resolve(), typed)
        else:
            problem = f"`{shown(typed)}` is unknown, and is no path from {folder} either."
            item.refuse("datasets", f"{problem} {suggest(typed, data.NAMES)}")
    return {label: DataSpec(label) for label in found.values()}
