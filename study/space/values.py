"""Reading one key's value: a mapping, a name, a number, a list of choices or a range."""

import math
import re
import unicodedata
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise
from typing import Any, get_args

from pydantic import BaseModel

from study.space.domains import Domain, Range
from study.space.nodes import Node, refuse_repeat, shown
from trimsgd.settings import Flag, Number, Setting, Value, Word
from trimsgd.spec import is_reference
from trimsgd.spelling import find, suggest

_NUMBER = re.compile(r"([+-]?(?:\d+(?:_\d+)*\.?\d*|\.\d+))(?:[eE]([+-]?\d{1,4}))?\s*(%?)")
_AFTER_COMMA = re.compile(r"\d+([eE][+-]?\d+)?\s*%?")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SYNONYMS = {
    "learning_rate": "lr",
    "eta": "lr",
    "label_noise": "noise",
    "p": "noise",
    "q": "trim",
    "warm_up": "warmup",
    "grad_clip": "clip",
    "max_grad_norm": "clip",
    "wd": "weight_decay",
    "min": "low",
    "max": "high",
}
_MAX_WHOLE = 10**9
MAX_EPOCHS = 100_000
MAX_LABEL = 100
_COUNT = Number(None, low=1, integer=True)
_EPOCHS = Number(None, low=1, high=MAX_EPOCHS, includes_high=True, integer=True)


def join(key: str, part: str) -> str:
    return f"{key}.{part}" if key else part


def fields(
    node: Node, key: str, known: Collection[str], homes: dict[str, str] | None = None
) -> dict[str, Node]:
    """A mapping's entries under their proper names. `homes` has advice on keys that belong elsewhere."""
    if node.empty:
        return {}
    if not isinstance(node.value, dict):
        node.refuse(
            key, f"expected `key: value` lines, indented below it, with keys from: {', '.join(known)}."
        )
    entries: dict[str, Node] = {}
    for typed, entry in node.value.items():
        name = find(typed, known)
        if name is None or typed[:1].isspace():
            entry.refuse(join(key, typed), f"unknown key. {_advice(typed, known, homes or {})}")
        if name in entries:
            refuse_repeat(join(key, name), entries[name], entry)
        entries[name] = entry
    return entries


def _advice(typed: str, known: Collection[str], homes: dict[str, str]) -> str:
    if typed[:1].isspace():
        return "It is indented with a non-breaking or other special space: use ordinary spaces."
    if _AFTER_COMMA.fullmatch(typed):
        return "If it follows a decimal comma, write a decimal point instead."
    if ":" in typed or "=" in typed:
        return "Write `key: value`, with a space after the colon."
    meant = _SYNONYMS.get(find(typed, _SYNONYMS) or "", typed)
    if meant not in known and (name := find(meant, homes)):
        return homes[name]
    return suggest(meant, known)


def text(node: Node, key: str) -> str:
    """A single value, as typed."""
    if not isinstance(node.value, str):
        node.refuse(key, f"takes one value, not a {'list' if isinstance(node.value, list) else 'mapping'}.")
    if node.empty:
        node.refuse(key, "the value is missing.")
    return node.value.strip()


def word(node: Node, key: str, choices: Collection[str]) -> str:
    """One of `choices`, in its proper spelling."""
    typed = text(node, key)
    return find(typed, choices) or node.refuse(key, f"`{shown(typed)}` is unknown. {suggest(typed, choices)}")


def flag(node: Node, key: str) -> bool:
    typed = text(node, key)
    if typed.lower() not in _FLAGS:
        node.refuse(key, f"`{shown(typed)}` is neither true nor false.")
    return _FLAGS[typed.lower()]


def number(node: Node, key: str, spec: Number) -> float:
    """A number within the bounds of `spec`: an int if it asks for one, and otherwise always a float."""
    typed = text(node, key)
    match = _NUMBER.fullmatch(typed.replace("−", "-")) if len(typed) < 100 else None
    if match is None:
        hint = "Write it like 100." if spec.integer else "Write it like 0.005 or 5e-3."
        if "=" in typed:
            hint += " Give each key its own `--set`."
        elif re.search(r"\d,\d", typed):
            hint += " A decimal comma or a thousands separator is not read."
        node.refuse(key, f"`{shown(typed)}` is not a number. {hint}")
    digits, exponent, percent = match.groups()
    if percent and spec.high != 1:
        node.refuse(key, f"`{typed}`: this is not a share, so it takes no percent sign.")
    if spec.integer and not exponent and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", digits):
        node.refuse(key, f"`{typed}` is ambiguous. Write a whole number without separators.")
    # Moving the exponent, where dividing would round twice, makes 7% the very same float as 0.07.
    value = float(f"{digits}e{int(exponent or 0) - 2 * len(percent)}") + 0.0
    if not math.isfinite(value) or (spec.integer and value > _MAX_WHOLE):
        node.refuse(key, f"`{typed}` is too large.")
    if spec.integer and not value.is_integer():
        node.refuse(key, f"`{typed}` is not a whole number.")
    if not _within(value, spec):
        hint = ""
        if spec.high == 1 and not percent and value > 1 and _within(value / 100, spec):
            hint = f" Did you mean {value / 100:g} or {value:g}%?"
        node.refuse(key, f"{typed} is out of bounds: it must be {_bounds(spec)}.{hint}")
    return int(value) if spec.integer else value


def _within(value: float, spec: Number) -> bool:
    above = value > spec.low if spec.excludes_low else value >= spec.low
    return above and (value <= spec.high if spec.includes_high else value < spec.high)


def _bounds(spec: Number) -> str:
    low = f"{'above' if spec.excludes_low else 'at least'} {spec.low:g}"
    high = f" and {'at most' if spec.includes_high else 'below'} {spec.high:,.12g}"
    return low + (high if math.isfinite(spec.high) else "")


def items(node: Node, key: str) -> list[Node]:
    """The items of a list. Its brackets may be left out, and a single value is a list of one."""
    if isinstance(node.value, dict):
        node.refuse(key, "takes a value or a list, not a mapping.")
    if isinstance(node.value, str):
        return [
            replace(node, value=part.strip(), glued=index > 0 and not part[:1].isspace())
            for index, part in enumerate(node.value.split(","))
        ]
    if not node.value:
        node.refuse(key, "the list is empty. Give at least one value.")
    return node.value


def choices(node: Node, key: str, spec: Setting) -> tuple[Value, ...]:
    """The distinct values of a list, in the order written."""
    nodes = items(node, key)
    if isinstance(spec, Word):
        spelt = {text(item, key): item for item in nodes}
        return tuple(dict.fromkeys(_word_or_function(item, key, spec) for item in spelt.values()))
    if isinstance(spec, Flag):
        return tuple(dict.fromkeys(flag(item, key) for item in nodes))
    check_commas(nodes, key, spec)
    return tuple(dict.fromkeys(number(item, key, spec) for item in nodes))


def _word_or_function(node: Node, key: str, spec: Word) -> str:
    typed = text(node, key)
    if spec.or_function and (":" in typed or typed.endswith(".py")):
        return reference(node, key, typed)
    return word(node, key, spec.choices)


def reference(node: Node, key: str, typed: str) -> str:
    """`typed`, if it has the form of a reference."""
    if len(typed) > 500 or not typed.isprintable() or not is_reference(typed):
        node.refuse(
            key,
            f"`{shown(typed)}` names no class or function. Write `my_file.py:MyClass` or "
            f"`torch.optim:AdamW`.",
        )
    return typed


def label(typed: str, node: Node, key: str) -> str:
    """A name that the user gives to an optimizer or a model."""
    if not 0 < len(typed.strip()) <= MAX_LABEL:
        node.refuse(f"{key}.{typed}", f"a label has 1 to {MAX_LABEL} characters.")
    if any(unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") for char in typed):
        node.refuse(f"{key}.{typed}", "a label cannot hold control characters.")
    return typed.strip()


def check_commas(nodes: list[Node], key: str, spec: Number) -> None:
    """Refuse a comma that may be a decimal one: YAML reads `[0,05]` as 0 and 5."""
    separators = all(node.glued for node in nodes[1:]) and any("." in text(node, key) for node in nodes)
    for first, second in pairwise(nodes):
        if not second.glued or first.quoted:
            continue
        whole, rest = text(first, key), text(second, key)
        match = _AFTER_COMMA.fullmatch(rest)
        if not (whole.isdecimal() and match) or len(whole + rest) > 100:
            continue
        padded = rest[0] == "0" and rest[1:2].isdecimal()
        zero_then_power = whole == "0" and match[1] and _within(0, spec)  # as in weight_decay: [0,5e-4]
        if padded or not (spec.integer or separators or zero_then_power):
            zero = ", and 0 is out of bounds" if whole == "0" and not _within(0, spec) else ""
            first.refuse(
                key,
                f"`{whole},{rest}` reads as two values, {whole} and {rest}{zero}. If that is a decimal "
                f"comma, write {whole}.{rest}; if you mean two values, put a space after the comma.",
            )


def domain(node: Node, key: str, spec: Setting) -> Domain:
    """A setting's values: a scalar is fixed, a list is a choice, and a mapping is a range."""
    if not isinstance(node.value, dict) or not isinstance(spec, Number):
        return choices(node, key, spec)
    entries = fields(node, key, ("low", "high", "log"))
    if not {"low", "high"} <= entries.keys():
        node.refuse(key, "a range needs both `low` and `high`.")
    low, high = (number(entries[end], join(key, end), spec) for end in ("low", "high"))
    log = "log" in entries and flag(entries["log"], join(key, "log"))
    if low >= high:
        node.refuse(key, f"`low` ({low:g}) must be below `high` ({high:g}).")
    if log and low <= 0:
        node.refuse(key, "a range with `log: true` needs `low` above 0.")
    return Range(low=low, high=high, log=log, integer=spec.integer)


def scalars(entries: dict[str, Node], parent: str, model: type[BaseModel]) -> dict[str, Any]:
    """The entries that the schema types as a count, a flag or one of a few words."""
    read: dict[str, Any] = {}
    for name, node in entries.items():
        kind = model.model_fields[name].annotation if name in model.model_fields else None
        key, words = join(parent, name), get_args(kind)
        if kind is bool:
            read[name] = flag(node, key)
        elif kind in (int, int | None):
            if isinstance(node.value, list):
                node.refuse(key, "takes one whole number, a count, not a list.")
            read[name] = number(node, key, _EPOCHS if name == "epochs" else _COUNT)
        elif words and isinstance(words[0], str):
            read[name] = word(node, key, words)
    return read
