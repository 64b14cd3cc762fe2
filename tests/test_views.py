"""What the stock MLflow and Optuna clients find in the stores."""

import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import optuna
import pytest

from study.space.domains import Range
from study.space.search import Search
from study.store.ledger import Ledger
from study.store.trials import fingerprint
from study.views import Views
from study.views.plain import log_runs
from study.views.runs import TrackedRun
from tracked import (
    assert_in_line,
    cut,
    eventually,
    history,
    launch,
    make_plan,
    make_record,
    make_trials,
    mlflow_client,
    mlflow_runs,
    optuna_studies,
)


def only_study(root):
    (study,) = optuna_studies(root).values()
    return study


def test_a_study_shows_in_both_stores(tmp_path):
    plan = make_plan(labels=("sgd", "<b>a&b_c</b>'; --"))
    trials, messages = launch(tmp_path, plan)
    assert messages == []
    assert_in_line(tmp_path, plan, trials)

    (final,) = mlflow_runs(tmp_path, query="tags.stage = 'final' and tags.optimizer = 'sgd'")
    winner = next(trial for trial in trials if trial.winner)
    assert final.data.params == {
        **{name: str(value) for name, value in winner.settings.items()},
        **{"dataset": "digits", "model": "nn2", "optimizer": "sgd", "rule": "sgd", "seed": "100"},
        **{"epochs": "4", "batch_size": "128", "precision": "float32"},
    }
    assert final.data.metrics["mean_test_loss"] == Ledger(tmp_path).loss(winner.runs[-1].key)
    assert {"git_commit": "abc123", "data_checksum": "t1"}.items() <= final.data.tags.items()
    search = mlflow_runs(tmp_path, query="tags.stage = 'search'")
    assert not [name for run in search for name in run.data.metrics if "test" in name or "held" in name]
    assert len(mlflow_runs(tmp_path, query="tags.status = 'diverged'")) == 4

    assert final.data.tags["optuna_study"].startswith("demo/digits/nn2/sgd/")
    study = optuna_studies(tmp_path)[final.data.tags["optuna_study"]]
    best = study.best_trial
    assert (best.number, best.user_attrs["winner"], study.trials[2].value) == (winner.number, True, math.inf)
    assert final.info.run_id in best.user_attrs["mlflow_run_ids"]
    assert list(best.intermediate_values) == [0, 1, 2, 3]
    assert best.intermediate_values[3] == pytest.approx(winner.value)


def test_runs_selected_on_test_data_say_so(tmp_path):
    launch(tmp_path, make_plan(lr=(0.1,), select_on="test"))
    assert [run.data.tags["held_out"] for run in mlflow_runs(tmp_path)] == ["test", "test"]
    assert all("test_loss" in run.data.metrics for run in mlflow_runs(tmp_path))
    assert only_study(tmp_path).metric_names == ["mean_test_loss"]


def test_curves_appear_in_training_and_a_retry_doubles_none(tmp_path):
    plan, ledger = make_plan(lr=(0.1,), seeds=1), Ledger(tmp_path)
    (trial,) = make_trials(plan)
    record = make_record(plan, trial, trial.runs[0])
    with Views(tmp_path, plan, ledger) as views:
        views.progress(trial, trial.runs[0], {"held_loss": [7.0, 6.0, 5.0]})
        eventually(lambda: (tmp_path / "mlflow.db").exists() and (tmp_path / "optuna.db").exists())
        (run,) = eventually(lambda: mlflow_runs(tmp_path))
        client = mlflow_client(tmp_path)
        assert run.info.status == "RUNNING"
        assert history(client, run, "validation_loss") == [(0, 7.0), (1, 6.0), (2, 5.0)]
        eventually(lambda: optuna_studies(tmp_path))
        assert only_study(tmp_path).trials[0].intermediate_values == {0: 7.0, 1: 6.0, 2: 5.0}

        views.progress(trial, trial.runs[0], cut(record, 1))
        eventually(lambda: len(history(client, run, "validation_loss")) == 1)
        ledger.add([record])
        trial.state, trial.value = "complete", ledger.loss(record.key)
        views.trial(trial)
        shown = replace(trial)
        trial.settings = trial.runs = None  # the caller goes on changing its trial
        assert views.finish() == []
    assert_in_line(tmp_path, plan, [shown])


def test_an_interruption_or_a_failure_leaves_nothing_running(tmp_path):
    plan, ledger = make_plan(seeds=1), Ledger(tmp_path)
    launch(tmp_path, make_plan(name="other", epochs=1))
    first, second, _ = make_trials(plan)
    with pytest.raises(KeyboardInterrupt), Views(tmp_path, plan, ledger) as views:
        views.progress(first, first.runs[0], {"held_loss": [1.0]})
        views.failed(second, second.runs[0], MemoryError("out of memory"))
        eventually(lambda: len(mlflow_runs(tmp_path)) == 2 and optuna_studies(tmp_path))
        raise KeyboardInterrupt
    runs = {run.data.tags["status"]: run for run in mlflow_runs(tmp_path)}
    assert (runs["interrupted"].info.status, runs["failed"].info.status) == ("KILLED", "FAILED")
    assert runs["failed"].data.tags["error"] == "out of memory"
    assert [trial.state.name for trial in only_study(tmp_path).trials] == ["WAITING", "FAIL"]

    trials, _ = launch(tmp_path, plan)
    assert_in_line(tmp_path, plan, trials)
    assert not any(run.data.tags.get("error") for run in mlflow_runs(tmp_path))


def test_ranges_repeated_settings_and_pruned_trials(tmp_path):
    sampled = make_plan(
        lr=Range(low=1e-3, high=1, log=True), search=Search(sampler="tpe", trials=2, race=True)
    )
    plan, ledger = make_plan(lr=(0.1, 0.1), seeds=1), Ledger(tmp_path)
    with Views(tmp_path, sampled, ledger) as views:
        for trial, state in zip(make_trials(plan), ("complete", "pruned"), strict=True):
            views.trial(replace(trial, runs=[]))
            ledger.add([make_record(plan, trial, trial.runs[0])])
            views.trial(replace(trial, state=state, value=0.5))
        assert views.finish() == []
    trials = only_study(tmp_path).trials
    assert [trial.state.name for trial in trials] == ["COMPLETE", "PRUNED"]
    assert trials[1].distributions["lr"] == optuna.distributions.FloatDistribution(1e-3, 1, log=True)
    assert sorted(run.data.tags["trial"] for run in mlflow_runs(tmp_path)) == ["0", "1"]


def test_scores_that_a_record_gains_are_logged(tmp_path):
    plan = make_plan(lr=(0.1,))
    (trial,), _ = launch(tmp_path, plan)
    Ledger(tmp_path).add([make_record(plan, trial, trial.runs[-1], sharpness=0.25)])
    launch(tmp_path, plan)
    assert [run.data.tags["stage"] for run in mlflow_runs(tmp_path, query="metrics.sharpness = 0.25")] == [
        "final"
    ]
    assert_in_line(tmp_path, plan, [trial])


@pytest.mark.parametrize(
    ("edit", "searched"),
    [({"lr": (0.5, 0.01, 0.1)}, 6), ({"lr": (0.01,)}, 4), ({"seeds": 3}, 6), ({"epochs": 5}, 8)],
)
def test_an_edit_mixes_and_deletes_nothing(tmp_path, edit, searched):
    before, after = make_plan(lr=(0.1, 0.01)), make_plan(**{"lr": (0.1, 0.01)} | edit)
    launch(tmp_path, before)
    old = only_study(tmp_path)
    values = [trial.value for trial in old.trials]
    assert_in_line(tmp_path, after, launch(tmp_path, after)[0])
    studies = optuna_studies(tmp_path)
    assert len(studies) == 2
    assert [trial.value for trial in studies[old.study_name].trials] == values
    assert len(mlflow_runs(tmp_path, query="tags.stage = 'search'")) == searched
    assert len(mlflow_runs(tmp_path, query="tags.stage = 'final' and tags.winner = 'true'")) == 1
    assert_in_line(tmp_path, before, launch(tmp_path, before)[0])


@pytest.mark.parametrize(("race", "sizes"), [(False, [3]), (True, [2, 3])])
def test_a_raised_budget_goes_on_in_the_same_study_unless_it_races(tmp_path, race, sizes):
    ledger = Ledger(tmp_path)
    for budget in (2, 3):
        plan = make_plan(search=Search(sampler="random", trials=budget, race=race))
        with Views(tmp_path, plan, ledger) as views:
            for trial in list(make_trials(plan))[:budget]:
                views.trial(trial)
            assert views.finish() == []
    assert sorted(len(study.trials) for study in optuna_studies(tmp_path).values()) == sizes


def test_a_finished_study_writes_nothing_and_imports_neither_library(tmp_path):
    launch(tmp_path, make_plan())
    stores = [*tmp_path.glob("*.db"), *tmp_path.glob("artifacts/**/*.html")]
    before = [path.stat().st_mtime_ns for path in stores]
    script = (
        "import sys, pathlib, tracked;"
        "print(tracked.launch(pathlib.Path(sys.argv[1]), tracked.make_plan())[1],"
        "      {'mlflow', 'optuna'} & sys.modules.keys())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parent)
    assert printed.strip() == b"[] set()"
    assert len(stores) == 3
    assert [path.stat().st_mtime_ns for path in stores] == before


def test_plain_runs_are_brought_up_to_date(tmp_path):
    (tmp_path / "page.html").write_text("figure")
    run = TrackedRun(fingerprint("toy"), "sgd", 1.0, 2.0, params={"η": 0.1}, curves={"loss": {0: 2.0}})
    grown = replace(
        run, curves={"loss": {0: 2.0, 50: 1.0, 100: math.nan}}, artifacts=(tmp_path / "page.html",)
    )
    assert log_runs(tmp_path, "noise-toy", [run])
    assert log_runs(tmp_path, "noise-toy", [grown])
    (found,) = mlflow_runs(tmp_path, "noise-toy", "")
    assert found.data.params == {"η": "0.1"}
    assert history(mlflow_client(tmp_path), found, "loss") == [(0, 2.0), (50, 1.0)]
    place = found.info.artifact_uri.removeprefix("mlflow-artifacts:/")
    assert (tmp_path / "artifacts" / place / "page.html").read_text() == "figure"
