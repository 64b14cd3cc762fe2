"""Both stock UIs, as `ui` starts them."""

import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from browser import browser  # noqa: F401
from command import alive
from study.views.ui import serve
from tracked import assert_in_line, eventually, launch, make_plan
from trimsgd.errors import InputError


@contextmanager
def running(root):
    command = [
        sys.executable,
        "-m",
        "study",
        "ui",
        "--root",
        root,
        "--mlflow-port",
        "0",
        "--optuna-port",
        "0",
    ]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as ui:
        try:
            yield ui
        finally:
            if ui.poll() is None:
                ui.terminate()


def read_links(ui):
    lines = iter(ui.stdout.readline, "")
    return [line.split()[-1] for line in iter(lambda: next(lines), "Ctrl-C stops the servers.\n")]


def test_a_moved_study_opens_in_both_uis(tmp_path, browser):  # noqa: F811
    launch(tmp_path / "first", make_plan(labels=("<b>a&b_c</b>",)))
    root = (tmp_path / "first").rename(tmp_path / "moved here")
    page = browser.new_page(viewport={"width": 1600, "height": 1200})
    page.set_default_timeout(60_000)
    with running(root) as ui:
        runs, report, dashboard = read_links(ui)
        children = ui.children(recursive=True)
        sockets = [
            found for child in children for found in child.net_connections() if found.status == "LISTEN"
        ]
        assert [found.laddr.ip for found in sockets] == ["127.0.0.1", "127.0.0.1"]

        page.goto(runs)
        page.get_by_role("link", name="digits/nn2/<b>a&b_c</b> #1 seed 0").click()
        page.get_by_role("row", name="lr 0.01", exact=True).wait_for()
        page.get_by_role("tab", name="Model metrics").click()
        page.get_by_placeholder("Search metric charts").fill("validation_accuracy")
        page.get_by_text("validation_accuracy", exact=True).first.wait_for()
        page.locator(".scatterlayer .js-line").first.wait_for(state="attached")
        page.goto(report)
        page.frame_locator("iframe").get_by_text("sgd won").wait_for()

        page.goto(dashboard)
        page.get_by_text("demo/digits/nn2/<b>a&b_c</b>/").click()
        page.get_by_text(re.compile(r"Params = \[lr: 0\.0?1, noise: 0.05, trim_schedule: linear")).wait_for()
        page.locator("#graph-intermediate-values .scatterlayer .trace").nth(2).wait_for(state="attached")
        page.get_by_role("link", name="Trials (List)").click()
        page.get_by_text("3 Trials").wait_for()

        more = make_plan(name="more", epochs=6)
        trials, messages = launch(root, more)
        assert messages == []
        assert_in_line(root, more, trials)

        ui.terminate()
        assert ui.wait() == 0
        eventually(lambda: not any(map(alive, children)))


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
