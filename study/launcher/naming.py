"""Keeping apart the studies of two space files that have the same name."""

import os
import shlex
from pathlib import Path

from study.space import Space
from study.store.plan import Plan, read_plan
from trimsgd.spec import fingerprint


def origin(space_file: Path | None, root: Path) -> str:
    """The file as a plan records it: relative to the results folder, so that both can move together."""
    return os.path.relpath(space_file, root.resolve()) if space_file else ""


def own_name(space: Space, space_file: Path | None, root: Path) -> str:
    """The space's name, unless another file's study has it. Then it gains the name of its folder."""
    if space_file is None:
        return space.name
    folder = "".join(char for char in space_file.parent.name if char.isalnum() or char == "_")[:40]
    names = [
        space.name,
        f"{space.name}-{folder}",
        f"{space.name}-{fingerprint(origin(space_file, root))[:8]}",
    ]
    plans = {name: read_plan(root, name) for name in names}
    for name, plan in plans.items():
        if plan and _file_of(plan, root) == space_file:
            return name
    return next(
        (name for name, plan in plans.items() if not plan or not _is_anothers(plan, space, root)), names[-1]
    )


def _is_anothers(plan: Plan, space: Space, root: Path) -> bool:
    """A file that has gone was moved or renamed, and one with an equal space is a copy."""
    file = _file_of(plan, root)
    return (
        file is not None
        and file.is_file()
        and plan.space != space.model_copy(update={"name": plan.space.name})
    )


def _file_of(plan: Plan, root: Path) -> Path | None:
    if plan.origin:
        return (root.resolve() / plan.origin).resolve()
    words = shlex.split(plan.command)  # in ledger format 1, only the command names the file
    return Path(words[4]).resolve() if not plan.facts and len(words) > 4 else None
