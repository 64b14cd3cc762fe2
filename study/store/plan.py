"""A study's recorded plan: with the ledger, all that its state and its report follow from."""

import math
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from study.space.schema import Cell, Space
from study.store.files import replacing, write_text
from study.store.searches import SearchRecord
from study.store.trials import Settings
from trimsgd import data
from trimsgd.errors import InputError
from trimsgd.plugins.references import absolute
from trimsgd.settings import Precision
from trimsgd.spec import Code, Form, Metric, Traits, fingerprint
from trimsgd.tasks.metrics import METRICS

_BUILT_IN = Traits()


class DataFacts(BaseModel):
    """What a launch found out about a data set and its task.

    `untrained_loss` is the loss of a model that has learnt nothing. `cautions` belong in the report.
    """

    metrics: tuple[Metric, ...]
    untrained_loss: float
    form: Form | None = None
    cautions: tuple[str, ...] = ()


class Plan(BaseModel):
    """A space, and what its launch settled.

    `checksums` maps each data set to the content hash of its `validation` and `test` splits, and `examples`
    to their numbers of training examples. `sources` has a hash for each piece of the user's code, over its
    `code_files`. `gpu`, `pack_sizes` (by model) and `cell_traits` decide the packs, and `choices` has the
    ways that timing has chosen, by a hash of what was timed. `auto_precision` is what `auto` stands for in
    this study. `origin` is the space file, relative to the results folder. `searches`, and in ledger format 1
    `proposals`, keep what the samplers have proposed. `provenance` names versions, git commit and device,
    and `command` repeats the study.

    `code` and `wants_weights` belong to the launch under way, and are not stored.
    """

    space: Space
    precision: Precision
    checksums: dict[str, dict[str, str]]
    examples: dict[str, dict[str, int]] = {}
    facts: dict[str, DataFacts] = {}
    sources: dict[str, str] = {}
    code_files: dict[str, tuple[str, ...]] = {}
    gpu: bool = False
    pack_sizes: dict[str, int] = {}
    cell_traits: dict[str, Traits] = {}
    choices: dict[str, Traits] = {}
    auto_precision: Precision | None = None
    origin: str = ""
    proposals: dict[str, list[Settings]] = {}
    searches: SearchRecord = SearchRecord()
    provenance: dict[str, str] = {}
    command: str = ""
    code: dict[str, Code] = Field(default={}, exclude=True)
    wants_weights: bool = Field(default=False, exclude=True)

    def code_of(self, reference: str) -> Code:
        """Where a piece of the user's code is, and the hash that it has in this plan."""
        if reference in self.code:
            return self.code[reference]
        return Code(
            absolute(reference, self.space.folder),
            self.sources[reference],
            self.code_files.get(reference, ()),
        )

    def set_code(self, reference: str, code: Code) -> None:
        """Record a piece of code that has been hashed."""
        assert code.source
        self.code[reference], self.sources[reference], self.code_files[reference] = (
            code,
            code.source,
            code.files,
        )

    def traits_of(self, cell: Cell) -> Traits:
        """What trying out the cell has shown. One of built-in parts alone needs no trying."""
        return self.cell_traits.get(cell_name(cell), _BUILT_IN)

    def start_rate(self, cell: Cell) -> float:
        """Where the search for a rate starts, in a cell whose optimizer has `find_lr`."""
        domain = self.space.optimizers[cell.optimizer].settings["lr"]
        assert isinstance(domain, tuple)
        return self.traits_of(cell).default_lr or float(domain[0])

    def facts_of(self, dataset: str) -> DataFacts:
        """A data set's facts. Plans of ledger format 1 have none, and all their data is classification."""
        if dataset in self.facts:
            return self.facts[dataset]
        if dataset in data.NAMES:
            most_classes = data.info(dataset).classes
        else:
            most_classes = max(self.examples[dataset].values())
        return DataFacts(metrics=METRICS["classification"], untrained_loss=math.log(most_classes))

    def objective_of(self, dataset: str) -> Metric:
        """The metric that picks the winners on a data set."""
        return next(one for one in self.facts_of(dataset).metrics if one.word == self.space.objective)


def cell_name(cell: Cell) -> str:
    """The cell as a key of `Plan.cell_traits`."""
    return "\t".join(cell)  # no label has a tab


def report_folder(root: Path, name: str) -> Path:
    """Where the tables and the report of the study `name` go."""
    return root / "reports" / name


def study_names(root: Path) -> list[str]:
    """The studies under `root`, the one launched last at the end."""
    paths = sorted(_folder(root).glob("*.json"), key=lambda path: path.stat().st_mtime)
    return [path.stem for path in paths]


def read_plan(root: Path, name: str) -> Plan | None:
    """The plan of the study's last launch, if it has had one."""
    if name not in study_names(root):
        return None
    path = _folder(root) / f"{name}.json"
    try:
        return Plan.model_validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(
            f"{path} is damaged. Move it away and launch again: finished runs are kept."
        ) from None


def write_plan(root: Path, plan: Plan) -> None:
    """Record `plan` as its study's current one."""
    write_text(_folder(root) / f"{plan.space.name}.json", plan.model_dump_json(indent=1))


def archive_plan(root: Path, plan: Plan) -> None:
    """Keep a plan that an edit is about to replace, and its report."""
    text = plan.model_dump_json(indent=1)
    name = f"{plan.space.name}-{fingerprint(text)[:8]}"
    write_text(_folder(root) / "earlier" / f"{name}.json", text)
    for path in report_folder(root, plan.space.name).glob("*.*"):
        if path.is_file():
            with replacing(root / "earlier-reports" / name / path.name) as file:
                file.write(path.read_bytes())


def _folder(root: Path) -> Path:
    return root / "ledger" / "studies"
