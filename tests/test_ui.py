"""Both UIs, as `ui` starts them, on a raced study with diverged trials."""
# ruff: noqa: F811

import json
import math
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest

from browser import browser  # noqa: F401
from command import alive, rows, space_file, study
from study.views.ui import serve
from tracked import (
    assert_in_line,
    eventually,
    kept_clients,  # noqa: F401
    launch,
    make_plan,
    mlflow_client,
    optuna_studies,
)
from trimsgd.errors import InputError

RACED = """\
datasets: [digits]
models: [nn2]
epochs: 3
seeds: 3
search: {race: true}
optimizers:
  sgd: {lr: [0.001, 1e30, 0.1, 0.01], noise: [0, 10%]}
  <b>a&b_c: {rule: adam, lr: 0.01}
"""

# Python runs this as it starts. It notes every attempt to reach a host, in each of the servers' processes.
WATCH = """\
import sys

def note(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        address = arguments[1] if event == "socket.connect" else arguments
        host = address if isinstance(address, str) else address[0]
        with open({log!r}, "a") as log:
            print(host, file=log)
        if host != "127.0.0.1":
            raise OSError("no network in tests")

sys.addaudithook(note)
"""


@contextmanager
def running(root, **variables):
    command = [sys.executable, "-m", "study", "ui", "--root", root, "--mlflow-port=0", "--optuna-port=0"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables) as ui:
        try:
            yield ui
        finally:
            if ui.poll() is None:
                ui.terminate()


def read_links(ui):
    lines = iter(ui.stdout.readline, "")
    return [line.split()[-1] for line in iter(lambda: next(lines), "Ctrl-C stops the servers.\n")]


def ask(link, method, path, body=None, **headers):
    """The status of a request to the server of `link`."""
    with closing(HTTPConnection(urlsplit(link).netloc)) as connection:
        connection.request(method, path, json.dumps(body), {"Content-Type": "application/json", **headers})
        return connection.getresponse().status


def trace(page, chart):
    """A Plotly chart's first trace with data, once it is drawn."""
    drawn = "id => document.getElementById(id)?.data?.find(trace => (trace.y ?? trace.dimensions).length)"
    return page.wait_for_function(drawn, arg=chart).json_value()


def check_first_page(page, table_link, root):
    page.goto(table_link)
    for row in rows(root, "table.csv"):
        name = page.get_by_role("link", name=f"digits/nn2/{row['optimizer']}", exact=True)
        index = name.locator("xpath=ancestor::*[@role='row']").get_attribute("row-index")
        for kind, column in (
            ("metrics", "mean_test_loss"),
            ("metrics", "mean_test_loss_ci"),
            ("params", "lr"),
        ):
            entry = page.locator(f'[row-index="{index}"] [col-id="{kind}.`{column}`"]')
            assert float(entry.inner_text()) == pytest.approx(float(row[column]))
            box, grid = entry.bounding_box(), page.locator(".ag-root").bounding_box()
            assert box["x"] + box["width"] <= grid["x"] + grid["width"], f"{column} is out of sight"
    page.get_by_text("2 matching runs").wait_for()

    page.get_by_role("link", name="digits/nn2/sgd", exact=True).click()
    page.get_by_role("link", name="final seed").first.wait_for()
    listing = page.get_by_role("link", name="This cell's runs, best first").get_attribute("href")
    page.goto(table_link.partition("#")[0] + listing)
    runs = [run for run in rows(root, "runs.csv") if run["optimizer"] == "sgd"]
    page.get_by_text(f"{len(runs)} matching runs").wait_for()
    best = min(float(run["objective"]) for run in runs if run["stage"] == "search")
    first = page.locator('[row-index="0"] [col-id="metrics.`mean_validation_loss`"]')
    assert float(first.inner_text()) == pytest.approx(best)


def check_charts(page, dashboard_link, root):
    (shown,) = [one for name, one in optuna_studies(root, "tiny").items() if "/sgd/" in name]
    values = [trial.value for trial in shown.trials]
    assert {trial.user_attrs["status"] for trial in shown.trials} == {"complete", "pruned", "diverged"}
    assert all(map(math.isfinite, values))
    assert shown.best_trial.user_attrs["winner"]
    assert {trial.value for trial in shown.trials if trial.params["lr"] == 1e30} == {max(values)}

    page.goto(dashboard_link)
    page.get_by_text(shown.study_name).click()
    assert trace(page, "plot-history")["y"] == values
    importances = trace(page, "graph-hyperparameter-importances")
    assert max(zip(importances["x"], importances["y"], strict=True))[1] == "lr"
    assert sorted(importances["y"]) == ["lr", "noise"]

    page.get_by_role("link", name="Analytics").click()
    contour = trace(page, "graph-contour")
    for trial in shown.trials:
        row, column = contour["y"].index(str(trial.params["noise"])), contour["x"].index(trial.params["lr"])
        assert contour["z"][row][column] == trial.value
    page.locator("#graph-contour .contourlevel path").first.wait_for(state="attached")

    page.get_by_role("link", name="Smart Selection").click()
    objective, *parameters = trace(page, "plot-parallel-coordinate")["dimensions"]
    assert (objective["values"], [axis["label"] for axis in parameters]) == (values, ["lr", "noise"])
    page.locator("#plot-parallel-coordinate .y-axis").nth(2).wait_for(state="attached")
    for tab in ("Smart Selection", "Trials (List)"):
        page.get_by_role("link", name=tab).click()
        page.get_by_text("mlflow_filter").first.wait_for()
        assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth"), tab


def check_guards(links, root):
    deletions = {
        links.table: ("POST", "/api/2.0/mlflow/experiments/delete", {"experiment_id": "1"}),
        links.dashboard: (
            "DELETE",
            f"/api/studies/{next(iter(optuna_studies(root, 'tiny').values()))._study_id}",
            {},
        ),
    }
    for link, request in deletions.items():
        assert ask(link, *request, Host="evil.example") == 403
        assert ask(link, *request, Host="127.0.0.1.evil.example") == 403
        assert ask(link, *request, Origin="http://evil.example") == 403
    assert ask(links.dashboard, *deletions[links.dashboard], Origin="null") == 403
    assert len(optuna_studies(root, "tiny")) == 2
    assert mlflow_client(root).get_experiment("1").lifecycle_stage == "active"
    through_tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert ask(links.dashboard, *deletions[links.dashboard], **through_tunnel) == 204


@pytest.mark.long
def test_both_uis_answer_the_question(tmp_path, browser):
    """One test, since the servers take long to start."""
    study("launch", space_file(tmp_path, RACED), "--root", tmp_path / "first", "--workers", 1)
    root = (tmp_path / "first").rename(tmp_path / "moved here")
    hosts, other = tmp_path / "hosts.log", f"sqlite:///{tmp_path}/other.db"
    (tmp_path / "sitecustomize.py").write_text(WATCH.format(log=str(hosts)))
    variables = {
        f"MLFLOW_{name}_URI": other for name in ("TRACKING", "REGISTRY_STORE", "READ_REPLICA_BACKEND_STORE")
    }
    variables["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *map(str, map(Path, sys.path))])
    page, asked = browser.new_page(viewport={"width": 1440, "height": 900}), set()
    page.set_default_timeout(60_000)
    page.on("request", lambda request: asked.add(urlsplit(request.url).hostname))

    with running(root, MLFLOW_DISABLE_TELEMETRY="false", **variables) as ui:
        links = SimpleNamespace(**dict(zip(("table", "report", "dashboard"), read_links(ui), strict=True)))
        children = ui.children(recursive=True)
        sockets = [found for child in children for found in child.net_connections()]
        assert [found.laddr.ip for found in sockets if found.status == "LISTEN"] == 2 * ["127.0.0.1"]

        check_first_page(page, links.table, root)
        page.goto(links.report)
        page.frame_locator("iframe").get_by_text("mean test loss").first.wait_for()
        check_charts(page, links.dashboard, root)
        page.close()
        check_guards(links, root)
        catalogue = "/ajax-api/3.0/mlflow/gateway/supported-models?provider=openai"  # fetched if allowed
        assert ask(links.table, "GET", catalogue) == 200

        more = make_plan(name="more", epochs=6)
        trials, messages = launch(root, more)
        assert messages == []
        assert_in_line(root, more, trials)

        ui.terminate()
        assert ui.wait() == 0
        eventually(lambda: not any(map(alive, children)))
    assert set(hosts.read_text().split()) == asked - {None} == {"127.0.0.1"}
    assert not (tmp_path / "other.db").exists()


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_no_server_outlives_the_command(tmp_path, stop, status):
    launch(tmp_path, make_plan())
    (tmp_path / "mlflow.db").unlink()  # the dashboard alone starts sooner
    with running(tmp_path) as ui:
        assert [link.endswith("/dashboard") for link in read_links(ui)] == [True]
        children = ui.children(recursive=True)
        ui.send_signal(stop)
        assert ui.wait() == status
    assert children
    eventually(lambda: not any(map(alive, children)))


def test_refusals_name_their_cause(tmp_path):
    with pytest.raises(InputError, match="Launch a study first"):
        serve(tmp_path)
    assert not list(tmp_path.iterdir())
    launch(tmp_path, make_plan())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"Optuna cannot use port {port}: Address already in use"):
            serve(tmp_path, 0, port)
    with pytest.raises(InputError, match="no such port"):
        serve(tmp_path, 70_000, 0)
    (tmp_path / "mlflow.db").write_text("not a database")
    with pytest.raises(InputError, match=r"mlflow\.db is damaged"):
        serve(tmp_path, 0, 0)
