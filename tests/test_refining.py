"""Finding rates and refining grids, on losses that come from a formula."""

import math

import pytest

import synthetic
from simulation import MemoryLedger
from study.results import Results
from study.search.cell import most_runs
from study.space.domains import Range
from study.space.search import Search
from study.space.size import REFINE_CAP
from synthetic import optimizer
from trimsgd.spec import Outcome


def cliff(best):
    """Flat where the rate is far too low, and diverging soon above the best."""

    def loss(settings):
        distance = math.log10(settings["lr"] / best)
        return math.inf if distance > 0.7 else 2.3 - 2.2 / (1 + distance**2)

    return loss


def searched(loss, one, noise=0.002, **fields):
    def result(trial, run):
        value = loss(trial.settings) + noise * (run.seed % 5 - 2)
        if math.isinf(value):
            return Outcome("diverged", {})
        return Outcome(
            "finished", {}, {"mean_loss": value, "accuracy": 0.1 if value > 1.5 else 1 - value / 3}
        )

    plan = synthetic.plan_of(synthetic.space({"a": one}, **fields))
    results = Results(synthetic.play(plan, MemoryLedger(), result))
    assert len(results.runs) <= sum(most_runs(plan.space, results.cells[0].cell).values())
    return results


@pytest.mark.parametrize("factor", [1e-4, 1e-3, 0.05, 1, 1.8, 5, 40, 1000, 2500])
@pytest.mark.parametrize(("race", "objective"), [(False, "loss"), (True, "accuracy")])
def test_a_rate_is_found_far_from_the_start(factor, race, objective):
    best = 0.01 * factor
    found = searched(cliff(best), optimizer(find_lr=True), search=Search(race=race), objective=objective)
    assert 1 / 1.4 < found.table.lr[0] / best < 1.4
    assert len(found.trials) <= 12 and found.flags.empty


def test_the_cap_ends_a_search_that_never_turns_and_the_edge_is_flagged():
    found = searched(lambda settings: 1 + 1 / (30 + math.log(settings["lr"])), optimizer(find_lr=True))
    assert len(found.trials) == REFINE_CAP and list(found.flags.flag) == ["edge"]


def test_an_optimizer_that_diverges_at_every_rate_has_no_winner():
    found = searched(lambda settings: math.inf, optimizer(find_lr=True))
    assert list(found.table.status) == ["no winner"] and list(found.flags.flag) == ["diverged"]


def test_each_listed_choice_gets_the_rates_near_the_best():
    def loss(settings):
        return cliff(3 if settings["momentum"] else 9)(settings) + 0.1 * settings["momentum"]

    found = searched(loss, optimizer(find_lr=True, momentum=(0.9, 0.0)))
    assert found.table.momentum[0] == 0 and 1 / 1.4 < found.table.lr[0] / 9 < 1.4


def test_a_sampler_draws_its_rates_near_the_one_found():
    one = optimizer(find_lr=True, noise=Range(low=0, high=0.2))
    found = searched(cliff(10), one, search=Search(sampler="random", trials=8))
    drawn = found.trials[~found.trials.added]
    assert len(drawn) == 5 * 8 and drawn.lr.between(3, 33).all()
    assert found.winners.lr.between(7, 14).all()


def test_a_grid_is_extended_and_halved_only_if_asked():
    def loss(settings):
        return cliff(0.05)(settings) + 20 * (settings["noise"] - 0.11) ** 2

    one = optimizer(lr=(0.001, 0.005), noise=(0.0, 0.05))
    exact, refined = (searched(loss, one, search=Search(refine=refine)) for refine in (False, True))
    assert len(exact.trials) == 4 and list(exact.flags.flag) == ["edge", "edge"]
    assert refined.flags.empty and refined.trials.added.sum() <= REFINE_CAP
    assert 0.035 < refined.table.lr[0] < 0.07 and 0.08 < refined.table.noise[0] < 0.14


def test_halving_ends_once_it_gains_less_than_seed_noise():
    one = optimizer(lr=(0.005, 0.01, 0.02))
    quiet, noisy = (searched(cliff(0.0125), one, noise, search=Search(refine=True)) for noise in (0, 0.04))
    assert len(noisy.trials) == 3 + 2 < len(quiet.trials)


def test_refining_keeps_within_bounds_and_leaves_sizes_alone():
    def loss(settings):
        return (
            cliff(0.01)(settings)
            + settings["trim"]
            + 2
            - settings["momentum"]
            - settings["rho"]
            + 1 / settings["k"]
        )

    one = optimizer(trim=(0.1, 0.2), momentum=(0.5, 0.9), rho=(0.3, 0.8), k=(2, 4))
    trials = searched(loss, one, search=Search(refine=True)).trials
    assert 0 < trials.trim.min() < 0.1 and 0.9 < trials.momentum.max() < 1 and 0.8 < trials.rho.max() < 1
    assert set(trials.k) == {2, 4}
