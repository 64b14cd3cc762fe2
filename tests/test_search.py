"""The search and the packs, on a real ledger whose results come from a formula."""

import math
import random
from statistics import fmean, median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import race_clock
from command import space_file
from study.run.lanes import lanes
from study.run.progress import Progress
from study.search import racing
from study.search.cell import CellSearch, most_runs, replay
from study.space import load_space
from study.store.ledger import Ledger, Record
from study.store.plan import Plan
from study.store.searches import SearchRecord
from trimsgd.spec import Outcome

RANGES = "{sgd: {lr: {low: 1e-5, high: 10, log: true}, noise: {low: 0, high: 0.5}, trim: [0, 0.2]}}"
GRID = "{sgd: {lr: [0.001, 0.003, 0.01, 0.03], noise: [0, 0.05, 0.1, 0.15, 0.2, 0.3]}}"


def bowl(chosen, seed):
    """Best at lr = 0.01 and noise = 0.1; diverges above lr = 0.1."""
    if chosen["lr"] > 0.1:
        return math.inf
    luck = random.Random(f"{chosen['lr']} {chosen['noise']} {seed}").gauss(0, 0.002)
    return (
        1 + (math.log10(chosen["lr"]) + 2) ** 2 + 10 * (chosen["noise"] - 0.1) ** 2 + 0.05 * (seed % 7) + luck
    )


def planned(folder, optimizers, *overrides, earlier=None):
    path = space_file(folder, f"datasets: digits\nmodels: nn2\nseeds: 2\noptimizers: {optimizers}\n")
    sums = {"digits": {"validation": "v", "test": "t"}}
    plan = Plan(
        space=load_space(str(path), overrides), precision="float32", checksums=sums, pack_sizes={"nn2": 4}
    )
    plan.searches = earlier.searches if earlier else SearchRecord()
    return plan


def play(plan, folder, objective=bowl, order=0, most_packs=math.inf):
    """Finish the packs in a shuffled order. Returns the first cell's trials, and each pack's keys."""
    ledger, trained = Ledger(folder), []
    searches = [CellSearch(plan, ledger, cell) for cell in plan.space.cells()]
    for lane in lanes(plan, searches):
        while lane.next_round() or lane.waiting:
            packs = list(lane.packs)
            for pack in random.Random(order).sample(packs, len(packs)):
                if len(trained) == most_packs:
                    return searches[0].trials, trained
                values = [objective(need.trial.settings, need.run.seed) for need in pack]
                outcomes = [
                    Outcome("finished", {}, {"mean_loss": v}) if v < math.inf else Outcome("diverged", {})
                    for v in values
                ]
                ledger.add([Record(n.run.key, {}, o, {}, 0, 0) for n, o in zip(pack, outcomes, strict=True)])
                trained.append(tuple(lane.end(need.run.key)[0].run.key for need in pack))
    return searches[0].trials, trained


def sampled(folder, sampler, trials, *overrides, earlier=None):
    search = f"search={{sampler: '{sampler}', trials: {trials}, repeats: 1}}"
    return planned(folder, RANGES, search, *overrides, earlier=earlier)


def test_tpe_learns_and_keeps_away_from_divergence(tmp_path):
    late = {name: play(sampled(tmp_path, name, 60), tmp_path / name)[0][20:] for name in ("tpe", "random")}
    diverged = {name: sum(trial.state == "diverged" for trial in trials) for name, trials in late.items()}
    excess = {name: median(trial.value - 1 for trial in trials) for name, trials in late.items()}
    assert diverged["tpe"] < diverged["random"] * 2 / 3
    assert excess["tpe"] < excess["random"] / 3


def test_qmc_covers_a_range_evenly(tmp_path):
    trials, _ = play(sampled(tmp_path, "qmc", 16), tmp_path)
    assert sorted(int(math.log10(trial.settings["lr"] / 1e-5) / 6 * 16) for trial in trials) == list(
        range(16)
    )
    assert sum(trial.settings["trim"] == 0 for trial in trials) == 8


@pytest.mark.parametrize("race", [False, True])
@pytest.mark.parametrize("gpu", [False, True])
def test_neither_order_nor_interruption_changes_trials_or_packs(tmp_path, race, gpu):
    def plan():
        return sampled(tmp_path, "tpe", 18, f"search.race={race}", "seeds=6", "search.repeats=2").model_copy(
            update={"gpu": gpu}
        )

    trials, packs = play(plan(), tmp_path / "straight")
    _, first = play(plan(), tmp_path / "broken", order=1, most_packs=5)
    resumed, rest = play(plan(), tmp_path / "broken", order=2)
    assert resumed == trials
    assert sorted(first + rest) == sorted(packs)
    assert max(map(len, packs)) == 4


@pytest.mark.parametrize("sampler", ["random", "qmc", "tpe"])
def test_a_larger_budget_adds_only_what_is_missing(tmp_path, sampler):
    small = sampled(tmp_path, sampler, 10, "select_on=test")
    before, _ = play(small, tmp_path)
    after, added = play(sampled(tmp_path, sampler, 15, "select_on=test", "seeds=3", earlier=small), tmp_path)
    assert [trial.settings for trial in after[:10]] == [trial.settings for trial in before]
    assert sum(map(len, added)) == 15 * 3 - 10 * 2


def test_trials_that_differ_only_in_an_idle_schedule_train_once(tmp_path):
    plan = planned(
        tmp_path, "{sgd: {lr: 0.01, trim: [0, 0.2], trim_schedule: [linear, constant]}}", "select_on=test"
    )
    trials, packs = play(plan, tmp_path)
    assert (len(trials), sum(map(len, packs))) == (4, 3 * 2)


@pytest.mark.parametrize("select_on", ["validation", "test"])
def test_a_race_finds_the_winner_with_a_quarter_of_the_runs(tmp_path, select_on):
    plan = planned(tmp_path, GRID, "seeds=10", "search.race=true", f"select_on={select_on}")
    trials, _ = play(plan, tmp_path)
    (winner,) = (trial for trial in trials if trial.winner)
    assert (winner.settings["lr"], winner.settings["noise"]) == (0.01, 0.1)
    assert sum(run.stage == "search" for trial in trials for run in trial.runs) <= 60
    assert sum(run.stage == ("search" if select_on == "test" else "final") for run in winner.runs) == 10
    assert {trial.state for trial in trials if trial is not winner} == {"pruned"}
    assert replay(plan, Ledger(tmp_path), plan.space.cells())[0].trials == trials


def test_racing_once_takes_two_packs_on_a_gpu(tmp_path):
    plan = planned(tmp_path, GRID, "seeds=10", "search.race=once", "select_on=test")
    plan = plan.model_copy(update={"gpu": True, "pack_sizes": {"nn2": 240}})
    trials, packs = play(plan, tmp_path)
    (winner,) = (trial for trial in trials if trial.winner)
    assert (winner.settings["lr"], winner.settings["noise"]) == (0.01, 0.1)
    assert list(map(len, packs)) == [24, 8 * 9]
    assert most_runs(plan.space, winner.cell)["search"] == 24 + 8 * 9
    assert {(trial.state, len(trial.runs)) for trial in trials} == {("complete", 10), ("pruned", 1)}


def test_a_races_round_is_never_a_lone_pack_and_resuming_splits_none(tmp_path):
    def race(folder, **how):
        plan = planned(tmp_path, GRID, "seeds=4", "search.race=true", "select_on=test")
        return play(plan, tmp_path / folder, lambda chosen, seed: 1.0, **how)[1]

    packs = race("calm")
    rounds = [[4] * 6, [4, 4], [4, 1], [1, 1, 1, 1]]  # of 24, 8, 5 and 4 trials
    assert sorted(map(len, packs)) == sorted(size for sizes in rounds for size in sizes)
    assert sorted(race("resumed", most_packs=7) + race("resumed")) == sorted(packs)


@pytest.mark.parametrize("select_on", ["validation", "test"])
@pytest.mark.parametrize("race", ["true", "once"])
def test_the_most_runs_that_are_shown_fall_as_a_race_drops_trials(tmp_path, race, select_on):
    plan = planned(tmp_path, GRID, "seeds=10", f"search.race={race}", f"select_on={select_on}")
    (cell,), shown = plan.space.cells(), []
    progress = Progress(plan, lambda text, _: shown.append(int(text.split()[-2])))
    plan.examples = {"digits": {"validation": 1000, "test": 1300}}
    while True:
        (search,) = replay(plan, Ledger(tmp_path), [cell])
        progress.recount(search)
        progress.show(workers=1, stalled=0)
        if search.done:
            break
        play(plan, tmp_path, most_packs=1)
    assert shown[0] == sum(most_runs(plan.space, cell).values())
    assert shown == sorted(shown, reverse=True)
    assert shown[-2] == shown[-1] == sum(len(trial.runs) for trial in search.trials)


@pytest.mark.parametrize("select_on", ["validation", "test"])
def test_guessing_ends_a_close_race_sooner_and_leaves_no_trace(tmp_path, select_on):
    def race(name, workers, guessing):
        return race_clock.race(tmp_path / name, workers, 0.05, 1, select_on, guessing)

    waiting, guessing, crowd = race("waiting", 2, False), race("guessing", 2, True), race("crowd", 7, True)
    assert waiting.trials == guessing.trials == crowd.trials
    assert waiting.packs == guessing.packs == crowd.packs
    assert guessing.seconds < 0.95 * waiting.seconds


def test_dropped_trials_return_when_the_leader_diverges_late(tmp_path):
    def treacherous(chosen, seed):
        return math.inf if (chosen["lr"], chosen["noise"], seed) == (0.01, 0.1, 8) else bowl(chosen, seed)

    trials, _ = play(
        planned(tmp_path, GRID, "seeds=10", "search.race=true", "select_on=test"), tmp_path, treacherous
    )
    (winner,) = (trial for trial in trials if trial.winner)
    assert winner.settings["noise"] in (0.05, 0.15)
    assert len(winner.runs) == 10


def test_a_cell_in_which_everything_diverges_ends_without_a_winner(tmp_path):
    plan = planned(tmp_path, "{sgd: {lr: [1, 2]}}", "search.race=true")
    trials, _ = play(plan, tmp_path)
    assert [(trial.state, trial.winner) for trial in trials] == [("diverged", False)] * 2
    assert replay(plan, Ledger(tmp_path), plan.space.cells())[0].done


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.lists(st.integers(0, 50), min_size=4, max_size=4), min_size=2, max_size=12))
def test_the_leader_survives_and_a_seeds_shared_luck_drops_nobody(table):
    kept = racing.survivors(dict(enumerate(table)), len(table))
    assert fmean(table[kept[0]]) == min(map(fmean, table))
    lucky = [[value + 64 * seed for seed, value in enumerate(row)] for row in table]
    assert racing.survivors(dict(enumerate(lucky)), len(table)) == kept
