"""Checking a space's tree as a whole, and turning it into a `Space`."""

import re
from pathlib import Path

from study.space import values
from study.space.datasets import read_datasets
from study.space.models import read_models
from study.space.nodes import Node, shown
from study.space.optimizers import ALL_SETTINGS, read_optimizers
from study.space.schema import KEYS, Model, Space
from study.space.search import Search, read_search
from study.space.size import most_runs
from trimsgd import data
from trimsgd.data.description import DataSpec
from trimsgd.spelling import find
from trimsgd.tasks.metrics import METRICS

MAX_RUNS = 1_000_000
MAX_NAME_BYTES = 100
TAKEN_NAMES = ("noise-toy", "noise-hidden-layer", "noise-fashion")

_HOMES = {
    **{key: f"It belongs under `search`: `search.{key}`." for key in Search.model_fields},
    **{key: f"It belongs under `shared` or an optimizer: `shared.{key}`." for key in ALL_SETTINGS},
}
_UNSAFE_NAME = re.compile(r'[/\\:*?"<>|]|^[.-]|\.$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE)


def resolve(root: Node, default_name: str, folder: Path) -> Space:
    """The space that `root` describes, or an error that names the key at fault."""
    entries = values.fields(root, "", (*KEYS, "shared"), _HOMES)
    whole = Node("", root.origin)
    for key in ("datasets", "models", "optimizers"):
        if key not in entries:
            whole.refuse(key, "this key is missing. A space needs `datasets`, `models` and `optimizers`.")
    search = read_search(entries.get("search", whole))
    datasets = read_datasets(entries["datasets"], folder)
    models = read_models(entries["models"], search)
    scalars = values.scalars(entries, "", Space)
    batch_size = scalars.get("batch_size", Space.model_fields["batch_size"].default)
    space = Space(
        name=_name(entries.get("name", Node(default_name, root.origin, quoted=True))),
        datasets=tuple(datasets),
        dataset_entries={label: spec for label, spec in datasets.items() if spec != DataSpec(label)},
        models=tuple(models),
        model_entries={label: model for label, model in models.items() if model != Model(model=label)},
        search=search,
        objective=_objective(entries["objective"]) if "objective" in entries else "loss",
        **scalars,
        optimizers=read_optimizers(entries["optimizers"], entries.get("shared"), search, batch_size),
    )
    if any(spec.has_paths for spec in datasets.values()) or any(
        ".py:" in name for name in space.references()
    ):
        space = space.model_copy(update={"folder": str(folder)})
    for dataset in space.datasets:
        if (
            dataset in data.NAMES
            and dataset not in space.dataset_entries
            and max(space.batch_sizes()) > (size := data.train_size(dataset, space.select_on))
        ):
            entries.get("batch_size", whole).refuse(
                "batch_size",
                f"{max(space.batch_sizes())} is more than the {size} examples that {dataset} trains on.",
            )
    if (runs := most_runs(space)) > MAX_RUNS:
        whole.refuse(
            "",
            f"this space has {runs:,} runs; the limit is {MAX_RUNS:,}. "
            "Use fewer values or `seeds`, or a sampler with fewer `trials`.",
        )
    return space


def _objective(node: Node) -> str:
    """A built-in metric in its one spelling. Any other word has to be a metric of the user's own task."""
    typed = values.text(node, "objective")
    return (
        find(typed, [metric.word for metrics in METRICS.values() for metric in metrics if metric.word])
        or typed
    )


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
