"""What the stock MLflow and Optuna clients find in the stores."""

import math
from contextlib import suppress
from dataclasses import replace

import pandas as pd
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from study.space.domains import Range
from study.space.search import Search
from study.store.ledger import Ledger
from study.store.plan import DataFacts
from study.views import Views
from study.views.metric_names import score_name
from study.views.plain import log_runs
from study.views.runs import TrackedRun
from tracked import (
    assert_in_line,
    cut,
    eventually,
    history,
    kept_clients,  # noqa: F401
    launch,
    make_plan,
    make_record,
    make_trials,
    mlflow_client,
    mlflow_runs,
    optuna_studies,
    publish,
)
from trimsgd.spec import fingerprint
from trimsgd.tasks.metrics import METRICS


def show(root, plan, *rounds):
    """Record the runs of each round's trials and show them."""
    ledger = Ledger(root)
    with Views(root, plan, ledger) as views:
        for trials in rounds:
            for trial in trials:
                ledger.add([make_record(plan, trial, run) for run in trial.runs])
                views.trial(trial)
            size = len(trials)
            eventually(lambda size=size: [len(one.trials) for one in existing_studies(root)] == [size])
        assert views.finish() == []


def existing_studies(root):
    with suppress(KeyError):  # one may be being rewritten
        return list(optuna_studies(root).values()) if (root / "optuna.db").exists() else []
    return []


def only_study(root):
    (study,) = optuna_studies(root).values()
    return study


def test_a_study_shows_in_both_stores(tmp_path):
    plan = make_plan(labels=("sgd", "<b>a&b_c</b>'; --"), settings={"trim": (0.2,)})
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
    assert {"scheduled_lr", "scheduled_trim"} <= final.data.metrics.keys()
    assert not final.data.metrics.keys() & final.data.params.keys()

    assert final.data.tags["optuna_study"].startswith("demo/digits/nn2/sgd/")
    study = optuna_studies(tmp_path)[final.data.tags["optuna_study"]]
    best = study.best_trial
    assert (best.number, best.params) == (winner.number, {"lr": winner.settings["lr"]})
    assert (study.user_attrs["noise"], study.user_attrs["trim_schedule"]) == (0.05, "linear")
    assert final.info in [run.info for run in mlflow_runs(tmp_path, query=best.user_attrs["mlflow_filter"])]
    assert list(best.intermediate_values) == [0, 1, 2, 3]
    assert best.intermediate_values[3] == pytest.approx(winner.value)


def test_scores_are_named_for_the_held_out_examples():
    assert [score_name(metric, "validation") for metric in METRICS["classification"]] == [
        *("mean_validation_loss", "min_validation_loss", "last_validation_loss", "last_validation_accuracy"),
        *("validation_calibration_error", "scaled_validation_loss", "temperature"),
    ]


def test_a_cell_holds_its_row_of_the_table_and_nothing_of_an_earlier_one(tmp_path):
    plan = make_plan(lr=(0.1,), settings={"batch_size": (32,)}, seeds=1)
    launch(tmp_path, plan)
    assert {run.data.params["batch_size"] for run in mlflow_runs(tmp_path)} == {"32"}
    row = {"dataset": "digits", "model": "nn2", "optimizer": "sgd", "lr": 0.1, "batch_size": 32.0}
    finished = row | {"status": "finished", "mean_test_loss": 0.25, "verdict": "best", "momentum": math.nan}
    diverged = row | {"status": "diverged", "mean_test_loss": math.nan, "verdict": math.nan}
    shown = []
    for row in (finished, diverged):
        with Views(tmp_path, plan, Ledger(tmp_path)) as views:
            views.report(tmp_path / "reports/report.html", pd.DataFrame([row]))
            assert views.finish() == []
        (cell,) = mlflow_runs(tmp_path, query="tags.stage = 'cell'")
        assert cell.data.params == {"lr": "0.1", "batch_size": "32"}
        shown.append((cell.info.status, cell.data.metrics, cell.data.tags["verdict"]))
    assert shown == [("FINISHED", {"mean_test_loss": 0.25}, "best"), ("FAILED", {}, "")]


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
        (run,) = eventually(lambda: mlflow_runs(tmp_path, query="metrics.validation_loss = 5"))
        client = mlflow_client(tmp_path)
        assert run.info.status == "RUNNING"
        assert history(client, run, "validation_loss") == [(0, 7.0), (1, 6.0), (2, 5.0)]
        eventually(lambda: any(study.trials for study in existing_studies(tmp_path)))
        assert only_study(tmp_path).trials[0].intermediate_values == {0: 7.0, 1: 6.0, 2: 5.0}
        client.set_tag(run.info.run_id, "reviewed", "yes")

        views.progress(trial, trial.runs[0], cut(record, 3))  # not what the first attempt gave
        eventually(lambda: mlflow_runs(tmp_path, query="metrics.validation_loss < 5"))
        ledger.add([record])
        trial.state, trial.value, trial.winner = "complete", ledger.loss(record.key), True
        views.trial(trial)
        publish(views, tmp_path, [trial])
        shown = replace(trial)
        trial.settings = trial.runs = None  # the caller goes on changing its trial
        assert views.finish() == []
    assert_in_line(tmp_path, plan, [shown])
    assert [run.data.tags["reviewed"] for run in mlflow_runs(tmp_path)] == ["yes"]


def test_an_interruption_or_a_failure_leaves_nothing_running(tmp_path):
    plan, ledger = make_plan(seeds=1), Ledger(tmp_path)
    launch(tmp_path, make_plan(name="other", epochs=1))
    first, second, _ = make_trials(plan)
    with pytest.raises(KeyboardInterrupt), Views(tmp_path, plan, ledger) as views:
        views.progress(first, first.runs[0], {"held_loss": [1.0]})
        views.failed(second, second.runs[0], MemoryError("out of memory"))
        eventually(lambda: len(mlflow_runs(tmp_path)) == 2)
        eventually(lambda: [len(study.trials) for study in existing_studies(tmp_path)] == [2])
        raise KeyboardInterrupt
    runs = {run.data.tags["status"]: run for run in mlflow_runs(tmp_path)}
    assert (runs["interrupted"].info.status, runs["failed"].info.status) == ("KILLED", "FAILED")
    assert runs["failed"].data.tags["error"] == "out of memory"
    assert [trial.state.name for trial in only_study(tmp_path).trials] == ["WAITING", "FAIL"]

    trials, _ = launch(tmp_path, plan)
    assert_in_line(tmp_path, plan, trials)
    assert not any(run.data.tags.get("error") for run in mlflow_runs(tmp_path))


def test_dropped_and_diverged_trials_are_complete_and_rank_behind_their_winners(tmp_path):
    plan = make_plan(lr=(0.1, 0.1, 0.2, 0.3, 0.4, 0.5), seeds=1, search=Search(race=True))
    endings = [
        {"state": "pruned", "value": 0.4},  # on an easy seed
        {"state": "complete", "value": 0.5, "winner": True},
        {"state": "pruned", "value": 0.7},
        {"state": "diverged", "value": math.inf},
        {"state": "complete", "value": 0.6, "winner": True, "search": 1},
        {"state": "pruned", "value": 0.55, "search": 1},
    ]
    show(
        tmp_path, plan, [replace(trial, **end) for trial, end in zip(make_trials(plan), endings, strict=True)]
    )
    study = only_study(tmp_path)
    assert {trial.state.name for trial in study.trials} == {"COMPLETE"}
    assert [trial.value for trial in study.trials] == pytest.approx([0.5, 0.5, 0.7, math.log(10), 0.6, 0.6])
    assert [trial.user_attrs["status"] for trial in study.trials] == [end["state"] for end in endings]
    assert study.best_trial.number == 1
    assert sorted(run.data.tags["trial"] for run in mlflow_runs(tmp_path)) == list("012345")


def test_an_objective_to_maximise_has_its_own_sign_and_curve(tmp_path):
    plan = make_plan(seeds=1, objective="accuracy")
    plan.facts["digits"] = DataFacts(metrics=METRICS["classification"], untrained_loss=2.3)
    worse, best, diverged = make_trials(plan)
    diverged = replace(diverged, state="diverged", value=math.inf)
    show(
        tmp_path,
        plan,
        [replace(worse, state="complete", value=-0.8), replace(best, state="complete", value=-0.9), diverged],
    )
    study = only_study(tmp_path)
    assert (study.direction.name, study.metric_names) == ("MAXIMIZE", ["last_validation_accuracy"])
    assert [trial.value for trial in study.trials] == [0.8, 0.9, 0]
    curve = Ledger(tmp_path).read(best.runs[0].key).outcome.curves["held_accuracy"]
    assert study.best_trial.intermediate_values == dict(enumerate(curve))


def test_a_cell_in_which_all_diverged_has_no_best_trial(tmp_path):
    plan = make_plan(seeds=1)
    show(tmp_path, plan, [replace(trial, state="diverged", value=math.inf) for trial in make_trials(plan)])
    assert {trial.state.name for trial in only_study(tmp_path).trials} == {"FAIL"}


def test_all_trials_share_axes_that_hold_every_value_tried(tmp_path):
    settings = {"noise": (0.1, 0.0), "width": (128, 32), "lr_schedule": ("sigmoid", "constant")}
    plan = make_plan(lr=(0.1,), seeds=1, settings=settings)
    first, *_, last = (replace(trial, state="complete", value=0.5) for trial in make_trials(plan))
    plan.space.optimizers["sgd"].settings["decay"] = Range(low=1e-3, high=1, log=True)
    first.settings["decay"] = 0.5
    beyond = replace(last, number=1, settings=last.settings | {"lr": 0.001, "decay": 3.0})
    show(tmp_path, plan, [first], [first, beyond])
    assert [trial.distributions for trial in only_study(tmp_path).trials] == 2 * [
        {
            "lr": FloatDistribution(0.001, 0.1, log=True),
            "noise": CategoricalDistribution((0.0, 0.1)),
            "width": IntDistribution(32, 128),
            "lr_schedule": CategoricalDistribution(("sigmoid", "constant")),
            "decay": FloatDistribution(1e-3, 3, log=True),
        }
    ]


def test_scores_and_costs_that_a_record_gains_are_logged(tmp_path):
    plan = make_plan(lr=(0.1,))
    (trial,), _ = launch(tmp_path, plan)
    ledger = Ledger(tmp_path)
    record = ledger.read(trial.runs[-1].key)
    outcome = replace(record.outcome, scores=record.outcome.scores | {"sharpness": 0.25}, gradients=80)
    ledger.add([replace(record, outcome=outcome)], diagnosed=True)
    launch(tmp_path, plan)
    (final,) = mlflow_runs(tmp_path, query="metrics.sharpness = 0.25")
    assert (final.data.tags["stage"], final.data.metrics["gradient_evaluations"]) == ("final", 80)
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


def test_a_changed_budget_goes_on_in_the_same_study_with_one_winner(tmp_path):
    plan = make_plan(lr=(9.0, 0.1, 0.2, 0.3, 0.4, 0.5), seeds=1)
    winners = []
    for budget in (2, 6, 2):
        trials, _ = launch(tmp_path, plan, budget=budget)
        assert_in_line(tmp_path, plan, trials)
        assert len(optuna_studies(tmp_path)) == 1
        tagged = mlflow_runs(tmp_path, query="tags.winner = 'true'")
        winners.append({run.data.tags["trial"] for run in tagged})
    assert winners[0] == winners[2] == {"1"} != winners[1]


def test_a_finished_study_writes_nothing(tmp_path):
    launch(tmp_path, make_plan())
    stores = [*tmp_path.glob("*.db"), *tmp_path.glob("artifacts/**/*.html")]
    before = [path.stat().st_mtime_ns for path in stores]
    assert launch(tmp_path, make_plan())[1] == []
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

    assert log_runs(tmp_path, "noise-toy", [replace(grown, curves={"loss": {0: 3.0, 50: 1.0}})])
    (found,) = mlflow_runs(tmp_path, "noise-toy", "")
    assert history(mlflow_client(tmp_path), found, "loss") == [(0, 3.0), (50, 1.0)]
