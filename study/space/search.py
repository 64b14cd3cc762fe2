"""The `search` section of a space."""

from typing import Literal

from study.space import values
from study.space.domains import Frozen
from study.space.nodes import Node, shown
from trimsgd.errors import InputError
from trimsgd.settings import Number
from trimsgd.spelling import find, suggest

SAMPLERS = ("grid", "random", "qmc", "tpe")
"""The samplers with a short name. Any other is named as `module:Class`."""

_COUNT = Number(None, low=1, integer=True)
_WHOLE_NUMBERS = {"trials": _COUNT, "repeats": _COUNT, "seed": Number(None, integer=True)}


class Search(Frozen):
    """How each cell's trials are proposed. `trials` is None for the grid, and `repeats` unless given."""

    sampler: str = "grid"
    trials: int | None = None
    race: bool | Literal["once"] = False
    refine: bool = False
    repeats: int | None = None
    seed: int = 0


def read_search(node: Node) -> Search:
    """The section, or an error that names the key at fault."""
    entries = values.fields(node, "search", Search.model_fields)
    read: dict[str, object] = {}
    for name, entry in entries.items():
        key = f"search.{name}"
        if name == "sampler":
            read[name] = _sampler(entry)
        elif name == "race":
            read[name] = _race(entry)
        elif name not in _WHOLE_NUMBERS:
            read[name] = values.flag(entry, key)
        elif not entry.empty:
            read[name] = values.number(entry, key, _WHOLE_NUMBERS[name])
    search = Search.model_validate(read)
    if search.sampler != "grid" and search.trials is None:
        entries["sampler"].refuse(
            "search.trials", f"the sampler {search.sampler} needs a number of trials per cell."
        )
    if search.sampler == "grid" and search.trials is not None:
        entries["trials"].refuse(
            "search.trials",
            "the grid runs each point once and takes no budget. Remove `trials` "
            "(`--set search.trials=null`), or set `search.sampler` to random, qmc or tpe.",
        )
    if search.sampler == "grid" and search.seed:
        entries["seed"].refuse(
            "search.seed", "this seeds a sampler's draws, and the grid draws nothing. Remove it."
        )
    return search


def _race(node: Node) -> bool | str:
    key = "search.race"
    if find(values.text(node, key), ["once"]):
        return "once"
    try:
        return values.flag(node, key)
    except InputError:
        node.refuse(key, "write `true`, `false` or `once`.")


def _sampler(node: Node) -> str:
    key = "search.sampler"
    typed = values.text(node, key)
    if short := find(typed, SAMPLERS):
        return short
    if ":" not in typed and not typed.endswith("Sampler"):
        node.refuse(
            key,
            f"`{shown(typed)}` is unknown. {suggest(typed, SAMPLERS)} "
            "Optuna's other samplers are named like `optuna.samplers:GPSampler`.",
        )
    from study.space.samplers import try_out  # Optuna is slow to import

    module, _, name = typed.rpartition(":" if ":" in typed else ".")
    reference = f"{module or 'optuna.samplers'}:{name}"
    try:
        try_out(reference)
    except InputError as error:
        node.refuse(key, str(error))
    return reference
