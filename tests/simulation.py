"""Studies of identical optimizers, to count false claims and missed intervals.

`python tests/simulation.py` prints the table in docs/report.md.
"""

from typing import NamedTuple

import numpy as np

import synthetic
from study.results.cells import SCORES, CellResult
from study.results.compare import best_of_frame, comparisons_frame
from study.space.schema import Cell
from study.store.trials import Trial, TrialRun

TRUE_LOSS = 1.0


class Design(NamedTuple):
    """`trials` has an entry per optimizer: how many equally good trials its test runs are picked from."""

    trials: tuple[int, ...]
    seeds: int
    tasks: int = 1
    select_on: str = "validation"
    skewed: bool = False


def _study(design, space, random):
    def noise(*shape):
        return random.exponential(size=shape) - 1 if design.skewed else random.normal(size=shape)

    stage = "final" if design.select_on == "validation" else "search"
    groups = {}
    for dataset in space.datasets:
        shared = noise(design.seeds)
        for label, count in zip(space.optimizers, design.trials, strict=True):
            losses = TRUE_LOSS + 0.01 * (shared + noise(count, design.seeds))
            cell, best = Cell(dataset, "nn2", label), losses.mean(1).argmin()
            trials = [Trial(cell, number, {}, winner=number == best) for number in range(count)]
            trials[best].runs = [TrialRun(stage, seed, str(seed)) for seed in range(design.seeds)]
            scores = {str(seed): dict.fromkeys(SCORES.values(), x) for seed, x in enumerate(losses[best])}
            groups.setdefault(cell[:2], []).append(CellResult(cell, space, trials, False, scores))
    return best_of_frame(groups, comparisons_frame(groups))


def simulate(design, studies):
    """The share of studies that mark any optimizer as worse, and of intervals that hold the true loss."""
    space = synthetic.space(
        {f"o{index}": synthetic.optimizer() for index in range(len(design.trials))},
        datasets=tuple(f"d{index}" for index in range(design.tasks)),
        seeds=design.seeds,
        select_on=design.select_on,
    )
    random = np.random.default_rng(0)
    false, covered = [], []
    for _ in range(studies):
        table = _study(design, space, random)
        false.append((table.mean_test_loss_verdict == "worse").any())
        covered.append(((table.mean_test_loss - TRUE_LOSS).abs() <= table.mean_test_loss_ci).mean())
    return np.mean(false), np.mean(covered)


if __name__ == "__main__":
    for design in (
        Design((1, 1), seeds=3),
        Design((1,) * 6, seeds=10),
        Design((1,) * 6, seeds=10, tasks=9),
        Design((24,) * 6, seeds=10, select_on="test"),
        Design((24, 1), seeds=10, select_on="test"),
        Design((1,) * 6, seeds=10, skewed=True),
    ):
        print(design, "false claims {:.1%}, coverage {:.1%}".format(*simulate(design, 2000)), flush=True)
