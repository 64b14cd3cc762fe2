"""Replay a full grid's recorded runs as races, with the seeds in many orders.

python -m study launch benchmarks/spaces/racing.yaml
python -m benchmarks.racing mlruns/reports/racing/runs.csv
"""

import sys

import numpy as np
import pandas as pd

from study.search.racing import survivors

ORDERS = 1000


def race(table: np.ndarray, select_on_test: bool) -> tuple[int, int]:
    """The winner of a trial × seed table of objectives, and the runs that finding it took."""
    trials, seeds = table.shape
    field, runs = list(range(trials)), 0
    for used in range(1, seeds + 1):
        runs += len(field)
        field = [trial for trial in field if np.isfinite(table[trial, used - 1])]
        if used < seeds:
            field = survivors({trial: table[trial, :used].tolist() for trial in field}, trials)
        if len(field) == 1:
            return field[0], runs + (seeds - used) * select_on_test
    return min(field, key=lambda trial: table[trial].mean()), runs


def main(paths: list[str]) -> None:
    runs = pd.concat(map(pd.read_csv, paths)).query("stage == 'search'")
    generator = np.random.default_rng(0)
    print("| Cell | Runs, mean and most | Same winner | Within one standard error |\n|---|---|---|---|")
    for cell, own in runs.groupby(["dataset", "model", "optimizer"], sort=False):
        table = own.pivot(index="trial", columns="seed", values="objective").fillna(np.inf).to_numpy()
        means = table.mean(1)
        best = means.argmin()
        error = table[best].std(ddof=1) / np.sqrt(table.shape[1])
        orders = (generator.permutation(table.shape[1]) for _ in range(ORDERS))
        winners, counts = np.array([race(table[:, order], select_on_test=True) for order in orders]).T
        same, close = np.mean(winners == best), np.mean(means[winners] <= means[best] + error)
        taken = f"{counts.mean():.0f}, {counts.max()} of {table.size}"
        print(f"| {' / '.join(cell)} | {taken} | {same:.1%} | {close:.1%} |")


if __name__ == "__main__":
    main(sys.argv[1:])
