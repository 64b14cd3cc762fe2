"""Studies that go through the real search with made-up runs, for testing what is built on their results."""

import math

import numpy as np

from study.search.cell import CellSearch
from study.search.replay import state_of
from study.space.schema import Optimizer, Space
from study.store.ledger import Ledger, Record
from study.store.plan import DataFacts, Plan
from trimsgd.settings import COMMON, RULES
from trimsgd.spec import LOSS_BINS, Outcome, fingerprint
from trimsgd.tasks.metrics import METRICS

CLASSIFICATION = DataFacts(metrics=METRICS["classification"], untrained_loss=math.log(10))
PROVENANCE = {"torch": "2.14", "device": "cpu"}


def optimizer(rule="sgd", find_lr=False, **domains):
    declared = {**COMMON, **RULES[rule].options}
    defaults = {name: (kind.default,) for name, kind in declared.items()}
    return Optimizer(rule=rule, settings=defaults | {"lr": (0.01,)} | domains, find_lr=find_lr)


def space(optimizers, **fields):
    defaults = {"name": "made-up", "datasets": ("mnist",), "models": ("nn2",), "epochs": 4, "seeds": 5}
    return Space(optimizers=optimizers, **defaults | fields)


def plan_of(space, facts=CLASSIFICATION):
    """Each optimizer gets runs of its own, even if it has a rival's rule and settings."""
    labelled = {
        label: one.model_copy(update={"settings": one.settings | {"copy": (place,)}})
        for place, (label, one) in enumerate(space.optimizers.items())
    }
    return Plan(
        space=space.model_copy(update={"optimizers": labelled}),
        precision="float32",
        checksums={name: {"validation": f"{name} v", "test": f"{name} t"} for name in space.datasets},
        examples={name: {"validation": 1000, "test": 1300} for name in space.datasets},
        facts=dict.fromkeys(space.datasets, facts),
        provenance=PROVENANCE,
        command=f"python -m study launch {space.name}.yaml",
    )


def generator(*parts):
    return np.random.default_rng(int(fingerprint(*parts), 16))


def bowl(cell, settings, stage, seed):
    """A loss with a best η and P, a little help from trimming, and seed noise; a huge η diverges."""
    if settings["lr"] >= 0.5:
        return math.inf
    level = 0.06 * (1 + 0.2 * generator(cell).random())
    shape = 0.04 * math.log10(settings["lr"] / 0.005) ** 2 + 20 * (settings["noise"] - 0.05) ** 2
    return level * (1 + shape - settings["trim"] + generator(cell, settings, seed).normal(0, 0.02))


def outcome(loss, epochs, seed=0, diagnostics=False):
    if math.isinf(loss):
        return Outcome("diverged", {"held_loss": []})
    decay = np.exp(-8 * np.linspace(0, 1, epochs))
    held = loss * (1 + 3 * decay * generator(loss).uniform(0.8, 1.2, epochs))
    curves = {"held_loss": held, "train_loss": held * (0.5 + decay), "kept_loss": held * (0.1 + decay)}
    curves |= dict.fromkeys(("held_accuracy", "lr", "trim", "wrong_removed"), 1 - decay / 3)
    scores = {"mean_loss": loss, "min_loss": 0.9 * loss, "last_loss": loss, "accuracy": 1 - loss / 4}
    scores |= {"calibration_error": loss / 9, "scaled_loss": 0.8 * loss, "temperature": 1.2}
    if diagnostics:
        scores |= {"sharpness": loss / 10 * (1 + seed % 5 / 9), "top_eigenvalue": 100 * loss}
        scores |= {"trace_h_sigma": 3 * loss, "trace_h_sigma_isotropic": 1e-4 * (1 + seed % 3)}
    bins = np.arange(len(LOSS_BINS) - 1)
    true, wrong = (np.exp(-(((bins - middle) / width) ** 2)) for middle, width in ((22, 6), (38, 2)))
    counts = {"true": 900 * true, "noised": 810 * true + 270 * wrong}
    return Outcome(
        "finished",
        {name: curve.tolist() for name, curve in curves.items()},
        scores,
        {name: count.astype(int).tolist() for name, count in counts.items()},
    )


def play(plan, ledger, result, missing=lambda cell, run: False):
    """The state of `plan` if `result(trial, run)` gave each run's outcome. `missing` runs never end."""
    searches = [CellSearch(plan, ledger, cell) for cell in plan.space.cells()]
    for search in searches:
        while True:
            needs = {need.run.key: need for need in search.missing() if not missing(search.cell, need.run)}
            records = [Record(key, {}, result(*need[:2]), PROVENANCE, 0, 1) for key, need in needs.items()]
            if records:
                ledger.add(records, diagnosed=plan.space.diagnostics)
            if not search.advance():
                break
        for trial in search.trials:
            search.settle(trial)
    return state_of(plan, ledger, searches)


def build(root, space, loss=bowl, missing=lambda cell, run: False, facts=CLASSIFICATION):
    """The state of `space` in a real ledger, if `loss(cell, settings, stage, seed)` gave each run's loss.

    It may return a whole outcome instead.
    """

    def result(trial, run):
        made = loss(trial.cell, trial.settings, run.stage, run.seed)
        return made if isinstance(made, Outcome) else outcome(made, space.epochs, run.seed, space.diagnostics)

    return play(plan_of(space, facts), Ledger(root), result, missing)
