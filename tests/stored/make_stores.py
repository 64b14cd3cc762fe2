"""Pack the MLflow and Optuna stores that a release writes, with what a user adds to them.

`python make_stores.py STORED_STUDY ARCHIVE`, with that release on the import path.
`stores-0.1.tar.xz` was made from `format-1` with release 0.1, MLflow 3.18.2 and Optuna 5.1.
"""

import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import optuna
from mlflow import MlflowClient
from optuna_dashboard import save_note

from study.views.plain import TrackedRun, log_runs


def launch(root):
    command = [sys.executable, "-m", "study", "launch", "stored.yaml", "--root", "."]
    subprocess.run(command, cwd=root, check=True)


def annotate(root):
    client = MlflowClient(f"sqlite:///{root}/mlflow.db")
    experiment = client.get_experiment_by_name("renamed").experiment_id
    run = client.search_runs([experiment], "tags.stage = 'final'")[0].info.run_id
    client.update_run(run, name="my favourite")
    client.set_tag(run, "mlflow.note.content", "a note on a run")
    client.set_tag(run, "reviewed", "yes")

    storage = optuna.storages.RDBStorage(f"sqlite:///{root}/optuna.db")
    name = next(name for name in optuna.get_all_study_names(storage) if "/sgd/" in name)
    study = optuna.load_study(study_name=name, storage=storage)
    study.set_user_attr("reviewed", "yes")
    save_note(study, "a note on a study")
    save_note(optuna.Trial(study, study.trials[1]._trial_id), "a note on a trial")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        root = shutil.copytree(sys.argv[1], Path(folder) / "root")
        launch(root)
        MlflowClient(f"sqlite:///{root}/mlflow.db").rename_experiment("1", "renamed")
        launch(root)  # which gives the renamed experiment an empty twin
        annotate(root)
        log_runs(root, "plain", [TrackedRun("0" * 32, "sgd", 1.0, 2.0, curves={"loss": {0: 2.0}})])
        with tarfile.open(sys.argv[2], "w:xz") as archive:
            for name in ("mlflow.db", "optuna.db"):
                archive.add(root / name, name)
