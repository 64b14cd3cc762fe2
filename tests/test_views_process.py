"""The client process: it keeps the libraries from the caller, ends with the launch, and may be killed."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from command import alive
from study.store.ledger import Ledger
from study.views import Views
from tracked import (
    KEPT,
    assert_in_line,
    eventually,
    launch,
    make_plan,
    make_trials,
    mlflow_runs,
    play,
    publish,
)

RATES = tuple(step / 100 for step in range(1, 13))


def start(root, body):
    script = f"import sys, pathlib; from tracked import *; root = pathlib.Path(sys.argv[1])\n{body}"
    command = [sys.executable, "-c", script, root]
    return psutil.Popen(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, text=True)


def test_a_launch_on_any_thread_leaves_the_caller_as_it_was(tmp_path):
    body = """
import logging, os, pandas, psutil, threading, warnings
def state():
    return dict(os.environ), list(warnings.filters), logging.root.level, list(logging.root.handlers)
del os.environ["MLFLOW_DISABLE_TELEMETRY"]
before = state()
thread = threading.Thread(target=lambda: print(launch(root, make_plan())[1]))
thread.start()
thread.join()
print(state() == before, {"mlflow", "optuna"} & sys.modules.keys())
print(psutil.Process().children(), threading.active_count())
"""
    with start(tmp_path / "odd ?#%41{} name", body) as child:
        assert child.stdout.read().splitlines() == ["[]", "True set()", "[] 1"]
    assert [path.name for path in tmp_path.iterdir()] == ["odd ?#%41{} name"]


@pytest.mark.long
def test_a_killed_launch_leaves_no_process_and_no_trace(tmp_path):
    plan = make_plan(lr=RATES)
    with start(tmp_path, f"launch(root, make_plan(lr={RATES}), pause=5)") as child:
        try:
            eventually(lambda: (tmp_path / "mlflow.db").exists() and mlflow_runs(tmp_path))
            (clients,) = child.children()
        finally:
            child.kill()
    eventually(lambda: not alive(clients))
    assert "RUNNING" in {run.info.status for run in mlflow_runs(tmp_path)}

    ledger, known = Ledger(tmp_path), psutil.Process().children()
    with Views(tmp_path, plan, ledger, warn=lambda _: None) as views:
        trials = play(views, plan, ledger)
        eventually(lambda: len(mlflow_runs(tmp_path)) > 4)
        (clients,) = set(psutil.Process().children()) - set(known)
        clients.kill()
        publish(views, tmp_path, trials)
        assert views.finish() == []
    assert_in_line(tmp_path, plan, trials)
    assert len(mlflow_runs(tmp_path)) == 25


def test_a_stuck_process_holds_up_neither_training_nor_ctrl_c(tmp_path):
    plan, known = make_plan(lr=RATES), psutil.Process().children()
    with pytest.raises(KeyboardInterrupt), Views(tmp_path, plan, Ledger(tmp_path)) as views:
        (clients,) = eventually(lambda: set(psutil.Process().children()) - set(known))
        eventually(lambda: "study.views.clients.host" in clients.cmdline())
        clients.send_signal(signal.SIGSTOP)
        for trial in make_trials(plan):
            views.progress(trial, trial.runs[0], {"held_loss": 100_000 * [1.0]})  # more than a pipe holds
        interrupted = time.monotonic()
        raise KeyboardInterrupt
    assert time.monotonic() - interrupted < 5
    assert not alive(clients)


@pytest.mark.long
def test_a_full_disk_is_reported_and_caught_up(tmp_path, monkeypatch):
    monkeypatch.setattr("study.views.ClientProcess", lambda **_: KEPT)
    launch(tmp_path, make_plan(name="other", epochs=1))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))"
    with start(tmp_path, f"{limit}; print(launch(root, make_plan())[1])") as child:
        assert child.stdout.read().count("is not up to date") == 2
    trials, messages = launch(tmp_path, make_plan())
    assert messages == []
    assert_in_line(tmp_path, make_plan(), trials)
