"""A study's recorded plan: with the ledger, all that its state and its report follow from."""

from pathlib import Path

from pydantic import BaseModel

from study.space.schema import Space
from study.trials import Settings
from trimsgd.settings import Precision


class Plan(BaseModel):
    """A space, and what its launch settled.

    `checksums` maps each data set to the content hash of its `validation` and `test` splits. `proposals`
    keeps what the samplers have proposed. `provenance` names versions, git commit and device, and `command`
    repeats the study.
    """

    space: Space
    precision: Precision
    checksums: dict[str, dict[str, str]]
    proposals: dict[str, list[Settings]] = {}
    provenance: dict[str, str] = {}
    command: str = ""


def report_folder(root: Path, name: str) -> Path:
    """Where the tables and the report of the study `name` go."""
    return root / "reports" / name
