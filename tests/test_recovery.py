import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest

import kills
from command import alive, finish, launch, packs, rows, space_file, start, study, untimed, wait_for, workers
from study.run import coordinator
from study.run.orders import Intervals
from study.store.ledger import Ledger

FLAWED = """\
import ctypes, os, pathlib, sys, time, torch
from trimsgd.train import pulse
from trimsgd.rules import SGD

HERE = pathlib.Path(__file__).parent

class Dies(torch.optim.SGD):
    steps = 0
    def step(self):
        self.steps += 1
        if self.steps > 13 and not (HERE / "mended").exists():
            ctypes.string_at(0)  # crashes
        super().step()

class Slow(torch.optim.SGD):
    steps = 0
    def step(self):
        self.steps += 1
        if (HERE / "slow").exists():
            time.sleep(0.01)
        with (HERE / "steps").open("a") as log:
            print(self.steps, file=log)
        super().step()

class Hangs(torch.optim.SGD):
    steps = 0
    def step(self):
        self.steps += 1
        if self.steps > 13:
            pulse.beat(0.5)
            while True:
                ctypes.PyDLL(None).sleep(1000)  # hangs
        super().step()

class Sleeps(Hangs):
    def step(self):
        self.steps += 1
        if self.steps > 13:
            pulse.beat(0.5)
            time.sleep(1000)
        torch.optim.SGD.step(self)

class Hungry(SGD):
    def update(self, w, g, state, c):
        if len(w) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        super().update(w, g, state, c)

class Swells(torch.optim.SGD):
    steps = 0
    def step(self):
        self.steps += 1
        with (HERE / "steps").open("a") as log:
            print(self.steps, file=log)
        if self.steps == 34 and not (HERE / "swollen").exists():
            (HERE / "swollen").touch()
            raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
        if self.steps == 22:
            time.sleep(0.05)
        super().step()

class Unlucky(torch.optim.SGD):
    steps = 0
    def step(self):
        self.steps += 1
        if self.steps > 13 and on_second_worker():
            raise RuntimeError("uncorrectable ECC error")
        time.sleep(0.01)
        super().step()

def on_second_worker():
    frame = sys._getframe()
    while frame.f_code.co_name != "work":
        frame = frame.f_back
    return frame.f_locals["name"].startswith("2") or "SLURM_BROKEN_NODE" in os.environ
"""


def flawed_space(folder, optimizers, epochs=2):
    (folder / "flawed.py").write_text(FLAWED)
    head = f"datasets: digits\nmodels: nn2\nepochs: {epochs}\nseeds: 1\nselect_on: test\n"
    return space_file(folder, f"{head}optimizers: {optimizers}\n")


@pytest.mark.long
@pytest.mark.parametrize(
    ("search", "blow"), [("grid", "worker"), ("tpe", "coordinator"), ("race", "everything")]
)
def test_a_killed_launch_ends_like_an_undisturbed_one(tmp_path, search, blow):
    space = space_file(tmp_path, kills.SPACE % kills.SEARCHES[search])
    arguments = (
        "launch",
        "--no-tracking",
        space,
        "--workers",
        2,
        "--set",
        "optimizers=sgd",
        "--set",
        "epochs=8",
        "--root",
    )
    study(*arguments, tmp_path / "calm")
    root, all_packs = tmp_path / "killed", len(packs(tmp_path / "calm"))

    process = start(*arguments, root)
    wait_for(lambda: len(packs(root)) >= 2)
    leader = psutil.Process(process.pid)
    leader.suspend()  # so that the blow is sure to fall in the middle
    family, kept = leader.children(recursive=True), packs(root)
    assert len(kept) < all_packs - 2
    for victim in {"worker": workers(process), "coordinator": [leader], "everything": [leader, *family]}[
        blow
    ]:
        victim.kill()
    if blow == "worker":
        leader.resume()
        assert "its process died of SIGKILL" in finish(process)
    else:
        finish(process, status=-signal.SIGKILL)
        wait_for(lambda: not any(map(alive, family)), seconds=20)
        assert "Trained" in study(*arguments, root)

    assert packs(root).items() >= kept.items()
    assert packs(root).keys() == packs(tmp_path / "calm").keys()
    for file in ("table.csv", "runs.csv"):
        assert untimed(rows(root, file)) == untimed(rows(tmp_path / "calm", file))


def start_with_frequent_checkpoints(*arguments):
    program = (
        "from study import cli; from study.run import coordinator, orders;"
        "coordinator.INTERVALS[False] = orders.Intervals(0, 0); cli.main()"
    )
    command = [sys.executable, "-c", program, "launch", "--no-tracking", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def steps_taken(folder):
    log = folder / "steps"
    return list(map(int, log.read_text().split())) if log.exists() else []


def line_of(comment):
    return next(number for number, line in enumerate(FLAWED.splitlines(), 1) if line.endswith(comment))


def test_a_pack_that_keeps_failing_is_reported_while_the_rest_go_on(tmp_path):
    space = flawed_space(tmp_path, "{sgd: {lr: 0.05}, dies: {rule: 'flawed.py:Dies', lr: 0.05}}")
    output = launch(space, "--root", tmp_path, status=1)
    assert "1 run(s) of digits/nn2/dies failed 3 times: its process died of SIGSEGV" in output
    assert f"flawed.py, line {line_of('# crashes')}" in output
    assert [bool(cell["mean_test_loss"]) for cell in rows(tmp_path, "table.csv")] == [True, False]
    (tmp_path / "mended").touch()
    assert "Trained 1 run" in launch(space, "--root", tmp_path)


def test_an_interrupted_pack_goes_on_from_its_checkpoint_even_after_another_launch(tmp_path):
    space = flawed_space(tmp_path, "{slow: {rule: 'flawed.py:Slow', lr: 0.05, momentum: 0.9}}", epochs=30)
    log, root = tmp_path / "steps", tmp_path / "root"
    (tmp_path / "slow").touch()
    process = start_with_frequent_checkpoints(space, "--root", root)
    wait_for(lambda: 60 in steps_taken(tmp_path) and list(root.glob("checkpoints/*/*.pt")))
    process.terminate()
    finish(process, status=130)
    (tmp_path / "slow").unlink()
    launch(space, "--root", root, "--set", "epochs=1")

    log.unlink()
    launch(space, "--root", root)
    steps = steps_taken(tmp_path)
    assert 330 in steps
    assert 20 not in steps  # beyond the try-out, and before the checkpoint
    assert not list(root.glob("checkpoints/*/*"))
    launch(space, "--root", tmp_path / "calm")
    (key,) = (run["key"] for run in rows(root, "runs.csv"))
    assert Ledger(root).read(key).outcome == Ledger(tmp_path / "calm").read(key).outcome


@pytest.mark.long
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_worker_stuck_in_native_code_is_named_and_outlives_no_launch(tmp_path, stop):
    space = flawed_space(tmp_path, "{hangs: {rule: 'flawed.py:Hangs', lr: 0.05}}")
    process = start(
        "launch",
        "--no-tracking",
        space,
        "--root",
        tmp_path / "root",
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
    )
    message = next(line for line in process.stdout if "stalled" in line)
    assert "has stalled on digits/nn2/hangs" in message
    assert f"flawed.py, line {line_of('# hangs')}" in message
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(stop)
    assert process.wait(timeout=20) == {signal.SIGINT: 130, signal.SIGKILL: -stop}[stop]
    wait_for(lambda: not any(map(alive, family)), seconds=20)


def test_a_stopped_worker_is_named_and_may_go_on(tmp_path):
    arguments = ("launch", "--no-tracking", space_file(tmp_path), "--root", tmp_path, "--set", "seeds=6")
    process = start(*arguments, "--workers", 1, env=os.environ | {"PYTHONUNBUFFERED": "1"})
    wait_for(lambda: packs(tmp_path))
    (worker,) = workers(process)
    worker.suspend()
    assert f"its process, {worker.pid}, is stopped" in next(
        line for line in process.stdout if "stalled" in line
    )
    worker.resume()
    finish(process)


def test_a_pack_too_large_for_memory_is_halved(tmp_path):
    space = flawed_space(tmp_path, "{big: {rule: 'flawed.py:Hungry', lr: [0.01, 0.02, 0.03, 0.04]}}")
    output = launch(space, "--root", tmp_path, "--pack-size", 4, "--workers", 1, "--set", "seeds=6")
    assert output.count("A pack of 4 runs") == 2  # those that were under way; later ones start halved
    assert [run["status"] for run in rows(tmp_path, "runs.csv")] == ["finished"] * 24


def test_the_halves_of_a_pack_go_on_from_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setitem(coordinator.INTERVALS, False, Intervals(0, 0))
    rule = "{rule: 'flawed.py:Swells', lr: [0.01, 0.02], momentum: 0.9}"
    arguments = (flawed_space(tmp_path, f"{{swells: {rule}}}", epochs=4), "--pack-size", 2, "--root")
    assert "A pack of 2 runs" in launch(*arguments, tmp_path / "halved")
    steps = steps_taken(tmp_path)
    after_halving = steps[steps.index(34) + 1 :]
    assert min(after_halving) > 11
    assert after_halving.count(44) == 2
    assert not list(tmp_path.glob("halved/checkpoints/*/*"))
    launch(*arguments, tmp_path / "whole")
    halved, whole = (
        [float(run["mean_test_loss"]) for run in rows(tmp_path / root, "runs.csv")]
        for root in ("halved", "whole")
    )
    assert halved == pytest.approx(whole, rel=1e-3)


def test_a_broken_worker_is_set_aside_and_costs_no_run(tmp_path):
    space = flawed_space(tmp_path, "{unlucky: {rule: 'flawed.py:Unlucky', lr: 0.05}}")
    output = launch(space, "--root", tmp_path, "--workers", 2, "--device", "cpu", "--set", "seeds=16")
    assert "Worker 2 (cpu) is set aside" in output
    assert "Trained 16 runs" in output
    assert output.count("ECC error") < 16


def test_other_tools_checkpoints_are_left_alone(tmp_path):
    theirs = [tmp_path / "checkpoints/tiny" / name for name in ("best.npz", "weights.pt.partial")]
    theirs[0].parent.mkdir(parents=True)
    for path in theirs:
        path.touch()
    launch(flawed_space(tmp_path, "{sgd: {lr: 0.05}}"), "--root", tmp_path)
    assert all(path.exists() for path in theirs)


def test_a_write_that_fails_loses_nothing(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))  # room for a pack, but not for weights

    arguments = (
        "launch",
        "--no-tracking",
        space_file(tmp_path),
        "--root",
        tmp_path,
        "--set",
        "seeds=1",
        "--set",
        "optimizers=sgd",
    )
    assert "File too large. Nothing is lost" in study(*arguments, status=1, preexec_fn=limit).replace("'", "")
    kept = packs(tmp_path)
    assert len(kept) == 2  # the search's runs
    assert not list(tmp_path.glob("ledger/weights/*"))
    assert "Trained 1 run " in study(*arguments)
    assert packs(tmp_path).items() > kept.items()
    assert [run["status"] for run in rows(tmp_path, "runs.csv")] == ["finished"] * 3
