"""A space in words: as a resolved file, and as the difference from another."""

import sys
from collections.abc import Iterator, Sequence

import yaml

from study.space.domains import Domain, Range
from study.space.schema import KEYS, Optimizer, Space
from trimsgd.settings import Value

_LISTED = 12
_UNSET = ("not set",)


def to_yaml(space: Space) -> str:
    """A space file with every default spelt out, which loads back as an equal space."""
    content = space.model_dump(mode="json", include=set(KEYS) - {"optimizers"}, exclude_none=True)
    if space.dataset_entries:
        content["datasets"] = {label: space.dataset(label).entry() for label in space.datasets}
    if space.model_entries:
        models = {label: space.model(label) for label in space.models}
        content["models"] = {
            label: {"model": one.model} | _written(one.settings) for label, one in models.items()
        }
    content["optimizers"] = {
        label: {"rule": optimizer.rule} | _written(_given(optimizer))
        for label, optimizer in space.optimizers.items()
    }
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)


class _Dumper(yaml.SafeDumper):
    """Writes each list on one line."""


_Dumper.add_representer(
    list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)
)


def _given(optimizer: Optimizer) -> dict[str, Domain]:
    return {name: one for name, one in optimizer.settings.items() if name != "lr" or not optimizer.find_lr}


def _written(settings: dict[str, Domain]) -> dict[str, object]:
    return {name: _plain(domain) for name, domain in settings.items()}


def _plain(domain: Domain) -> object:
    if isinstance(domain, Range):
        kind = int if domain.integer else float
        return {"low": kind(domain.low), "high": kind(domain.high), "log": domain.log}
    return domain[0] if len(domain) == 1 else list(domain)


def changes(old: Space, new: Space) -> list[str]:
    """One line for each difference, such as `epochs: 100 -> 50`; none if the spaces are the same."""
    lines = []
    before, after = _flat(old), _flat(new)
    for key in after | before:
        owner = key.rpartition(".")[0]
        if key in before and key in after:
            lines += [f"{key}: {change}" for change in _differences(before[key], after[key])]
        elif _is_same_kind(before, after, owner):
            lines += [
                f"{key}: {change}" for change in _differences(before.get(key, _UNSET), after.get(key, _UNSET))
            ]
    return lines


def _is_same_kind(before: dict[str, Domain], after: dict[str, Domain], owner: str) -> bool:
    """Whether both spaces have that optimizer, model or data set, and it is of one rule, class or file."""
    keys = (f"{owner}.{kind}" for kind in ("rule", "model", "data"))
    return any(key in before and before[key] == after.get(key) for key in keys)


def _flat(space: Space) -> dict[str, Domain]:
    flat: dict[str, Domain] = {}
    for key, value in space:
        if key == "search":
            flat |= {f"search.{name}": ("none" if entry is None else entry,) for name, entry in value}
        elif key in KEYS:
            flat[key] = tuple(value) if isinstance(value, tuple | dict) else (value,)
    for label, optimizer in space.optimizers.items():
        flat[f"optimizers.{label}.rule"] = (optimizer.rule,)
        flat |= {f"optimizers.{label}.{name}": domain for name, domain in _given(optimizer).items()}
    for label in space.models:
        flat[f"models.{label}.model"] = (space.model(label).model,)
        flat |= {f"models.{label}.{name}": domain for name, domain in space.model(label).settings.items()}
    for label in space.datasets:
        flat |= {
            f"datasets.{label}.{name}": (str(value),) for name, value in space.dataset(label).entry().items()
        }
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
