"""Running each experiment from start to report."""

from typing import Any

import pandas as pd
from scipy.stats import binomtest

from study.noise import figures, hidden_layer, toy
from study.noise.fashion import Lab
from study.noise.options import Fashion, HiddenLayer, Toy
from study.noise.record import Record
from trimsgd import devices
from trimsgd.data import Dataset
from trimsgd.dynamics_names import NAMES


def run_toy(settings: Toy, record: Record) -> None:
    with record.progress() as progress:
        escapes = {
            name: toy.simulate(name, settings) for name in progress.track(NAMES, description="Dynamics")
        }
    tests = {name: binomtest(escape.successes, settings.runs) for name, escape in escapes.items()}
    results = pd.DataFrame(
        [(name, test.statistic, *test.proportion_ci(), test.n) for name, test in tests.items()],
        columns=["dynamics", "success_rate", "success_low", "success_high", "runs"],
    )
    results["diverged"] = [escape.diverged for escape in escapes.values()]
    sections = figures.toy_sections(results, escapes)
    files = record.publish(
        "Escaping a sharp minimum", figures.toy_summary(results), sections, results=results
    )
    record.track(results, "dynamics", None, "FINISHED", files)


def run_hidden_layer(settings: HiddenLayer, record: Record) -> None:
    rows = (row for width in settings.widths for row in hidden_layer.rows(width, settings))
    with record.progress() as progress:
        total = len(settings.widths) * settings.rounds
        results = pd.DataFrame(progress.track(rows, total, description="Rounds"))
    summary, sections = figures.hidden_summary(results), figures.hidden_sections(results)
    files = record.publish("Gradient noise in one hidden layer", summary, sections, results=results)
    record.track(results, "width", "round", "FINISHED", files)


def run_fashion(settings: Fashion, record: Record, data: Dataset) -> None:
    if record.device != "cpu":
        devices.make_gpus_exact()  # TF32 is too coarse for Hessian products
    lab = Lab(settings, data, record.root / "noise" / "fashion", record.device)
    record.say(f"Checkpoints go to {lab.folder}. After an interruption, the same command goes on from them.")
    rows: list[dict[str, Any]] = []
    try:
        with record.progress() as progress:
            task = progress.add_task("Starting", total=len(lab.legs()) + 1)
            for row in lab.rows():
                rows.append(row)
                progress.update(task, advance=1, description=f"Step {row['step']:,}")
                if "sharpness" in row:
                    record.track(pd.DataFrame(rows), "dynamics", "step", "RUNNING")
            progress.update(task, description="Eigenvalues")
            spectrum = pd.DataFrame(enumerate(lab.spectrum(), 1), columns=["rank", "eigenvalue"])
            progress.advance(task)
    except BaseException as error:
        if rows:
            interrupted = isinstance(error, KeyboardInterrupt)
            record.track(pd.DataFrame(rows), "dynamics", "step", "KILLED" if interrupted else "FAILED")
        raise
    results = pd.DataFrame(rows)
    summary = figures.fashion_summary(results, settings)
    sections = figures.fashion_sections(results, spectrum, settings.gd_steps)
    files = record.publish(
        "Noisy descent on Fashion-MNIST", summary, sections, results=results, spectrum=spectrum
    )
    record.track(results, "dynamics", "step", "FINISHED", files)
