"""The views on a real MLflow server and PostgreSQL, which `.ci/servers.sh` starts on loopback."""

import os
import select
import socket
import socketserver
import threading
import uuid
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from study.store.ledger import Ledger
from study.views import Views, feed
from study.views.addresses import redact, storage_address
from tracked import (
    assert_in_line,
    cut,
    eventually,
    launch,
    make_plan,
    make_record,
    make_trials,
    mlflow_client,
    mlflow_runs,
    optuna_studies,
    play,
)
from trimsgd.errors import InputError


class Relay(socketserver.ThreadingTCPServer):
    """Stands between a launch and a test server. `state` is `up`, `down` (drops connections) or `hung`."""

    daemon_threads = True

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
                    (server if source is client else client).sendall(data)


@pytest.fixture
def servers():
    tracking_uri, storage = map(os.environ.get, ("STUDY_TEST_TRACKING_URI", "STUDY_TEST_STORAGE"))
    if not (tracking_uri and storage):
        pytest.skip("needs the servers of .ci/servers.sh")
    return {"tracking_uri": tracking_uri, "storage": storage_address(storage)}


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
    return make_plan(name=f"demo-{uuid.uuid4().hex[:8]}", seeds=1)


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
    assert len(mlflow_runs(uri, name, "tags.current = 'true'")) == 4 + 2
    edited = make_plan(name=name, lr=(0.5,), seeds=1)
    launch(tmp_path / "ours", edited, **servers)
    assert len(mlflow_runs(uri, name, "tags.current = 'true'")) == 2 + 2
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
        eventually(lambda: len(mlflow_runs(servers["tracking_uri"], name, "tags.status = 'running'")) == 2)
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
        assert views.finish() == []
    assert_in_line(tmp_path, plan, trials, **servers)


def test_servers_that_hang_do_not_hold_up_the_end(tmp_path, relays, plan, monkeypatch):
    monkeypatch.setattr(feed, "BUSY_SECONDS", 0.5)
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
