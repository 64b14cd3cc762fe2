"""The stores after kills, damage and a full disk, and in company."""

import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import optuna
import pytest

from study.store.ledger import Ledger
from study.views import Views
from tracked import (
    assert_in_line,
    eventually,
    launch,
    make_plan,
    make_trials,
    mlflow_client,
    mlflow_runs,
    optuna_studies,
    play,
)

STORES = ("mlflow.db", "optuna.db")


def start(root, body):
    ready = "import sys, pathlib; from tracked import *; root = pathlib.Path(sys.argv[1]); print(flush=True)"
    script = f"{ready}; {body}"
    child = subprocess.Popen(
        [sys.executable, "-c", script, root], cwd=Path(__file__).parent, stdout=subprocess.PIPE, text=True
    )
    child.stdout.readline()
    return child


def overwrite(path, share):
    with path.open("r+b") as file:
        file.seek(int(path.stat().st_size * share))
        file.write(b"\xff" * 20_000)


def drop_a_table(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"DROP TABLE {'metrics' if path.stem == 'mlflow' else 'trial_values'}")


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut off": lambda path: path.write_bytes(path.read_bytes()[:50_000]),
    "header": lambda path: overwrite(path, 0),
    "middle": lambda path: overwrite(path, 0.6),
    "table": drop_a_table,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_store_is_set_aside_and_rebuilt(tmp_path, damage):
    plan = make_plan()
    launch(tmp_path, plan)
    for name in STORES:
        DAMAGE[damage](tmp_path / name)
    damaged = [(tmp_path / name).read_bytes() for name in STORES]
    trials, messages = launch(tmp_path, plan)
    assert [path.read_bytes() for path in sorted(tmp_path.glob("*.damaged-*"))] == damaged
    assert ["is damaged" in message for message in messages] == [True, True]
    assert_in_line(tmp_path, plan, trials)


def test_deleted_stores_and_artifacts_come_back(tmp_path):
    plan = make_plan()
    launch(tmp_path, plan)
    shutil.rmtree(tmp_path / "artifacts")
    launch(tmp_path, plan)
    assert len(list(tmp_path.glob("artifacts/**/report.html"))) == 1
    for name in STORES:
        (tmp_path / name).unlink()
    trials, messages = launch(tmp_path, plan)
    assert messages == []
    assert_in_line(tmp_path, plan, trials)
    client = mlflow_client(tmp_path)
    client.delete_experiment(client.get_experiment_by_name("demo").experiment_id)
    assert_in_line(tmp_path, plan, launch(tmp_path, plan)[0])


def test_stores_lost_during_a_launch_are_rebuilt_by_its_end(tmp_path):
    plan, ledger = make_plan(), Ledger(tmp_path)
    launch(tmp_path, plan)
    with Views(tmp_path, plan, ledger, warn=lambda _: None) as views:
        trials = play(views, plan, ledger)
        time.sleep(0.7)
        overwrite(tmp_path / "mlflow.db", 0.6)
        (tmp_path / "optuna.db").unlink()
        assert views.finish() == []
    assert_in_line(tmp_path, plan, trials)


@pytest.mark.parametrize("seed", range(3))
def test_kills_leave_no_trace(tmp_path, seed):
    rates, draw = tuple(step / 100 for step in range(1, 13)), random.Random(seed)
    for longest in (0.05, 1.5, 1.5):
        with start(tmp_path, f"launch(root, make_plan(lr={rates}), pause=0.2)") as child:
            time.sleep(draw.uniform(0, longest))
            child.kill()
    plan = make_plan(lr=rates)
    trials, messages = launch(tmp_path, plan)
    assert messages == []
    assert_in_line(tmp_path, plan, trials)
    assert len(mlflow_runs(tmp_path)) == 25


def test_a_killed_study_stops_running_when_any_study_is_launched(tmp_path):
    launch(tmp_path, make_plan(name="other", epochs=1))
    with start(tmp_path, "launch(root, make_plan(), pause=100)") as child:
        try:
            eventually(lambda: mlflow_runs(tmp_path) and optuna_studies(tmp_path))
        finally:
            child.kill()
    assert {run.info.status for run in mlflow_runs(tmp_path)} == {"RUNNING"}
    launch(tmp_path, make_plan(name="other", epochs=1))
    assert {run.info.status for run in mlflow_runs(tmp_path)} == {"KILLED"}
    assert [study.trials[0].state.name for study in optuna_studies(tmp_path).values()] == ["WAITING"]


@pytest.mark.parametrize("created", [False, True])
def test_a_full_disk_is_reported_and_caught_up(tmp_path, created):
    if created:
        launch(tmp_path, make_plan(name="other", epochs=1))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))"
    with start(tmp_path, f"{limit}; print(launch(root, make_plan())[1])") as child:
        assert child.stdout.read().count("is not up to date") == 2
    trials, messages = launch(tmp_path, make_plan())
    assert messages == []
    assert_in_line(tmp_path, make_plan(), trials)


def test_writes_outlast_a_reader_that_holds_the_files(tmp_path):
    plan, ledger = make_plan(), Ledger(tmp_path)
    launch(tmp_path, make_plan(name="other", epochs=1))
    readers = [sqlite3.connect(tmp_path / name) for name in STORES]
    for reader in readers:
        assert reader.execute("PRAGMA journal_mode").fetchone() == ("delete",)
        reader.executescript("BEGIN; SELECT * FROM alembic_version")
    with Views(tmp_path, plan, ledger) as views:
        trials = play(views, plan, ledger)
        time.sleep(4.5)  # longer than a write waits
        for reader in readers:
            reader.close()
        assert views.finish() == []
    assert_in_line(tmp_path, plan, trials)


def test_another_tools_results_are_left_unharmed(tmp_path):
    launch(tmp_path, make_plan(name="other", epochs=1))
    client = mlflow_client(tmp_path)
    theirs = client.create_run(client.create_experiment("demo", str(tmp_path / "0"))).info.run_id
    study = optuna.create_study(study_name="demo/theirs", storage=f"sqlite:///{tmp_path}/optuna.db")
    study.ask()
    (tmp_path / "0").mkdir()
    (tmp_path / "0" / "meta.yaml").write_text("name: Default")
    assert launch(tmp_path, make_plan())[1] == []
    assert [path.read_text() for path in (tmp_path / "0").iterdir()] == ["name: Default"]
    assert [(run.info.run_id, run.info.status) for run in mlflow_runs(tmp_path, query="")] == [
        (theirs, "RUNNING")
    ]
    assert len(mlflow_runs(tmp_path, "demo (study)")) == 7
    assert optuna_studies(tmp_path)["demo/theirs"].trials[0].state.name == "RUNNING"


def test_a_database_of_another_version_is_not_touched(tmp_path):
    plan = make_plan()
    launch(tmp_path, make_plan(name="other", epochs=1))
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as db, db:
        db.execute("UPDATE alembic_version SET version_num = 'older'")
    before = (tmp_path / "mlflow.db").read_bytes()
    _, messages = launch(tmp_path, plan)
    assert "is left as it is" in messages[-1]
    assert (tmp_path / "mlflow.db").read_bytes() == before
    assert [len(study.trials) for study in optuna_studies(tmp_path).values()] == [
        len(list(make_trials(plan)))
    ]
