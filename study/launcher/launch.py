"""Bringing a study to its end, wherever it stands."""

import functools
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from study.launcher import code, dry_run, naming, planning, routes
from study.launcher.options import Options
from study.launcher.output import Output
from study.run.coordinator import Coordinator, PlanOutdated
from study.run.events import Listener, Nobody
from study.run.local import LocalExecutor
from study.run.orders import Executor, split_source
from study.run.processes import FORK_SERVER
from study.run.progress import Progress
from study.search.cell import replay
from study.search.replay import state_of
from study.space import Space
from study.store.ledger import Ledger
from study.store.lock import writing
from study.store.plan import Plan, archive_plan, cell_name, read_plan, report_folder
from study.store.provenance import code_fingerprint
from study.store.state import StudyState
from study.views import Views, addresses
from trimsgd.errors import Failure

if TYPE_CHECKING:
    from study.results.trained import TrainedResults


def run(space: Space, options: Options, output: Output) -> "TrainedResults":
    """Train what the study lacks, and write its report."""
    root = options.root
    options = replace(options, tracking_uri=addresses.tracking_uri(options.tracking_uri))
    if options.storage:
        addresses.storage_address(options.storage)
    with writing(root, f"the study {space.name}"), ExitStack() as held:
        space = _under_its_own_name(space, options, output)
        earlier = read_plan(root, space.name)
        plan, is_known = planning.draft(space, earlier, options)
        workers = held.enter_context(ExitStack())
        executor = workers.enter_context(_executor(plan, options, output, at_once=earlier is None))
        ledger = Ledger(root, warn=False)
        views = None
        if options.tracking:
            views = Views(root, plan, ledger, options.tracking_uri, options.storage, output.say)
            held.enter_context(views.warming_up())
        planning.read_data(plan, executor, options, output.say)
        if not (earlier and is_known and _is_finished(plan, earlier, ledger)):
            _prepare(plan, executor(), options, output)
        for path in ledger.set_damage_aside():
            output.say(
                f"A file of the ledger is damaged. It is kept as {path}, and its runs are trained again."
            )
        if earlier and (edits := planning.edits(earlier, plan)):
            output.say("Changed since the last launch; runs that are still the same are reused:")
            output.say("\n".join(f"  {line}" for line in edits))
            archive_plan(root, earlier)

        ledger.create()
        with views or nullcontext():
            coordinator = _train(plan, ledger, executor(), views or Nobody(), options, output)
            workers.close()
            results = report(state_of(plan, ledger, list(coordinator.searches.values())), root, output)
            results.objects = options.objects
            if views:
                _finish(views, results, options, output)
    if coordinator.failures:
        raise Failure("\n".join(coordinator.failures))
    return results


def estimate(space: Space, options: Options, output: Output) -> None:
    """Print how large the study is, and how long it takes on this machine."""
    plan, _ = planning.draft(space, None, options)
    with closing(LocalExecutor(options.device, options.workers)) as executor:
        FORK_SERVER.start()
        planning.read_data(plan, lambda: executor, options, output.say, read_built_in=False)
        dry_run.estimate(plan, executor, options, output)


def report(state: StudyState, root: Path, output: Output) -> "TrainedResults":
    """Write a study's tables and page, and show the best-of table."""
    from study.report import write_report  # pandas and Plotly can wait until training is over

    folder = report_folder(root, state.plan.space.name)
    results = write_report(state, folder)
    output.table(results)
    output.say(f"Report: {folder / 'report.html'}, with the tables beside it")
    return results


def _under_its_own_name(space: Space, options: Options, output: Output) -> Space:
    name = naming.own_name(space, options.space_file, options.root)
    if name != space.name:
        output.say(f"Another file's study is called {space.name}, so this one is called {name}.")
    return space.model_copy(update={"name": name})


def _is_finished(plan: Plan, earlier: Plan, ledger: Ledger) -> bool:
    """Whether there is nothing to train, so that no worker has to start."""
    space = plan.space
    if space.precision == "auto" and not plan.auto_precision:
        return False
    for dataset, facts in plan.facts.items():
        if dataset in earlier.facts and space.dataset(dataset).task in plan.sources:
            facts.untrained_loss = earlier.facts[dataset].untrained_loss  # a try-out has measured it
    return all(search.done for search in replay(plan.model_copy(deep=True), ledger, space.cells()))


def _prepare(plan: Plan, executor: Executor, options: Options, output: Output) -> None:
    space, hardware = plan.space, executor.hardware()
    planning.prepare(plan, executor, options, output.say)
    routes.choose(plan, executor, options, output.say)
    count = len(space.cells())
    cells = f"{count} cell{'' if count == 1 else 's'}"
    output.say(f"Study {space.name}: {cells} on {executor.size()} × {hardware.name}, in {plan.precision}.")
    for line in routes.described(plan):
        output.say(f"  {line}")


def _finish(views: Views, results: "TrainedResults", options: Options, output: Output) -> None:
    views.report(report_folder(options.root, results.space.name) / "report.html", results.table)
    problems = views.finish()
    local = [
        name for name, server in (("MLflow", options.tracking_uri), ("Optuna", options.storage)) if not server
    ]
    if local:
        output.say(f"{' and '.join(local)}: python -m study ui --root {shlex.quote(str(options.root))}")
    for message in problems:
        output.console.print(message, style="red")


def _train(
    plan: Plan, ledger: Ledger, executor: Executor, listener: Listener, options: Options, output: Output
) -> Coordinator:
    with output.progress() as display:
        progress = Progress(plan, display)
        while True:
            coordinator = Coordinator(
                options.root, plan, ledger, executor, listener, progress, options.data_dir, output.say
            )
            try:
                coordinator.run()
                break
            except PlanOutdated as outdated:
                _amend(plan, outdated, output)
    output.say(progress.summary())
    return coordinator


def _amend(plan: Plan, outdated: PlanOutdated, output: Output) -> None:
    """Take in what training has shown beyond the try-out. The search then starts again, from the ledger."""
    files, obstacle = outdated.cause.files, outdated.cause.obstacle
    if files:
        sources = dict(plan.sources)
        code.cover(plan, files)
        listed = ", ".join(sorted({file for found in files.values() for file in found}))
        if plan.sources == sources:
            raise Failure(
                f"Your code has read {listed}, which is gone. Keep the files that it reads in place."
            )
        output.say(f"Your code has also loaded {listed}. Its runs start again, under keys that cover that.")
    for cell in outdated.cells if obstacle else ():
        traits = replace(plan.traits_of(cell), route="plain", obstacle=obstacle, found_late=True)
        plan.cell_traits[cell_name(cell)] = traits
        output.say(f"{'/'.join(cell)} goes on in the plain loop, as {obstacle}.")


@contextmanager
def _executor(
    plan: Plan, options: Options, output: Output, at_once: bool
) -> Iterator[Callable[[], Executor]]:
    """Yields a function that gives the workers. Local ones may start `at_once`, while the data
    is being read."""
    if not (scheduler := options.scheduler):
        with closing(LocalExecutor(options.device, options.workers)) as local:
            if at_once:
                FORK_SERVER.start()
            yield lambda: local
        return
    from study.run.cluster import ClusterExecutor, Requirements

    def requirements() -> Requirements:
        held_outs = planning.held_outs_of(plan.space)
        splits = [
            split_source(plan, name, held, options.data_dir) for name in plan.checksums for held in held_outs
        ]
        return Requirements(code_fingerprint(), [plan.code[name] for name in plan.sources], splits)

    with ExitStack() as opened:

        @functools.cache
        def cluster() -> Executor:
            return opened.enter_context(
                closing(ClusterExecutor(scheduler, options.device, requirements(), output.say))
            )

        yield cluster
