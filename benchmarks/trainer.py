"""Steady-state training, ours beside the peers'. It needs neither MLflow nor Optuna.

python -m benchmarks.trainer [--short] [--device D] [--models ...] [--rules ...]
"""

import argparse
import math
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import torch

from benchmarks.peers import BATCH, TUNED, USUAL, Peer, Style, prepared
from study.run import sizes
from study.store.folders import data_folder
from trimsgd import data as datasets
from trimsgd import devices
from trimsgd.hardware import Hardware
from trimsgd.models.building import MODELS
from trimsgd.settings import PAPER_MODELS, RULES
from trimsgd.spec import Pack, Run, Traits
from trimsgd.train.fused.products import product
from trimsgd.train.fused.recognition import layers_of
from trimsgd.train.probe.choice import choose
from trimsgd.train.resident import Resident
from trimsgd.train.training import Training

PAPER_RULES = ("sgd", "rmsprop", "adam", "entropy-sgd", "acc-sgd")
SHAPE = (1, 28, 28)
ROUNDS = 5
RUNS = (1, 24, 240)
SHORT = [("nn2", "sgd"), ("nn3", "adam"), ("lenet", "sgd")]
Contender = tuple[Callable[[], object], int]  # an epoch, and how many runs it advances


def pack_size(model: str, runs: int, hardware: Hardware) -> int:
    """What a launch with that many runs takes."""
    return sizes.pack_size(sizes.load_of(model, Traits(), SHAPE, BATCH), runs, hardware, hardware.count)


def images(name: str, folder: Path, count: int, device: str) -> Resident:
    """That many training images of a data set, with a sixth as many held out."""
    whole = Resident.of(datasets.load(name, folder).split("test"), device)
    order = torch.arange(count, device=device) % len(whole.train_y)
    x, y = whole.train_x[order], whole.train_y[order]
    return Resident(x, y, x[: count // 6], y[: count // 6], whole.classes)


def fast_styles(model: str, runs: int, hardware: Hardware) -> list[Style]:
    """Peer C is the best of these. On a CPU, `vmap` over convolutions loses by far."""
    eager = Style(bfloat16=hardware.fast_bfloat16)
    together = runs if hardware.gpu else pack_size(model, runs, hardware)
    return [eager, replace(eager, compile=True), replace(eager, compile=True, together=together)]


def measure(given: argparse.Namespace, hardware: Hardware, case: tuple[str, str]) -> list[str]:
    """The table's rows for one model and rule. The contenders take turns, so that noise hits them alike."""
    (model, rule), device = case, hardware.devices[0]
    devices.prepare(device)  # the peers get the same allocator and flushed denormals
    torch._dynamo.reset()
    steps = 468 if hardware.gpu else 10 if model == "lenet" else 120
    data = images(given.data, given.data_dir, steps * BATCH, device)
    settings = {"lr_schedule": "constant", **RULES[rule].defaults, "lr": 1e-4, "noise": 0.1, "trim": 0.2}
    run = Run(model, rule, settings, precision="bfloat16" if hardware.fast_bfloat16 else "float32")

    def ours(size: int, template: Run) -> Contender:
        """In the way that a launch of the paper's study would choose."""
        cost = sizes.load_of(model, Traits(), SHAPE, BATCH).cost
        way = Traits() if hardware.gpu else choose([template], data, Traits(), size, cost, steps=math.inf)
        runs = tuple(replace(template, seed=index // 24) for index in range(size))
        return Training(Pack(runs, way, compile=way.compiles), data).advance, size

    def peer(style: Style) -> Contender:
        return Peer(style, [run] * style.together, prepared(data, style)).advance, style.together

    packs = {runs: pack_size(model, runs, hardware) for runs in RUNS}
    styles = {runs: fast_styles(model, runs, hardware) for runs in RUNS}
    contenders: dict[object, Contender] = {size: ours(size, run) for size in set(packs.values())}
    contenders["float32"] = ours(packs[RUNS[-1]], replace(run, precision="float32"))
    contenders |= {style: peer(style) for style in {USUAL, TUNED}.union(*styles.values())}
    contenders["peak"] = peak_product(device, getattr(torch, run.precision), model, steps)
    seconds = take_turns(contenders, device)

    rows = {}
    for runs in RUNS:
        mine, best = seconds[packs[runs]], min(styles[runs], key=seconds.__getitem__)
        ratios = [f"{seconds[style] / mine:.2f}×" for style in (USUAL, TUNED, best)]
        way = "vmap" if best.together > 1 else "compiled" if best.compile else "eager"
        exact = f"{seconds[TUNED] / seconds['float32']:.2f}×" if packs[runs] == packs[RUNS[-1]] else ""
        cells = (f"{mine / steps * 1e3:.3f}", *ratios, way, exact, f"{seconds['peak'] / mine:.0%}")
        rows.setdefault(cells, []).append(str(runs))
    table = [(model, rule, ", ".join(runs), *cells) for cells, runs in rows.items()]
    return [f"| {' | '.join(row)} |" for row in table]


def peak_product(
    device: str, dtype: torch.dtype, model: str, steps: int
) -> tuple[Callable[[], object], float]:
    """A large matrix product, and how many runs' epochs its multiply-adds would make up."""
    convolutions, sizes = layers_of(MODELS[model](SHAPE, 10), SHAPE)
    positions = (24 * 24, 8 * 8)[:convolutions] + (1,) * 4
    layers = [out * fan_in * count for (out, fan_in), count in zip(sizes, positions, strict=False)]
    per_example = 3 * sum(layers) - layers[0] + sum(layers) / 6  # forward, two gradients, evaluation
    side = 2048 if device == "cpu" else 8192
    matrix = torch.randn(1, side, side, dtype=dtype, device=device)
    return partial(product, matrix, matrix), side**3 / (per_example * BATCH * steps)


def take_turns(contenders: dict[object, Contender], device: str) -> dict[object, float]:
    """Each one's median seconds per epoch and run, after a round to warm up."""
    times: dict[object, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + ROUNDS):
        for name, (epoch, runs) in contenders.items():
            began = time.perf_counter()
            epoch()
            if device != "cpu":
                torch.cuda.synchronize()
            times[name].append((time.perf_counter() - began) / runs)
    return {name: median(values[1:]) for name, values in times.items()}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="three cases, for a slot of eight minutes")
    parser.add_argument("--device")
    parser.add_argument("--models", nargs="+", default=PAPER_MODELS, choices=PAPER_MODELS)
    parser.add_argument("--rules", nargs="+", default=PAPER_RULES, choices=PAPER_RULES)
    parser.add_argument("--data", default="mnist", choices=["mnist", "fashion-mnist", "digits"])
    parser.add_argument("--data-dir", type=Path, default=data_folder(None))
    given = parser.parse_args(arguments)
    cases = SHORT if given.short else [(model, rule) for model in given.models for rule in given.rules]
    hardware = devices.describe(given.device, len(os.sched_getaffinity(0)))
    processes = 1 if hardware.gpu else hardware.count
    print(f"{hardware.name}, {processes} at a time; torch {torch.__version__}; medians of {ROUNDS} epochs\n")
    print(
        "| Model | Rule | Runs | Our step, ms | Against A | B | C | C's way | Float32 against B | Of peak |"
    )
    print("|---" * 10 + "|", flush=True)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        for rows in pool.map(partial(measure, given, hardware), cases):
            print(*rows, sep="\n", flush=True)


if __name__ == "__main__":
    main()
