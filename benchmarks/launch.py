"""Whole studies on MNIST, from the start of the process to its end: `launch` beside the peers' scripts.

python -m benchmarks.launch [--model M] [--rule R] [--epochs E] [--runs 1 24 240] [--peers A B C]
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from study.space import load_space
from study.store.folders import data_folder
from trimsgd import data
from trimsgd.settings import PAPER_MODELS


def space_text(model: str, rule: str, epochs: int, runs: int) -> str:
    """One point of the paper's grid, or all 24 with a seed for each 24 runs."""
    grid = load_space("paper").optimizers[rule].settings
    lr, noise = (list(grid[name][1:2] if runs == 1 else grid[name]) for name in ("lr", "noise"))
    head = f"datasets: mnist\nmodels: {model}\nepochs: {epochs}\nseeds: {max(1, runs // 24)}\nselect_on: test"
    return f"{head}\noptimizers:\n  {rule}: {{lr: {lr}, noise: {noise}, trim: 0.2}}\n"


def timed(arguments: list[object], cache: Path) -> tuple[float, str]:
    """The seconds and the output of `python -m ...`, with every cache in that folder."""
    env = os.environ | {
        "XDG_CACHE_HOME": str(cache),
        "TORCHINDUCTOR_CACHE_DIR": str(cache / "compiled"),
        "TMPDIR": str(cache),
    }
    cache.mkdir(exist_ok=True)
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", *map(str, arguments)], env=env, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return time.perf_counter() - began, done.stdout


def compare(given: argparse.Namespace, runs: int, folder: Path) -> None:
    space = folder / "bench.yaml"
    space.write_text(space_text(given.model, given.rule, given.epochs, runs))
    ours = ["study", "launch", space, "--data-dir", given.data_dir, "--root"]
    commands = {"cold": [*ours, folder / "cold"], "warm": [*ours, folder / "warm"]}
    if runs > 24:
        commands["racing, warm"] = [*ours, folder / "race", "--set", "search.race=true"]
    results = {name: timed(command, folder / "our-cache") for name, command in commands.items()}
    peers = {
        peer: timed(["benchmarks.script", peer, space, folder / peer, given.data_dir], folder / "their-cache")
        for peer in given.peers
    }
    for name, (seconds, output) in results.items():
        trained, busy = re.search(r"Trained ([\d,]+) run.*busy (\S+)", output).groups()
        ratios = ", ".join(f"{theirs / seconds:.2f}× {peer}" for peer, (theirs, _) in peers.items())
        print(f"{runs} runs, ours {name}: {seconds:.1f} s, {ratios}; trained {trained}, workers busy {busy}")
        print("   ", next(line for line in output.splitlines() if line.startswith(f"{given.rule} ")).strip())
    for peer, (seconds, output) in peers.items():
        print(f"{runs} runs, {peer}: {seconds:.1f} s, {output.strip()}", flush=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="nn2", choices=PAPER_MODELS)
    parser.add_argument("--rule", default="sgd")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--runs", type=int, nargs="+", default=[1, 24, 240], choices=[1, 24, 240])
    parser.add_argument("--peers", nargs="+", default=["A", "B", "C"], choices=["A", "B", "C"])
    parser.add_argument("--data-dir", type=Path, default=data_folder(None))
    given = parser.parse_args(arguments)
    data.load("mnist", given.data_dir)
    print(f"{given.model}, {given.rule}, {given.epochs} epochs")
    for runs in given.runs:
        with tempfile.TemporaryDirectory() as folder:
            compare(given, runs, Path(folder))


if __name__ == "__main__":
    main()
