"""`launch`, for Python. The command is a thin layer over it."""

import json
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from study.launcher.options import Options
from study.launcher.output import Output
from study.space.load import load_space, locate, space_from
from trimsgd.errors import NO_WINDOWS, Failure, InputError

if TYPE_CHECKING:
    from study.results.trained import TrainedResults

Place = str | os.PathLike[str]


def launch(
    space: Mapping[str, Any] | Place = "quick",
    *,
    set: Sequence[str] | Mapping[str, object] = (),
    dry_run: bool = False,
    device: str | None = None,
    workers: int | None = None,
    pack_size: int | None = None,
    scheduler: str | None = None,
    tracking_uri: str | None = None,
    storage: str | None = None,
    tracking: bool = True,
    weights: bool = False,
    root: Place = "mlruns",
    data_dir: Place | None = None,
    quiet: bool = False,
) -> "TrainedResults | None":
    """Run a study, or go on with it, and return its results; with `dry_run`, only print its size and time.

    `space` is a dictionary with the keys of a space file, in which classes and functions may stand as
    themselves; or the path of such a file; or the name of a ready study. `set` changes its keys, given as
    `["epochs=5"]` or `{"epochs": 5}`. The other keywords are the command's options.

    Bad input raises `trimsgd.errors.InputError`. If a pack has to be given up, the report is still written,
    and `trimsgd.errors.Failure` is raised.
    """
    if sys.platform == "win32":
        raise Failure(NO_WINDOWS)
    overrides = _assignments(set)
    objects: dict[str, object] = {}
    if isinstance(space, Mapping):
        resolved, objects = space_from(space, overrides)
        file, command = None, ""
    else:
        resolved, file = load_space(os.fspath(space), overrides), locate(os.fspath(space))
        changes = (word for text in overrides for word in ("--set", text))
        command = shlex.join(["python", "-m", "study", "launch", os.fspath(space), *changes])
    if scheduler and workers:
        raise InputError("--workers is for local processes; with --scheduler, the cluster's workers train.")
    if not tracking and (tracking_uri or storage):
        raise InputError(
            "--no-tracking writes to no store, so it takes neither --tracking-uri nor --storage."
        )
    for name, count in (("workers", workers), ("pack_size", pack_size)):
        if count is not None and not (isinstance(count, int) and count >= 1):
            raise InputError(f"`{name}` must be a whole number from 1, not {count!r}.")
    if any(text.partition("=")[0].strip() == "name" for text in overrides):
        file = None  # the name is meant as it is, whichever file had it before
    options = Options(
        Path(root).expanduser(),
        None if data_dir is None else Path(data_dir).expanduser(),
        device and str(device),
        workers,
        pack_size,
        scheduler,
        tracking_uri,
        storage,
        tracking,
        weights,
        command,
        file and file.resolve(),
        objects,
    )

    from study.launcher.launch import estimate, run  # a refusal need not wait for these

    if dry_run:
        estimate(resolved, options, Output(quiet))
        return None
    return run(resolved, options, Output(quiet))


def _assignments(changes: Sequence[str] | Mapping[str, object]) -> list[str]:
    if isinstance(changes, Mapping):
        return [f"{key}={_as_text(value)}" for key, value in changes.items()]
    return [changes] if isinstance(changes, str) else list(changes)


def _as_text(value: object) -> str:
    def plain(part: Any) -> object:
        if not hasattr(part, "tolist") or isinstance(part, type):
            raise InputError(
                f"`set` takes numbers, texts, lists and dictionaries. Put {part!r} in the space itself."
            )
        return part.tolist()

    return str(value) if isinstance(value, str | os.PathLike) else json.dumps(value, default=plain)
