"""A launch's choices beside its space."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Options:
    """Those of the command line. `command` repeats the launch, `space_file` is where the space came from, and
    `objects` has the classes and functions of a space that was given as a dictionary, by their references."""

    root: Path
    data_dir: Path | None = None
    device: str | None = None
    workers: int | None = None
    pack_size: int | None = None
    scheduler: str | None = None
    tracking_uri: str | None = None
    storage: str | None = None
    tracking: bool = True
    weights: bool = False
    command: str = ""
    space_file: Path | None = None
    objects: Mapping[str, object] = field(default_factory=dict)
