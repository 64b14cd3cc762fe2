"""`--set KEY=VALUE`: edits to a space's tree, made before it is checked."""

from collections.abc import Mapping
from dataclasses import replace

from study.space import values
from study.space.nodes import MAX_DEPTH, Node, parse, shown
from study.space.optimizers import ALL_SETTINGS, labelled
from trimsgd.settings import FOR_RULE, Setting, Value
from trimsgd.spelling import find, suggest


def parse_assignment(text: str, key_length: int = 0) -> tuple[str, Node]:
    """The key and the YAML value of KEY=VALUE. The key takes at least `key_length` characters."""
    whole = Node("", f"--set {shown(text)}")
    rest, equals, value = text[key_length:].partition("=")
    key = (text[:key_length] + rest).strip()
    if not (key and equals and value.strip()) or value.lstrip().startswith("#"):
        whole.refuse("", "write KEY=VALUE, such as `seeds=5`, in quotes if it has spaces or brackets.")
    return key, parse(value.strip().encode(errors="backslashreplace"), whole.origin, numbered=False)


def parse_setting(text: str, specs: Mapping[str, Setting]) -> tuple[str, tuple[Value, ...]]:
    """The name in `specs` that KEY=VALUE sets, and its one or more values, checked as in a space file."""
    key, node = parse_assignment(text)
    [name] = values.fields(replace(node, value={key: node}), "", specs)
    return name, values.choices(node, name, specs[name])


def override(root: Node, text: str) -> Node:
    """The tree with one key set, or removed if the value is `null`."""
    text = text.strip()
    head, _, rest = text.partition(".")
    optimizers = _child(root, "optimizers")
    entries = labelled(optimizers) if optimizers and optimizers.value else {}
    if not find(head, ("optimizers",)):
        key, value = parse_assignment(text)
        if find(key, ("optimizers",)) and not isinstance(value.value, dict) and not value.empty:
            value = _pick(entries, value)
        section, *below = key.split(".")
        if (name := find(section, ("datasets", "models"))) and (listed := _child(root, name)):
            if below:  # a plain list becomes labels, so that one of them can take a setting
                root = _set(root, [name], replace(listed, value=labelled(listed, name), quoted=False))
                return _set(root, [name, *_label_and_keys(below, labelled(listed, name))], value)
            if isinstance(listed.value, dict) and not isinstance(value.value, dict) and not value.empty:
                value = _pick(listed.value, value)
        return _set(root, key.split("."), value)
    # A label may hold dots and equals signs, so the longest one that fits is taken whole.
    fitting = [label for label in entries if rest.startswith((f"{label}.", f"{label}="))]
    label = max(fitting, key=len, default="")
    key, value = parse_assignment(text, len(head) + 1 + len(label))
    parts = key[len(head) + 1 + len(label) :].split(".")
    # The label ends where a setting's name begins, which also lets a new one hold dots.
    named = (index for index, part in enumerate(parts) if index and find(part, ("rule", *ALL_SETTINGS)))
    end = next(named, len(parts) if isinstance(value.value, dict) or value.empty else max(len(parts) - 1, 1))
    label += ".".join(parts[:end])
    root = _set(root, ["optimizers"], replace(optimizers or value, value=entries, quoted=False))
    path = parts[end:]
    if len(path) > 1 and f"{path[0]}." == FOR_RULE:
        path[:2] = [FOR_RULE + path[1]]
    return _set(root, ["optimizers", label, *path], value)


def _label_and_keys(parts: list[str], entries: dict[str, Node]) -> list[str]:
    """A label such as `houses.csv` holds dots, so the longest one that fits is taken whole."""
    length = max((end for end in range(1, len(parts) + 1) if ".".join(parts[:end]) in entries), default=1)
    return [".".join(parts[:length]), *parts[length:]]


def _pick(entries: dict[str, Node], labels: Node) -> Node:
    """`optimizers=sgd,adam` keeps just those, with the settings that they have."""
    picked = {find(label, entries) or label: node for label, node in labelled(labels).items()}
    return replace(labels, value={label: entries.get(label, node) for label, node in picked.items()})


def _child(node: Node, key: str) -> Node | None:
    entries = node.value if isinstance(node.value, dict) else {}
    return entries.get(find(key, entries) or key)


def _set(node: Node, path: list[str], value: Node) -> Node:
    """A copy of `node` with `value` at `path`. Nothing changes in place, since aliases share their nodes."""
    if len(path) > MAX_DEPTH or not all(part.strip() for part in path):
        value.refuse("", "write the key as names joined by single dots, such as `search.race`.")
    entries = dict(node.value) if isinstance(node.value, dict) else {}
    key = find(path[0], entries) or path[0]
    if len(path) > 1:
        child = entries.get(key, Node("", value.origin))
        if not (child.empty or isinstance(child.value, dict)):
            value.refuse(key, "this is not a mapping, so it has no keys to set. Give its whole value.")
        entries[key] = _set(child, path[1:], value)
    elif not value.empty:
        entries[key] = value
    elif entries.pop(key, None) is None:
        others = suggest(key, [shown(name) for name in entries]) if entries else ""
        value.refuse(key, f"there is no such key to remove. {others}".strip())
    return replace(node, value=entries)
