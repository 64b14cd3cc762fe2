"""Hashes of files and of packages."""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path


def file_hash(path: Path) -> str:
    """Of its content, whatever ends a Python file's lines."""
    if not path.is_file():
        return "missing"
    if path.suffix == ".py":
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def hash_of_tree(tops: tuple[Path, ...]) -> str:
    """Of an installed package's Python files."""
    return hashlib.sha256("".join(map(file_hash, python_files(tops))).encode()).hexdigest()


def python_files(tops: Iterable[Path]) -> list[Path]:
    """These files, and those in these folders."""
    return sorted(file for top in tops for file in (top.rglob("*.py") if top.is_dir() else [top]))
