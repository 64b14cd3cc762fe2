"""Users' own things in a space file: paths to data, references to classes, and their keywords."""

import re
from dataclasses import replace

from study.space import values
from study.space.domains import Domain, Range
from study.space.nodes import Node, shown
from study.space.schema import Space
from trimsgd import data
from trimsgd.settings import COMMON, MODELS, Number, Value
from trimsgd.spelling import find

_REFERENCE = re.compile(r"(.+\.py|[^\W\d]\w*(\.[^\W\d]\w*)*):[^\W\d]\w*")
_WHOLE = re.compile(r"[+-]?\d+")
_ANY_NUMBER = Number(None, low=-float("inf"))
_CONSTANTS: dict[str, Value] = {"true": True, "false": False, "none": "None", "null": "None"}


def has_paths(space: Space) -> bool:
    """Whether anything in the space is relative to its file."""
    classes = (*space.models, *(optimizer.rule for optimizer in space.optimizers.values()))
    return any(name not in data.NAMES for name in space.datasets) or any(".py:" in name for name in classes)


def models(node: Node) -> tuple[str, ...]:
    """Built-in names, or references."""
    typed = {values.text(item, "models"): item for item in values.items(node, "models")}
    names = (
        reference(item, "models", text)
        if ":" in text or text.endswith(".py")
        else values.word(item, "models", MODELS)
        for text, item in typed.items()
    )
    return tuple(dict.fromkeys(names))


def reference(node: Node, key: str, typed: str) -> str:
    """`typed`, if it has the form of a reference."""
    if len(typed) > 500 or not typed.isprintable() or not _REFERENCE.fullmatch(typed):
        node.refuse(
            key, f"`{shown(typed)}` names no class. Write `my_file.py:MyClass` or `torch.optim:AdamW`."
        )
    return typed


def keywords(entry: Node, key: str, shared: dict[str, Node]) -> tuple[Node, dict[str, Node]]:
    """Part the entry of a user's rule into the common settings and its keyword arguments."""
    given = entry.value if isinstance(entry.value, dict) else {}
    own = {name: node for name, node in given.items() if not find(name, ("rule", *COMMON))}
    for name, node in own.items():
        if name.endswith(")"):
            node.refuse(key, "within braces a comma ends the value, so write a tuple as [[0.9, 0.99]].")
        if not name.isidentifier():
            node.refuse(f"{key}.{name}", "this cannot be a keyword argument's name.")
    for name in shared.keys() - COMMON.keys() - own.keys():
        shared[name].refuse(
            f"shared.{name}", f"it is unclear whether `{key}` takes this too. Set it under each optimizer."
        )
    common = {name: node for name, node in given.items() if name not in own}
    return replace(entry, value=common) if given else entry, own


def keyword_domain(node: Node, key: str) -> Domain:
    """Like a built-in setting's, with the type taken from how each value is written."""
    if isinstance(node.value, dict):
        domain = values.domain(node, key, _ANY_NUMBER)
        assert isinstance(domain, Range)
        whole = sum(bool(_WHOLE.fullmatch(str(end.value))) for end in node.value.values()) == 2
        return domain.model_copy(update={"integer": whole and domain.high - domain.low > 1})
    is_tuple = isinstance(node.value, str) and node.value.startswith("(")
    items = [node] if is_tuple else values.items(node, key)
    if all(isinstance(item.value, str) and not item.empty for item in items):
        values.check_commas(items, key, _ANY_NUMBER)
    return tuple(dict.fromkeys(_keyword_value(item, key) for item in items))


def _keyword_value(node: Node, key: str) -> Value:
    """A tuple is kept as its text, so that every setting is a scalar."""
    if isinstance(node.value, list):
        return repr(tuple(_keyword_value(item, key) for item in node.value))
    typed = "none" if node.empty and node.value else values.text(node, key)
    if typed.startswith("(") and typed.endswith(")"):
        parts = typed[1:-1].rstrip(", ").split(",")
        return repr(tuple(_keyword_value(replace(node, value=part, quoted=False), key) for part in parts))
    if typed.startswith("(") or typed.endswith(")"):
        node.refuse(key, "write a choice of tuples as lists in a list, such as [[0.9, 0.99], [0.8, 0.99]].")
    if not re.match(r"[+-]?\.?\d", typed):
        return _CONSTANTS.get(typed.lower(), typed)
    number = values.number(node, key, _ANY_NUMBER)
    return int(number) if _WHOLE.fullmatch(typed) else number
