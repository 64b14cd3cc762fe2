"""A study's recorded plan: with the ledger, all that its state and its report follow from."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from study.files import write_text
from study.space.schema import Space
from study.trials import Cell, Settings, fingerprint
from trimsgd.errors import InputError
from trimsgd.settings import Precision, Traits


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
    provenance: dict[str, str] = {}
    command: str = ""

    def traits_of(self, cell: Cell) -> Traits:
        """What the cell's model and rule are capable of; the built-in ones, everything."""
        return self.traits.get(cell.model, {}).get(self.space.optimizers[cell.optimizer].rule, Traits())


def cells(space: Space) -> list[Cell]:
    """Every data set × model × optimizer, in the order written."""
    return [Cell(d, m, o) for d in space.datasets for m in space.models for o in space.optimizers]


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
