"""Studies with made-up runs in a real ledger, for testing what is built on their results."""

import itertools
import math

import numpy as np

from study.space.domains import Range
from study.space.schema import Cell, Optimizer, Space
from study.store.ledger import Ledger, Record
from study.store.plan import Plan
from study.store.state import StudyState
from study.store.trials import Trial, TrialRun, fingerprint
from trimsgd.settings import COMMON, RULES
from trimsgd.spec import LOSS_BINS, Outcome

FINAL_SEED = 1000


def optimizer(rule="sgd", **domains):
    defaults = {name: (kind.default,) for name, kind in {**COMMON, **RULES[rule].options}.items()}
    return Optimizer(rule=rule, settings=defaults | {"lr": (0.01,)} | domains)


def space(optimizers, **fields):
    defaults = {"name": "made-up", "datasets": ("mnist",), "models": ("nn2",), "epochs": 4, "seeds": 5}
    return Space(optimizers=optimizers, **defaults | fields)


def _generator(*parts):
    return np.random.default_rng(int(fingerprint(*parts), 16))


def bowl(cell, settings, stage, seed):
    """A loss with a best η and P, a little help from trimming, and seed noise; a huge η diverges."""
    if settings["lr"] >= 0.5:
        return math.inf
    level = 0.06 * (1 + 0.2 * _generator(cell).random())
    shape = 0.04 * math.log10(settings["lr"] / 0.005) ** 2 + 20 * (settings["noise"] - 0.05) ** 2
    return level * (1 + shape - settings["trim"] + _generator(cell, settings, seed).normal(0, 0.02))


def outcome(loss, epochs, seed=0, diagnostics=False):
    if math.isinf(loss):
        return Outcome("diverged", {"held_loss": []})
    decay = np.exp(-8 * np.linspace(0, 1, epochs))
    held = loss * (1 + 3 * decay * _generator(loss).uniform(0.8, 1.2, epochs))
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


def _proposals(space, cell):
    domains = space.optimizers[cell.optimizer].settings
    if space.search.sampler == "grid":
        return [dict(zip(domains, point, strict=True)) for point in itertools.product(*domains.values())]
    random = _generator(cell)

    def draw(domain):
        if not isinstance(domain, Range):
            return domain[random.integers(len(domain))]
        if domain.log:
            return math.exp(random.uniform(math.log(domain.low), math.log(domain.high)))
        return random.uniform(domain.low, domain.high)

    return [{name: draw(domain) for name, domain in domains.items()} for _ in range(space.search.trials)]


def build(root, space, loss=bowl, missing=lambda cell, run: False):
    """The state of `space` if `loss(cell, settings, stage, seed)` gave each run's objective.

    Runs for which `missing` holds have yet to end. Racing keeps the better half after seed 0.
    """
    ledger, trials, unfinished = Ledger(root), {}, set()
    for cell in itertools.starmap(Cell, itertools.product(space.datasets, space.models, space.optimizers)):
        trials[cell] = [Trial(cell, *numbered) for numbered in enumerate(_proposals(space, cell))]
        records = []
        if not _search(space, trials[cell], records, loss, missing):
            unfinished.add(cell)
        if records:
            ledger.add(records)
    plan = Plan(
        space=space,
        precision="float32",
        checksums={name: {"test": fingerprint(name)} for name in space.datasets},
        provenance={"torch": "2.14", "device": "cpu"},
        command=f"python -m study launch {space.name}.yaml",
    )
    return StudyState(plan, ledger, trials, frozenset(unfinished))


def _search(space, trials, records, loss, missing):
    def train(trial, stage, seeds):
        losses = []
        for seed in seeds:
            run = TrialRun(stage, seed, fingerprint(trial.cell, trial.number, stage, seed))
            trial.runs.append(run)
            if not missing(trial.cell, run):
                losses.append(loss(trial.cell, trial.settings, stage, seed))
                result = outcome(losses[-1], space.epochs, seed, space.diagnostics)
                records.append(Record(run.key, {}, result, {"torch": "2.14", "device": "cpu"}, 0.0, 1.0))
        return losses if len(losses) == len(seeds) else None

    first = [loss(trial.cell, trial.settings, "search", 0) for trial in trials]
    cut = np.median(first) if space.search.race else math.inf
    for trial in trials:
        pruned = first[trial.number] > cut
        if losses := train(trial, "search", range(1 if pruned else space.seeds)):
            trial.value = float(np.mean(losses))
            trial.state = "diverged" if math.isinf(trial.value) else "pruned" if pruned else "complete"
    if any(trial.state == "running" for trial in trials):
        return False
    winner = min((t for t in trials if t.state == "complete"), key=lambda t: t.value, default=None)
    if winner:
        winner.winner = True
        if space.select_on == "validation":
            return train(winner, "final", range(FINAL_SEED, FINAL_SEED + space.seeds)) is not None
    return True
