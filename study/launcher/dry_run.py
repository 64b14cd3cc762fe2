"""`launch --dry-run`: how large a study is and how long it takes. It needs no built-in data set's files."""

from rich.table import Table

from study.launcher import planning, routes, tryouts
from study.launcher.options import Options
from study.launcher.output import Output
from study.run import packing
from study.run.orders import Estimate, Executor, Pace
from study.run.progress import duration
from study.search.cell import most_runs
from study.space import size
from study.space.schema import Cell
from study.store.plan import Plan
from trimsgd.spec import DIAGNOSED_EXAMPLES, Pack


def estimate(plan: Plan, executor: Executor, options: Options, output: Output) -> None:
    """Print the cells, trials and runs, then time a few steps of each model and rule on this machine."""
    space, hardware = plan.space, executor.hardware()
    planning.prepare(plan, executor, options, output.say, on_made_up_data=True)
    _print_size(plan, output)
    for line in routes.described(plan):
        output.say(f"  {line}")

    training = diagnosing = 0.0
    for cell, pace in _paces(plan, executor).items():
        runs, examples = most_runs(space, cell), plan.examples[cell.dataset]
        seen = runs["search"] * examples[space.select_on] + runs["final"] * examples["test"]
        training += seen * space.epochs * pace.example
        diagnosing += space.seeds * min(DIAGNOSED_EXAMPLES, examples["test"]) * pace.diagnosis
    at_once = min(executor.size(), hardware.count)
    measures = f", of which {duration(diagnosing / at_once)} are diagnostics" if space.diagnostics else ""
    output.say(
        f"Estimated training time from scratch: {duration((training + diagnosing) / at_once)} on "
        f"{executor.size()} × "
        f"{hardware.name}, in {plan.precision}{measures}. A long study ends sooner, "
        "as it times faster routes and compiles them."
    )


def _print_size(plan: Plan, output: Output) -> None:
    space = plan.space
    runs, trials = dict.fromkeys(space.optimizers, 0), dict.fromkeys(space.optimizers, 0)
    for cell in space.cells():
        runs[cell.optimizer] += sum(most_runs(space, cell).values())
        trials[cell.optimizer] += size.most_trials(space, cell) * size.repeats(space)
    each = len(space.datasets) * len(space.models)
    table = Table("Optimizer", "Rule", "Cells", "Trials", "Runs")
    for label, optimizer in space.optimizers.items():
        table.add_row(label, optimizer.rule, f"{each:,}", f"{trials[label]:,}", f"{runs[label]:,}")
    output.console.print(table)
    at_most = "at most " if size.may_end_early(space) else ""
    output.say(
        f"{space.name}: {len(space.cells()):,} cells, {sum(trials.values()):,} trials, "
        f"{at_most}{sum(runs.values()):,} runs of {space.epochs:,} epochs."
    )


def _paces(plan: Plan, executor: Executor) -> dict[Cell, Pace]:
    """Cells with the same model and rule, on examples of one shape, are timed once."""
    futures, kinds = {}, {}
    for cell in plan.space.cells():
        form, run = plan.facts[cell.dataset].form, tryouts.sample_runs(plan, cell)[0]
        assert form
        traits = packing.traits_for(plan, cell, run)
        kind = kinds[cell] = (form.shape, cell.model, run.rule, run["batch_size"], traits.route)
        if kind not in futures:
            count = packing.size_of(plan, cell, traits)
            futures[kind] = executor.submit(
                Estimate(Pack((run,) * count, traits), form, plan.space.diagnostics)
            )
    return {cell: futures[kind].result() for cell, kind in kinds.items()}
