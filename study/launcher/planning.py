"""From a space to a plan: checking the data, and settling the precision and the packs."""

from collections.abc import Callable, Mapping

from study.launcher import code, naming, sense, tryouts
from study.launcher.options import Options
from study.run import data_loading
from study.run.orders import Executor, Inspect, data_source
from study.run.packing import pack_sizes, work
from study.run.stalls import StallWatch
from study.space import Space, changes
from study.space.schema import Cell
from study.store.plan import Plan, cell_name
from study.store.provenance import provenance
from trimsgd import data
from trimsgd.errors import InputError
from trimsgd.settings import PAPER_MODELS
from trimsgd.spec import Findings

Say = Callable[[str], None]

_ROUND_FROM = 100  # steps of nn2 in an epoch; a smaller study has nothing to gain from bfloat16


def draft(space: Space, earlier: Plan | None, options: Options) -> tuple[Plan, bool]:
    """A plan with the user's code and what the last launch settled, and whether that launch knew
    all this code."""
    plan = Plan(
        space=space,
        precision="float32",
        checksums={},
        command=options.command,
        origin=naming.origin(options.space_file, options.root),
        wants_weights=options.weights,
    )
    if earlier:
        kept = ("gpu", "proposals", "searches", "choices", "provenance", "auto_precision")
        plan = plan.model_copy(update={name: getattr(earlier, name) for name in kept})
        plan.origin = plan.origin or earlier.origin
        if earlier.space.precision == "auto":
            plan.auto_precision = earlier.precision
        if earlier.space == space:
            plan.pack_sizes = earlier.pack_sizes
    is_known = code.gather(plan, earlier, options.objects)
    if earlier and is_known:
        same = {cell_name(cell) for cell in space.cells() if _has_same_parts(space, earlier.space, cell)}
        plan.cell_traits = {name: traits for name, traits in earlier.cell_traits.items() if name in same}
    if space.precision != "auto":
        plan.precision = space.precision
    elif plan.auto_precision:
        plan.precision = plan.auto_precision
    return plan, is_known


def _has_same_parts(space: Space, earlier: Space, cell: Cell) -> bool:
    before = earlier.optimizers.get(cell.optimizer)
    same_rule = before is not None and before.rule == space.optimizers[cell.optimizer].rule
    return same_rule and earlier.model(cell.model) == space.model(cell.model)


def read_data(
    plan: Plan, executor: Callable[[], Executor], options: Options, say: Say, read_built_in: bool = True
) -> None:
    """Load and check each data set, on a worker if that takes the user's code, and refuse what
    does not suit it."""
    held_outs = held_outs_of(plan.space)
    for label in plan.space.datasets:
        source = data_source(plan, label, options.data_dir)
        if source.function or source.task:
            future = executor().submit(Inspect(source, held_outs))
            summary = StallWatch(executor(), say).wait_for(future, {future: label})
        elif source.spec.data in data.NAMES and not read_built_in:
            summary = data_loading.summarise_unread(source.spec.data, held_outs)
        else:
            summary = data_loading.summarise(source, held_outs)
        for note in summary.notes:
            say(f"{label}: {note}")
        plan.facts[label], plan.checksums[label], plan.examples[label] = (
            summary.facts,
            summary.checksums,
            summary.examples,
        )
    sense.check(plan)


def held_outs_of(space: Space) -> tuple[data.HeldOut, ...]:
    """The splits that the study uses."""
    return ("validation", "test") if space.select_on == "validation" else ("test",)


def prepare(
    plan: Plan, executor: Executor, options: Options, say: Say, on_made_up_data: bool = False
) -> None:
    """Try the cells out, and settle the precision and the packs."""
    hardware = executor.hardware()
    for note in hardware.notes:
        say(note)
    is_open = plan.space.precision == "auto" and not plan.auto_precision
    if is_open:
        plan.precision = "bfloat16" if hardware.fast_bfloat16 else "float32"
    findings = tryouts.try_out(plan, executor, options, say, on_made_up_data)
    if is_open:
        if plan.precision == "bfloat16" and not _suits_bfloat16(plan, findings, say):
            plan.precision = "float32"
        plan.auto_precision = plan.precision
    elif plan.space.precision == "auto" and (objection := _against_bfloat16(plan, findings)):
        raise InputError(
            f"This study began in bfloat16, but {objection}. Set `precision: float32` to train all its cells "
            "again in that, or `precision: bfloat16` to go on regardless."
        )
    _settle_packs(plan, executor, options.pack_size)


def _suits_bfloat16(plan: Plan, findings: Mapping[Cell, Findings], say: Say) -> bool:
    """Whether it is both safe and worth having. All cells get one precision, so that they compare fairly."""
    is_small = all(work(plan, cell) < _ROUND_FROM * plan.space.epochs for cell in plan.space.cells())
    if is_small and not _has_only_papers_parts(plan):
        return False
    if objection := _against_bfloat16(plan, findings):
        say(f"The study trains in float32: {objection}.")
    return not objection


def _against_bfloat16(plan: Plan, findings: Mapping[Cell, Findings]) -> str:
    """The first cell's objection; empty if there is none."""
    for cell, found in findings.items():
        if found.against_bfloat16 and not _has_only_papers_parts(plan):
            return f"{'/'.join(cell)} needs float32, as {found.against_bfloat16}"
    return ""


def _has_only_papers_parts(plan: Plan) -> bool:
    space = plan.space
    built_in_data = all(space.dataset(label).data in data.NAMES for label in space.datasets)
    paper_models = all(space.model(label).model in PAPER_MODELS for label in space.models)
    return built_in_data and paper_models and not plan.sources


def _settle_packs(plan: Plan, executor: Executor, pack_size: int | None) -> None:
    """Fit the packs to the device. On a like device, a study keeps them."""
    hardware = executor.hardware()
    if pack_size:
        plan.pack_sizes = dict.fromkeys(plan.space.models, pack_size)
    else:
        earlier = plan.pack_sizes if plan.gpu == hardware.gpu else {}
        plan.pack_sizes = pack_sizes(
            plan, hardware, executor.size() if hardware.gpu else hardware.count, earlier
        )
    plan.gpu = hardware.gpu
    plan.provenance = provenance() | {"device": hardware.name, "precision": plan.precision}


def edits(earlier: Plan, plan: Plan) -> list[str]:
    """What has changed since the last launch: in the space, the data or the user's code."""
    lines = changes(earlier.space, plan.space)
    for name, sums in plan.checksums.items():
        if earlier.checksums.get(name, sums)["test"] != sums["test"]:
            lines.append(f"{name}: the data has changed")
    for name, source in plan.sources.items():
        if earlier.sources.get(name, source) != source:
            why = (
                "the code has changed"
                if earlier.facts
                else "runs of it from before ledger format 2 are not reused"
            )
            lines.append(f"{name}: {why}")
    return lines
