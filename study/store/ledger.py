"""The finished runs on disk: a file for each pack, written once and never changed, and the winners' weights.

Whole packs land at once, so an interrupted study forms the same packs when it goes on. Records with curvature
measures are in `*.diagnosed.jsonl`, and stand in for those without.
"""

import functools
import math
import warnings
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from study.store import pack_files
from study.store.files import replacing, write_text
from study.store.pack_files import Index, Record
from trimsgd import safetensors_file
from trimsgd.errors import InputError
from trimsgd.spec import fingerprint

__all__ = ["FORMAT", "Ledger", "Record"]

FORMAT = 2
_DIAGNOSED = ".diagnosed.jsonl"


class _Entry(NamedTuple):
    loss: float
    file: str
    offset: int


class Ledger:
    """The runs of every study under one results folder. Opening it writes nothing.

    The runs of a `damaged` file count as not trained. With `warn`, a warning names it.
    """

    def __init__(self, root: Path, warn: bool = True) -> None:
        self.folder = root / "ledger"
        self._check_format()
        self.damaged: list[Path] = []
        self._index: dict[str, _Entry] = {}
        self._scores = functools.lru_cache(maxsize=50_000)(lambda entry: self._read(entry).outcome.scores)
        for path in sorted((self.folder / "packs").glob("[!.]*.jsonl")):
            if index := pack_files.verified_index(path):
                self._note(path.name, index)
            else:
                self.damaged.append(path)
        for path in self.damaged if warn else ():
            warnings.warn(
                f"{path} is damaged, so its runs are left out. A launch trains them again.", stacklevel=2
            )

    def __contains__(self, key: str) -> bool:
        return key in self._index

    def loss(self, key: str) -> float:
        """The run's mean held-out loss over its last tenth of epochs; infinite if that is not finite."""
        return self._index[key].loss

    def scores(self, key: str) -> dict[str, float]:
        """A finished run's scores; none if its loss was not finite."""
        return self._scores(self._index[key])

    def diagnosed(self, key: str) -> bool:
        """Whether the run has finished and has been through the curvature measures."""
        return key in self._index and self._index[key].file.endswith(_DIAGNOSED)

    def stamp(self, key: str) -> object:
        """A value that changes when the record under `key` does, at far less cost than reading it."""
        loss, file, _ = self._index[key]
        return loss, file, (self.folder / "packs" / file).stat().st_size

    def read(self, key: str) -> Record:
        """The whole record of a finished run."""
        return self._read(self._index[key])

    def weights_path(self, key: str) -> Path:
        """Where the run's weights are, if it has kept them."""
        return self.folder / "weights" / f"{key}.safetensors"

    def has_weights(self, key: str) -> bool:
        """Whether the run has kept its weights, and they are whole."""
        path = self.weights_path(key)
        return path.exists() and safetensors_file.is_sound(path.read_bytes())

    def create(self) -> None:
        """Mark the folder with this format's version. Files of earlier formats stay as they are."""
        if self._format() != FORMAT:
            write_text(self.folder / "format", f"{FORMAT}\n")

    def add(self, records: Sequence[Record], diagnosed: bool = False) -> None:
        """Store the runs of one pack: all of them, or none if the write is cut short."""
        index, content = pack_files.encode(records)
        name = fingerprint(*index) + (_DIAGNOSED if diagnosed else ".jsonl")
        with replacing(self.folder / "packs" / name) as file:
            file.write(content)
        self._note(name, index)

    def add_weights(self, key: str, content: bytes) -> None:
        """Store a run's weights, given as a safetensors file."""
        with replacing(self.weights_path(key)) as file:
            file.write(content)

    def set_damage_aside(self) -> list[Path]:
        """Move the damaged files to a folder of their own, and return their new paths."""
        moved = []
        for path in self.damaged:
            (self.folder / "damaged").mkdir(exist_ok=True)
            places = (self.folder / "damaged" / f"{number}-{path.name}" for number in count(1))
            moved.append(path.rename(next(place for place in places if not place.exists())))
        self.damaged = []
        return moved

    def _note(self, file: str, index: Index) -> None:
        for key, (loss, offset) in index.items():
            new, old = _Entry(math.inf if loss is None else loss, file, offset), self._index.get(key)
            if old is None or old.file == file or self._precedence(new) < self._precedence(old):
                self._index[key] = new

    def _precedence(self, entry: _Entry) -> tuple[float, bool]:
        """Merged ledgers may both have a run. The one trained first counts, with its measures
        if it has any."""
        return self._read(entry).ended, not entry.file.endswith(_DIAGNOSED)

    def _read(self, entry: _Entry) -> Record:
        return pack_files.read_record(self.folder / "packs" / entry.file, entry.offset)

    def _format(self) -> int | str | None:
        marker = self.folder / "format"
        if not marker.exists():
            return None
        text = marker.read_text(errors="replace").strip()
        return int(text) if text.isdecimal() else text

    def _check_format(self) -> None:
        if (found := self._format()) not in (None, *range(1, FORMAT + 1)):
            raise InputError(
                f"{self.folder} has ledger format {found}, which is newer than this release's {FORMAT}. "
                "Upgrade the package to open it; nothing was changed."
            )
