"""A space after reading: names in their one spelling, `shared` merged in, every default filled."""

from functools import cache
from typing import Literal, NamedTuple

from study.space.domains import Domain, Frozen, Range, extremes_or_choices
from study.space.search import Search
from trimsgd.data.description import DataSpec
from trimsgd.spec import is_reference


class Optimizer(Frozen):
    """A rule, with a domain for each of the common settings and each of its own.

    With `find_lr` the space gave no rate, and `lr` holds only where the search for one may start.
    """

    rule: str
    settings: dict[str, Domain]
    find_lr: bool = False


class Cell(NamedTuple):
    """One data set × model × optimizer label."""

    dataset: str
    model: str
    optimizer: str


class Model(Frozen):
    """A built-in model or a reference, with a domain for each of its constructor's arguments."""

    model: str
    settings: dict[str, Domain] = {}


@cache  # planning asks for it several times a run
def _model_without_arguments(name: str) -> Model:
    return Model(model=name)


class Space(Frozen):
    """What to compare, and how. Paths are as written, relative to `folder`, which is empty without any.

    `datasets` and `models` are labels. Those that stand for more than their own name have an entry.
    """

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
    objective: str = "loss"
    folder: str = ""
    dataset_entries: dict[str, DataSpec] = {}
    model_entries: dict[str, Model] = {}

    def dataset(self, label: str) -> DataSpec:
        """What a label in `datasets` stands for."""
        return self.dataset_entries.get(label) or DataSpec(label)

    def model(self, label: str) -> Model:
        """What a label in `models` stands for."""
        return self.model_entries.get(label) or _model_without_arguments(label)

    def cells(self) -> list[Cell]:
        """Every data set × model × optimizer, in the order written."""
        return [Cell(d, m, o) for d in self.datasets for m in self.models for o in self.optimizers]

    def model_arguments(self, label: str) -> dict[str, str]:
        """A model's arguments, by their names as settings: `model_NAME` where an optimizer has `NAME`."""
        taken = {name for optimizer in self.optimizers.values() for name in optimizer.settings}
        return {f"model_{name}" if name in taken else name: name for name in self.model(label).settings}

    def domains(self, cell: Cell) -> dict[str, Domain]:
        """The settings of a cell's trials: its optimizer's, then its model's."""
        arguments = self.model(cell.model).settings
        of_model = {name: arguments[own] for name, own in self.model_arguments(cell.model).items()}
        return self.optimizers[cell.optimizer].settings | of_model

    def references_of(self, cell: Cell) -> list[str]:
        """Each piece of users' code that a run of the cell may name."""
        choices = (
            value for domain in self.domains(cell).values() if isinstance(domain, tuple) for value in domain
        )
        parts = (
            self.model(cell.model).model,
            self.optimizers[cell.optimizer].rule,
            self.dataset(cell.dataset).task,
        )
        return [str(name) for name in dict.fromkeys((*parts, *choices)) if is_reference(name)]

    def references(self) -> list[str]:
        """Those of all cells."""
        return list(dict.fromkeys(name for cell in self.cells() for name in self.references_of(cell)))

    def batch_sizes(self, optimizer: str | None = None) -> list[int]:
        """Those that one optimizer lists, or all do; of a range, its ends."""
        chosen = [self.optimizers[optimizer]] if optimizer else self.optimizers.values()
        domains = (each.settings.get("batch_size", (self.batch_size,)) for each in chosen)
        return [int(size) for domain in domains for size in extremes_or_choices(domain)]

    def varied(self, cell: Cell) -> list[str]:
        """The names of the settings in which a cell's trials may differ."""
        names = [name for name, one in self.domains(cell).items() if isinstance(one, Range) or len(one) > 1]
        if self.optimizers[cell.optimizer].find_lr or (self.search.refine and "lr" not in names):
            return ["lr", *names]
        return names


KEYS = tuple(key for key in Space.model_fields if key not in ("folder", "dataset_entries", "model_entries"))
"""The fields that a space file sets."""
