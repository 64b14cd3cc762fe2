"""Packs and processes on made-up GPUs."""

import pytest

import synthetic
from command import launch, space_file
from small import few_digits
from study.run import local, packing, sizes
from study.run.lanes import lanes
from study.run.seats import Claim, Seat, Seats
from study.search.cell import CellSearch
from study.store.ledger import Ledger
from trimsgd.hardware import Hardware
from trimsgd.spec import Form
from trimsgd.train.epochs import Epochs


def cards(gigabytes, count=1):
    names = tuple(f"cuda:{index}" for index in range(count))
    return Hardware("made up", names, count, True, gigabytes << 30)


def plan_of(trials, seeds, shape=(1, 28, 28)):
    rates = tuple(0.001 * step for step in range(1, trials + 1))
    space = synthetic.space({"sgd": synthetic.optimizer(lr=rates)}, seeds=seeds)
    plan = synthetic.plan_of(space, synthetic.CLASSIFICATION.model_copy(update={"form": Form(shape, 10)}))
    plan.gpu = True
    return plan


def test_pack_sizes_follow_the_input_the_workers_and_the_card():
    def size(hardware, workers=1, shape=(1, 28, 28), earlier=None):
        return packing.pack_sizes(plan_of(24, 10, shape), hardware, workers, earlier or {})["nn2"]

    assert size(cards(16)) == 240
    assert size(cards(16), shape=(3, 32, 32)) == 69
    assert size(cards(16, count=4), workers=4) == 60
    assert size(cards(4), workers=2) == size(cards(4)) // 2 == 34
    assert size(cards(4), earlier={"nn2": 240}) == size(cards(4))
    assert size(cards(80), earlier={"nn2": 68}) == 68


@pytest.mark.parametrize(("size", "least_sharing"), [(240, 49), (100, 49), (30, 24)])
def test_49_trials_a_seed_share_their_batches_even_when_halved(tmp_path, size, least_sharing):
    def sharing(needs):
        return Epochs(packing.describe(plan, needs).runs, few_digits()).sharing

    plan = plan_of(49, 7)
    plan.pack_sizes = {"nn2": size}
    (lane,) = lanes(plan, [CellSearch(plan, Ledger(tmp_path), cell) for cell in plan.space.cells()])
    lane.next_round()
    packs = list(lane.packs)
    assert sum(map(len, packs)) == 49 * 7
    assert max(map(len, packs)) <= size
    assert min(map(sharing, packs)) == least_sharing
    assert min(sharing(half) for pack in packs for half in packing.halves(pack)) >= least_sharing // 2


def test_sharers_are_limited_by_cores_and_by_memory():
    assert sizes.sharers(50, cards(80), cores=64) == sizes.MOST_SHARERS
    assert sizes.sharers(50, cards(80, count=4), cores=12) == 3
    assert sizes.sharers(50, cards(8), cores=64) == 4
    assert sizes.sharers(5000, cards(8), cores=64) == sizes.sharers(50, cards(80, count=4), cores=2) == 1


def test_a_pack_waits_for_a_whole_card_and_is_not_overtaken():
    seats = Seats(["a", "b"])
    *sharing, pack, late = claims = [Claim(["a", "b"], sharers) for sharers in (2, 2, 2, 1, 2)]
    for claim in claims:
        seats.join(claim)
    assert [seats.take(claim, 0) for claim in sharing] == [Seat("a", 0), Seat("b", 0), Seat("a", 1)]
    assert seats.take(pack, 0) is seats.take(late, 0) is None
    seats.leave(Seat("b", 0))
    assert seats.take(pack, 0) == Seat("b", 0)
    assert seats.take(late, 0) is None
    seats.leave(Seat("a", 0))
    assert seats.take(late, 0) == Seat("a", 0)


NEIGHBOURS = """\
import os, pathlib, time, psutil, torch
from trimsgd.rules import SGD

HERE = pathlib.Path(__file__).parent

class Meets(torch.optim.SGD):
    steps = 0
    def step(self):
        self.steps += 1
        if self.steps == 20:  # beyond the try-out
            (HERE / f"{os.getpid()}.seated").touch()
            deadline = time.time() + 20
            while len(list(HERE.glob("*.seated"))) < 3 and time.time() < deadline:
                time.sleep(0.01)
        super().step()

class Counts(SGD):
    def update(self, w, g, state, c):
        if list(HERE.glob("*.seated")) and not (HERE / "left").exists():
            alive = [path for path in HERE.glob("*.seated") if psutil.pid_exists(int(path.stem))]
            (HERE / "left").write_text(str(len(alive)))
        super().update(w, g, state, c)

class Crowded(torch.optim.SGD):
    steps = 0
    def step(self):
        self.steps += 1
        if self.steps == 20:
            if not (HERE / "failed").exists():
                (HERE / "failed").touch()
                raise torch.AcceleratorError("CUDA error: out of memory")
        super().step()

def flip(x):
    return x.flip(-1)
"""


@pytest.fixture
def one_card_and_three_cores(tmp_path, monkeypatch):
    class Card(Hardware):
        gpu = True

    monkeypatch.setattr(local.LocalExecutor, "hardware", lambda _: Card("card", ("cpu",), 1, False, 80 << 30))
    monkeypatch.setattr(local, "_cores", lambda: 3)
    (tmp_path / "own.py").write_text(NEIGHBOURS)


def test_a_run_that_fails_beside_others_gets_more_of_the_card(tmp_path, one_card_and_three_cores):
    head = "datasets: digits\nmodels: nn2\nepochs: 2\nseeds: 1\nselect_on: test"
    text = f"{head}\noptimizers: {{plain: {{rule: 'own.py:Crowded', lr: 0.05, augment: 'own.py:flip'}}}}"
    output = launch(space_file(tmp_path, text), "--root", tmp_path / "root")
    assert "go on with 1 on each GPU" in output
    assert "Trained 1 run " in output


def test_plain_runs_share_a_card_and_leave_it_to_a_pack(tmp_path, one_card_and_three_cores):
    text = """\
datasets: digits
models: nn2
epochs: 2
seeds: 3
select_on: test
optimizers:
  plain: {rule: 'own.py:Meets', lr: 0.05, augment: 'own.py:flip'}
  packed: {rule: 'own.py:Counts', lr: 0.05}
"""
    assert "Trained 6 runs" in launch(space_file(tmp_path, text), "--root", tmp_path / "root")
    assert len(list(tmp_path.glob("*.seated"))) == 3
    assert (tmp_path / "left").read_text() == "1"
