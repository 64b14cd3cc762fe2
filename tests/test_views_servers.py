"""The views on a real MLflow server and PostgreSQL, which `.ci/servers.sh` starts on loopback."""
# ruff: noqa: F811

import select
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from study.store.ledger import Ledger
from study.views import Views, follower
from study.views.addresses import redact, tracking_uri
from study.views.process import ClientProcess
from tracked import (
    assert_in_line,
    cut,
    eventually,
    kept_clients,  # noqa: F401
    launch,
    make_plan,
    make_record,
    make_trials,
    mlflow_client,
    mlflow_runs,
    optuna_studies,
    play,
    publish,
    servers,  # noqa: F401
    unique_name,
)
from trimsgd.errors import InputError


class Relay(socketserver.ThreadingTCPServer):
    """Stands between a launch and a test server. `state` is `up`, `down` (drops connections) or `hung`.

    It answers the next `refusals` requests to log a batch with 429.
    """

    daemon_threads = True
    refusals = 0

    def __init__(self, uri):
        super().__init__(("127.0.0.1", 0), None)
        self.state, self.target = "up", urlsplit(uri)
        self.uri = uri.replace(f":{self.target.port}", f":{self.server_address[1]}")
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, client, _):
        with suppress(OSError), socket.create_connection((self.target.hostname, self.target.port)) as server:
            while self.state != "down":
                for source in select.select([client, server] * (self.state == "up"), [], [], 0.05)[0]:
                    if not (data := source.recv(65536)):
                        return
                    if self.refusals and b"/runs/log-batch" in data:
                        self.refusals -= 1
                        client.sendall(b"HTTP/1.1 429 Too Many Requests\r\nContent-Length: 0\r\n\r\n")
                        return
                    (server if source is client else client).sendall(data)


@pytest.fixture
def relays(servers):
    relays = {name: Relay(uri) for name, uri in servers.items()}
    yield relays
    for relay in relays.values():
        relay.state = "down"
        relay.shutdown()
        relay.server_close()


@pytest.fixture
def plan():
    return make_plan(name=unique_name(), seeds=1)


def switch(relays, state):
    for relay in relays.values():
        relay.state = state
    return {name: relay.uri for name, relay in relays.items()}


def test_two_folders_share_the_servers_without_mixing(tmp_path, servers, plan):
    name, uri = plan.space.name, servers["tracking_uri"]
    assert launch(tmp_path / "ours", plan, **servers)[1] == []
    trials, _ = launch(tmp_path / "ours", plan, **servers)
    assert_in_line(tmp_path / "ours", plan, trials, **servers)
    assert not list(tmp_path.glob("ours/*.db"))
    (report,) = mlflow_runs(uri, name, "tags.stage = 'report'")
    assert [file.path for file in mlflow_client(uri).list_artifacts(report.info.run_id)] == ["report.html"]

    launch(tmp_path / "theirs", make_plan(name=name, lr=(0.1,), seeds=1), **servers)
    assert len(mlflow_runs(uri, name, "tags.current = 'true' and tags.stage != 'cell'")) == 4 + 2
    edited = make_plan(name=name, lr=(0.5,), seeds=1)
    launch(tmp_path / "ours", edited, **servers)
    assert len(mlflow_runs(uri, name, "tags.current = 'true' and tags.stage != 'cell'")) == 2 + 2
    assert sorted(len(study.trials) for study in optuna_studies(servers["storage"], name).values()) == [
        1,
        1,
        3,
    ]


def test_an_outage_is_caught_up_and_shows_no_password(tmp_path, servers, relays, plan, capfd):
    name, ledger, warnings = plan.space.name, Ledger(tmp_path), []
    uris = switch(relays, "up")
    uris["tracking_uri"] = uris["tracking_uri"].replace("://", "://ann:hunter%402@")
    first, second, _ = make_trials(plan)
    with Views(tmp_path, plan, ledger, warn=warnings.append, **uris) as views:
        views.progress(first, first.runs[0], cut(make_record(plan, first, first.runs[0]), 3))
        views.progress(second, second.runs[0], {"held_loss": [7.0]})  # not what its retry will give
        eventually(
            lambda: len(mlflow_runs(servers["tracking_uri"], name, "metrics.validation_loss > 0")) == 2
        )
        eventually(lambda: optuna_studies(servers["storage"], name))
        switch(relays, "down")
        play(views, plan, ledger)
        eventually(lambda: len(warnings) == 2)
        problems = views.finish()
    assert ["is not up to date" in problem for problem in problems] == [True, True]

    switch(relays, "up")
    trials, messages = launch(tmp_path, plan, **uris)
    assert messages == []
    stored = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    shown = "".join([*warnings, *problems, *stored, *capfd.readouterr()])
    assert "ann:***@" in shown
    assert "hunter" not in shown
    assert urlsplit(servers["storage"]).password not in shown
    assert_in_line(tmp_path, plan, trials, **servers)


def test_servers_that_come_back_are_caught_up_in_the_same_launch(tmp_path, servers, relays, plan):
    ledger, warnings = Ledger(tmp_path), []
    with Views(tmp_path, plan, ledger, warn=warnings.append, **switch(relays, "down")) as views:
        trials = play(views, plan, ledger)
        eventually(lambda: len(warnings) == 2)
        switch(relays, "up")
        publish(views, tmp_path, trials)
        assert views.finish() == []
    assert_in_line(tmp_path, plan, trials, **servers)


@pytest.mark.parametrize("refusals", [1, 7])
def test_the_end_of_a_launch_outlasts_a_rate_limit(tmp_path, servers, relays, plan, refusals):
    relay = relays["tracking_uri"]
    relay.refusals = refusals
    trials, messages = launch(tmp_path, plan, **switch(relays, "up"))
    assert (messages, relay.refusals) == ([], 0)
    assert_in_line(tmp_path, plan, trials, **servers)


def test_the_environment_names_the_server_unless_the_option_does(tmp_path, servers, plan, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", servers["tracking_uri"])
    trials, _ = launch(tmp_path, plan)
    assert not (tmp_path / "mlflow.db").exists()
    assert_in_line(tmp_path, plan, trials, servers["tracking_uri"])
    assert tracking_uri("http://127.0.0.1:1/") == "http://127.0.0.1:1"


def test_the_environment_may_name_a_file_or_something_else(tmp_path, plan, monkeypatch):
    monkeypatch.setattr("study.views.ClientProcess", ClientProcess)  # artifacts go to its working folder
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///team.db")
    trials, _ = launch(tmp_path / "root", plan)
    assert_in_line(tmp_path / "root", plan, trials, f"sqlite:///{tmp_path}/team.db")
    assert not (tmp_path / "root/mlflow.db").exists()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "file:elsewhere")
    trials, (message,) = launch(tmp_path / "root", plan)
    assert "MLFLOW_TRACKING_URI names neither" in message
    assert_in_line(tmp_path / "root", plan, trials)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:port")
    with pytest.raises(InputError, match="MLFLOW_TRACKING_URI must be"):
        tracking_uri(None)


def test_servers_that_hang_do_not_hold_up_the_end(tmp_path, relays, plan, monkeypatch):
    monkeypatch.setattr(follower, "BUSY_SECONDS", 0.5)
    monkeypatch.setattr("study.views.ClientProcess", ClientProcess)  # it will be stuck
    _, messages = launch(tmp_path, plan, **switch(relays, "hung"))
    assert ["does not answer" in message for message in messages] == [True, True]


@pytest.mark.parametrize(
    ("option", "uri", "cause"),
    [
        ("tracking_uri", "ann:hunter2@127.0.0.1:5000", "address of an MLflow server"),
        ("tracking_uri", "http://ann:hunter2@127.0.0.1:port", "address of an MLflow server"),
        ("tracking_uri", "http://127.0.0.1:1/hunter2@127.0.0.1", "Percent-encode"),
        ("storage", "hunter2", "address of a PostgreSQL"),
        ("storage", "postgresql://ann:hunter2@127.0.0.1:port/db", "address of a PostgreSQL"),
        ("storage", "postgresql+nothing://ann:hunter2@127.0.0.1/db", "address of a PostgreSQL"),
        ("storage", "postgresql+pg8000://ann:hunter2@127.0.0.1/db", "needs the driver pg8000"),
    ],
)
def test_a_bad_address_is_refused_without_its_password(tmp_path, option, uri, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        Views(tmp_path, make_plan(), Ledger(tmp_path), **{option: uri})
    assert "hunter2" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("postgresql://ann:p%40ss@db:5432/runs", "postgresql://ann:***@db:5432/runs"),
        ("postgresql://db/runs?user=ann&password=hunter2", "postgresql://db/runs?user=ann&password=***"),
        ("postgresql://postgres:postgres@db/postgres", "postgresql://postgres:***@db/postgres"),
        ("postgresql://ann@db/runs", "postgresql://ann@db/runs"),
        ("https://token@mlflow.example.org", "https://***@mlflow.example.org"),
        ("http://127.0.0.1:5000", "http://127.0.0.1:5000"),
    ],
)
def test_redact(uri, shown):
    assert redact(uri, uri) == shown
