"""Whole studies, from the start of the process to its end: `launch` beside the peers' scripts.

python -m benchmarks.launch [CASE ...] [--text FILE] [--data-dir DIR] [--cache DIR]
"""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch
import yaml

from benchmarks import users_code
from study.store.folders import data_folder
from trimsgd import data

_OWN = users_code.__file__
_NOISE = [0, 0.025, 0.05, 0.075, 0.1, 0.15]
_SGD, _ADAM = [0.005, 0.01, 0.05, 0.1], [1e-4, 5e-4, 1e-3, 5e-3]
_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
}


class Case(NamedTuple):
    """A grid of rates by label noise, with 20% trimmed. `peers` are ways of `benchmarks.script`.

    With `gpu`, they would take hours. They then train a few epochs of one run on each core, and are credited
    with the pace after the first epoch for the whole study.
    """

    model: str
    rule: str
    rates: list[float]
    noises: list[float]
    seeds: int
    epochs: int
    peers: tuple[str, ...] = ("B",)
    race: bool = False
    avx2: bool = False
    gpu: bool = False

    @property
    def runs(self) -> int:
        return len(self.rates) * len(self.noises) * self.seeds


CASES = {
    "mlp": Case(f"{_OWN}:MLP", "torch.optim:AdamW", _ADAM, _NOISE, 2, 5),
    "cnn": Case(f"{_OWN}:CNN", "torch.optim:AdamW", _ADAM, _NOISE[:2], 1, 2),
    "optimizer": Case("nn2", f"{_OWN}:Tiger", _ADAM, _NOISE, 2, 6),
    "resnet": Case("resnet", "adam", _ADAM[1:3], _NOISE[:2], 1, 2, ("eager", "compiled")),
    "transformer": Case("transformer", "adam", _ADAM, _NOISE[:2], 1, 3, ("eager", "compiled")),
    "nn2": Case("nn2", "sgd", _SGD, _NOISE, 10, 3, ("B", "vmap"), race=True),
    "lenet": Case("lenet", "sgd", _SGD, _NOISE[:3], 1, 2, ("B", "eager")),
    "nn2-avx2": Case("nn2", "sgd", _SGD, _NOISE, 2, 8, avx2=True),
    "lenet-avx2": Case("lenet", "sgd", _SGD, _NOISE[:2], 1, 3, avx2=True),
    "nn2-gpu": Case("nn2", "sgd", _SGD, _NOISE, 10, 100, gpu=True),
    "mlp-gpu": Case(f"{_OWN}:MLP", "torch.optim:AdamW", _ADAM, _NOISE, 10, 30, gpu=True),
    "lenet-gpu": Case("lenet", "sgd", _SGD, _NOISE, 4, 30, gpu=True),
    "cnn-gpu": Case(f"{_OWN}:CNN", "torch.optim:AdamW", _ADAM, _NOISE, 2, 15, gpu=True),
}


def space_of(case: Case, text: Path | None) -> dict:
    return {
        "datasets": [str(text.absolute()) if case.model == "transformer" else "mnist"],
        "models": [case.model],
        "epochs": case.epochs,
        "seeds": case.seeds,
        "select_on": "test",
        "precision": "float32" if case.avx2 else "auto",
        "optimizers": {"tried": {"rule": case.rule, "lr": case.rates, "noise": case.noises, "trim": 0.2}},
    }


def timed(arguments: list[object], cache: Path, case: Case) -> tuple[float, str]:
    """The seconds and the output of `python -m ...`, with every cache in that folder."""
    env = os.environ | {
        "XDG_CACHE_HOME": str(cache),
        "TORCHINDUCTOR_CACHE_DIR": str(cache / "compiled"),
        "TMPDIR": str(cache),
        "COLUMNS": "200",
    }
    cache.mkdir(exist_ok=True)
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", *map(str, arguments)],
        env=env | (_AVX2 if case.avx2 else {}),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return time.perf_counter() - began, done.stdout


def written(case: Case, text: Path | None, path: Path) -> Path:
    path.write_text(yaml.safe_dump(space_of(case, text)))
    return path


def time_ours(case: Case, given: argparse.Namespace, folder: Path) -> dict[str, tuple[float, str]]:
    space = written(case, given.text, folder / "bench.yaml")
    ours = ["study", "launch", space, "--data-dir", given.data_dir, "--root"]
    commands = {name: [*ours, folder / name] for name in (["warm"] if given.cache else ["cold", "warm"])}
    if case.race:
        for cache in ("half warm", "warm"):  # a race also trains single runs, whose step is compiled apart
            name = f"racing, {cache}"
            commands[name] = [*ours, folder / name, "--set", "search.race=true"]
    return {
        name: timed(command, given.cache or folder / "our-cache", case) for name, command in commands.items()
    }


def time_peer(way: str, case: Case, given: argparse.Namespace, folder: Path) -> tuple[float, str]:
    def script(name: str, trained: Case) -> tuple[float, str]:
        space = written(trained, given.text, folder / f"{name}.yaml")
        arguments = ["benchmarks.script", way, space, folder / f"{way}-{name}", given.data_dir]
        return timed(arguments, folder / "their-cache", case)

    if case.gpu:
        seeds = math.ceil(len(os.sched_getaffinity(0)) / len(case.rates))
        _, output = script("sample", case._replace(noises=case.noises[-1:], seeds=seeds, epochs=3))
        pace = float(re.search(r"pace: (\S+)", output)[1])
        return case.runs * case.epochs / pace, output
    if way in ("compiled", "vmap"):  # so that its cache is warm too
        noises = case.noises if way == "vmap" else [0]
        script("brief", case._replace(rates=case.rates[:1], noises=noises, seeds=1, epochs=1))
    return script("whole", case)


def compare(case: Case, given: argparse.Namespace, folder: Path) -> None:
    results = time_ours(case, given, folder)
    ways = case.peers if given.peers is None else given.peers
    peers = {way: time_peer(way, case, given, folder) for way in ways}
    for name, (seconds, output) in results.items():
        trained, busy = re.search(r"Trained ([\d,]+) run.*busy (\S+)", output).groups()
        ratios = ", ".join(f"{theirs / seconds:.2f}× {peer}" for peer, (theirs, _) in peers.items())
        print(f"  ours, {name}: {seconds:.1f} s, {ratios}; trained {trained}, workers busy {busy}")
        print(
            *(
                f"    {line.strip()}"
                for line in output.splitlines()
                if "/tried" in line or line.startswith("tried ")
            ),
            sep="\n",
        )
    for peer, (seconds, output) in peers.items():
        print(f"  {peer}: {seconds:.1f} s, {'; '.join(output.splitlines())}", flush=True)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--cache", type=Path, help="our caches, if they are warm: spares the first launch")
    parser.add_argument("--text", type=Path, help="for `transformer`, which is left out without one")
    parser.add_argument("--peers", nargs="*", help="other ways than each case's own")
    parser.add_argument("--data-dir", type=Path, default=data_folder(None))
    given = parser.parse_args(arguments)
    if unknown := set(given.cases) - CASES.keys():
        parser.error(f"there is no case {min(unknown)}")
    data.load("mnist", given.data_dir)
    suited = [name for name, case in CASES.items() if case.gpu == torch.cuda.is_available()]
    for name in given.cases or suited:
        case = CASES[name]
        if case.model != "transformer" or given.text:
            print(f"{name}: {case.runs} runs of {case.epochs} epochs", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                compare(case, given, Path(folder))


if __name__ == "__main__":
    main()
