"""The finished runs on disk: one JSON Lines file per pack, written once and never changed.

A file's first line maps each run's key to its objective (null if it diverged); a line per run follows, in
that order. Whole packs land at once, so an interrupted study forms the same packs when it goes on. Records
with curvature measures are in `*.diagnosed.jsonl`, and stand in for those of the same key without.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from study.files import write_text
from study.trials import fingerprint
from trimsgd.errors import InputError
from trimsgd.outcome import Outcome

FORMAT = 1
_DIAGNOSED = ".diagnosed.jsonl"


@dataclass(frozen=True)
class Record:
    """A finished run. `spec` is all that went into its key; `started` and `ended` are Unix times."""

    key: str
    spec: dict[str, Any]
    outcome: Outcome
    provenance: dict[str, str]
    started: float
    ended: float


class Ledger:
    """The runs of every study under one results folder. Opening it writes nothing."""

    def __init__(self, root: Path) -> None:
        self.folder = root / "ledger"
        self._check_format()
        self._index: dict[str, tuple[float, str, int]] = {}
        for path in sorted((self.folder / "packs").glob("*.jsonl")):
            self._note(path.name, self._line(path, 0))

    def __contains__(self, key: str) -> bool:
        return key in self._index

    def objective(self, key: str) -> float:
        """The run's mean held-out loss over its last tenth of epochs; infinite if it diverged."""
        return self._index[key][0]

    def diagnosed(self, key: str) -> bool:
        """Whether the run has finished and has been through the curvature measures."""
        return key in self._index and self._index[key][1].endswith(_DIAGNOSED)

    def stamp(self, key: str) -> object:
        """A value that changes when the record under `key` does, at far less cost than reading it."""
        objective, name, _ = self._index[key]
        return objective, name, (self.folder / "packs" / name).stat().st_size

    def read(self, key: str) -> Record:
        """The whole record of a finished run."""
        _, name, line = self._index[key]
        fields = self._line(self.folder / "packs" / name, line)
        return Record(**fields | {"outcome": Outcome(**fields["outcome"])})

    def create(self) -> None:
        """Mark the folder with the format's version, unless that has been done."""
        if not (self.folder / "format").exists():
            write_text(self.folder / "format", f"{FORMAT}\n")

    def add(self, records: Sequence[Record], diagnosed: bool = False) -> None:
        """Store the runs of one pack: all of them, or none if the write is cut short."""
        header = {record.key: record.outcome.scores.get("mean_loss") for record in records}
        name = fingerprint(*header) + (_DIAGNOSED if diagnosed else ".jsonl")
        lines = [json.dumps(line, allow_nan=False) for line in (header, *map(asdict, records))]
        write_text(self.folder / "packs" / name, "\n".join(lines) + "\n")
        self._note(name, header)

    def _note(self, name: str, header: dict[str, float | None]) -> None:
        for line, (key, objective) in enumerate(header.items(), 1):
            if not self.diagnosed(key):
                self._index[key] = (math.inf if objective is None else objective, name, line)

    def _line(self, path: Path, number: int) -> dict[str, Any]:
        with path.open("rb") as file:
            try:
                return json.loads(next(islice(file, number, None), b""))
            except ValueError:
                raise InputError(
                    f"{path} is damaged. Restore it from a backup, or move it out of the ledger "
                    "and launch again to train its runs anew."
                ) from None

    def _check_format(self) -> None:
        marker = self.folder / "format"
        if marker.exists() and (found := marker.read_text().strip()) != str(FORMAT):
            raise InputError(
                f"{self.folder} has ledger format {found}, which is newer than this release's {FORMAT}. "
                "Upgrade the package to open it; nothing was changed."
            )
