"""Writing a file so that a crash leaves either the old content or the new."""

import io
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".trimsgd-partial"  # leftovers are removed by this name, in folders that other tools may share


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a scratch file that takes the place of `path` once the block has ended and the data is on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL}")
    try:
        with scratch.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace `path` with `text`, in UTF-8."""
    with replacing(path) as file:
        file.write(text.encode())


def read_archive(path: Path) -> bytes | None:
    """The content of a NumPy archive, or None if it is missing or damaged."""
    try:
        content = path.read_bytes()
        return content if zipfile.ZipFile(io.BytesIO(content)).testzip() is None else None
    except (FileNotFoundError, zipfile.BadZipFile):
        return None
