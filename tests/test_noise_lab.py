"""The three experiments, their reports and their MLflow runs."""

import functools
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from rich.console import Console
from torch import nn
from torch.testing import assert_close

from browser import browser  # noqa: F401
from dense import seeded
from study import noise
from study.noise import convnet, experiments, hidden_layer, toy
from study.noise.fashion import Lab
from study.noise.options import Fashion, HiddenLayer, Toy
from study.noise.record import Record
from tracked import history, kept_clients, mlflow_client, mlflow_runs  # noqa: F401
from trimsgd.data import Dataset
from trimsgd.dynamics import NAMES
from trimsgd.errors import InputError

SHORT = Fashion.parse(
    [
        *("clean=16", "corrupt=4", "batch_size=5", "rank=2", "gd_steps=3", "steps=6", "refresh=2"),
        *("save_every=2", "measure_every=4", "draws=4", "probes=2", "eigenvalues=5"),
    ]
)


def run(experiment, root, *overrides):
    noise.run(experiment, overrides, root, root / "data", None, Console(quiet=True))
    return pd.read_csv(root / "reports" / f"noise-{experiment}" / "results.csv")


def run_fashion(root, settings=SHORT, device="cpu"):
    experiments.run_fashion(
        settings, Record("fashion", settings, root, device, Console(quiet=True)), pictures()
    )
    return pd.read_csv(root / "reports" / "noise-fashion" / "results.csv")


def pictures(seed=0):
    draw = np.random.default_rng(seed)
    images, labels = draw.integers(256, size=(50, 1, 28, 28), dtype=np.uint8), draw.integers(10, size=50)
    return Dataset(images[:30], labels[:30], images[30:], labels[30:], 10)


@pytest.fixture(scope="module")
def root_of(tmp_path_factory):
    """Gives the results folder after an experiment has run in it, which it does once."""
    root = tmp_path_factory.mktemp("noise")
    overrides = {
        "toy": ["runs=1000"],
        "hidden-layer": ["widths=[32, 128]", "rounds=2", "round_steps=100", "batch_size=25"],
    }

    @functools.cache
    def after(experiment):
        if experiment == "fashion":
            run_fashion(root)
        else:
            run(experiment, root, *overrides[experiment])
        return root

    return after


@pytest.mark.long
def test_the_toy_agrees_with_an_independent_simulation(root_of):
    root = root_of("toy")
    rates = pd.read_csv(root / "reports/noise-toy/results.csv").set_index("dynamics").success_rate
    assert list(rates.index) == list(NAMES)
    # Rates of a NumPy version with 2,000 runs.
    known = {"gd": 0, "gld-const": 0.012, "gld-diag": 0.013, "gld-leading": 0.32, "gld-hessian": 0.28}
    for name, rate in (known | {"gld-top-eigen": 0.40}).items():
        assert abs(rates[name] - rate) <= 3 * math.sqrt(rate * (1 - rate) * (1 / 1000 + 1 / 2000)), name
    [top] = mlflow_runs(root, "noise-toy", "params.dynamics = 'gld-top-eigen'")
    assert top.data.metrics["success_rate"] == rates["gld-top-eigen"]


@pytest.mark.parametrize("at", [(1.0, 1.0), (-0.3, 0.4), (0.8, 0.84)])  # each bowl, and the ridge between
def test_the_toys_written_out_derivatives(at):
    w, points = torch.tensor(at), toy.draw_points(1, seeded())[0]
    point = toy.ToyPoint(w, points, 4, seeded())
    gradients = torch.vmap(torch.func.grad(toy.loss), (None, 0))(w, points.T[..., None])
    assert_close(point.gradient(), gradients.mean(0), atol=1e-4, rtol=1e-4)
    for (values, vectors), matrix in (
        (point.eigenpairs(2, True), torch.autograd.functional.hessian(lambda w: toy.loss(w, points), w)),
        (point.covariance.eigenpairs(2), torch.cov(gradients.T, correction=0) / 4),
    ):
        assert_close(vectors.T @ values.diag() @ vectors, matrix, atol=1e-4, rtol=1e-4)


def test_a_wider_hidden_layer_has_more_anisotropic_noise(root_of):
    root = root_of("hidden-layer")
    last = pd.read_csv(root / "reports/noise-hidden-layer/results.csv").query("round == 2")
    narrow, wide = last.trace_h_sigma / last.trace_h_sigma_isotropic
    assert 10 < narrow < wide / 2
    assert (last.train_loss < 0.1).all()
    assert [hidden_layer.rate_factor(done, 31) for done in (0, 20, 21, 30)] == [1, 1, 10 / 11, 1 / 11]


def test_the_network_is_the_plain_one():
    model = nn.Sequential(
        *(layer for inputs in (1, 10) for layer in (nn.Conv2d(inputs, 10, 5), nn.MaxPool2d(2), nn.ReLU())),
        *(nn.Flatten(), nn.Linear(160, 50), nn.ReLU(), nn.Linear(50, 10)),
    )
    images = torch.randn(4, 28, 28, generator=seeded())
    assert_close(convnet.logits(list(model.parameters()), images), model(images[:, None]))
    theta = nn.utils.parameters_to_vector(convnet.initial(seeded()))
    assert len(theta) == 11_330
    assert 0.039 < theta.abs().max() <= 0.04


def test_fashion_resumed_and_extended_equals_an_undisturbed_run(root_of, tmp_path):
    root = root_of("fashion")
    folder = tmp_path / "noise" / "fashion"
    rows = Lab(replace(SHORT, steps=5), pictures(), folder, "cpu").rows()
    for _ in range(12):  # into the last, shorter leg, which the longer run must not build on
        next(rows)
    saved = {path: path.stat().st_mtime_ns for path in folder.glob("*/*")}
    resumed = run_fashion(tmp_path)
    expected = pd.read_csv(root / "reports/noise-fashion/results.csv")
    pd.testing.assert_frame_equal(resumed, expected, check_exact=True)
    assert {path: path.stat().st_mtime_ns for path in saved} == saved
    thetas = {np.load(next(folder.glob(f"*/{name}-6.npz")))["theta"].tobytes() for name in NAMES}
    assert len(thetas) == len(NAMES)


def test_a_dynamics_alone_takes_the_same_path(root_of, tmp_path):
    root = root_of("fashion")
    alone = run_fashion(tmp_path, replace(SHORT, dynamics=("gld-diag",)))
    together = pd.read_csv(root / "reports/noise-fashion/results.csv")
    expected = together[together.dynamics.isin(["start", "gld-diag"])].reset_index(drop=True)
    pd.testing.assert_frame_equal(alone, expected, check_exact=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_fashion_on_a_gpu(root_of, tmp_path):
    root = root_of("fashion")
    found = run_fashion(tmp_path, device="cuda:0")
    expected = pd.read_csv(root / "reports/noise-fashion/results.csv")
    assert found.notna().equals(expected.notna())
    noiseless = expected.dynamics.isin(["start", "gd"])  # the devices draw different numbers
    np.testing.assert_allclose(found.train_loss[noiseless], expected.train_loss[noiseless], rtol=1e-4)


def test_other_settings_or_data_share_no_checkpoints(tmp_path):
    labs = [(SHORT, 0), (SHORT, 1), (replace(SHORT, lr=0.5), 0), (replace(SHORT, seed=1), 0)]
    assert len({Lab(settings, pictures(seed), tmp_path, "cpu").folder for settings, seed in labs}) == 4


def test_an_interruption_leaves_no_mlflow_run_running(tmp_path):
    class Interrupted(Record):
        def track(self, results, by, step, status):
            super().track(results, by, step, status)
            if status == "RUNNING":
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        experiments.run_fashion(
            SHORT, Interrupted("fashion", SHORT, tmp_path, "cpu", Console(quiet=True)), pictures()
        )
    assert [run.info.status for run in mlflow_runs(tmp_path, "noise-fashion", "")] == ["KILLED"]


def test_a_diverged_dynamics_is_reported_as_such(tmp_path):
    results = run_fashion(
        tmp_path, replace(SHORT, gd_lr=1e5, lr=1e5, gd_steps=20, steps=21, measure_every=100)
    )
    assert results.test_accuracy.tail(8).isna().all()
    assert "diverged" in (tmp_path / "reports/noise-fashion/report.html").read_text(encoding="utf-8")


def test_mlflow_shows_each_run_once(root_of):
    root = root_of("fashion")
    results = run_fashion(root)
    runs = {run.info.run_name: run for run in mlflow_runs(root, "noise-fashion", "")}
    assert sorted(runs) == sorted(["start", *NAMES])
    assert all(run.data.params["dynamics"] == name for name, run in runs.items())
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    sgd = results[results.dynamics == "sgd"]
    shown = dict(history(mlflow_client(root), runs["sgd"], "sharpness"))
    assert shown == pytest.approx(sgd.set_index("step").sharpness.to_dict())


@pytest.mark.long
@pytest.mark.parametrize(("experiment", "charts"), [("toy", 9), ("hidden-layer", 1), ("fashion", 5)])
def test_the_report_draws(root_of, browser, experiment, charts):  # noqa: F811
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto((root_of(experiment) / "reports" / f"noise-{experiment}" / "report.html").as_uri())
    page.wait_for_selector("body.drawn")
    assert page.locator(".chart:has(.trace path)").count() == charts
    assert not errors


@pytest.mark.parametrize(
    ("experiment", "override", "cause"),
    [
        ("toys", "runs=1", "hidden-layer"),
        ("toy", "run=5", "runs"),
        ("toy", "runs", "KEY=VALUE"),
        ("toy", "runs=0", "at least 1"),
        ("toy", "runs=[1, 2]", "one value"),
        ("toy", "lr=0,005", "decimal comma"),
        ("hidden-layer", "widths=33", "odd"),
        ("fashion", "dynamics=gld-hesian", "gld-hessian"),
        ("fashion", "steps=2000", "gd_steps"),
        ("fashion", "batch_size=601", "two batches"),
        ("fashion", "measure_every=150", "multiple"),
    ],
)
def test_bad_settings_are_refused_before_any_work(tmp_path, experiment, override, cause):
    with pytest.raises(InputError, match=cause):
        run(experiment, tmp_path, override)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "settings", [Toy(lr=1e-7), HiddenLayer(widths=(32, 128)), Fashion(dynamics=("sgd", "gd"))]
)
def test_the_reports_command_repeats_the_settings(settings):
    assert type(settings).parse(settings.changes()) == settings
