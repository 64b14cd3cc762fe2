"""`launch --dry-run`: how large a study is and how long it will take. It needs no data and writes nothing."""

import time

import torch
from rich.console import Console
from rich.table import Table

from study import planning
from study.plan import Plan, cells
from study.planning import Options
from study.run import worker
from study.run.progress import duration
from study.search.cell import most_runs
from study.search.proposals import budget
from study.space import Space
from trimsgd import data, devices
from trimsgd.feed import Resident
from trimsgd.settings import Pack, Recipe, Run
from trimsgd.training import Training

_TIMED_STEPS = 12


def dry_run(space: Space, options: Options, console: Console) -> None:
    """Print the cells, trials and runs, then time a few steps of each model and rule on this machine."""
    examples = {
        name: {held: data.train_size(name, held) for held in (space.select_on, "test")}
        for name in space.datasets
    }
    plan = Plan(space=space, precision="float32", checksums={}, examples=examples)
    if space.precision != "auto":
        plan.precision = space.precision
    planning.check_batch_size(plan)
    hardware = worker.hardware(options.device)
    planning.settle(plan, hardware, True, options.pack_size)

    each = len(space.datasets) * len(space.models)
    runs = {label: each * sum(most_runs(space, label).values()) for label in space.optimizers}
    trials = {label: each * budget(space, label) for label in space.optimizers}
    table = Table("Optimizer", "Rule", "Cells", "Trials", "Runs")
    for label, optimizer in space.optimizers.items():
        table.add_row(label, optimizer.rule, f"{each:,}", f"{trials[label]:,}", f"{runs[label]:,}")
    console.print(table)
    console.print(
        f"{space.name}: {len(cells(space)):,} cells, {sum(trials.values()):,} trials, "
        f"{'at most ' * space.search.race}{sum(runs.values()):,} runs of {space.epochs:,} epochs."
    )

    workers = options.workers or hardware.count
    seconds = _training_seconds(plan, hardware.devices[0]) / min(workers, hardware.count)
    console.print(
        f"Estimated training time from scratch: {duration(seconds)} on {workers} × {hardware.name}, in "
        f"{plan.precision}. Measured on uncompiled steps: a long study compiles them and ends sooner."
    )


def _training_seconds(plan: Plan, device: str) -> float:
    devices.prepare(device)
    space, total = plan.space, 0.0
    for model in space.models:
        rules = {optimizer.rule for optimizer in space.optimizers.values()}
        per_example = {rule: _seconds_per_example(plan, model, rule, device) for rule in rules}
        for label, optimizer in space.optimizers.items():
            runs = most_runs(space, label)
            for examples in plan.examples.values():
                seen = runs["search"] * examples[space.select_on] + runs["final"] * examples["test"]
                total += seen * space.epochs * per_example[optimizer.rule]
    return total


def _seconds_per_example(plan: Plan, model: str, rule: str, device: str) -> float:
    """Of one run, with its share of evaluation, on random pixels."""
    known, size = data.info(plan.space.datasets[0]), plan.space.batch_size
    count = _TIMED_STEPS * size
    x = torch.randint(256, (count, *known.shape), dtype=torch.uint8, device=device)
    y = torch.randint(known.classes, (count,), device=device)
    recipe = Recipe(model, rule, batch_size=size, precision=plan.precision)
    pack = Pack(recipe, (Run(seed=0, lr=1e-3),) * plan.pack_sizes[model])
    training = Training(pack, Resident(x, y, x[: count // 6], y[: count // 6], known.classes))
    times = []
    for _ in range(3):
        began = time.perf_counter()
        training.advance()
        times.append(time.perf_counter() - began)
    return min(times) / count / len(pack.runs)
