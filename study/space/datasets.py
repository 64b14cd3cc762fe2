"""The `datasets` section of a space: a list of names and paths, or labels with settings."""

import dataclasses
from pathlib import Path
from typing import Any

from study.space import values
from study.space.nodes import Node, refuse_repeat, shown
from trimsgd.data import NAMES
from trimsgd.data.description import CHOICES, CORRUPTIONS, TASKS, DataSpec
from trimsgd.settings import Number
from trimsgd.spec import is_reference
from trimsgd.spelling import find, suggest

KEYS = tuple(field.name for field in dataclasses.fields(DataSpec))

_NUMBERS = {
    "corrupt": Number(None, high=1, includes_high=True),
    "context": Number(None, low=1, integer=True),
    "vocabulary": Number(None, low=2, integer=True),
    "bits": Number(None, low=1, high=16, includes_high=True, integer=True),
}
_LONGEST_NAME = 255
_SIGNS = {".": "point", ",": "comma"}


def read_datasets(node: Node, folder: Path) -> dict[str, DataSpec]:
    """Each label's description, with paths as written. A set that is listed twice counts once."""
    found: dict[str, DataSpec] = {}
    places: dict[str, Node] = {}
    listed: set[object] = set()
    for label, entry in _entries(node):
        if not label or not label.isprintable() or len(label) > _LONGEST_NAME:
            entry.refuse("datasets", f"`{shown(label)}` cannot be a name. Use a short line of plain text.")
        spec = _read_entry(label, entry, folder)
        if find(label, NAMES) == spec.data:
            label = spec.data
        if spec == DataSpec(label):
            identity = Path(spec.located(folder).data).resolve() if spec.has_paths else label
            if identity in listed:
                continue
            listed.add(identity)
        if label in found:
            refuse_repeat(f"datasets.{label}", places[label], entry)
        found[label], places[label] = spec, entry
    return found


def _entries(node: Node) -> list[tuple[str, Node]]:
    """Each label with its settings, which are empty for a plain name."""
    entries = []
    for item in [node] if isinstance(node.value, dict) else values.items(node, "datasets"):
        if not isinstance(item.value, dict):
            entries.append((values.text(item, "datasets"), Node("", item.origin, item.line)))
            continue
        if not item.value:
            item.refuse("datasets", "this is empty. Name at least one data set.")
        for label, entry in item.value.items():
            if label in KEYS and isinstance(entry.value, str) and not entry.empty:
                entry.refuse(
                    f"datasets.{label}",
                    f"this belongs under a label, as in `my-data: {{{label}: {shown(entry.value)}}}`.",
                )
            entries.append((label.strip(), entry))
    return entries


def _read_entry(label: str, entry: Node, folder: Path) -> DataSpec:
    key = f"datasets.{label}"
    only_data = isinstance(entry.value, str) and not entry.empty
    given = {"data": entry} if only_data else values.fields(entry, key, KEYS)
    settings = {name: _setting(name, node, f"{key}.{name}", folder) for name, node in given.items()}
    if "data" not in settings:
        settings["data"] = _data(label, entry, key if given else "datasets", folder)
    spec = DataSpec(**settings)
    for name, problem in spec.located(folder).conflicts():
        given[name].refuse(f"{key}.{name}", problem)
    if spec.corrupts:
        return spec
    for name in ("corruption", "clean_validation"):
        if name in spec.entry() and "corrupt" not in given:
            given[name].refuse(f"{key}.{name}", "no label is wrong. Add a share, such as `corrupt: 40%`.")
    return dataclasses.replace(spec, corruption=DataSpec.corruption, clean_validation=False)


def _setting(name: str, node: Node, key: str, folder: Path) -> Any:
    if name in ("target", "ignore", "categories", "numbers"):
        columns = _columns(node, key)
        return columns[0] if name == "target" and len(columns) == 1 else columns
    if isinstance(node.value, list):
        node.refuse(key, "takes one value. To compare several, give each a label of its own in `datasets`.")
    if name in _NUMBERS:
        return values.number(node, key, _NUMBERS[name])
    if name in ("clean_validation", "header", "shifted"):
        return values.flag(node, key)
    typed = values.text(node, key)
    if name == "decimal" and typed in _SIGNS:
        return _SIGNS[typed]
    if name in CHOICES:
        return values.word(node, key, CHOICES[name])
    if name == "encoding":
        return _encoding(typed, node, key)
    if name == "task":
        return typed if is_reference(typed) else values.word(node, key, TASKS)
    if name == "corruption":
        return _corruption(typed, node, key, folder)
    return _data(typed, node, key, folder)


def _data(typed: str, node: Node, key: str, folder: Path) -> str:
    """A built-in name in its one spelling, a reference, or a path that exists."""
    if name := find(typed, NAMES):
        return name
    if typed.endswith(".py"):
        node.refuse(key, f"`{shown(typed)}` names no function. Write it like `my_data.py:load`.")
    if not is_reference(typed) and not _exists(typed, folder):
        problem = f"`{shown(typed)}` is unknown, and is no path from {folder} either."
        node.refuse(key, f"{problem} {suggest(typed, NAMES)}")
    return typed


def _corruption(typed: str, node: Node, key: str, folder: Path) -> str:
    if kind := find(typed, CORRUPTIONS):
        return kind
    if not typed.lower().endswith(".npy"):
        node.refuse(key, f"`{shown(typed)}` is unknown. Choose symmetric, pair, or an .npy file of labels.")
    if not _exists(typed, folder):
        node.refuse(key, f"`{shown(typed)}` is no path from {folder}.")
    return typed


def _columns(node: Node, key: str) -> tuple[str, ...]:
    """Names of columns. A comma within quotes is part of the name."""
    items = [node] if node.quoted else values.items(node, key)
    return tuple(dict.fromkeys(values.text(item, key) for item in items))


def _encoding(typed: str, node: Node, key: str) -> str:
    try:
        "".encode(typed)
    except (LookupError, ValueError):
        node.refuse(key, f"`{shown(typed)}` is no text encoding. Write one such as cp1252 or utf-16.")
    return typed


def _exists(typed: str, folder: Path) -> bool:
    try:
        return typed.isprintable() and (folder / Path(typed).expanduser()).exists()
    except (OSError, RuntimeError):  # too long a name, or the home of an unknown user
        return False
