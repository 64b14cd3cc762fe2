"""A study's recorded plan: with the ledger, all that its state and its report follow from."""

import math
from pathlib import Path

from pydantic import BaseModel, ValidationError

from study.space.schema import Cell, Space
from study.store.files import write_text
from study.store.searches import SearchRecord
from study.store.trials import Settings, fingerprint
from trimsgd import data
from trimsgd.errors import InputError
from trimsgd.settings import Precision, Traits
from trimsgd.spec import Metric
from trimsgd.tasks.metrics import METRICS


class DataFacts(BaseModel):
    """What a launch found out about a data set and its task.

    `untrained_loss` is the loss of a model that has learnt nothing. `cautions` belong in the report.
    """

    metrics: tuple[Metric, ...]
    untrained_loss: float
    cautions: tuple[str, ...] = ()


class Plan(BaseModel):
    """A space, and what its launch settled.

    `checksums` maps each data set to the content hash of its `validation` and `test` splits, and `examples`
    to their numbers of training examples. `sources` has a hash for each piece of the user's code.
    `gpu`, `pack_sizes` (by model) and `traits` (by model, then rule) decide the packs.
    `proposals` keeps what the samplers have proposed. `provenance`
    names versions, git commit and device, and `command` repeats the study.
    """

    space: Space
    precision: Precision
    checksums: dict[str, dict[str, str]]
    examples: dict[str, dict[str, int]] = {}
    sources: dict[str, str] = {}
    gpu: bool = False
    pack_sizes: dict[str, int] = {}
    traits: dict[str, dict[str, Traits]] = {}
    proposals: dict[str, list[Settings]] = {}
    searches: SearchRecord = SearchRecord()
    facts: dict[str, DataFacts] = {}
    provenance: dict[str, str] = {}
    command: str = ""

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

    def start_rate(self, cell: Cell) -> float:
        """Where the search for a rate starts, in a cell whose optimizer has `find_lr`."""
        domain = self.space.optimizers[cell.optimizer].settings["lr"]
        assert isinstance(domain, tuple)
        return float(domain[0])

    def traits_of(self, cell: Cell) -> Traits:
        """What the cell's model and rule are capable of; the built-in ones, everything."""
        return self.traits.get(cell.model, {}).get(self.space.optimizers[cell.optimizer].rule, Traits())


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
    """Keep a plan that an edit is about to replace."""
    text = plan.model_dump_json(indent=1)
    write_text(_folder(root) / "earlier" / f"{plan.space.name}-{fingerprint(text)[:8]}.json", text)


def _folder(root: Path) -> Path:
    return root / "ledger" / "studies"
