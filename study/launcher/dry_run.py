"""`launch --dry-run`: how large a study is and how long it takes. It needs no built-in data set's files."""

import time
from dataclasses import replace
from pathlib import Path

import torch
from rich.console import Console
from rich.table import Table

from study.launcher import planning
from study.launcher.planning import Options
from study.run import worker
from study.run.progress import duration
from study.search.cell import most_runs
from study.search.proposals import budget
from study.search.runs import description, recipe
from study.space import Space
from study.space.schema import Cell
from study.store.plan import Plan
from trimsgd import data, devices
from trimsgd.feed import Resident
from trimsgd.own.probe import probe
from trimsgd.settings import Pack
from trimsgd.training import Training

_TIMED_STEPS = 12


def dry_run(space: Space, options: Options, console: Console) -> None:
    """Print the cells, trials and runs, then time a few steps of each model and rule on this machine."""
    plan = planning.draft(space, None, options, console.print, read_built_in=False)
    hardware = worker.hardware(options.device)
    planning.settle(plan, hardware, True, options.pack_size)

    each = len(space.datasets) * len(space.models)
    runs, trials = dict.fromkeys(space.optimizers, 0), dict.fromkeys(space.optimizers, 0)
    for cell in space.cells():
        runs[cell.optimizer] += sum(most_runs(space, cell).values())
        trials[cell.optimizer] += budget(space, cell)
    table = Table("Optimizer", "Rule", "Cells", "Trials", "Runs")
    for label, optimizer in space.optimizers.items():
        table.add_row(label, optimizer.rule, f"{each:,}", f"{trials[label]:,}", f"{runs[label]:,}")
    console.print(table)
    console.print(
        f"{space.name}: {len(space.cells()):,} cells, {sum(trials.values()):,} trials, "
        f"{'at most ' * space.search.race}{sum(runs.values()):,} runs of {space.epochs:,} epochs."
    )

    workers = options.workers or hardware.count
    seconds = _training_seconds(plan, hardware.devices[0], options.data_dir) / min(workers, hardware.count)
    console.print(
        f"Estimated training time from scratch: {duration(seconds)} on {workers} × {hardware.name}, in "
        f"{plan.precision}. Measured on uncompiled steps: a long study compiles them and ends sooner."
    )


def _training_seconds(plan: Plan, device: str, data_dir: Path | None) -> float:
    devices.prepare(device)
    space, total = plan.space, 0.0
    timed: dict[object, float] = {}
    for dataset in space.datasets:
        sample = _sample(plan, dataset, device, data_dir)
        for cell in (cell for cell in space.cells() if cell.dataset == dataset):
            kind = (sample.train_x.shape, cell.model, space.optimizers[cell.optimizer].rule)
            if kind not in timed:
                timed[kind] = _seconds_per_example(plan, cell, sample)
            runs, examples = most_runs(space, cell), plan.examples[dataset]
            seen = runs["search"] * examples[space.select_on] + runs["final"] * examples["test"]
            total += seen * space.epochs * timed[kind]
    return total


def _sample(plan: Plan, dataset: str, device: str, data_dir: Path | None) -> Resident:
    """Random pixels in the data set's shape, with a sixth as many held out."""
    if dataset in data.NAMES:
        shape, classes = tuple(data.info(dataset).shape), data.info(dataset).classes
    else:
        split = worker.load(planning.source(plan, dataset, "test", data_dir))
        shape, classes = split.train_x.shape[1:], split.classes
    count = _TIMED_STEPS * plan.space.batch_size
    x = torch.randint(256, (count, *shape), dtype=torch.uint8, device=device)
    y = torch.randint(classes, (count,), device=device)
    return Resident(x, y, x[: count // 6], y[: count // 6], classes)


def _seconds_per_example(plan: Plan, cell: Cell, sample: Resident) -> float:
    run = description(planning.samples(plan.space.optimizers[cell.optimizer])[0], seed=0)
    shared = replace(recipe(plan, cell), epochs=3)
    own = shared.model_source or shared.rule_source
    size = plan.pack_sizes[cell.model] if not own or probe(shared, [run], sample).packable else 1
    training = Training(Pack(shared, (run,) * size), sample)
    times = []
    for _ in range(shared.epochs):
        began = time.perf_counter()
        training.advance()
        times.append(time.perf_counter() - began)
    return min(times) / len(sample.train_y) / size
