"""What tracking costs.

`python tests/measure_views.py runs RUNS EPOCHS [--tracking-uri URI] [--storage URI]` shows that many
synthetic runs, in cells of 24 trials of ten seeds, and then shows them again as a second launch would.

`python tests/measure_views.py quick OTHER [--repeats N]` times the 90 runs of `quick` as the checkout `OTHER`
defines it, in turns with that checkout and with this one.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from study.store.ledger import Ledger
from study.views import Views
from tracked import make_plan, make_record, make_trials, publish

_TRIALS, _SEEDS = 24, 10


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def show(root, plan, ledger, trials, **servers):
    """Give the views a trial as each of its runs ends, and say what that cost."""
    own, clients, began, calls = time.process_time(), children_seconds(), time.perf_counter(), []
    with Views(root, plan, ledger, **servers) as views:
        for trial in trials:
            for _ in trial.runs:
                called = time.perf_counter()
                views.trial(trial)
                calls.append(time.perf_counter() - called)
        publish(views, root, trials)
        assert views.finish() == []
    print(f"  the coordinator's calls: {sum(calls):.2f} s in all, the longest {1000 * max(calls):.0f} ms")
    print(
        f"  CPU: {time.process_time() - own:.1f} s here, {children_seconds() - clients:.1f} s in the clients"
    )
    print(f"  wall: {time.perf_counter() - began:.1f} s", flush=True)


def measure_runs(root, runs, epochs, **servers):
    rates = tuple(step / 100 for step in range(1, _TRIALS + 1))
    labels = [f"rule-{number}" for number in range(max(1, runs // (_TRIALS * _SEEDS)))]
    plan = make_plan(rates, labels, {"trim": (0.2,)}, name=root.name, epochs=epochs, seeds=_SEEDS)
    ledger, trials = Ledger(root), list(make_trials(plan))
    for trial in trials:
        trial.runs = [run._replace(key=f"{trial.cell.optimizer}-{run.key}") for run in trial.runs]
        trial.state, trial.value, trial.winner = "complete", 0.5, trial.number == 0
        ledger.add([make_record(plan, trial, run) for run in trial.runs])
    for title in (f"{_SEEDS * len(trials)} runs of {epochs} epochs", "again"):
        print(title)
        show(root, plan, ledger, trials, **servers)
    print(f"stores: {sum(path.stat().st_size for path in root.glob('*.db')) / 1e6:.0f} MB")
    print(f"the clients' peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MB")


def measure_quick(folder, other, repeats):
    checkouts = {"other": other.resolve(), "this": Path(__file__).resolve().parents[1]}
    space, seconds = checkouts["other"] / "search_spaces/quick.yaml", {name: [] for name in checkouts}
    for turn in range(repeats + 1):
        for name, checkout in checkouts.items():
            command = [sys.executable, "-m", "study", "launch", space, "--root", f"{name}-{turn}"]
            environment = os.environ | {"PYTHONPATH": f"{checkout}{os.pathsep}{checkout / 'src'}"}
            began = time.perf_counter()
            subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
            if turn:  # the first fills the caches
                seconds[name].append(time.perf_counter() - began)
    for name, times in seconds.items():
        print(f"{name}: median {statistics.median(times):.1f} s, from {min(times):.1f} to {max(times):.1f}")
    print(f"ratio: {statistics.median(seconds['this']) / statistics.median(seconds['other']):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    synthetic, quick = commands.add_parser("runs"), commands.add_parser("quick")
    synthetic.add_argument("runs", type=int)
    synthetic.add_argument("epochs", type=int)
    synthetic.add_argument("--tracking-uri")
    synthetic.add_argument("--storage")
    synthetic.set_defaults(measure=measure_runs)
    quick.add_argument("other", type=Path)
    quick.add_argument("--repeats", type=int, default=5)
    quick.set_defaults(measure=measure_quick)
    arguments = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as scratch:
        arguments.pop("measure")(Path(scratch), **arguments)
