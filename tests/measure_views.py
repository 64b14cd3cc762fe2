"""What the views cost: `python tests/measure_views.py RUNS EPOCHS [--tracking-uri URI] [--storage URI]`.

Fills a ledger with synthetic runs, ten to a trial, then times writing both stores and a second launch.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

from study.store.ledger import Ledger
from study.views import Views
from tracked import make_plan, make_record, make_trials


def show(root, plan, ledger, trials, **servers):
    cpu, wall = time.process_time(), time.perf_counter()
    with Views(root, plan, ledger, **servers) as views:
        for trial in trials:
            views.trial(trial)
        assert views.finish() == []
    return time.process_time() - cpu, time.perf_counter() - wall


def measure(root, runs, epochs, **servers):
    rates = tuple(step / 100 for step in range(1, 21))
    labels = [f"rule-{number}" for number in range(max(1, runs // 200))]
    plan, ledger = make_plan(rates, labels, name=root.name, epochs=epochs, seeds=10), Ledger(root)
    trials = list(make_trials(plan))
    for trial in trials:
        trial.runs = [run._replace(key=f"{trial.cell.optimizer}-{run.key}") for run in trial.runs]
        trial.state, trial.value = "complete", 0.5
        ledger.add([make_record(plan, trial, run) for run in trial.runs])
    runs = 10 * len(trials)
    print("start-up: {:.2f} s CPU, {:.2f} s wall".format(*show(root, plan, ledger, trials[:1], **servers)))
    cpu, wall = show(root, plan, ledger, trials, **servers)
    print(f"{runs} runs: {1000 * cpu / runs:.2f} ms CPU and {1000 * wall / runs:.2f} ms wall a run")
    print("again: {:.2f} s CPU, {:.2f} s wall".format(*show(root, plan, ledger, trials, **servers)))
    print(f"stores: {sum(path.stat().st_size for path in root.glob('*.db')) / 1e6:.0f} MB")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=int)
    parser.add_argument("epochs", type=int)
    parser.add_argument("--tracking-uri")
    parser.add_argument("--storage")
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), **vars(parser.parse_args()))
