"""From a space to a plan: checking the data, and settling the precision and the packs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from study.run.orders import Executor, Probe, Source
from study.run.packing import pack_sizes
from study.search.runs import description, recipe
from study.space import Space, changes
from study.space.domains import Range
from study.space.schema import Optimizer
from study.store.folders import data_folder
from study.store.plan import Plan
from study.store.provenance import provenance
from study.store.trials import Settings
from trimsgd import data
from trimsgd.errors import InputError
from trimsgd.hardware import Hardware
from trimsgd.own import references
from trimsgd.settings import COMMON, Value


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


def draft(
    space: Space,
    earlier: Plan | None,
    options: Options,
    say: Callable[[str], None],
    read_built_in: bool = True,
) -> Plan:
    """Hash the user's code, and load and check the data. What depends on the device waits for `settle`."""
    plan = Plan(space=space, precision="float32", checksums={}, command=options.command)
    if earlier:
        kept = ("precision", "gpu", "proposals", "searches", "provenance")
        plan = plan.model_copy(update={name: getattr(earlier, name) for name in kept})
        if earlier.space == space:
            plan.pack_sizes = earlier.pack_sizes
    if space.precision != "auto":
        plan.precision = space.precision
    for name in (*space.models, *(optimizer.rule for optimizer in space.optimizers.values())):
        if references.is_reference(name):
            plan.sources[name] = references.source_hash(references.absolute(name, space.folder))
    for name in space.datasets:
        if name in data.NAMES and not read_built_in:
            plan.examples[name] = {held: data.train_size(name, held) for held in held_outs(space)}
            continue
        dataset = data.load(_located(space, name), data_folder(options.data_dir))
        for note in dataset.notes:
            say(f"{name}: {note}")
        splits = {held: dataset.split(held) for held in held_outs(space)}
        plan.checksums[name] = {held: split.checksum for held, split in splits.items()}
        plan.examples[name] = {held: len(split.train_y) for held, split in splits.items()}
        if space.batch_size > (fewest := min(plan.examples[name].values())):
            raise InputError(
                f"batch_size: {space.batch_size} is more than the {fewest} examples that {name} trains on."
            )
    return plan


def held_outs(space: Space) -> list[data.HeldOut]:
    """The splits that the study uses."""
    return ["validation", "test"] if space.select_on == "validation" else ["test"]


def settle(plan: Plan, hardware: Hardware, first_launch: bool, pack_size: int | None) -> None:
    """Fit the plan to the device. A study keeps its precision, and on a like device its packs."""
    built_in = not plan.sources and set(plan.space.datasets) <= set(data.NAMES)  # where bfloat16 was tried
    if first_launch and plan.space.precision == "auto" and hardware.fast_bfloat16 and built_in:
        plan.precision = "bfloat16"
    if pack_size:
        plan.pack_sizes = dict.fromkeys(plan.space.models, pack_size)
    elif not plan.pack_sizes or plan.gpu != hardware.gpu:
        plan.pack_sizes = pack_sizes(plan.space, hardware)
    plan.gpu = hardware.gpu
    plan.provenance = provenance() | {"device": hardware.name, "precision": plan.precision}


def try_out(plan: Plan, executor: Executor, data_dir: Path | None) -> None:
    """Train each cell that has anything of the user's own for a few steps, and record what it can do."""
    probes = {}
    for cell in plan.space.cells():
        optimizer = plan.space.optimizers[cell.optimizer]
        if cell.dataset not in data.NAMES or {cell.model, optimizer.rule} & plan.sources.keys():
            runs = tuple(description(settings, 0) for settings in samples(optimizer))
            split = source(plan, cell.dataset, plan.space.select_on, data_dir)
            probes[cell] = executor.submit(Probe(recipe(plan, cell), runs, split, plan.space.diagnostics))
    for cell, probe in probes.items():
        try:
            found = probe.result()
        except InputError as error:
            raise InputError(f"{cell.optimizer} on {cell.dataset}: {error}") from None
        traits = replace(found, resumable=found.resumable and plan.traits_of(cell).resumable)
        plan.traits.setdefault(cell.model, {})[plan.space.optimizers[cell.optimizer].rule] = traits


def samples(optimizer: Optimizer) -> list[Settings]:
    """Settings in which every choice of the rule's own, and both ends of its ranges, appear. All have the
    lowest rate, the most noise and trimming, and the sigmoid schedule if that is among the choices."""
    values: dict[str, Sequence[Value]] = {}
    for name, domain in optimizer.settings.items():
        if isinstance(domain, Range):
            domain = tuple(map(int if domain.integer else float, (domain.low, domain.high)))
        values[name] = [min(domain) if name == "lr" else max(domain)] if name in COMMON else domain
    count = max(map(len, values.values()))
    return [{name: each[index % len(each)] for name, each in values.items()} for index in range(count)]


def source(plan: Plan, dataset: str, held_out: data.HeldOut, data_dir: Path | None) -> Source:
    """One split, as a worker finds it."""
    folder = data_dir and data_dir.absolute()
    return Source(_located(plan.space, dataset), held_out, plan.checksums[dataset][held_out], folder)


def _located(space: Space, dataset: str) -> str:
    return dataset if dataset in data.NAMES else str(Path(space.folder, Path(dataset).expanduser()))


def edits(earlier: Plan, plan: Plan) -> list[str]:
    """What has changed since the last launch: in the space, the data or the user's code."""
    lines = changes(earlier.space, plan.space)
    for name, sums in plan.checksums.items():
        if earlier.checksums.get(name, sums)["test"] != sums["test"]:
            lines.append(f"{name}: the data has changed")
    for name, code in plan.sources.items():
        if earlier.sources.get(name, code) != code:
            lines.append(f"{name}: the code has changed")
    return lines
