"""The `search` section of a space."""

from typing import Literal

from study.space import values
from study.space.domains import Frozen
from study.space.nodes import Node


class Search(Frozen):
    """How each cell's trials are proposed. `trials` is None for the grid."""

    sampler: Literal["grid", "random", "qmc", "tpe"] = "grid"
    trials: int | None = None
    race: bool = False
    refine: bool = False


def read_search(node: Node) -> Search:
    entries = values.fields(node, "search", Search.model_fields)
    if "trials" in entries and entries["trials"].empty:
        del entries["trials"]
    search = Search(**values.scalars(entries, "search", Search))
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
