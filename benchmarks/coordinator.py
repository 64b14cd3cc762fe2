"""The coordinator's own cost, by the size of the study, on runs that are as short as can be.

python -m benchmarks.coordinator [RUNS ...]
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from study.run.lanes import lanes
from study.search.cell import replay
from study.space import load_space
from study.store.ledger import Ledger
from study.store.plan import Plan


def launch(runs: int, folder: Path) -> None:
    """Its CPU time and memory from the first finished run to the last, without the tracking process's."""
    generator = np.random.default_rng(0)
    (x_train, x_test), labels = generator.normal(size=(2, 24, 2)), np.arange(24) % 2
    np.savez(folder / "few.npz", x_train=x_train, y_train=labels, x_test=x_test, y_test=labels)
    rates = np.geomspace(1e-4, 1e-2, runs // 10).round(9).tolist()
    head = "datasets: few.npz\nmodels: nn2\nepochs: 1\nbatch_size: 16\nselect_on: test"
    (folder / "few.yaml").write_text(f"{head}\noptimizers:\n  sgd: {{lr: {rates}}}\n")
    command = [sys.executable, "-u", "-m", "study", "launch", folder / "few.yaml", "--root", folder / "root"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while not list(folder.glob("root/ledger/packs/*.jsonl")):
            if process.poll() is not None:
                raise RuntimeError("The launch ended before it had trained a run.")
            time.sleep(0.02)
        before = sum(process.cpu_times()[:2])
        next(line for line in process.stdout if re.match("Trained", line))
        seconds, memory = sum(process.cpu_times()[:2]) - before, process.memory_info().rss
        process.stdout.read()
    print(f"{runs:,} runs: {seconds / runs * 1e3:.2f} ms a run, {memory / 2**20:.0f} MB", flush=True)


def plan_only(folder: Path) -> None:
    """Every trial, run key and pack of the paper's study with 100 seeds."""
    began = time.perf_counter()
    space = load_space("paper", ["seeds=100"])
    checksums = {name: {"test": name} for name in space.datasets}
    plan = Plan(
        space=space, precision="float32", checksums=checksums, pack_sizes=dict.fromkeys(space.models, 4)
    )
    plan.examples = {name: {"test": 60_000} for name in space.datasets}
    runs = 0
    for lane in lanes(plan, replay(plan, Ledger(folder), space.cells())):
        lane.next_round()
        runs += sum(map(len, lane.packs))
    print(f"planning {runs:,} runs: {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (1000, 13_000)):
        with tempfile.TemporaryDirectory() as scratch:
            launch(count, Path(scratch))
    with tempfile.TemporaryDirectory() as scratch:
        plan_only(Path(scratch))
