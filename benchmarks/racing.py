"""Replay a full grid's recorded runs as races, with the seeds in many orders.

python -m study launch benchmarks/spaces/racing.yaml
python -m benchmarks.racing mlruns/reports/racing/runs.csv

Without a file, it races equally good trials, and counts those that are dropped for trailing the leader.
"""

import sys

import numpy as np
import pandas as pd

from study.search import racing

ORDERS = 1000


def race(table: np.ndarray) -> tuple[int, int]:
    """The winner of a trial × seed table of objectives, and the runs that it took, all the winner's too."""
    trials, seeds = table.shape
    runs = np.ones(trials, dtype=int)
    field = [trial for trial in range(trials) if np.isfinite(table[trial, 0])]
    rounds = racing.race(field, lambda trial: table[trial].tolist(), trials, seeds, finish_winner=True)
    for field, needed in rounds:
        runs[field] = needed
    return min(field, key=lambda trial: table[trial].mean()), int(runs.sum())


def replay(paths: list[str]) -> None:
    runs = pd.concat(map(pd.read_csv, paths)).query("stage == 'search'")
    generator = np.random.default_rng(0)
    print("| Cell | Runs, mean and most | Same winner | Within one standard error |\n|---|---|---|---|")
    for cell, own in runs.groupby(["dataset", "model", "optimizer"], sort=False):
        table = own.pivot(index="trial", columns="seed", values="objective").fillna(np.inf).to_numpy()
        means = table.mean(1)
        best = means.argmin()
        error = table[best].std(ddof=1) / np.sqrt(table.shape[1])
        orders = (generator.permutation(table.shape[1]) for _ in range(ORDERS))
        winners, counts = np.array([race(table[:, order]) for order in orders]).T
        same, close = np.mean(winners == best), np.mean(means[winners] <= means[best] + error)
        taken = f"{counts.mean():.0f}, {counts.max()} of {table.size}"
        print(f"| {' / '.join(cell)} | {taken} | {same:.1%} | {close:.1%} |")


def equal_trials() -> None:
    """The cap on the field is lifted, by telling the rule of far more trials than there are."""
    generator = np.random.default_rng(0)
    print("| Equal trials | Dropped in the first test |\n|---|---|")
    for count in (2, 4, 14):
        tables = generator.normal(size=(10 * ORDERS, count, 2)).tolist()
        kept = [len(racing.survivors(dict(enumerate(table)), trials=1000)) for table in tables]
        print(f"| {count} | {1 - np.mean(kept) / count:.0%} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        replay(sys.argv[1:])
    else:
        equal_trials()
