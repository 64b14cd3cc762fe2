"""`launch`: bring a study to its end, wherever it stands."""

import shlex
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from rich.console import Console

from study.launcher import planning
from study.launcher.planning import Options
from study.run import checkpoints
from study.run.coordinator import Coordinator
from study.run.local import LocalExecutor
from study.run.orders import Executor
from study.run.progress import Progress
from study.search.cell import replay
from study.search.replay import state_of
from study.space import Space
from study.store.ledger import Ledger
from study.store.lock import writing
from study.store.plan import Plan, archive_plan, read_plan, report_folder
from study.store.provenance import code_fingerprint
from study.store.state import StudyState
from study.views import Views
from study.views.addresses import storage_address, tracking_address
from trimsgd.own.references import absolute


def launch(space: Space, options: Options, console: Console) -> bool:
    """Train what the study lacks, and write its report. False if a pack had to be given up."""
    root = options.root
    for address, check in ((options.tracking_uri, tracking_address), (options.storage, storage_address)):
        if address:
            check(address)
    with writing(root, f"the study {space.name}"):
        ledger, earlier = Ledger(root), read_plan(root, space.name)
        plan = planning.draft(space, earlier, options, console.print)
        with closing(_executor(plan, options, console.print)) as executor:
            if not earlier or not all(search.done for search in replay(plan, ledger, space.cells())):
                planning.settle(plan, executor.hardware(), not earlier, options.pack_size)
                planning.try_out(plan, executor, options.data_dir)
                workers = f"{executor.size()} × {executor.hardware().name}"
                size = f"{len(space.cells())} cell{'s' * (len(space.cells()) > 1)}"
                console.print(f"Study {space.name}: {size} on {workers}, in {plan.precision}.")
            if earlier and (edits := planning.edits(earlier, plan)):
                console.print("Changed since the last launch; runs that are still the same are reused:")
                console.print(*(f"  {line}" for line in edits), sep="\n")
                archive_plan(root, earlier)

            with Views(root, plan, ledger, options.tracking_uri, options.storage, console.print) as views:
                ledger.create()
                with Progress(plan, console) as progress:
                    coordinator = Coordinator(
                        root, plan, ledger, executor, views, progress, options.data_dir, console.print
                    )
                    coordinator.run()
                executor.close()
                console.print(progress.summary())
                if not coordinator.failures:
                    checkpoints.clear(root, space.name)
                results = report(state_of(plan, ledger, list(coordinator.searches.values())), root, console)
                views.report(report_folder(root, space.name) / "report.html", results.table)
                problems = views.finish()
    local = [
        name for name, server in (("MLflow", options.tracking_uri), ("Optuna", options.storage)) if not server
    ]
    if local:
        console.print(
            f"{' and '.join(local)}: python -m study ui --root {shlex.quote(str(root))}", soft_wrap=True
        )
    for message in problems + coordinator.failures:
        console.print(message, style="red")
    return not coordinator.failures


def report(state: StudyState, root: Path, console: Console) -> Any:
    """Write a study's tables and page, print the best-of table, and return the page's path."""
    from study.report import print_table, write_report  # pandas and Plotly can wait until training is over

    folder = report_folder(root, state.plan.space.name)
    results = write_report(state, folder)
    print_table(results, console)
    console.print(f"Report: {folder / 'report.html'}, with the tables beside it", soft_wrap=True)
    return results


def _executor(plan: Plan, options: Options, warn: Callable[[str], None]) -> Executor:
    if not options.scheduler:
        return LocalExecutor(options.device, options.workers)
    from study.run.cluster import ClusterExecutor, Requirements

    space = plan.space
    splits = [
        planning.source(plan, name, held, options.data_dir)
        for name in space.datasets
        for held in planning.held_outs(space)
    ]
    own_code = {absolute(name, space.folder): source for name, source in plan.sources.items()}
    return ClusterExecutor(
        options.scheduler, options.device, Requirements(code_fingerprint(), own_code, splits), warn
    )
