"""Synthetic studies for the views, and what the stock clients then read from the stores."""

import math
import os
import random
import statistics
import time
import uuid
from itertools import product

import pytest

from command import wait_for
from study.space.schema import Cell, Optimizer, Space
from study.store.ledger import Ledger, Record
from study.store.plan import Plan
from study.store.trials import Trial, TrialRun
from study.views import Views
from study.views.addresses import storage_address
from study.views.process import ClientProcess
from trimsgd.spec import Outcome, fingerprint

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
DIVERGING = 9.0
CURVES = ("train_loss", "kept_loss", "held_loss", "held_accuracy", "lr", "trim", "wrong_removed")
SCORES = ("min_loss", "last_loss", "accuracy", "calibration_error", "scaled_loss", "temperature")


class KeptProcess(ClientProcess):
    """A client process that serves one launch after another, so that MLflow is imported once."""

    def stop(self):
        pass


KEPT = KeptProcess()  # it starts on first use, and ends with this process


@pytest.fixture(autouse=True)
def kept_clients(monkeypatch):
    """Import this to spare each in-process launch of a module's tests the start of a client process.

    Trials in training are then shown at once too.
    """
    monkeypatch.setattr("study.views.optuna_view.LIVE_SECONDS", 0)
    for module in ("study.views", "study.views.plain"):
        monkeypatch.setattr(f"{module}.ClientProcess", lambda **_: KEPT)


@pytest.fixture
def servers():
    """The options of a launch that writes to the servers of `.ci/servers.sh`."""
    tracking_uri, storage = map(os.environ.get, ("STUDY_TEST_TRACKING_URI", "STUDY_TEST_STORAGE"))
    if not (tracking_uri and storage):
        pytest.skip("needs the servers of .ci/servers.sh")
    return {"tracking_uri": tracking_uri, "storage": storage_address(storage)}


def unique_name():
    return f"demo-{uuid.uuid4().hex[:8]}"


def make_plan(lr=(0.1, 0.01, DIVERGING), labels=("sgd",), settings=(), **changes):
    settings = {"lr": lr, "noise": (0.05,), "trim_schedule": ("linear",)} | dict(settings)
    optimizers = {label: Optimizer(rule="sgd", settings=settings) for label in labels}
    fields = {"name": "demo", "datasets": ("digits",), "models": ("nn2",), "epochs": 4, "seeds": 2}
    space = Space(**fields | changes, optimizers=optimizers)
    return Plan(space=space, precision="float32", checksums={"digits": {"validation": "v1", "test": "t1"}})


def make_run(plan, settings, stage, seed):
    return TrialRun(stage, seed, fingerprint(settings, stage, seed, plan.space.epochs))


def make_trials(plan):
    """The grid's trials, each with its search runs."""
    for label, optimizer in plan.space.optimizers.items():
        for number, point in enumerate(product(*optimizer.settings.values())):
            settings = dict(zip(optimizer.settings, point, strict=True))
            runs = [make_run(plan, settings, "search", seed) for seed in range(plan.space.seeds)]
            yield Trial(Cell("digits", "nn2", label), number, settings, runs)


def make_record(plan, trial, run):
    draw, diverged = random.Random(run.key), trial.settings["lr"] == DIVERGING
    epochs = range(1 if diverged else plan.space.epochs)
    curves = {name: [1 / (1 + epoch) + draw.random() / 10 for epoch in epochs] for name in CURVES}
    scores = {"mean_loss": curves["held_loss"][-1]} | {name: draw.random() for name in SCORES}
    outcome = Outcome("diverged", curves) if diverged else Outcome("finished", curves, scores)
    provenance = {"torch": "2.14", "python": "3.11", "git_commit": "abc123", "device": "cpu"}
    return Record(run.key, {"seed": run.seed}, outcome, provenance, time.time() - 1, time.time())


def cut(record, epochs):
    return {name: values[:epochs] for name, values in record.outcome.curves.items()}


def play(views, plan, ledger, pause=0.0, budget=None):
    """Take a study to its end as a launch does, and return its trials."""

    def train(trial):
        records = {run: make_record(plan, trial, run) for run in trial.runs if run.key not in ledger}
        for run, record in records.items():
            views.progress(trial, run, cut(record, 2))
        if records:
            time.sleep(pause)
            ledger.add(list(records.values()))

    trials = list(make_trials(plan))[:budget]
    for trial in trials:
        if trial.runs[-1].key not in ledger:
            views.trial(trial)
        train(trial)
        trial.value = statistics.fmean(ledger.loss(run.key) for run in trial.runs)
        trial.state = "complete" if math.isfinite(trial.value) else "diverged"
        views.trial(trial)
    for cell in {trial.cell for trial in trials}:
        best = min((trial for trial in trials if trial.cell == cell), key=lambda trial: trial.value)
        best.winner = True
        if plan.space.select_on == "validation":
            best.runs.append(make_run(plan, best.settings, "final", 100))
            train(best)
        views.trial(best)
    return trials


def publish(views, root, trials):
    """Give the views a report and a best-of table."""
    import pandas as pd

    report = root / "reports" / "report.html"
    report.parent.mkdir(exist_ok=True)
    report.write_text("<p>sgd won</p>")
    rows = [
        trial.cell._asdict() | trial.settings | {"mean_test_loss": trial.value, "status": "finished"}
        for trial in trials
        if trial.winner
    ]
    views.report(report, pd.DataFrame(rows))


def launch(root, plan, pause=0.0, budget=None, **options):
    """Play a whole study, with a report. Returns its trials and every message."""
    messages, ledger = [], Ledger(root)
    with Views(root, plan, ledger, warn=messages.append, **options) as views:
        trials = play(views, plan, ledger, pause, budget)
        publish(views, root, trials)
        problems = views.finish()
    return trials, messages + problems


def mlflow_client(place):
    from mlflow import MlflowClient
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    for engine in SqlAlchemyStore._engine_map.values():
        engine.dispose()  # its connections may be to a file that has since been replaced
    return MlflowClient(place if isinstance(place, str) else f"sqlite:///{place}/mlflow.db")


def mlflow_runs(place, name="demo", query="tags.ledger_key != ''"):
    client = mlflow_client(place)
    experiment = client.get_experiment_by_name(name)
    return client.search_runs([experiment.experiment_id], query) if experiment else []


def history(client, run, metric):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, metric))


def optuna_storage(place):
    import optuna
    from sqlalchemy import NullPool

    url = place if isinstance(place, str) else f"sqlite:///{place}/optuna.db"
    return optuna.storages.RDBStorage(url, {"poolclass": NullPool})


def optuna_studies(place, name="demo"):
    """The Optuna studies of the study `name`, by their names."""
    import optuna

    storage = optuna_storage(place)
    listed = storage.get_all_studies()
    names = [one.study_name for one in listed if one.user_attrs.get("mlflow_experiment") == name]
    return {found: optuna.load_study(study_name=found, storage=storage) for found in names}


def assert_in_line(root, plan, trials, tracking_uri=None, storage=None, experiment=None):
    """Both stores show exactly these trials, once each, with the ledger's curves."""
    ledger, experiment = Ledger(root), experiment or plan.space.name
    client = mlflow_client(tracking_uri or root)
    labels = ("mlflow_experiment", *Cell._fields, "suffix")
    studies = {  # by the names that they were given, whatever they are called now
        "/".join(study.user_attrs[label] for label in labels): study
        for study in optuna_studies(storage or root, plan.space.name).values()
    }
    everything = mlflow_runs(tracking_uri or root, experiment, "")
    current = [run for run in everything if run.data.tags.get("current") == "true"]
    cells = {run.data.tags["cell"]: run for run in current if run.data.tags["stage"] == "cell"}
    assert len(current) == len(plan.space.cells()) + sum(len(trial.runs) for trial in trials)
    for trial in trials:
        cell, label = cells["/".join(trial.cell)], ("/".join(trial.cell), str(trial.number))
        own = [run for run in current if (run.data.tags["cell"], run.data.tags.get("trial")) == label]
        assert sorted(run.data.tags["ledger_key"] for run in own) == sorted(run.key for run in trial.runs)
        for run in own:
            outcome = ledger.read(run.data.tags["ledger_key"]).outcome
            assert run.info.status == {"finished": "FINISHED", "diverged": "FAILED"}[outcome.status]
            assert run.data.tags["winner"] == str(trial.winner).lower()
            assert run.data.tags["mlflow.parentRunId"] == cell.info.run_id
            loss = f"{run.data.tags['held_out']}_loss"
            assert history(client, run, loss) == list(enumerate(outcome.curves["held_loss"]))
        if trial.winner:
            assert cell.data.metrics == {"mean_test_loss": trial.value}
            assert cell.data.params == {name: str(value) for name, value in trial.settings.items()}

        study = studies[own[0].data.tags["optuna_study"]]
        shown = study.trials
        assert len(shown) == sum(other.cell == trial.cell for other in trials)
        found = shown[trial.number]
        assert (study.user_attrs | found.params).items() >= trial.settings.items()
        assert (found.state.name, found.user_attrs["winner"]) == ("COMPLETE", trial.winner)
        assert found.value == trial.value or found.user_attrs["status"] == trial.state == "diverged"
        assert {f"tags.trial_id = '{run.data.tags['trial_id']}'" for run in own} == {
            found.user_attrs["mlflow_filter"]
        }
    assert "RUNNING" not in {run.info.status for run in everything}
    assert all(trial.state.name != "RUNNING" for study in studies.values() for trial in study.trials)


def eventually(condition):
    """The first true result of `condition`."""
    return wait_for(lambda: condition() or time.sleep(0.2), seconds=60)
