"""Keyword arguments for a user's class, whose types follow from how they are written."""

import re
from dataclasses import replace

from study.space import values
from study.space.domains import Domain, Range
from study.space.nodes import DICTIONARY, Node
from study.space.search import Search
from trimsgd.settings import FOR_RULE, Number, Setting, Value
from trimsgd.spec import is_reference

_WHOLE = re.compile(r"[+-]?\d+")
_ANY_NUMBER = Number(None, low=-float("inf"))
_CONSTANTS: dict[str, Value] = {"true": True, "false": False, "none": "None", "null": "None"}


def check_name(name: str, node: Node, key: str) -> None:
    """Refuse a key of the mapping at `key` that cannot be a keyword."""
    if name.endswith(")"):
        node.refuse(key, "within braces a comma ends the value, so write a tuple as [[0.9, 0.99]].")
    if not name.removeprefix(FOR_RULE).isidentifier():
        node.refuse(f"{key}.{name}", "this cannot be a keyword argument's name.")


def domain(node: Node, key: str, spec: Setting | None, search: Search) -> Domain:
    """The values of a declared setting or, without a `spec`, of a keyword."""
    found = values.domain(node, key, spec) if spec else _keyword_domain(node, key)
    if isinstance(found, Range) and search.sampler == "grid":
        node.refuse(
            key,
            "a range needs another sampler than the grid. List the values, "
            "or set `search.sampler` to random, qmc or tpe, with `search.trials`.",
        )
    return found


def _keyword_domain(node: Node, key: str) -> Domain:
    if isinstance(node.value, dict):
        domain = values.domain(node, key, _ANY_NUMBER)
        assert isinstance(domain, Range)
        whole = sum(bool(_WHOLE.fullmatch(str(end.value))) for end in node.value.values()) == 2
        return domain.model_copy(update={"integer": whole and domain.high - domain.low > 1})
    is_tuple = node.value.startswith("(") if isinstance(node.value, str) else node.quoted
    items = [node] if is_tuple or _is_python_text(node) else values.items(node, key)
    if all(isinstance(item.value, str) and not item.empty and not _is_python_text(item) for item in items):
        values.check_commas(items, key, _ANY_NUMBER)
    return tuple(dict.fromkeys(_keyword_value(item, key) for item in items))


def _keyword_value(node: Node, key: str) -> Value:
    """A tuple is kept as its text, so that every setting is a scalar."""
    if isinstance(node.value, list):
        return repr(tuple(_keyword_value(item, key) for item in node.value))
    if _is_python_text(node):
        return str(node.value)
    typed = "none" if node.empty and node.value else values.text(node, key)
    if typed.startswith("(") and typed.endswith(")"):
        parts = typed[1:-1].rstrip(", ").split(",")
        return repr(tuple(_keyword_value(replace(node, value=part, quoted=False), key) for part in parts))
    if typed.startswith("(") or typed.endswith(")"):
        node.refuse(key, "write a choice of tuples as lists in a list, such as [[0.9, 0.99], [0.8, 0.99]].")
    if is_reference(typed) or not re.match(r"[+-]?\.?\d", typed):
        return _CONSTANTS.get(typed.lower(), typed)
    number = values.number(node, key, _ANY_NUMBER)
    return int(number) if _WHOLE.fullmatch(typed) else number


def _is_python_text(node: Node) -> bool:
    return node.origin == DICTIONARY and node.quoted and isinstance(node.value, str)
