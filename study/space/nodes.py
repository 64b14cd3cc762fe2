"""YAML as a tree of texts that remember their lines.

Scalars stay text, and the key that they belong to decides what they mean. So YAML's own guesses never
apply: `5e-3` is a number, `010` is ten, and an optimizer may be labelled `no`.
"""

from dataclasses import dataclass, replace
from typing import NoReturn, cast

import yaml

from trimsgd.errors import InputError

MAX_DEPTH = 20
MAX_NODES = 50_000
"""Keys, values, lists and mappings, with each alias counted as all that it stands for."""

DICTIONARY = "The space"
"""The origin of what was given from Python, whose values have their types already."""

_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels, aliases included."
_TRAPS = {
    "\t": "Indent with spaces, not tabs",
    "\xa0": "Replace the non-breaking spaces with ordinary ones",
    "```": "Remove the Markdown fence",
}
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_TAGS = {None, "!", *(f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "seq", "map"))}


@dataclass(frozen=True, slots=True)
class Node:
    """A text, list or mapping. `origin` is a file's name, or a `--set` option, which has no `line`.

    A list item is `glued` if only a comma parts it from the one before, as the 5 in `[0,5]`. A list
    is `quoted` if it is a tuple of Python's.
    """

    value: "str | list[Node] | dict[str, Node]"
    origin: str
    line: int | None = None
    quoted: bool = False
    glued: bool = False

    @property
    def empty(self) -> bool:
        return not self.quoted and self.value in ("", "~", "null", "Null", "NULL")

    def refuse(self, key: str, problem: str) -> NoReturn:
        """Raise the error that points at this node, the value of the dotted `key`."""
        place = self.origin if self.line is None else f"{self.origin}, line {self.line}"
        raise InputError(": ".join(part for part in (place, shown(key, 150), problem) if part))


def shown(text: str, width: int = 60) -> str:
    """The user's text, short and without control characters, for a message."""
    short = text if len(text) <= width else f"{text[:width]}..."
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in short)


def parse(content: bytes, origin: str, numbered: bool = True) -> Node:
    """The one document in `content`, with aliases and `<<` merges resolved."""
    try:
        return _Reader(content, origin, numbered).document()
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        Node("", origin, line if numbered else None).refuse(
            "", f"this is not plain UTF-8 text ({error.reason}). Save it as UTF-8."
        )
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        node = Node("", origin, mark.line + 1 if mark and numbered else None)
        if "nesting depth" in str(error.problem):  # the parser looks ahead, and may meet its own limit first
            node.refuse("", _TOO_DEEP)
        if not numbered:
            node.refuse("", f"not valid YAML: {error.problem}. Quote the whole option if it has spaces.")
        node.refuse("", _explain(error, content))


def _explain(error: yaml.MarkedYAMLError, content: bytes) -> str:
    """The parser's complaint, with the lines where it began to read the construct and where it gave up."""
    lines = content.decode(errors="replace").split("\n")
    marks = (mark for mark in (error.context_mark, error.problem_mark) if mark and mark.line < len(lines))
    suspects = {mark.line + 1: lines[mark.line].rstrip("\r") for mark in marks}
    quoted = " and ".join(f"line {number} (`{shown(line)}`)" for number, line in suspects.items() if line)
    advice = "Check the indentation, brackets and quotes, and that a space follows each colon"
    for trap, fix in _TRAPS.items():
        if any(trap in line for line in suspects.values()):
            advice = fix
    return f"not valid YAML: {error.problem}. {advice}{quoted and f': see {quoted}'}."


class _Reader:
    """Builds the tree from the parser's events, so that a limit stops the reading as soon as it is passed."""

    def __init__(self, content: bytes, origin: str, numbered: bool) -> None:
        self.events = yaml.parse(content, _LOADER)
        self.origin, self.numbered = origin, numbered
        self.anchors: dict[str, tuple[Node, int, int]] = {}  # with its count of nodes and its height
        self.count = 0
        self.deepest = 0

    def document(self) -> Node:
        root = Node("", self.origin)
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and not (node := self.node(event, 1)).empty:
                if not root.empty:
                    node.refuse("", "a second YAML document starts here. Keep one study to a file.")
                root = node
        return root

    def node(self, event: yaml.NodeEvent, depth: int, glued: bool = False) -> Node:
        line = event.start_mark.line + 1 if self.numbered and event.start_mark else None
        scalar = event if isinstance(event, yaml.ScalarEvent) else None
        node = Node(scalar.value if scalar else "", self.origin, line, bool(scalar and scalar.style), glued)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                node.refuse("", f"the alias *{shown(str(event.anchor))} needs a complete anchor before it.")
            target, count, height = self.anchors[event.anchor]
            self.grow(node, count, depth + height)
            return replace(target, glued=False)
        if (tag := getattr(event, "tag", None)) not in _TAGS:
            node.refuse("", f"the YAML tag {shown(str(tag))} is not allowed. Write the plain value.")
        count, deepest, self.deepest = self.count, self.deepest, 0
        # Commas make a list of a text, and aliases could repeat a long one without bound.
        self.grow(node, 1 + (scalar.value.count(",") + len(scalar.value) // 100 if scalar else 0), depth)
        if isinstance(event, yaml.SequenceStartEvent):
            node = replace(node, value=self.sequence(depth + 1))
        elif isinstance(event, yaml.MappingStartEvent):
            node = replace(node, value=self.mapping(depth + 1))
        if event.anchor:
            self.anchors[event.anchor] = (node, self.count - count, self.deepest - depth)
        self.deepest = max(self.deepest, deepest)
        return node

    def grow(self, node: Node, count: int, depth: int) -> None:
        self.count += count
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            node.refuse("", _TOO_DEEP)
        if self.count > MAX_NODES:
            node.refuse("", f"more than the limit of {MAX_NODES:,} keys and values, with aliases expanded.")

    def sequence(self, depth: int) -> list[Node]:
        items, end = [], -2
        while isinstance(event := next(self.events), yaml.NodeEvent):
            assert event.start_mark and event.end_mark
            items.append(self.node(event, depth, glued=event.start_mark.index == end + 1))
            end = event.end_mark.index
        return items

    def mapping(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        while isinstance(event := next(self.events), yaml.NodeEvent):
            key, value = self.node(event, depth), self.node(cast(yaml.NodeEvent, next(self.events)), depth)
            if not isinstance(key.value, str):
                key.refuse("", "a key must be plain text, not a list or a mapping.")
            if key.value == "<<" and not key.quoted:
                for source in value.value if isinstance(value.value, list) else [value]:
                    if not isinstance(source.value, dict):
                        key.refuse("<<", "only mappings can be merged.")
                    merged |= {name: node for name, node in source.value.items() if name not in merged}
            elif key.value in own:
                refuse_repeat(key.value, own[key.value], key)
            else:
                own[key.value] = replace(value, line=key.line)
        return merged | own


def refuse_repeat(key: str, first: Node, second: Node) -> NoReturn:
    """Raise the error for a key that a mapping has twice."""
    before = f", first on line {first.line}" if first.line else ""
    second.refuse(key, f"duplicate key{before}. Keep one; several values go in one list.")
