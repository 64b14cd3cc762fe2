"""The file that holds the finished runs of one pack, and telling whether it is damaged.

Its first line maps each run's key to its mean loss (null if that is not finite) and to where its own line
starts, in bytes after the first. That line also has a `checksum` of all the rest, except in format 1.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import Any

from trimsgd.spec import Outcome, fingerprint

Index = dict[str, tuple[float | None, int]]


@dataclass(frozen=True)
class Record:
    """A finished run. `spec` is all that went into its key; `started` and `ended` are Unix times."""

    key: str
    spec: dict[str, Any]
    outcome: Outcome
    provenance: dict[str, str]
    started: float
    ended: float


def encode(records: Sequence[Record]) -> tuple[Index, bytes]:
    """The index of these records, and the file's content."""
    lines = [json.dumps(vars(record), default=vars, allow_nan=False).encode() + b"\n" for record in records]
    offsets = accumulate(map(len, lines), initial=0)
    index = {record.key: (record.outcome.scores.get("mean_loss"), next(offsets)) for record in records}
    body = b"".join(lines)
    return index, json.dumps({**index, "checksum": _checksum(index, body)}).encode() + b"\n" + body


def verified_index(path: Path) -> Index | None:
    """The file's index; None if the file is damaged."""
    header, _, body = path.read_bytes().partition(b"\n")
    try:
        index = json.loads(header)
        if "checksum" in index:
            is_sound = index.pop("checksum") == _checksum(index, body)
        else:
            is_sound = path.name.startswith(fingerprint(*index)) and _agrees_with_itself(index, body)
    except (ValueError, TypeError, LookupError, AttributeError):
        return None
    return index if is_sound else None


def read_record(path: Path, offset: int) -> Record:
    """The record at that offset in the index."""
    with path.open("rb") as file:
        file.seek(len(file.readline()) + offset)
        return _record(file.readline())


def _record(line: bytes) -> Record:
    fields = json.loads(line)
    return Record(outcome=Outcome(**fields.pop("outcome")), **fields)


def _checksum(index: Index, body: bytes) -> str:
    return hashlib.sha256(json.dumps(index).encode() + body).hexdigest()


def _agrees_with_itself(index: Index, body: bytes) -> bool:
    """Format 1 has no checksum, but it states each key, loss and score in two or three ways."""
    lines = body.splitlines(keepends=True)
    offsets = accumulate(map(len, lines), initial=0)
    for (key, (loss, offset)), line in zip(index.items(), lines, strict=True):
        record = _record(line)
        scores, curves = record.outcome.scores, record.outcome.curves
        if (record.key, fingerprint(record.spec), next(offsets), scores.get("mean_loss")) != (
            key,
            key,
            offset,
            loss,
        ):
            return False
        if loss is None:
            continue
        losses = curves["held_loss"]
        last = {
            name.removeprefix("held_"): values[-1]
            for name, values in curves.items()
            if name.startswith("held_")
        }
        restated = {"min_loss": min(losses), "last_loss": last.pop("loss"), **last}
        mean = fmean(losses[-math.ceil(len(losses) / 10) :])
        if not (restated.items() <= scores.items() and math.isclose(mean, loss, rel_tol=1e-12)):
            return False
    return True
