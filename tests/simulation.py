"""Studies of equally good optimizers, through the real search and the real tests, to count false claims.

`python tests/simulation.py [STUDIES]` prints the tables in docs/report.md.
"""

import math
import random
import sys
from typing import NamedTuple

import numpy as np

import synthetic
from study.results import Results
from study.space.domains import Range
from study.space.search import Search
from study.store.plan import DataFacts
from trimsgd.spec import Outcome
from trimsgd.tasks.metrics import LOSS

SEED_NOISE = 0.02
"""The standard deviation of a steady optimizer's loss, as a share of that loss. As much again is shared."""

_FACTS = DataFacts(metrics=(LOSS,), untrained_loss=100)
_RATES = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2)


class Design(NamedTuple):
    """`erratic` has an entry per optimizer: its seed noise in units of a steady one's.

    The first optimizer's loss is lower than the others' by the share `gap`.
    """

    sampler: str = "grid"
    race: bool = False
    erratic: tuple[float, ...] = (1, 1, 1, 1)
    skewed: bool = False
    seeds: int = 10
    searched: bool = True
    select_on: str = "validation"
    gap: float = 0


class MemoryLedger:
    """What the search and the results ask of a ledger, without files."""

    def __init__(self):
        self._records = {}

    def __contains__(self, key):
        return key in self._records

    def add(self, records, diagnosed=False):
        self._records.update({record.key: record for record in records})

    def read(self, key):
        return self._records[key]

    def loss(self, key):
        return self.scores(key).get("mean_loss", math.inf)

    def scores(self, key):
        return self._records[key].outcome.scores

    def diagnosed(self, key):
        return True

    def has_weights(self, key):
        return True


def _space(design, number):
    """Under a sampler, the optimizers call their second setting by different names, so their draws differ."""
    optimizers = {}
    for place in range(len(design.erratic)):
        if not design.searched:
            domains = {"lr": (1e-3,), "knob": (0.5,)}
        elif design.sampler == "grid":
            domains = {"lr": _RATES, "knob": (0.3, 0.6)}
        else:
            shift = 1.3**place
            rates = Range(low=_RATES[0] / shift, high=_RATES[-1] * 3 / shift, log=True)
            domains = {"lr": rates, f"knob{place}": Range(low=0.1, high=0.9)}
        optimizers[f"o{place}"] = synthetic.optimizer(**domains)
    trials, seed = (None, 0) if design.sampler == "grid" else (12, number)
    search = Search(sampler=design.sampler, trials=trials, race=design.race, seed=seed)
    return synthetic.space(optimizers, seeds=design.seeds, search=search, select_on=design.select_on)


def _study(design, number):
    """Equal optimizers have one bowl of mean losses, and noise with a mean of 0."""
    generator, shared = random.Random(f"{design} {number}"), {}

    def noise():
        if design.skewed:  # log-normal, with a skewness of 6
            return (generator.lognormvariate(0, 1) - math.sqrt(math.e)) / math.sqrt(math.e * (math.e - 1))
        return generator.gauss()

    def result(trial, run):
        place = int(trial.cell.optimizer[1:])
        knob = next(value for name, value in trial.settings.items() if name.startswith("knob"))
        mean = 1 + 0.1 * math.log10(trial.settings["lr"] / 1e-3) ** 2 + 0.3 * (knob - 0.5) ** 2
        luck = shared.setdefault(run.seed, noise()) + design.erratic[place] * noise()
        loss = mean * (1 + SEED_NOISE * luck) * (1 - design.gap * (place == 0))
        return Outcome("finished", {}, {"mean_loss": loss})

    plan = synthetic.plan_of(_space(design, number), _FACTS)
    return Results(synthetic.play(plan, MemoryLedger(), result))


def claims(design, studies):
    """The share of studies in which any optimizer beats any other."""
    tests = (_study(design, number).tests.values() for number in range(studies))
    return np.mean([any(test.distinguishable for test in own) for own in tests])


def power(design, studies, gap=0.1):
    """How often an optimizer with that lead is shown to beat a given rival."""
    tests = (_study(design._replace(gap=gap), number).tests.values() for number in range(studies))
    found = sum(test.distinguishable and test.better == "o0" for own in tests for test in own)
    return found / studies / (len(design.erratic) - 1)


def _searches(studies):
    print("| Sampler | Racing | Normal noise: false claims | Power | Unequal, skewed: false claims | Power |")
    for sampler in ("grid", "random", "qmc", "tpe"):
        for race in (False, True):
            normal = Design(sampler, race)
            skewed = normal._replace(erratic=(1, 1, 5, 5), skewed=True)
            count = studies // 2 if sampler == "tpe" else studies
            both = [f"{claims(one, count):.1%} | {power(one, count // 5):.0%}" for one in (normal, skewed)]
            print(f"| `{sampler}` | {'yes' if race else 'no'} | {' | '.join(both)} |", flush=True)


def _tests_alone(studies):
    print("| Noise of each optimizer | Shape | False claims, 3 seeds | 5 | 10 | Power, 3 seeds | 5 | 10 |")
    steady = (1, 1, 1, 1)
    for erratic, skewed in (
        ((1, 1), False),
        ((1, 1, *steady), False),
        ((*steady, 1, 3), True),
        ((*steady, 5, 5), True),
    ):
        designs = [
            Design(erratic=erratic, skewed=skewed, seeds=seeds, searched=False) for seeds in (3, 5, 10)
        ]
        rates = [f"{claims(design, studies):.1%}" for design in designs]
        rates += [f"{power(design, studies // 5):.0%}" for design in designs]
        print(f"| {erratic} | {'skewed' if skewed else 'normal'} | {' | '.join(rates)} |", flush=True)


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 400
    _tests_alone(5 * count)
    _searches(count)
