"""The finished runs on disk: one JSON Lines file per pack, written once and never changed.

A file's first line maps each run's key to its objective (null if it diverged) and to where its own line
starts, in bytes after the first. Whole packs land at once, so an interrupted study forms the same packs when
it goes on. Records with curvature measures are in `*.diagnosed.jsonl`, and stand in for those without.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from study.store.files import write_text
from study.store.trials import fingerprint
from trimsgd.errors import InputError
from trimsgd.spec import Outcome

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
            self._note(path.name, self._line(path, None))

    def __contains__(self, key: str) -> bool:
        return key in self._index

    def loss(self, key: str) -> float:
        """The run's mean held-out loss over its last tenth of epochs; infinite if it diverged."""
        return self._index[key][0]

    def scores(self, key: str) -> dict[str, float]:
        """A finished run's scores; none if its loss was not finite."""
        return self.read(key).outcome.scores

    def diagnosed(self, key: str) -> bool:
        """Whether the run has finished and has been through the curvature measures."""
        return key in self._index and self._index[key][1].endswith(_DIAGNOSED)

    def stamp(self, key: str) -> object:
        """A value that changes when the record under `key` does, at far less cost than reading it."""
        objective, name, _ = self._index[key]
        return objective, name, (self.folder / "packs" / name).stat().st_size

    def read(self, key: str) -> Record:
        """The whole record of a finished run."""
        _, name, offset = self._index[key]
        fields = self._line(self.folder / "packs" / name, offset)
        return Record(outcome=Outcome(**fields.pop("outcome")), **fields)

    def create(self) -> None:
        """Mark the folder with the format's version, unless that has been done."""
        if not (self.folder / "format").exists():
            write_text(self.folder / "format", f"{FORMAT}\n")

    def add(self, records: Sequence[Record], diagnosed: bool = False) -> None:
        """Store the runs of one pack: all of them, or none if the write is cut short."""
        lines = [json.dumps(vars(record), default=vars, allow_nan=False) + "\n" for record in records]
        offsets = accumulate(map(len, lines), initial=0)  # the lines are ASCII
        header = {record.key: (record.outcome.scores.get("mean_loss"), next(offsets)) for record in records}
        name = fingerprint(*header) + (_DIAGNOSED if diagnosed else ".jsonl")
        write_text(self.folder / "packs" / name, "".join([json.dumps(header), "\n", *lines]))
        self._note(name, header)

    def _note(self, name: str, header: dict[str, tuple[float | None, int]]) -> None:
        for key, (objective, offset) in header.items():
            if not self.diagnosed(key):
                self._index[key] = (math.inf if objective is None else objective, name, offset)

    def _line(self, path: Path, offset: int | None) -> dict[str, Any]:
        """The first line, or the one at `offset` after it."""
        with path.open("rb") as file:
            line = file.readline()
            if offset is not None:
                file.seek(len(line) + offset)
                line = file.readline()
        try:
            return json.loads(line)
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
