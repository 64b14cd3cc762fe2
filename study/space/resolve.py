"""Checking a space's tree as a whole, and turning it into a `Space`."""

import re
from pathlib import Path

from study.space import own, values
from study.space.datasets import read_datasets
from study.space.nodes import Node, shown
from study.space.optimizers import SETTINGS, read_optimizers
from study.space.schema import KEYS, Space
from study.space.search import Search, read_search
from study.space.size import most_runs
from trimsgd import data
from trimsgd.data.description import DataSpec

MAX_RUNS = 1_000_000
MAX_NAME_BYTES = 100
TAKEN_NAMES = ("noise-toy", "noise-hidden-layer", "noise-fashion")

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
    search = read_search(entries.get("search", whole))
    folder = path.absolute().parent
    datasets = read_datasets(entries["datasets"], folder)
    space = Space(
        name=_name(entries.get("name", Node(path.stem, root.origin, quoted=True))),
        datasets=tuple(datasets),
        dataset_entries={label: spec for label, spec in datasets.items() if spec != DataSpec(label)},
        models=own.models(entries["models"]),
        search=search,
        **values.scalars(entries, "", Space),
        optimizers=read_optimizers(entries["optimizers"], entries.get("shared"), search),
    )
    if own.has_paths(space):
        space = space.model_copy(update={"folder": str(folder)})
    for dataset in space.datasets:
        if dataset in data.NAMES and space.batch_size > (size := data.train_size(dataset, space.select_on)):
            entries.get("batch_size", whole).refuse(
                "batch_size", f"{space.batch_size} is more than the {size} examples that {dataset} trains on."
            )
    if (runs := most_runs(space)) > MAX_RUNS:
        whole.refuse(
            "",
            f"this space has {runs:,} runs; the limit is {MAX_RUNS:,}. "
            "Use fewer values or `seeds`, or a sampler with fewer `trials`.",
        )
    return space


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
