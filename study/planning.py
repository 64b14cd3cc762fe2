"""From a space to a plan: checking the data, and settling the precision and the packs."""

from dataclasses import dataclass
from pathlib import Path

from study.folders import data_folder
from study.plan import Plan
from study.provenance import provenance
from study.run.packing import pack_sizes
from study.run.tasks import Source
from study.space import Space, changes
from trimsgd import data
from trimsgd.errors import InputError
from trimsgd.hardware import Hardware


@dataclass(frozen=True)
class Options:
    """The command line's choices for a launch. `command` repeats it."""

    root: Path
    command: str = ""
    data_dir: Path | None = None
    device: str | None = None
    workers: int | None = None
    pack_size: int | None = None
    scheduler: str | None = None
    tracking_uri: str | None = None
    storage: str | None = None


def draft(space: Space, earlier: Plan | None, options: Options) -> Plan:
    """Load and check the data. What depends on the device is taken from the `earlier` plan, for `settle`."""
    plan = Plan(space=space, precision="float32", checksums={}, command=options.command)
    if earlier:
        kept = ("precision", "gpu", "proposals", "provenance")
        plan = plan.model_copy(update={name: getattr(earlier, name) for name in kept})
        if earlier.space == space:
            plan.pack_sizes = earlier.pack_sizes
    if space.precision != "auto":
        plan.precision = space.precision
    plan.examples = {}
    for name in space.datasets:
        dataset = data.load(name, data_folder(options.data_dir))
        splits = {held: dataset.split(held) for held in (space.select_on, "test")}
        plan.checksums[name] = {held: split.checksum for held, split in splits.items()}
        plan.examples[name] = {held: len(split.train_y) for held, split in splits.items()}
    check_batch_size(plan)
    return plan


def check_batch_size(plan: Plan) -> None:
    """An epoch drops its last partial batch, so it must hold a whole one."""
    for name, examples in plan.examples.items():
        if plan.space.batch_size > (fewest := min(examples.values())):
            raise InputError(
                f"batch_size is {plan.space.batch_size}, but {name} trains on {fewest:,} examples."
            )


def settle(plan: Plan, hardware: Hardware, first_launch: bool, pack_size: int | None) -> None:
    """Fit the plan to the device. A study keeps its precision, and on a like device its packs."""
    if first_launch and plan.space.precision == "auto" and hardware.fast_bfloat16:
        plan.precision = "bfloat16"
    if pack_size:
        plan.pack_sizes = dict.fromkeys(plan.space.models, pack_size)
    elif not plan.pack_sizes or plan.gpu != hardware.gpu:
        plan.pack_sizes = pack_sizes(plan.space, hardware)
    plan.gpu = hardware.gpu
    plan.provenance = provenance() | {"device": hardware.name, "precision": plan.precision}


def sources(plan: Plan, data_dir: Path | None) -> list[Source]:
    """Every split that the study's workers load."""
    held_outs: set[data.HeldOut] = {plan.space.select_on, "test"}
    return [
        Source(name, held, plan.checksums[name][held], data_dir)
        for name in plan.space.datasets
        for held in sorted(held_outs)
    ]


def edits(earlier: Plan, plan: Plan) -> list[str]:
    """What has changed since the last launch: in the space, the data or the user's code."""
    lines = changes(earlier.space, plan.space)
    for name, sums in plan.checksums.items():
        if earlier.checksums.get(name, sums)["test"] != sums["test"]:
            lines.append(f"{name}: the data has changed")
    for name, source in plan.sources.items():
        if earlier.sources.get(name, source) != source:
            lines.append(f"{name}: the code has changed")
    return lines
