import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from study.report import words
from study.report.answer import answers
from study.results import Results, stats
from study.search.needs import FIRST_FINAL_SEED
from study.space.domains import Range
from study.space.search import Search
from synthetic import CLASSIFICATION, build, generator, optimizer, outcome, space
from trimsgd.spec import Outcome

RATES = (0.001, 0.01, 0.1)


def results(root, optimizers, loss, missing=lambda cell, run: False, facts=CLASSIFICATION, **fields):
    return Results(build(root, space(optimizers, **fields), loss, missing, facts))


def answer(results):
    return answers(results)[0][1]


def scoring(loss, **scores):
    made = outcome(loss, 4)
    return replace(made, scores=made.scores | scores)


def plain(*labels):
    return {label: optimizer() for label in labels}


def column(results, name):
    return results.table.set_index("optimizer")[name].to_dict()


def spaced(cell, settings, stage, seed):
    """Seeds differ far more than optimizers: `b` is always behind `a`, and `c` only on average."""
    gap = {"a": 0, "b": 0.01 + 0.0005 * (seed % 2), "c": 0.002 + 0.02 * (seed % 5 - 2)}
    return 1 + 0.1 * (seed % 5) + gap[cell.optimizer]


def test_interval_and_p_value_agree_with_scipy():
    a = np.random.default_rng(0).normal(1, size=7)
    steady = np.zeros(7)
    assert stats.Gap.between(steady, a).p_value() == pytest.approx(scipy.stats.ttest_rel(a, steady).pvalue)
    assert stats.Gap.between(-a, steady).p_value() > 3 * scipy.stats.ttest_rel(a, steady).pvalue
    assert a.mean() + stats.half_width(a) == pytest.approx(
        scipy.stats.ttest_1samp(a, 0).confidence_interval().high
    )
    assert stats.Gap.between(a, a).p_value() == 1


def test_holm_counts_the_tests_that_are_still_to_come():
    assert stats.holm([0.04, 0.01, 0.03], 3) == pytest.approx([0.06, 0.03, 0.06])
    assert stats.holm([0.04, math.nan, 0.01], 10) == pytest.approx([0.36, math.nan, 0.1], nan_ok=True)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(0, 10) | st.just(math.inf), min_size=1, max_size=7))
def test_expected_best_is_the_mean_over_all_subsets(values):
    sizes = range(1, len(values) + 1)
    exact = [np.mean([min(subset) for subset in itertools.combinations(values, size)]) for size in sizes]
    assert stats.expected_best(values) == pytest.approx(exact)


def test_expected_best_holds_for_thousands_of_trials():
    budgets = np.arange(1, 3001)
    assert stats.expected_best(budgets) == pytest.approx(3001 / (budgets + 1))


def test_pairing_finds_a_small_steady_gap_and_not_an_unsteady_one(tmp_path):
    found = results(tmp_path, plain("a", "b", "c"), spaced)
    assert column(found, "mean_test_loss_verdict") == {"a": "best", "b": "worse", "c": "tied"}
    assert column(found, "test_accuracy_verdict") == {"a": "best", "b": "worse", "c": "tied"}
    assert answer(found).startswith("a beats b, by more than seed noise (5 seeds, paired). No clear winner")
    assert "apart from c. A lead of more than" in answer(found)
    assert found.ranks.set_index("optimizer").mean_rank.to_dict() == {"a": 1, "b": 3, "c": 2}
    chance = found.improvement.set_index(["optimizer", "over"]).probability
    assert (chance["a", "b"], chance["a", "c"], chance["c", "a"]) == pytest.approx((1, 0.6, 0.4))


def test_a_clear_win_and_a_reversal_are_both_said(tmp_path):
    def reversed_by_scaling(cell, *run):
        loss = spaced(cell, *run)
        return scoring(loss, scaled_loss=loss / 2 if cell.optimizer == "b" else loss)

    text = answer(results(tmp_path, plain("a", "b"), reversed_by_scaling))
    assert text.startswith("a wins with a mean test loss of 1.2000, 0.8% below the 1.2102 of b.")
    assert text.endswith("Ahead of a, by more than seed noise: b in test loss after temperature scaling.")


@pytest.mark.parametrize("seeds", [1, 2])
def test_few_seeds_support_no_claim(tmp_path, seeds):
    found = results(tmp_path, plain("a", "b"), spaced, seeds=seeds)
    assert column(found, "mean_test_loss_verdict") == {"a": "best", "b": "untested"}
    assert found.table.mean_test_loss_ci.isna().all()
    assert "no telling" in answer(found)


def test_only_final_runs_give_test_scores_under_validation(tmp_path):
    def loss(cell, settings, stage, seed):
        return 1 + settings["lr"] if stage == "search" else 2 + seed - FIRST_FINAL_SEED

    found = results(tmp_path, {"a": optimizer(lr=RATES)}, loss)
    (row,) = found.table.itertuples()
    assert (row.mean_test_loss, row.min_test_loss, row.lr) == (4, 0.9 * 2, 0.001)
    assert (row.trials, row.seeds, row.search_runs, row.selected_on) == (3, 5, 15, "validation")
    search = found.runs[found.runs.stage == "search"]
    assert search.mean_test_loss.isna().all() and search.test_accuracy.isna().all()
    assert list(search.objective) == list(1 + search.lr)


def test_a_diverged_final_run_is_not_averaged_away(tmp_path):
    def loss(cell, settings, stage, seed):
        lost = cell.optimizer == "c" or (cell.optimizer, seed) == ("a", FIRST_FINAL_SEED)
        return math.inf if lost else spaced(cell, settings, stage, seed)

    found = results(tmp_path, plain("a", "b", "c"), loss)
    assert column(found, "status") == {"a": "diverged", "b": "finished", "c": "no winner"}
    assert list(found.table.mean_test_loss.isna()) == [True, False, True]
    assert list(found.ranks.mean_rank) == [2.5, 1, 2.5]
    assert "no result for a and c" in answer(found)
    assert "1 of the winner's 5 final runs" in found.flags.detail[0]


def test_an_unfinished_task_has_no_winner_and_weakens_no_correction(tmp_path):
    def missing(cell, run):
        return (cell.model, cell.optimizer, run.seed) == ("lenet", "c", FIRST_FINAL_SEED)

    optimizers, models = plain("a", "b", "c"), ("nn2", "lenet")
    early = results(tmp_path / "early", optimizers, spaced, missing, models=models)
    late = results(tmp_path / "late", optimizers, spaced, models=models)
    waiting = early.table[early.table.model == "lenet"]
    assert waiting.mean_test_loss_verdict.isna().all()
    assert list(waiting.mean_test_loss.isna()) == [False, False, True]
    assert answers(early)[1][1] == "No answer yet, as runs of c are missing."
    assert set(early.ranks.tasks) == {1}
    final = late.comparisons[late.comparisons.model == "nn2"]
    assert (early.comparisons.p_adjusted.to_numpy() >= final.p_adjusted.to_numpy()).all()


def test_raced_trials_are_scored_on_the_seeds_they_share(tmp_path):
    def loss(cell, settings, stage, seed):
        return settings["lr"] + seed % 10

    found = results(tmp_path, {"a": optimizer(lr=(*RATES, 0.2))}, loss, search=Search(race=True))
    assert list(found.trials.seeds) == [2, 2, 2, 1]
    assert list(found.budget.best_objective)[-1] == pytest.approx(0.001)


@pytest.mark.parametrize("sampler", ["tpe", "qmc"])
def test_ordered_samplers_get_the_best_so_far(tmp_path, sampler):
    optimizers = {"a": optimizer(lr=Range(low=1e-3, high=0.1, log=True), noise=Range(low=0, high=0.2))}
    search = Search(sampler=sampler, trials=40)
    found = results(tmp_path, optimizers, lambda cell, settings, *_: settings["lr"], search=search, seeds=1)
    assert list(found.budget.best_objective) == list(found.trials.lr.cummin())
    shares = found.importance.set_index("setting").importance
    assert shares["lr"] > 0.9 and shares["noise"] < 0.2
    assert "is at the low end" in found.flags.detail[0]


def test_importance_on_a_grid_is_the_main_effect(tmp_path):
    optimizers = {"a": optimizer(lr=RATES, noise=(0.0, 0.1))}
    found = results(tmp_path, optimizers, lambda cell, settings, *_: 1 + settings["noise"])
    assert found.importance.set_index("setting").importance.to_dict() == pytest.approx({"lr": 0, "noise": 1})


def test_flags_name_edges_that_could_be_widened_and_smaller_budgets(tmp_path):
    optimizers = {"a": optimizer(lr=RATES, noise=(0.0, 0.1)), "b": optimizer(lr=(0.01, 0.001, 0.005))}
    found = results(tmp_path, optimizers, lambda cell, s, *_: 1 + abs(s["lr"] - 0.01) + s["noise"])
    assert list(zip(found.flags.optimizer, found.flags.detail, strict=True)) == [
        ("b", "lr = 0.01 is at the high end of its range"),
        ("b", "had 3 of the 6 trials of a rival"),
    ]


def test_a_win_under_another_schedule_says_so(tmp_path):
    schedules = {"a": ("sigmoid",), "b": ("constant",), "c": ("constant", "sigmoid")}
    found = results(tmp_path, {label: optimizer(lr_schedule=own) for label, own in schedules.items()}, spaced)
    assert list(found.flags.optimizer[found.flags.flag == "schedule"]) == ["b"]
    assert answer(found).endswith("Mind that b ran under another lr_schedule than a.")
    assert words.settings(found.cells[1], found.cells[1].winner).endswith("lr_schedule=constant")


def test_a_setting_named_like_a_column_does_not_replace_it(tmp_path):
    found = results(tmp_path, {"a": optimizer(seed=(77,))}, spaced, select_on="test")
    assert list(found.runs.seed) == [0, 1, 2, 3, 4]
    assert set(found.runs.setting_seed) == {77}


SAMPLED = {label: optimizer(lr=Range(low=1e-3, high=0.1, log=True)) for label in "ab"}


def valley(cell, settings, stage, seed):
    level = 1 if cell.optimizer == "a" else 1.5
    return level * (1 + math.log10(settings["lr"] / 0.01) ** 2 + generator(cell, seed).normal(0, 0.01))


def test_the_search_is_the_unit_of_intervals_and_tests(tmp_path):
    found = results(tmp_path, SAMPLED, valley, search=Search(sampler="random", trials=4), seeds=10)
    finals = found.runs.query("stage == 'final' and optimizer == 'a'")
    by_search = finals.groupby("search").mean_test_loss.mean()
    interval = scipy.stats.ttest_1samp(by_search, 0).confidence_interval()
    row = found.table.iloc[0]
    assert (row.searches, row.seeds, row.trials, row.compared) == (5, 10, 20, "optimizers")
    assert row.mean_test_loss + row.mean_test_loss_ci == pytest.approx(interval.high)
    assert row.search_spread == pytest.approx(by_search.std())
    own = found.winners.query("optimizer == 'a'")
    assert list(own.lr[own.recommended]) == [row.lr] == [own.lr[own.objective.idxmin()]]
    assert answer(found).startswith("a wins") and "(5 searches, paired)" in answer(found)


@pytest.mark.parametrize("repeats", [1, 2])
def test_few_searches_make_no_claim_about_the_optimizers(tmp_path, repeats):
    found = results(tmp_path, SAMPLED, valley, search=Search(sampler="random", trials=4, repeats=repeats))
    assert set(found.table.compared) == {"settings"}
    assert "Those found for a beat those for b" in answer(found) and "wins" not in answer(found)


def test_a_beaten_rival_at_an_edge_limits_the_answer_to_the_grid(tmp_path):
    for rates, start in ((RATES, "a wins with"), ((1e-4, 0.001), "a wins on this grid with")):
        optimizers = {"a": optimizer(lr=RATES), "b": optimizer(lr=rates)}
        assert answer(results(tmp_path / start, optimizers, valley)).startswith(start)


def test_the_seeds_that_a_tie_asks_for_mostly_decide_it():
    random = np.random.default_rng(0)
    gap = stats.Gap(mean=1, deviation=math.sqrt(2), own=0.5, pairs=5)
    pairs = int(gap.pairs_needed(tests=3))
    samples = random.normal(size=(300, 2, pairs))
    found = [stats.Gap.between(leader, rival + 1).p_value() <= 0.05 / 3 for leader, rival in samples]
    assert gap.p_value() > 0.05 and 0.7 < np.mean(found) < 0.97
    bounds = [stats.Gap.between(leader[:5], rival[:5] + 1).largest() for leader, rival in samples]
    assert np.mean(np.array(bounds) >= 1) >= 0.95


def test_a_tenfold_loss_loses_even_to_an_erratic_leader(tmp_path):
    def loss(cell, settings, stage, seed):
        return (0.07, 0.13, 0.2)[seed % 3] if cell.optimizer == "a" else 2 + 0.01 * (seed % 3)

    assert column(results(tmp_path, plain("a", "b"), loss, seeds=3), "mean_test_loss_verdict")["b"] == "worse"


def test_one_more_example_on_each_of_three_seeds_is_no_win(tmp_path):
    def loss(cell, settings, stage, seed):
        return scoring(1, accuracy=round((340 + seed % 3 + (cell.optimizer == "a")) / 359, 7))

    assert column(results(tmp_path, plain("a", "b"), loss, seeds=3), "test_accuracy_verdict")["b"] == "tied"


@pytest.mark.parametrize(("loss", "status"), [(6e18, "no winner"), (24, "no winner"), (20, "finished")])
def test_a_loss_far_above_an_untrained_models_has_diverged(tmp_path, loss, status):
    found = results(tmp_path, plain("a", "b"), lambda cell, *_: 0.15 if cell.optimizer == "a" else loss)
    assert column(found, "status") == {"a": "finished", "b": status}
    assert ("diverged" in set(found.flags.flag)) == (status != "finished")


def test_accuracy_selects_and_leads(tmp_path):
    def loss(cell, settings, stage, seed):
        worse = 0.1 * (cell.optimizer == "a") * (1 + seed % 5 / 100)
        return scoring(1 + settings["lr"] - worse, accuracy=0.8 + settings["lr"] - worse)

    found = results(tmp_path, {label: optimizer(lr=RATES) for label in "ab"}, loss, objective="accuracy")
    assert list(found.table.lr) == [0.1, 0.1] and found.table.columns[3] == "test_accuracy"
    assert answer(found).startswith("b wins on this grid with a test accuracy of 90.00%, 10.20 points above")
    assert found.trials.objective.max() == found.budget.best_objective.max() == pytest.approx(0.9)
    assert list(found.ranks.mean_rank) == [2, 1]


def test_a_setting_without_effect_is_named_and_has_no_edge(tmp_path):
    optimizers = {
        "deaf": optimizer(rho=(0.01, 0.1), trim_schedule=("linear", "constant")),
        "climbs": optimizer(rho=(0.01, 0.1)),
    }
    found = results(tmp_path, optimizers, lambda cell, s, *_: 1 + s["rho"] * (cell.optimizer == "climbs"))
    flags = found.flags[found.flags.flag != "budget"]
    assert list(zip(flags.optimizer, flags.flag, strict=True)) == [("deaf", "no effect"), ("climbs", "edge")]
    assert "The setting rho had no effect on deaf." in answer(found)


def test_cost_counts_gradients_and_the_steps_to_a_target(tmp_path):
    def loss(cell, settings, stage, seed):
        if cell.optimizer == "stored":
            return Outcome("finished", {"held_loss": [4, 3, 2, 1]}, {"mean_loss": 1})
        return Outcome("finished", {"held_loss": [2, 1, 1, 0.5]}, {"mean_loss": 0.5}, {}, 80, 40, 2.0)

    found = results(tmp_path, plain("stored", "sam"), loss)
    assert column(found, "gradient_evaluations") == {"stored": 1300 // 128 * 4, "sam": 80}
    assert column(found, "training_seconds") == pytest.approx({"stored": math.nan, "sam": 2}, nan_ok=True)
    assert "Mind that sam takes 2 gradients a step." in answer(found)
    usual, hard = found.steps_to(), found.steps_to(0.7)
    assert (list(usual.target), list(usual.steps), list(usual.gradient_evaluations)) == (
        [1, 1],
        [40, 20],
        [40, 40],
    )
    assert list(hard.steps) == pytest.approx([math.nan, 40], nan_ok=True)


def test_curves_have_a_row_per_run_and_epoch(tmp_path):
    def loss(cell, settings, stage, seed):
        return Outcome("diverged", {"held_loss": [9.0]}) if settings["lr"] > 0.05 else 1 + settings["lr"]

    found = results(tmp_path, {"a": optimizer(lr=RATES)}, loss)
    assert found.curves.groupby("trial").size().to_dict() == {0: 2 * 5 * 4, 1: 5 * 4, 2: 5}
    run = found.curves.query("stage == 'final' and seed == @FIRST_FINAL_SEED")
    assert list(run.epoch) == [1, 2, 3, 4] and run.winner.all()
    assert list(run.held_loss) == outcome(1.001, 4).curves["held_loss"]
