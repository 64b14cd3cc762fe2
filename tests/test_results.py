import itertools
import math

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from simulation import Design, simulate
from study.report import words
from study.report.words import answers
from study.results import Results, stats
from study.space.domains import Range
from study.space.search import Search
from synthetic import FINAL_SEED, build, optimizer, space

RATES = (0.001, 0.01, 0.1)


def results(root, optimizers, loss, missing=lambda cell, run: False, **fields):
    return Results(build(root, space(optimizers, **fields), loss, missing))


def plain(*labels):
    return {label: optimizer() for label in labels}


def column(results, name):
    return results.table.set_index("optimizer")[name].to_dict()


def spaced(cell, settings, stage, seed):
    """Seeds differ far more than optimizers: `b` is always behind `a`, and `c` only on average."""
    gap = {"a": 0, "b": 0.01 + 0.0005 * (seed % 2), "c": 0.002 + 0.02 * (seed % 5 - 2)}
    return 1 + 0.1 * (seed % 5) + gap[cell.optimizer]


def test_interval_and_p_value_agree_with_scipy():
    a, b = np.random.default_rng(0).normal(size=(2, 7))
    assert stats.paired_p(a - b) == pytest.approx(scipy.stats.ttest_rel(a, b).pvalue)
    assert a.mean() + stats.half_width(a) == pytest.approx(
        scipy.stats.ttest_1samp(a, 0).confidence_interval().high
    )
    assert stats.paired_p(np.zeros(5)) == 1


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


@pytest.mark.parametrize(
    "design",
    [Design((1, 1, 1, 1), seeds=3), Design((1, 1), seeds=5, tasks=4), Design((24, 1), 10, select_on="test")],
)
def test_identical_optimizers_are_rarely_told_apart_and_intervals_cover(design):
    studies = 400
    false, covered = simulate(design, studies)
    slack = 2.5 * math.sqrt(0.05 * 0.95 / studies)
    assert false <= 0.05 + slack
    assert covered >= 0.95 - slack
    if design.select_on == "validation":
        assert covered <= 0.95 + slack


def test_pairing_finds_a_small_steady_gap_and_not_an_unsteady_one(tmp_path):
    found = results(tmp_path, plain("a", "b", "c"), spaced)
    assert column(found, "mean_test_loss_verdict") == {"a": "best", "b": "worse", "c": "tied"}
    assert column(found, "test_accuracy_verdict") == {"a": "best", "b": "worse", "c": "tied"}
    assert "No clear winner" in answers(found)[0][1] and "apart from c." in answers(found)[0][1]
    assert found.ranks.set_index("optimizer").mean_rank.to_dict() == {"a": 1, "b": 3, "c": 2}
    chance = found.improvement.set_index(["optimizer", "over"]).probability
    assert (chance["a", "b"], chance["a", "c"], chance["c", "a"]) == pytest.approx((1, 0.6, 0.4))


def test_a_clear_win_and_a_reversal_are_both_said(tmp_path):
    found = results(tmp_path, plain("a", "b"), spaced)
    for run in found.cells[1].test_runs:
        found.cells[1].scores[run.key]["scaled_loss"] /= 2
    answer = answers(found)[0][1]
    assert answer.startswith("a wins with a mean test loss of 1.2000, 0.8% below the 1.2102 of b.")
    assert answer.endswith("After temperature scaling, b is ahead of a, by more than seed noise.")


@pytest.mark.parametrize("seeds", [1, 2])
def test_few_seeds_support_no_claim(tmp_path, seeds):
    found = results(tmp_path, plain("a", "b"), spaced, seeds=seeds)
    assert column(found, "mean_test_loss_verdict") == {"a": "best", "b": "untested"}
    assert found.table.mean_test_loss_ci.isna().all()
    assert "no telling" in answers(found)[0][1]


def test_only_final_runs_give_test_scores_under_validation(tmp_path):
    def loss(cell, settings, stage, seed):
        return 1 + settings["lr"] if stage == "search" else 2 + seed - FINAL_SEED

    found = results(tmp_path, {"a": optimizer(lr=RATES)}, loss)
    (row,) = found.table.itertuples()
    assert (row.mean_test_loss, row.min_test_loss, row.lr) == (4, 0.9 * 2, 0.001)
    assert (row.trials, row.seeds, row.search_runs, row.selected_on) == (3, 5, 15, "validation")
    search = found.runs[found.runs.stage == "search"]
    assert search.mean_test_loss.isna().all() and search.test_accuracy.isna().all()
    assert list(search.objective) == list(1 + search.lr)


def test_a_diverged_final_run_is_not_averaged_away(tmp_path):
    def loss(cell, settings, stage, seed):
        lost = cell.optimizer == "c" or (cell.optimizer, seed) == ("a", FINAL_SEED)
        return math.inf if lost else spaced(cell, settings, stage, seed)

    found = results(tmp_path, plain("a", "b", "c"), loss)
    assert column(found, "status") == {"a": "diverged", "b": "finished", "c": "no winner"}
    assert list(found.table.mean_test_loss.isna()) == [True, False, True]
    assert list(found.ranks.mean_rank) == [2.5, 1, 2.5]
    assert "no result for a and c" in answers(found)[0][1]
    assert "1 of the winner's 5 final runs" in found.flags.detail[0]


def test_an_unfinished_task_has_no_winner_and_weakens_no_correction(tmp_path):
    def missing(cell, run):
        return (cell.model, cell.optimizer, run.seed) == ("lenet", "c", FINAL_SEED)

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
        return settings["lr"] + seed

    found = results(tmp_path, {"a": optimizer(lr=RATES)}, loss, search=Search(race=True))
    assert list(found.trials.seeds) == [5, 5, 1]
    assert list(found.budget.best_objective) == pytest.approx([0.037, 0.004, 0.001])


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
    assert found.importance.set_index("setting").importance.to_dict() == {"lr": 0, "noise": 1}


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
    assert answers(found)[0][1].endswith("Mind that b ran under another lr_schedule than a.")
    assert words.settings(found.cells[1], found.cells[1].winner).endswith("lr_schedule=constant")


def test_a_setting_named_like_a_column_does_not_replace_it(tmp_path):
    found = results(tmp_path, {"a": optimizer(seed=(77,))}, spaced, select_on="test")
    assert list(found.runs.seed) == [0, 1, 2, 3, 4]
    assert set(found.runs.setting_seed) == {77}
