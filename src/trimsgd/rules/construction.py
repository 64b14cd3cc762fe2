"""Building a `torch.optim.Optimizer` from its class, whichever of the usual constructors it has."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from trimsgd.annotations import parameters_of
from trimsgd.errors import InputError
from trimsgd.rules.muon import hidden_matrices
from trimsgd.spelling import suggest

_MODULE = ("model", "module", "net")
_PAIRS = ("named_parameters", "named_params")
_INNER = ("optimizer", "base_optimizer")


def keywords_of(kind: type) -> dict[str, Any]:
    """With their defaults, the constructor's arguments, and its bases' that `**keywords` may reach."""
    found: dict[str, Any] = {}
    for base in kind.__mro__:
        if "__init__" in vars(base) and base not in (torch.optim.Optimizer, object):
            parameters = list(parameters_of(vars(base)["__init__"]).values())[1:]
            named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
            found |= {p.name: p.default for p in named if p.name not in found}
            if all(p.kind != p.VAR_KEYWORD for p in parameters):
                break
    return found


def takes_any_keyword(kind: type) -> bool:
    """Whether the constructor has `**keywords`."""
    return any(p.kind == p.VAR_KEYWORD for p in parameters_of(kind).values())


def takes_module(kind: type) -> bool:
    """Whether the constructor asks for the model itself."""
    return any(name in _MODULE for name in keywords_of(kind))


def inner_class(kind: type, keywords: dict[str, Any]) -> type | None:
    """The optimizer to build first, for a class such as Lookahead whose first argument is another."""
    first = next(iter(keywords_of(kind)), "")
    if first not in _INNER:
        return None
    if not isinstance(keywords.get(first), type):
        raise InputError(
            f"{kind.__name__} wraps another optimizer. Name it, as in `{first}: torch.optim:AdamW`."
        )
    return keywords[first]


def construct(
    kind: type, module: nn.Module, keywords: dict[str, Any], spare_vectors: bool, trainable_only: bool
) -> Any:
    """The optimizer of the module's parameters. With `spare_vectors`, biases and norms form a group
    of their own, whose `weight_decay` is 0."""
    accepted = keywords_of(kind)
    first = next(iter(accepted), "")
    if inner := inner_class(kind, keywords):
        outer = {name: value for name, value in keywords.items() if name in accepted and name != first}
        rest = {name: value for name, value in keywords.items() if name not in accepted or name == "lr"}
        return kind(construct(inner, module, rest, spare_vectors, trainable_only), **outer)

    named = [(name, p) for name, p in module.named_parameters() if p.requires_grad or not trainable_only]
    params: list[Any] = named if first in _PAIRS else [p for _, p in named]
    if _wants_muon_groups(kind):
        params = _muon_groups(module, params, spare_vectors)
    elif spare_vectors:
        if first in (*_PAIRS, *_MODULE):
            raise InputError(f"{kind.__name__} forms its own groups, so `decay_on` cannot reach it.")
        groups: list[dict[str, Any]] = [
            {"params": [p for p in params if p.ndim > 1]},
            {"params": [p for p in params if p.ndim <= 1], "weight_decay": 0.0},
        ]
        params = [group for group in groups if group["params"]]
    offered: dict[str, Any] = {
        **dict.fromkeys(_MODULE, module),
        **dict.fromkeys(_PAIRS, named),
        "params": params,
    }
    asked = {name: offered[name] for name in accepted if name in offered and name != first}
    optimizer = kind(module if first in _MODULE else params, **asked | keywords)

    names = {p: name for name, p in named}
    for group in optimizer.param_groups:
        group.setdefault("param_names", [names.get(p, "") for p in group["params"]])
    return optimizer


def _wants_muon_groups(kind: type) -> bool:
    """Muon's authors set the custom of marking each group with `use_muon`, and its variants follow it."""
    constructors = (vars(base).get("__init__") for base in kind.__mro__)
    return any("use_muon" in each.__code__.co_consts for each in constructors if inspect.isfunction(each))


def _muon_groups(module: nn.Module, params: list[Any], spare_vectors: bool) -> list[dict[str, Any]]:
    hidden = set(hidden_matrices(module))
    groups: list[dict[str, Any]] = [
        {"params": [p for p in params if p in hidden], "use_muon": True},
        {"params": [p for p in params if p not in hidden and p.ndim > 1], "use_muon": False},
        {"params": [p for p in params if p.ndim <= 1], "use_muon": False},
    ]
    if spare_vectors:
        groups[-1]["weight_decay"] = 0.0
    return [group for group in groups if group["params"]]


def check_keywords(kind: type, keywords: dict[str, Any], build: Callable[[dict[str, Any]], Any]) -> None:
    """Refuse a keyword that nothing takes. `build` constructs a throw-away optimizer with given keywords."""
    accepted = keywords_of(kind)
    if inner := inner_class(kind, keywords):
        accepted |= keywords_of(inner)
    for value in keywords.values():
        if isinstance(value, type) and takes_any_keyword(kind):
            accepted = keywords_of(value) | accepted

    def accepts(given: dict[str, Any]) -> bool:
        try:
            build(given)
        except TypeError:
            return False
        return True

    for name, value in keywords.items():
        # Where any name is accepted, a misspelt one would silently do nothing.
        is_known = name in accepted or name in ("lr", "weight_decay")
        if not is_known and (not accepts(keywords) or accepts(keywords | {"no_such_keyword": 0})):
            others = [other for other in accepted if other != "params"]
            raise InputError(f"{kind.__name__} takes no keyword `{name}`. {suggest(name, others)}")
        if isinstance(accepted.get(name), tuple) and isinstance(value, int | float):
            example = list(accepted[name])
            raise InputError(f"`{name}` is a tuple, and a list means a choice. Write it as [{example}].")
