"""Repeated searches: their seeds, their draws, and what an edit keeps."""

import math
import shutil
from pathlib import Path

import pytest

import synthetic
from command import space_file
from simulation import MemoryLedger
from study.search.cell import count_runs, most_runs, replay
from study.search.needs import FIRST_FINAL_SEED
from study.space import load_space, to_yaml
from study.space.search import Search
from study.store.ledger import Ledger
from study.store.plan import Plan, read_plan
from trimsgd.errors import InputError
from trimsgd.spec import Outcome

SPACE = """\
datasets: digits
models: nn2
search: {sampler: random, trials: 12}
shared:
  lr: {low: 1e-4, high: 0.1, log: true}
  noise: {low: 0, high: 20%}
optimizers:
  adam:
  twin: {rule: adam, beta1: {low: 0.8, high: 0.9}, eps: [1e-8, 1e-7]}
"""


def bowl(trial, run):
    loss = 1 + math.log10(trial.settings["lr"] / 0.01) ** 2 + trial.settings["noise"] + run.seed % 7 / 100
    return Outcome("finished", {}, {"mean_loss": loss})


def played(folder, *overrides, after=None):
    """The state of a launch. That of an earlier one hands on its ledger and its record, as stored."""
    plan = synthetic.plan_of(load_space(str(space_file(folder, SPACE)), overrides))
    if after:
        plan.searches = Plan.model_validate_json(after.plan.model_dump_json()).searches
    return synthetic.play(plan, after.ledger if after else MemoryLedger(), bowl)


def drawn(state, name, optimizer=0, search=None):
    trials = list(state.trials.values())[optimizer]
    return [trial.settings[name] for trial in trials if search in (None, trial.search)]


@pytest.mark.parametrize(
    ("overrides", "shares"),
    [
        ((), [[0, 5], [1, 6], [2, 7], [3, 8], [4, 9]]),
        (("seeds=2",), [[0], [1]]),
        (("seeds=4", "search.repeats=3"), [[0, 3], [1], [2]]),
        (("seeds=1", "search.repeats=3"), [[0], [1], [2]]),
    ],
)
def test_the_seeds_are_shared_out_at_the_cost_of_one_search(tmp_path, overrides, shares):
    state = played(tmp_path, *overrides)
    cell, trials = next(iter(state.trials.items()))
    assert [trial.number for trial in trials] == list(range(12 * len(shares)))
    winners = sorted((trial for trial in trials if trial.winner), key=lambda trial: trial.search)
    assert [[run.seed for run in trial.runs] for trial in winners] == [
        [*seeds, *(FIRST_FINAL_SEED + seed for seed in seeds)] for seeds in shares
    ]
    finished, _ = count_runs(state.plan.space, state.ledger, cell, trials, done=True)
    assert finished == sum(most_runs(state.plan.space, cell).values()) == 13 * sum(map(len, shares))


@pytest.mark.parametrize("sampler", ["random", "qmc"])
def test_draws_are_paired_by_name_and_differ_between_searches_and_seeds(tmp_path, sampler):
    state, other = (played(tmp_path, f"search.sampler={sampler}", f"search.seed={seed}") for seed in (0, 1))
    assert drawn(state, "lr") == drawn(state, "lr", 1) and drawn(state, "noise") == drawn(state, "noise", 1)
    assert len({*drawn(state, "lr"), *drawn(other, "lr")}) == 2 * 5 * 12


@pytest.mark.parametrize("sampler", ["random", "qmc", "tpe"])
def test_every_search_tries_the_whole_range_and_exactly_zero(tmp_path, sampler):
    state = played(tmp_path, f"search.sampler={sampler}", "optimizers=adam")
    for search in range(5):
        eighths = {int(math.log10(rate / 1e-4) / 3 * 8) for rate in drawn(state, "lr", search=search)}
        assert eighths == set(range(8))
        assert min(drawn(state, "noise", search=search)) == 0


@pytest.mark.parametrize("sampler", ["random", "qmc", "tpe"])
def test_widening_keeps_the_trials_and_tries_the_new_part(tmp_path, sampler):
    base = (f"search.sampler={sampler}", "optimizers=adam", "seeds=2")
    narrow = played(tmp_path, *base)
    wide = played(tmp_path, *base, "shared.lr.high=100", after=narrow)
    before, after = drawn(narrow, "lr"), drawn(wide, "lr")
    assert after[:24] == before and len(after) >= 24 + 8 and min(after[24:]) > 0.1
    larger = played(tmp_path, *base, "shared.lr.high=100", "search.trials=16", after=narrow)
    assert drawn(larger, "lr")[:24] == before and len(drawn(larger, "lr")) == 32
    assert drawn(played(tmp_path, *base, after=wide), "lr") == before


def test_a_larger_budget_renumbers_no_trial(tmp_path):
    small = played(tmp_path, "search.sampler=tpe", "search.trials=10", "seeds=2")
    large = played(tmp_path, "search.sampler=tpe", "search.trials=14", "seeds=2", after=small)
    assert drawn(large, "lr")[:20] == drawn(small, "lr")


@pytest.mark.parametrize(
    "name", ["optuna.samplers:NSGAIISampler", "TPESampler", "optuna.samplers.QMCSampler"]
)
def test_any_of_optunas_samplers_can_be_named(tmp_path, name):
    overrides = (f"search.sampler={name}", "search.trials=16", "seeds=1")
    state = played(tmp_path, *overrides)
    assert len(set(drawn(state, "lr", 1))) == 16
    assert drawn(played(tmp_path, *overrides), "lr", 1) == drawn(state, "lr", 1)
    space = load_space(str(tmp_path / "tiny.yaml"), overrides)
    assert load_space(str(space_file(tmp_path, to_yaml(space)))) == space


@pytest.mark.parametrize(
    ("override", "phrase"),
    [
        ("search.sampler=tep", "tpe"),
        ("search.sampler=optuna.samplers:GpSampler", "GPSampler"),
        ("search.sampler=optuna.samplers:GridSampler", "sampler: grid"),
        ("search.sampler=optuna.samplers:PartialFixedSampler", "cannot propose"),
        ("search.sampler=no_such_module:Sampler", "cannot be imported"),
        ("search.repeats=0", "at least 1"),
        ("search.seed=-1", "at least 0"),
    ],
)
def test_a_bad_search_is_refused_with_its_cause(tmp_path, override, phrase):
    with pytest.raises(InputError, match=phrase):
        load_space(str(space_file(tmp_path, SPACE)), [override])


def test_a_study_stored_with_one_search_keeps_it_until_more_are_asked_for(tmp_path):
    shutil.copytree(Path(__file__).parent / "stored/format-1", tmp_path, dirs_exist_ok=True)
    plan, ledger = read_plan(tmp_path, "stored"), Ledger(tmp_path)
    cell = plan.space.cells()[1]
    (stored,) = replay(plan, ledger, [cell])
    assert stored.done and {trial.search for trial in stored.trials} == {0}

    search = plan.space.search.model_copy(update={"repeats": 3})
    plan.space = plan.space.model_copy(update={"search": search})
    (repeated,) = replay(plan, ledger, [cell])
    first = [trial.settings for trial in repeated.trials if trial.search == 0]
    assert first == [trial.settings for trial in stored.trials]
    assert {need.trial.search for need in repeated.missing()} == {1, 2}


@pytest.mark.parametrize(("steps", "winner"), [(None, 0.02), (10, 0.01)])
def test_a_stored_race_with_a_blown_up_trial_keeps_its_winner(steps, winner):
    """The blown-up run widened the race's margin, which let a late starter through. New runs count steps."""
    losses = {0.01: (1, 1, 1), 0.02: (1.1, 1.1, 0.1), 0.03: (0.9, 1e9, 1)}

    def result(trial, run):
        return Outcome(
            "finished", {}, {"mean_loss": losses[trial.settings["lr"]][run.seed % 1000]}, steps=steps
        )

    space = synthetic.space({"a": synthetic.optimizer(lr=tuple(losses))}, seeds=3, search=Search(race=True))
    (trials,) = synthetic.play(synthetic.plan_of(space), MemoryLedger(), result).trials.values()
    assert [trial.settings["lr"] for trial in trials if trial.winner] == [winner]
    assert trials[2].state == "diverged"
