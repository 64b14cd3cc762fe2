"""Checking a space's tree as a whole, and turning it into a `Space`."""

import math
import re
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel

from study.space import own, values
from study.space.nodes import Node, shown
from study.space.optimizers import SETTINGS, read_optimizers
from study.space.schema import KEYS, Search, Space
from trimsgd import data
from trimsgd.settings import Number

MAX_RUNS = 1_000_000
MAX_EPOCHS = 100_000
MAX_NAME_BYTES = 100
TAKEN_NAMES = ("noise-toy", "noise-hidden-layer", "noise-fashion")

_COUNT = Number(None, low=1, integer=True)
_EPOCHS = Number(None, low=1, high=MAX_EPOCHS, includes_high=True, integer=True)
_HOMES = {
    **{key: f"It belongs under `search`: `search.{key}`." for key in Search.model_fields},
    **{key: f"It belongs under `shared` or an optimizer: `shared.{key}`." for key in SETTINGS},
}
_UNSAFE_NAME = re.compile(r'[/\\:*?"<>|]|^[.-]|\.$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE)


def resolve(root: Node, path: Path) -> Space:
    """The space that `root` describes, or an error that names the key at fault."""
    entries = values.fields(root, "", (*KEYS, "shared"), _HOMES)
    whole = Node("", root.origin)
    for key in ("datasets", "models", "optimizers"):
        if key not in entries:
            whole.refuse(key, "this key is missing. A space needs `datasets`, `models` and `optimizers`.")
    search = _search(entries.get("search", whole))
    folder = path.absolute().parent
    space = Space(
        name=_name(entries.get("name", Node(path.stem, root.origin, quoted=True))),
        datasets=own.datasets(entries["datasets"], folder),
        models=own.models(entries["models"]),
        search=search,
        **_scalars(entries, "", Space),
        optimizers=read_optimizers(entries["optimizers"], entries.get("shared"), search),
    )
    if own.has_paths(space):
        space = space.model_copy(update={"folder": str(folder)})
    for dataset in space.datasets:
        if dataset in data.NAMES and space.batch_size > (size := data.train_size(dataset, space.select_on)):
            entries.get("batch_size", whole).refuse(
                "batch_size", f"{space.batch_size} is more than the {size} examples that {dataset} trains on."
            )
    if (runs := _most_runs(space)) > MAX_RUNS:
        whole.refuse(
            "",
            f"this space has {runs:,} runs; the limit is {MAX_RUNS:,}. "
            "Use fewer values or `seeds`, or a sampler with fewer `trials`.",
        )
    return space


def _scalars(entries: dict[str, Node], parent: str, model: type[BaseModel]) -> dict[str, Any]:
    """The entries that the schema types as a count, a flag or one of a few words."""
    read: dict[str, Any] = {}
    for name, node in entries.items():
        kind = model.model_fields[name].annotation if name in model.model_fields else None
        key, words = values.join(parent, name), get_args(kind)
        if kind is bool:
            read[name] = values.flag(node, key)
        elif kind in (int, int | None):
            if isinstance(node.value, list):
                node.refuse(key, "takes one whole number, a count, not a list.")
            read[name] = values.number(node, key, _EPOCHS if name == "epochs" else _COUNT)
        elif words and isinstance(words[0], str):
            read[name] = values.word(node, key, words)
    return read


def _search(node: Node) -> Search:
    entries = values.fields(node, "search", Search.model_fields)
    if "trials" in entries and entries["trials"].empty:
        del entries["trials"]
    search = Search(**_scalars(entries, "search", Search))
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
    return search


def _name(node: Node) -> str:
    name = values.text(node, "name")
    if not name.isprintable() or _UNSAFE_NAME.search(name) or not 0 < len(name.encode()) <= MAX_NAME_BYTES:
        node.refuse(
            "name",
            f"`{shown(name)}` cannot be a folder's name. Set `name` to at most {MAX_NAME_BYTES} letters, "
            "digits and hyphens, such as `mnist-nn2`.",
        )
    if name.casefold() in TAKEN_NAMES:
        node.refuse("name", f"`{name}` is where `noise` writes its report. Set another `name`.")
    return name


def _most_runs(space: Space) -> int:
    """The runs of the whole study if racing drops nothing, the winners' final runs included."""
    trials = sum(
        space.search.trials
        or math.prod(len(domain) for domain in optimizer.settings.values() if isinstance(domain, tuple))
        for optimizer in space.optimizers.values()
    )
    finals = len(space.optimizers) if space.select_on == "validation" else 0
    return len(space.datasets) * len(space.models) * (trials + finals) * space.seeds
