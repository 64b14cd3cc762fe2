"""A space given as a Python dictionary, turned into the tree that its file would have."""

import os
import re
import sys
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from study.space.nodes import DICTIONARY, MAX_DEPTH, MAX_NODES, Node
from trimsgd.plugins.digest import has_no_file
from trimsgd.spec import is_reference

_ENTRY_KEYS = {"datasets": "data", "models": "model", "optimizers": "rule"}
"""In each section of labels, the key that says what a label stands for."""


def as_tree(content: Mapping[str, object]) -> tuple[Node, dict[str, object]]:
    """The tree, and by their references the classes and functions that it names."""
    converter = _Converter()
    sections = {
        key: _labelled(value, _ENTRY_KEYS[key]) if key in _ENTRY_KEYS else value
        for key, value in content.items()
    }
    return converter.node(sections, "", 1), converter.objects


def name_for(root: Node) -> str:
    """A study's name, where it has none: its data sets and models."""
    sections = root.value if isinstance(root.value, dict) else {}
    labels: list[str] = []
    for section in (sections[key].value for key in ("datasets", "models") if key in sections):
        labels += (
            [section] if isinstance(section, str) else [getattr(item, "value", item) for item in section]
        )
    words = (str(label).rpartition(":")[2].rpartition("/")[2] for label in labels)
    return re.sub(r"[^A-Za-z0-9]+", "-", "-".join(words))[:60].strip("-") or "study"


def _labelled(section: object, entry_key: str) -> object:
    """A class or a function in a list is labelled with its own name."""
    if isinstance(section, Mapping):
        return {label: {entry_key: entry} if callable(entry) else entry for label, entry in section.items()}
    listed = list(section) if isinstance(section, list | tuple) else [section]
    if not any(map(callable, listed)):
        return section
    entries: dict[object, object] = {}
    for item in listed:
        label = _unused(_name(item), entries) if callable(item) else str(item)
        entries[label] = {entry_key: item} if callable(item) else None
    return entries


def _name(definition: Any) -> str:
    name = getattr(definition, "__name__", None) or getattr(
        getattr(definition, "func", None), "__name__", None
    )
    return re.sub(r"\W", "", name or type(definition).__name__)


def _unused(name: str, taken: Mapping[Any, object]) -> str:
    candidates = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 2)))
    return next(candidate for candidate in candidates if candidate not in taken)


class _Converter:
    def __init__(self) -> None:
        self.objects: dict[str, object] = {}
        self._count = 0

    def node(self, value: Any, key: str, depth: int) -> Node:
        here = Node("", DICTIONARY)
        self._count += 1
        if depth > MAX_DEPTH or self._count > MAX_NODES:
            here.refuse(key, f"past the limit of {MAX_DEPTH} levels, or of {MAX_NODES:,} keys and values.")
        # NumPy's and PyTorch's arrays and numbers have `tolist`.
        if hasattr(value, "tolist") and not isinstance(value, type):
            value = value.tolist()
        if isinstance(value, Mapping):
            named = {str(name): entry for name, entry in value.items()}
            return Node(
                {name: self.node(named[name], f"{key}.{name}".lstrip("."), depth + 1) for name in named},
                DICTIONARY,
            )
        if isinstance(value, list | tuple | range):
            items = [self.node(item, key, depth + 1) for item in value]
            return Node(items, DICTIONARY, quoted=isinstance(value, tuple))
        if value is None:
            return Node("null", DICTIONARY)
        if isinstance(value, str | os.PathLike):
            return Node(str(value), DICTIONARY, quoted=True)
        if isinstance(value, Real):
            return Node(str(value) if isinstance(value, Integral) else repr(float(value)), DICTIONARY)
        torch = sys.modules.get("torch")
        if not callable(value) or (torch and isinstance(value, torch.nn.Module) and key.startswith("models")):
            is_built = torch and isinstance(value, torch.nn.Module | torch.optim.Optimizer)
            advice = (
                "Each run builds its own, so give the class or a function that returns one."
                if is_built
                else ("Give text, numbers, lists, dictionaries, classes or functions.")
            )
            here.refuse(key, f"this is a {type(value).__name__} object. {advice}")
        return Node(self._reference(value), DICTIONARY, quoted=True)

    def _reference(self, definition: Any) -> str:
        """What can be imported goes by its module's name, and all else as if the script had defined it."""
        for reference, known in self.objects.items():
            if known is definition:
                return reference
        if has_no_file(definition) or not is_reference(f"{definition.__module__}:{definition.__qualname__}"):
            reference = _unused(f"__main__:{_name(definition)}", self.objects)
        else:
            reference = f"{_public_module(definition)}:{definition.__qualname__}"
        self.objects[reference] = definition
        return reference


def _public_module(definition: Any) -> str:
    """The shortest name that it is imported by, so that `torch.optim.AdamW` is `torch.optim:AdamW`."""
    parts = definition.__module__.split(".")
    names = (".".join(parts[:length]) for length in range(1, len(parts) + 1))
    return next(
        name for name in names if getattr(sys.modules.get(name), definition.__qualname__, None) is definition
    )
