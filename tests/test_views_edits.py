"""What users do to either store, in a file or on a server, during a launch or between two."""

import io
import json
from dataclasses import replace
from wsgiref.util import setup_testing_defaults

import optuna
import pytest
from optuna_dashboard import get_note, save_note, wsgi

from study.store.ledger import Ledger
from study.store.trials import TrialRun
from study.views import Views
from study.views.addresses import Address
from study.views.clients import optuna_store
from study.views.optuna_view import OptunaView
from study.views.snapshots import Snapshots
from tracked import (
    assert_in_line,
    eventually,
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
    servers,  # noqa: F401
    unique_name,
)


class Stores:
    """A study of two cells, and a user's hands on its stores."""

    def __init__(self, root, options):
        self.root, self.options, self.name = root, options, unique_name()
        self.plan = make_plan(lr=(0.1, 0.01), labels=("a", "b"), name=self.name, seeds=1)
        self.experiment = self.name
        self.mlflow, self.optuna = options.get("tracking_uri", root), options.get("storage", root)

    def launch(self, **options):
        trials, messages = launch(self.root, self.plan, **options, **self.options)
        assert messages == []
        self.check(trials)

    def check(self, trials):
        assert_in_line(self.root, self.plan, trials, experiment=self.experiment, **self.options)
        assert len(self.studies()) == 2
        (report,) = self.runs("tags.stage = 'report'")
        if self.options:
            files = mlflow_client(self.mlflow).list_artifacts(report.info.run_id)
            assert [file.path for file in files] == ["report.html"]
        else:
            assert list(self.root.glob(f"artifacts/*/{report.info.run_id}/artifacts/report.html"))

    def runs(self, query):
        return mlflow_runs(self.mlflow, self.experiment, query)

    def studies(self):
        return optuna_studies(self.optuna, self.name)

    def study(self):
        return next(study for study in self.studies().values() if study.user_attrs["optimizer"] == "a")

    def experiment_id(self):
        return mlflow_client(self.mlflow).get_experiment_by_name(self.experiment).experiment_id

    def delete_parts(self):
        for stage in ("report", "cell", "search"):
            mlflow_client(self.mlflow).delete_run(self.runs(f"tags.stage = '{stage}'")[0].info.run_id)
        optuna.delete_study(study_name=self.study().study_name, storage=optuna_storage(self.optuna))

    def delete_all(self):
        mlflow_client(self.mlflow).delete_experiment(self.experiment_id())
        for name in self.studies():
            optuna.delete_study(study_name=name, storage=optuna_storage(self.optuna))

    def rename(self):
        mlflow_client(self.mlflow).rename_experiment(self.experiment_id(), f"my {self.name}")
        self.experiment = f"my {self.name}"
        body, statuses = json.dumps({"study_name": self.experiment}).encode(), []
        request = {
            "REQUEST_METHOD": "POST",
            "PATH_INFO": f"/api/studies/{self.study()._study_id}/rename",
            "CONTENT_TYPE": "application/json",
            "CONTENT_LENGTH": str(len(body)),
            "wsgi.input": io.BytesIO(body),
        }
        setup_testing_defaults(request)
        wsgi(optuna_storage(self.optuna))(request, lambda status, *_: statuses.append(status))
        assert statuses == ["201 Created"]


@pytest.fixture(params=["files", "servers"])
def stores(request, tmp_path):
    return Stores(tmp_path, request.getfixturevalue("servers") if request.param == "servers" else {})


def edit_between_launches(stores, edit):
    edit()
    stores.launch()


def edit_during_a_launch(stores, edit):
    ledger = Ledger(stores.root)
    with Views(stores.root, stores.plan, ledger, warn=lambda _: None, **stores.options) as views:
        (first,) = play(views, stores.plan, ledger, budget=1)
        marker = TrialRun("final", 7, edit.__name__)  # once it shows, the launch is writing
        views.failed(replace(first, runs=[*first.runs, marker]), marker, "a marker")
        eventually(lambda: stores.runs(f"tags.ledger_key = '{edit.__name__}'"))
        edit()
        trials = play(views, stores.plan, ledger)
        publish(views, stores.root, trials)
        assert views.finish() == []
    stores.check(trials)


@pytest.mark.parametrize("make", [edit_between_launches, edit_during_a_launch])
def test_deleting_or_renaming_is_caught_up(stores, make):
    stores.launch(budget=3)
    for edit in (stores.delete_parts, stores.delete_all, stores.rename):
        make(stores, edit)
    assert mlflow_client(stores.mlflow).get_experiment_by_name(stores.name) is None
    assert stores.study().study_name == stores.experiment
    assert stores.study().metric_names == ["mean_validation_loss"]


def test_notes_tags_and_names_survive_a_new_winner(stores):
    stores.plan = make_plan(lr=(9.0, 0.1, 0.2, 0.3, 0.4, 0.5), name=stores.name, labels=("a",), seeds=1)
    launch(stores.root, stores.plan, **stores.options)
    client, study = mlflow_client(stores.mlflow), stores.study()
    marked = [stores.runs(query)[0] for query in ("tags.stage = 'cell'", "tags.trial = '1'")]
    for run in marked:
        client.update_run(run.info.run_id, name=f"my {run.data.tags['stage']}")
        client.set_tag(run.info.run_id, "mlflow.note.content", "my note")
        client.set_tag(run.info.run_id, "reviewed", "yes")
    study.set_user_attr("reviewed", "yes")
    save_note(study, "on the study")
    for number in (1, 5):
        save_note(optuna.Trial(study, study.trials[number]._trial_id), f"on trial {number}")

    trials, _ = launch(stores.root, stores.plan, budget=2, **stores.options)
    assert_in_line(stores.root, stores.plan, trials, **stores.options)
    kept = stores.runs("tags.reviewed = 'yes' and tags.`mlflow.note.content` = 'my note'")
    assert sorted(run.info.run_name for run in kept) == ["my cell", "my search"]
    assert marked[0].info.run_id not in [run.info.run_id for run in kept]
    study = stores.study()
    assert study.user_attrs["reviewed"] == "yes"
    assert get_note(study).split("\n\n") == ["on the study", "On the former trial 5, {'lr': 0.5}: on trial 5"]
    assert [get_note(optuna.Trial(study, trial._trial_id)) for trial in study.trials] == ["", "on trial 1"]

    client.delete_experiment(stores.experiment_id())  # restoring it brings back the replaced run too
    trials, _ = launch(stores.root, stores.plan, budget=2, **stores.options)
    assert_in_line(stores.root, stores.plan, trials, **stores.options)


def test_a_study_that_a_user_goes_on_with_is_left_to_them(tmp_path):
    plan = make_plan(lr=(0.1, 0.01), seeds=1)
    launch(tmp_path, plan)
    (theirs,) = optuna_studies(tmp_path).values()
    theirs.optimize(lambda trial: 7.0, n_trials=1)
    assert launch(tmp_path, plan)[1] == launch(tmp_path, plan)[1] == []
    sizes = {name: len(study.trials) for name, study in optuna_studies(tmp_path).items()}
    assert sizes == {theirs.study_name: 3, f"{theirs.study_name} (2)": 2}


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("dying_in", ["delete_study", "save_notes"])
def test_a_rewrite_that_is_cut_short_loses_no_note(tmp_path, monkeypatch, dying_in):
    plan = make_plan(lr=(0.1, 0.01), seeds=1)
    launch(tmp_path, plan)
    (study,) = optuna_studies(tmp_path).values()
    save_note(study, "on the study")
    store = optuna_store.OptunaStore(
        f"sqlite:///{tmp_path}/optuna.db", Address("optuna", tmp_path), lambda: None
    )
    delete = optuna.delete_study

    def die(*_, **deleted):
        if deleted:
            delete(**deleted)
        raise SystemExit

    with monkeypatch.context() as patched, pytest.raises(SystemExit):
        patched.setattr(optuna if dying_in == "delete_study" else optuna_store, dying_in, die)
        ledger = Ledger(tmp_path)
        view = OptunaView(plan, ledger)
        view.open(lambda method, wanted, _: store.write(wanted, True))
        view.write(Snapshots(plan, ledger, "").take(next(make_trials(plan)), {}))

    trials, _ = launch(tmp_path, plan)
    assert_in_line(tmp_path, plan, trials)
    assert [one.study_name for one in optuna_storage(tmp_path).get_all_studies()] == [study.study_name]
    assert [get_note(one) for one in optuna_studies(tmp_path).values()] == ["on the study"]
