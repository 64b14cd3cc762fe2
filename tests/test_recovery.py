import random
import resource

import pytest

import kills
from command import finish, packs, rows, space_file, start, study, wait_for

FLAWED = """\
import os, pathlib, sys, time, torch
from trimsgd.rules import SGD

HERE = pathlib.Path(__file__).parent

class Dies(torch.optim.SGD):
    steps = 0
    def step(self):
        self.steps += 1
        if self.steps > 10 and not (HERE / "mended").exists():
            os._exit(1)
        super().step()

class Slow(torch.optim.SGD):
    steps = 0
    def step(self):
        self.steps += 1
        time.sleep(0.01)
        with (HERE / "steps").open("a") as log:
            print(self.steps, file=log)
        super().step()

class Hungry(SGD):
    def update(self, w, g, state, c):
        if len(w) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        super().update(w, g, state, c)

class Unlucky(torch.optim.SGD):
    steps = 0
    def step(self):
        self.steps += 1
        if self.steps > 10 and on_second_worker():
            raise RuntimeError("uncorrectable ECC error")
        time.sleep(0.01)
        super().step()

def on_second_worker():
    frame = sys._getframe()
    while frame.f_code.co_name != "work":
        frame = frame.f_back
    return frame.f_locals["name"].startswith("2") or "BROKEN" in os.environ
"""


def flawed_space(folder, optimizers, epochs=2):
    (folder / "flawed.py").write_text(FLAWED)
    head = f"datasets: digits\nmodels: nn2\nepochs: {epochs}\nseeds: 1\nselect_on: test\n"
    return space_file(folder, f"{head}optimizers: {optimizers}\n")


@pytest.mark.parametrize(
    ("search", "blow"), [("grid", "worker"), ("tpe", "coordinator"), ("race", "everything")]
)
def test_a_killed_launch_ends_like_an_undisturbed_one(tmp_path, search, blow):
    expected, seconds = kills.undisturbed(tmp_path, search)
    delay = random.Random(search).uniform(0.4, 0.7) * seconds
    got, _ = kills.disturbed(tmp_path, search, tmp_path / "killed", blow, delay)
    assert got == expected
    assert "RUNNING" not in {row[0] for row in got["statuses"]} | {row[2] for row in got["trials"]}


def test_a_pack_that_keeps_failing_is_reported_while_the_rest_go_on(tmp_path):
    space = flawed_space(tmp_path, "{sgd: {lr: 0.05}, dies: {rule: 'flawed.py:Dies', lr: 0.05}}")
    output = study("launch", space, "--root", tmp_path, status=1)
    assert "1 run(s) of digits/nn2/dies failed 3 times: its process died" in output
    assert [bool(cell["mean_test_loss"]) for cell in rows(tmp_path, "table.csv")] == [True, False]
    (tmp_path / "mended").touch()
    assert "Trained 1 run" in study("launch", space, "--root", tmp_path)


def test_an_interrupted_pack_goes_on_from_its_checkpoint(tmp_path):
    space = flawed_space(tmp_path, "{slow: {rule: 'flawed.py:Slow', lr: 0.05}}", epochs=50)
    log = tmp_path / "steps"
    process = start("launch", space, "--root", tmp_path)
    wait_for(lambda: log.exists() and "510" in log.read_text().split())  # past five seconds of training
    process.terminate()
    finish(process, status=130)
    log.unlink()
    study("launch", space, "--root", tmp_path)
    steps = set(map(int, log.read_text().split()))
    assert 550 in steps
    assert 10 not in steps
    assert not list(tmp_path.glob("checkpoints/*/*"))


def test_a_pack_too_large_for_memory_is_halved(tmp_path):
    space = flawed_space(tmp_path, "{big: {rule: 'flawed.py:Hungry', lr: [0.01, 0.02, 0.03, 0.04]}}")
    output = study("launch", space, "--root", tmp_path, "--pack-size", 4, "--workers", 1, "--set", "seeds=6")
    assert output.count("A pack of 4 runs") == 2  # those that were under way; later ones start halved
    assert [run["status"] for run in rows(tmp_path, "runs.csv")] == ["finished"] * 24


def test_a_broken_worker_is_set_aside_and_costs_no_run(tmp_path):
    space = flawed_space(tmp_path, "{unlucky: {rule: 'flawed.py:Unlucky', lr: 0.05}}")
    output = study(
        "launch", space, "--root", tmp_path, "--workers", 2, "--device", "cpu", "--set", "seeds=16"
    )
    assert "Worker 2 (cpu) is set aside" in output
    assert "Trained 16 runs" in output
    assert output.count("ECC error") < 16


def test_other_tools_checkpoints_are_left_alone(tmp_path):
    theirs = [tmp_path / "checkpoints/tiny" / name for name in ("best.npz", "weights.pt.partial")]
    theirs[0].parent.mkdir(parents=True)
    for path in theirs:
        path.touch()
    study("launch", flawed_space(tmp_path, "{sgd: {lr: 0.05}}"), "--root", tmp_path)
    assert all(path.exists() for path in theirs)


def test_a_write_that_fails_loses_nothing(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))  # room for the plan, but not for a pack

    arguments = ("launch", space_file(tmp_path), "--root", tmp_path, "--set", "epochs=60", "--set", "seeds=1")
    assert "File too large" in study(*arguments, status=1, preexec_fn=limit)
    assert (tmp_path / "ledger/studies/tiny.json").exists()
    assert not packs(tmp_path)
    assert "Trained 6 runs" in study(*arguments)
