"""A space in words: as a resolved file, and as the difference from another."""

import sys
from collections.abc import Iterator, Sequence

import yaml

from study.space.domains import Domain, Range
from study.space.schema import KEYS, Space
from trimsgd.settings import Value

_LISTED = 12


def to_yaml(space: Space) -> str:
    """A space file with every default spelt out, which loads back as an equal space."""
    content = space.model_dump(
        mode="json",
        exclude={"optimizers", "folder", "dataset_entries", "model_entries", "objective"},
        exclude_none=True,
    )
    content["optimizers"] = {
        label: {"rule": optimizer.rule}
        | {
            name: _plain(domain)
            for name, domain in optimizer.settings.items()
            if name != "lr" or not optimizer.find_lr
        }
        for label, optimizer in space.optimizers.items()
    }
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)


class _Dumper(yaml.SafeDumper):
    """Writes each list on one line."""


_Dumper.add_representer(
    list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)
)


def _plain(domain: Domain) -> object:
    if isinstance(domain, Range):
        kind = int if domain.integer else float
        return {"low": kind(domain.low), "high": kind(domain.high), "log": domain.log}
    return domain[0] if len(domain) == 1 else list(domain)


def changes(old: Space, new: Space) -> list[str]:
    """One line for each difference, such as `epochs: 100 -> 50`; none if the spaces are the same."""
    lines = []
    before, after = _flat(old), _flat(new)
    for key, domain in after.items():
        if key in before:
            lines += [f"{key}: {change}" for change in _differences(before[key], domain)]
    return lines


def _flat(space: Space) -> dict[str, Domain]:
    flat: dict[str, Domain] = {}
    for key, value in space:
        if key == "search":
            flat |= {f"search.{name}": ("none" if entry is None else entry,) for name, entry in value}
        elif key in KEYS:
            flat[key] = tuple(value) if isinstance(value, tuple | dict) else (value,)
    for label, optimizer in space.optimizers.items():
        flat[f"optimizers.{label}.rule"] = (optimizer.rule,)
        flat |= {f"optimizers.{label}.{name}": domain for name, domain in optimizer.settings.items()}
    return flat


def _differences(old: Domain, new: Domain) -> Iterator[str]:
    if old == new:
        return
    if isinstance(old, Range) or isinstance(new, Range) or set(old).isdisjoint(new):
        yield f"{_words(old)} -> {_words(new)}"
        return
    kept = set(old) & set(new)
    if added := [value for value in new if value not in kept]:
        yield f"added {_words(added)}"
    if removed := [value for value in old if value not in kept]:
        yield f"removed {_words(removed)}"
    if [value for value in old if value in kept] != [value for value in new if value in kept]:
        yield "reordered"


def _words(domain: Sequence[Value] | Range) -> str:
    if isinstance(domain, Range):
        return f"{domain.low:.15g} to {domain.high:.15g}{' (log)' if domain.log else ''}"
    words = [str(value).lower() if isinstance(value, bool) else str(value) for value in domain[:_LISTED]]
    return ", ".join(words) + (f" and {len(domain) - _LISTED:,} more" if len(domain) > _LISTED else "")
