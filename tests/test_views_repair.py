"""The stores after damage, of other versions, and in company."""

import shutil
import sqlite3
import tarfile
import time
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import alembic.command
import optuna
import pytest
from optuna_dashboard import get_note

import command
from study.store.ledger import Ledger
from study.views import Views
from study.views.plain import TrackedRun, log_runs
from tracked import (
    assert_in_line,
    history,
    kept_clients,  # noqa: F401
    launch,
    make_plan,
    make_trials,
    mlflow_client,
    mlflow_runs,
    optuna_storage,
    optuna_studies,
    play,
    publish,
)

STORES = ("mlflow.db", "optuna.db")


def overwrite(path, share):
    with path.open("r+b") as file:
        file.seek(int(path.stat().st_size * share))
        file.write(b"\xff" * 20_000)


def drop_a_table(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"DROP TABLE {'metrics' if path.stem == 'mlflow' else 'trial_values'}")


DAMAGE = {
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
    (tmp_path / "mlflow.db").write_bytes(b"")
    (tmp_path / "optuna.db").unlink()
    trials, messages = launch(tmp_path, plan)
    assert messages == []
    assert_in_line(tmp_path, plan, trials)


def test_stores_lost_during_a_launch_are_rebuilt_by_its_end(tmp_path):
    plan, ledger = make_plan(), Ledger(tmp_path)
    launch(tmp_path, plan)
    with Views(tmp_path, plan, ledger, warn=lambda _: None) as views:
        trials = play(views, plan, ledger)
        publish(views, tmp_path, trials)
        time.sleep(0.7)
        overwrite(tmp_path / "mlflow.db", 0.6)
        (tmp_path / "optuna.db").unlink()
        assert views.finish() == []
    assert_in_line(tmp_path, plan, trials)


def test_writes_outlast_a_reader_that_holds_the_files(tmp_path, monkeypatch):
    plan, ledger, messages = make_plan(), Ledger(tmp_path), []
    launch(tmp_path, make_plan(name="other", epochs=1))
    monkeypatch.setattr("study.views.follower._UNEXPLAINED_SECONDS", 0)
    readers = [sqlite3.connect(tmp_path / name) for name in STORES]
    for reader in readers:
        assert reader.execute("PRAGMA journal_mode").fetchone() == ("delete",)
        reader.executescript("BEGIN; SELECT * FROM alembic_version")
    with Views(tmp_path, plan, ledger, warn=messages.append) as views:
        trials = play(views, plan, ledger)
        publish(views, tmp_path, trials)
        time.sleep(6)  # longer than Optuna waits
        for reader in readers:
            reader.close()
        assert views.finish() == []
    assert messages[0].startswith("Waiting for MLflow at")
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
    assert study.trials[0].state.name == "RUNNING"


def test_a_database_of_a_newer_version_is_not_touched(tmp_path):
    plan = make_plan()
    launch(tmp_path, make_plan(name="other", epochs=1))
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as db, db:
        db.execute("UPDATE alembic_version SET version_num = 'newer'")
    before = (tmp_path / "mlflow.db").read_bytes()
    _, messages = launch(tmp_path, plan)
    assert "is left as it is" in messages[-1]
    assert (tmp_path / "mlflow.db").read_bytes() == before
    assert [len(study.trials) for study in optuna_studies(tmp_path).values()] == [
        len(list(make_trials(plan)))
    ]


def test_an_older_optuna_store_is_upgraded_after_a_backup(tmp_path):
    launch(tmp_path, make_plan(name="other", epochs=1))
    alembic.command.stamp(optuna_storage(tmp_path)._version_manager._create_alembic_config(), "v3.0.0.d")
    with pytest.raises(RuntimeError, match="no longer compatible"):
        optuna_storage(tmp_path)
    before = dump(tmp_path / "optuna.db")
    trials, (message,) = launch(tmp_path, make_plan())
    (backup,) = tmp_path.glob("optuna.db.*")
    assert backup.name in message
    assert dump(backup) == before
    assert_in_line(tmp_path, make_plan(), trials)
    assert len(optuna_studies(tmp_path, "other")) == 1


def dump(path):
    with closing(sqlite3.connect(path)) as database:
        return list(database.iterdump())


def test_the_stores_of_release_0_1_open_whole(tmp_path):
    """They were written with MLflow 3.18, so any later version has to upgrade one as well."""
    stored = Path(__file__).parent / "stored"
    shutil.copytree(stored / "format-1", tmp_path, dirs_exist_ok=True)
    with tarfile.open(stored / "stores-0.1.tar.xz") as archive:
        for name in STORES:
            (tmp_path / name).write_bytes(archive.extractfile(name).read())
    before = dump(tmp_path / "mlflow.db")
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        names = dict(database.execute("SELECT run_uuid, name FROM runs WHERE experiment_id = 1"))

    printed = command.study("launch", tmp_path / "stored.yaml", "--root", tmp_path)
    assert "not up to date" not in printed
    backups = [dump(backup) for backup in tmp_path.glob("mlflow.db.*")]
    assert backups == ([] if version("mlflow").startswith("3.18.") else [before])

    runs = mlflow_runs(tmp_path, "renamed", "tags.stage != 'cell'")
    assert {run.info.run_id: run.info.run_name for run in runs} == names
    assert not mlflow_runs(tmp_path, "stored", "")
    assert len(mlflow_runs(tmp_path, "renamed", "tags.stage = 'cell' and metrics.mean_test_loss > 0")) == 2
    (favourite,) = [run for run in runs if run.info.run_name == "my favourite"]
    assert (favourite.data.tags["mlflow.note.content"], favourite.data.tags["reviewed"]) == (
        "a note on a run",
        "yes",
    )
    client = mlflow_client(tmp_path)
    assert history(client, favourite, "scheduled_lr") == history(client, favourite, "lr")
    assert len(history(client, favourite, "test_loss")) == 2

    studies = optuna_studies(tmp_path, "stored")
    assert studies.keys() == {run.data.tags["optuna_study"] for run in runs if "trial" in run.data.tags}
    assert len(optuna_storage(tmp_path).get_all_studies()) == 2
    (study,) = [study for study in studies.values() if study.user_attrs["optimizer"] == "sgd"]
    assert (get_note(study), study.user_attrs["reviewed"]) == ("a note on a study", "yes")
    assert get_note(optuna.Trial(study, study.trials[1]._trial_id)) == "a note on a trial"
    assert [list(trial.params) for trial in study.trials] == 4 * [["lr"]]

    assert log_runs(
        tmp_path, "plain", [TrackedRun("0" * 32, "sgd", 1.0, 2.0, curves={"loss": {0: 2.0, 1: 1.0}})]
    )
    (plain,) = mlflow_runs(tmp_path, "plain", "")
    assert (plain.info.run_id, history(client, plain, "loss")) == ("0" * 32, [(0, 2.0), (1, 1.0)])
