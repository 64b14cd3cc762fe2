"""A space after reading: names in their one spelling, `shared` merged in, every default filled."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from trimsgd.settings import Value


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Range(_Frozen):
    """An interval for a sampler to draw from."""

    low: float
    high: float
    log: bool = False
    integer: bool = False


Domain = tuple[Value, ...] | Range
"""The values that a setting may take: distinct choices in the order written (one, if fixed), or a range."""


class Optimizer(_Frozen):
    """A rule, with a domain for each of the common settings and each of its own."""

    rule: str
    settings: dict[str, Domain]


class Search(_Frozen):
    """How each cell's trials are proposed. `trials` is None for the grid."""

    sampler: Literal["grid", "random", "qmc", "tpe"] = "grid"
    trials: int | None = None
    race: bool = False


class Space(_Frozen):
    """What to compare, and how. Paths are as written, relative to `folder`, which is empty without any."""

    name: str
    datasets: tuple[str, ...]
    models: tuple[str, ...]
    optimizers: dict[str, Optimizer]
    epochs: int = 100
    seeds: int = 10
    batch_size: int = 128
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    select_on: Literal["validation", "test"] = "validation"
    search: Search = Search()
    diagnostics: bool = False
    folder: str = ""


KEYS = tuple(key for key in Space.model_fields if key != "folder")
"""The fields that a space file sets."""
