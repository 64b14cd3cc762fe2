"""Having a long study's routes timed, once, and saying which route each cell takes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from study.launcher.options import Options
from study.launcher.tryouts import sample_runs
from study.run import packing
from study.run.orders import Choose, Executor, WorkerFailure, split_source
from study.run.stalls import StallWatch
from study.space.schema import Cell
from study.store.files import write_text
from study.store.folders import cache_folder
from study.store.plan import Plan, cell_name
from study.store.provenance import code_fingerprint
from trimsgd.errors import Failure, InputError
from trimsgd.hardware import Hardware
from trimsgd.settings import SETTINGS, Number
from trimsgd.spec import Run, Traits, fingerprint

_TRAITS = TypeAdapter(Traits)


def choose(plan: Plan, executor: Executor, options: Options, say: Callable[[str], None]) -> None:
    """Give each cell that is long enough its fastest way to train. A choice is kept in the plan, and in the
    user's cache for other studies of the same model and rule."""
    orders: dict[str, Choose] = {}
    cells_of: dict[str, list[Cell]] = defaultdict(list)
    for cells in _alike(plan):
        if packing.repays_timing(plan, cells):
            order = _order(plan, cells, options)
            key = _key(order, executor.hardware())
            orders[key] = order
            cells_of[key] += cells

    chosen = {key: known for key in orders if (known := plan.choices.get(key) or _cached(key))}
    futures = {executor.submit(order): key for key, order in orders.items() if key not in chosen}
    labels = {future: "/".join(cells_of[key][0]) for future, key in futures.items()}
    if futures:
        say(f"Timing the ways to train {_named([cells_of[key][0] for key in futures.values()])}, once.")
    watch = StallWatch(executor, say)
    for future, key in futures.items():
        try:
            chosen[key] = watch.wait_for(future, labels)
        except InputError as error:
            raise InputError(f"{labels[future]}: {error}") from None
        except WorkerFailure as error:
            raise Failure(f"Timing {labels[future]} failed: {error}") from None
        with suppress(OSError):
            write_text(_cache_path(key), _TRAITS.dump_json(chosen[key]).decode())

    plan.choices = chosen
    for key, traits in chosen.items():
        plan.cell_traits |= dict.fromkeys(map(cell_name, cells_of[key]), traits)


def _alike(plan: Plan) -> list[list[Cell]]:
    groups: dict[object, list[Cell]] = defaultdict(list)
    for cell in plan.space.cells():
        traits = plan.traits_of(cell)
        if not traits.found_late:
            groups[cell.dataset, cell.model, plan.space.optimizers[cell.optimizer].rule, traits].append(cell)
    return list(groups.values())


def _order(plan: Plan, cells: Sequence[Cell], options: Options) -> Choose:
    first = cells[0]
    runs = {_outline(run): run for cell in cells for run in sample_runs(plan, cell)}
    cost = packing.load(plan, first).cost
    return Choose(
        tuple(runs.values()),
        split_source(plan, first.dataset, plan.space.select_on, options.data_dir),
        plan.traits_of(first),
        plan.pack_sizes[first.model],
        cost,
        steps=packing.work_of_program(plan, cells, "search") / max(cost, 1),
    )


def _outline(run: Run) -> str:
    """All of a run that bears on its route. Of most numbers, that is only whether they are 0."""
    numbers = (
        name for name in run.settings if isinstance(SETTINGS.get(name), Number) and name != "batch_size"
    )
    settings = {**run.settings, **{name: float(run[name] != 0) for name in numbers}}
    return replace(run, settings=settings, epochs=1).key


def _key(order: Choose, hardware: Hardware) -> str:
    machine = (hardware.name, hardware.software, code_fingerprint())
    return fingerprint(sorted(map(_outline, order.runs)), asdict(order.traits), order.size, machine)


def _cache_path(key: str) -> Path:
    return cache_folder() / "routes" / f"{key}.json"


def _cached(key: str) -> Traits | None:
    try:
        return _TRAITS.validate_json(_cache_path(key).read_bytes())
    except (OSError, ValidationError):
        return None


def described(plan: Plan) -> Iterator[str]:
    """A line for each route: its cells, and what rules out a faster one."""
    alike: dict[str, list[Cell]] = defaultdict(list)
    for cell in plan.space.cells():
        alike[_in_words(plan, cell)].append(cell)
    for words, cells in alike.items():
        yield f"{_named(cells)}: {words}."


def _in_words(plan: Plan, cell: Cell) -> str:
    traits = plan.traits_of(cell)
    because = f", as {traits.obstacle}" if traits.obstacle else ""
    if traits.route == "plain":
        is_untimed = not (traits.found_late or traits.timed or packing.repays_timing(plan, [cell]))
        return f"in the plain loop{because}" + (
            "; a longer study would try to trace its model" if is_untimed else ""
        )
    size = packing.size_of(plan, cell, traits)
    parts = [f"in packs of up to {size}" if size > 1 else "one run at a time"]
    parts.append("by a trace of the model" if traits.traced else "by our fused layers")
    if traits.sparse:
        parts.append("skipping zeros")
    if traits.route == "shared":
        parts.append("with an optimizer for each run")
    return ", ".join(parts) + because


def _named(cells: Sequence[Cell]) -> str:
    names = ", ".join("/".join(cell) for cell in cells[:3])
    return f"{names} and {len(cells) - 3} more" if cells[3:] else names
