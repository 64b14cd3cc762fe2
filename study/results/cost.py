"""What the winners' training took to reach a score."""

import math

import numpy as np
import pandas as pd

from study.results.cells import CellResult, Groups
from study.results.stats import Floats
from study.space.schema import Cell
from study.store.ledger import Ledger
from study.store.trials import TrialRun
from trimsgd.spec import Metric
from trimsgd.tasks.metrics import LOSS


def read_curves(ledger: Ledger, runs: list[TrialRun]) -> dict[str, Floats]:
    """Each curve of these finished runs, with a row per run and a column per epoch."""
    curves = [ledger.read(run.key).outcome.curves for run in runs]
    names = [name for name in curves[0] if all(name in own for own in curves)]
    return {name: np.array([own[name] for own in curves], dtype=float) for name in names}


def winners_curves(ledger: Ledger, group: list[CellResult]) -> tuple[Metric, list[tuple[CellResult, Floats]]]:
    """The finished cells' test curves in the objective, or in the loss if the objective has no curve."""
    curves = [(one, read_curves(ledger, one.test_runs)) for one in group if one.status == "finished"]
    metric, name = group[0].objective, f"held_{group[0].objective.name}"
    if not all(name in own for _, own in curves):
        metric, name = LOSS, "held_loss"
    return metric, [(result, own[name]) for result, own in curves]


def target_frame(groups: Groups, ledger: Ledger, target: float | None) -> pd.DataFrame:
    """A row per finished cell: what it took until its mean test curve first reached the target.

    Without a `target`, each group's is the best score that at least half of its optimizers reach.
    """
    rows = []
    for group in groups.values():
        metric, curves = winners_curves(ledger, group)
        means = [(result, metric.sign * runs.mean(0)) for result, runs in curves]
        if not means:
            continue
        bests = sorted(mean.min() for _, mean in means)
        goal = bests[len(bests) // 2] if target is None else metric.sign * target
        for result, mean in means:
            reached = np.flatnonzero(mean <= goal)
            epochs = reached[0] + 1.0 if len(reached) else math.nan
            share = epochs / len(mean)
            costs = (
                share * result.cost("steps"),
                share * result.cost("gradients"),
                share * result.cost("seconds"),
            )
            rows.append((*result.cell, metric.column, metric.sign * goal, epochs, *costs))
    costs_named = ["epochs", "steps", "gradient_evaluations", "training_seconds"]
    return pd.DataFrame(rows, columns=[*Cell._fields, "measure", "target", *costs_named])
