"""Trying out each cell that has anything but the paper's parts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from study.launcher import code
from study.launcher.options import Options
from study.run.orders import Executor, Probe, WorkerFailure, split_source
from study.run.stalls import StallWatch
from study.search.needs import run_of
from study.space.domains import extremes_or_choices
from study.space.schema import Cell, Space
from study.store.plan import Plan, cell_name
from study.store.trials import Settings
from trimsgd import data
from trimsgd.errors import Failure, InputError
from trimsgd.settings import PAPER_MODELS, SETTINGS, Number, Value
from trimsgd.spec import Findings, Run, is_reference


def _needs_trying(space: Space, cell: Cell) -> bool:
    """Whether the cell has anything but a built-in set, one of the paper's models as it is, and a
    built-in `Rule`."""
    model = space.model(cell.model)
    is_papers = (
        space.dataset(cell.dataset).data in data.NAMES and model.model in PAPER_MODELS and not model.settings
    )
    return not is_papers or space.optimizers[cell.optimizer].rule == "muon" or bool(space.references_of(cell))


def try_out(
    plan: Plan,
    executor: Executor,
    options: Options,
    say: Callable[[str], None],
    on_made_up_data: bool = False,
) -> dict[Cell, Findings]:
    """Train cells for a few steps, and record what they can do and which files their code loads."""
    plan.cell_traits = {name: traits for name, traits in plan.cell_traits.items() if traits.found_late}
    futures = {}
    for cell in filter(partial(_needs_trying, plan.space), plan.space.cells()):
        source = split_source(plan, cell.dataset, plan.space.select_on, options.data_dir)
        form = plan.facts[cell.dataset].form
        runs = tuple(map(_unhashed, sample_runs(plan, cell)))
        futures[
            executor.submit(Probe(runs, form if form and on_made_up_data else source, plan.space.diagnostics))
        ] = cell
    watch, labels = StallWatch(executor, say), {future: "/".join(cell) for future, cell in futures.items()}
    found: dict[Cell, Findings] = {}
    warnings: dict[str, None] = {}
    untrained: dict[str, list[float]] = defaultdict(list)
    for future, cell in futures.items():
        try:
            findings: Findings = watch.wait_for(future, labels)
        except InputError as error:
            raise InputError(f"{cell.optimizer} on {cell.dataset}: {error}") from None
        except WorkerFailure as error:
            raise Failure(f"Trying out {labels[future]} failed: {error}") from None
        found[cell] = findings
        plan.cell_traits.setdefault(cell_name(cell), findings.traits)
        code.cover(plan, findings.files)
        warnings |= dict.fromkeys(findings.warnings)
        untrained[cell.dataset].append(findings.untrained_loss)
    for warning in warnings:
        say(f"Warning: {warning}")
    for dataset, losses in untrained.items():
        if is_reference(plan.space.dataset(dataset).task):
            plan.facts[dataset].untrained_loss = max(losses)
    return found


def sample_runs(plan: Plan, cell: Cell) -> list[Run]:
    """Runs in which every choice and both ends of every range appear, but for the study's own numbers: all
    have the lowest rate, and the most of each other."""
    values: dict[str, Sequence[Value]] = {}
    for name, domain in plan.space.domains(cell).items():
        values[name] = extremes_or_choices(domain)
        if isinstance(SETTINGS.get(name), Number) and name not in plan.space.model_arguments(cell.model):
            values[name] = [min(values[name]) if name == "lr" else max(values[name])]
    count = max(map(len, values.values()))
    points: list[Settings] = [
        {name: each[index % len(each)] for name, each in values.items()} for index in range(count)
    ]
    return [run_of(plan, cell, point, "search", seed=0) for point in points]


def _unhashed(run: Run) -> Run:
    """While it is tried out, code may load any file."""
    return replace(run, code={name: replace(piece, source=None) for name, piece in run.code.items()})
