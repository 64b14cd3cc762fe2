"""`launch` from Python: in scripts, notebooks and threads."""

import functools
import importlib
import logging
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
from nbclient import NotebookClient
from torch import nn
from torch.utils.data import TensorDataset

from study import launch
from study.space import load_space, to_yaml
from study.space.load import space_from
from trimsgd import data
from trimsgd.errors import InputError
from trimsgd.plugins.digest import digest
from trimsgd.plugins.shipping import pickled
from trimsgd.tasks import Task

SHORT = {"datasets": ["digits"], "models": ["nn2"], "epochs": 2, "seeds": 1, "precision": "float32"}
NETS = """\
import functools, torch
import project_sizes

LAST = {}

@functools.lru_cache
def width():
    return project_sizes.WIDTH

class Net(torch.nn.Sequential):
    def __init__(self, shape, classes, tag):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(784, width()), torch.nn.Linear(width(), classes))
        self.tag = tag
    @functools.cached_property
    def first(self):
        return 1
    def forward(self, x):
        LAST["penalty"] = self[self.first].weight.square().sum()
        return super().forward(x)

def penalised(outputs, targets):
    return torch.nn.functional.cross_entropy(outputs, targets, reduction="none") + LAST["penalty"]
"""
ANNOTATED = """\
from dataclasses import dataclass
from typing import TYPE_CHECKING
import torch

if TYPE_CHECKING:
    from torch import Size, Tensor

@dataclass
class Sizes:
    shape: Size
    hidden: int = 32

class Net(torch.nn.Module):
    last: Tensor
    def __init__(self, shape: Size, classes: int):
        super().__init__()
        self.layer = torch.nn.Linear(torch.Size(Sizes(shape).shape).numel(), classes)
    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x.flatten(1))

class Descent(torch.optim.SGD):
    def __init__(self, params: list[Tensor], lr: float):
        super().__init__(params, lr, momentum=0.9)
    def step(self, closure=None) -> Tensor | None:
        return super().step(closure)
"""
SCRIPT = """\
import sys, psutil, torch
from study import launch, results

print("the script begins")
WIDTH = int(sys.argv[1])

class Net(torch.nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.first, self.last = torch.nn.Linear(784, WIDTH), torch.nn.Linear(WIDTH, classes)
    def forward(self, x):
        return self.last(self.first(x.flatten(1)).tanh())

space = {"datasets": ["digits"], "models": [Net], "epochs": 1, "seeds": 1, "optimizers": {"sgd": {"lr": 0.1}}}
print(launch(space, tracking=False).model("digits", "Net", "sgd").first.out_features, "wide")
print(results.load().model("digits", "Net", "sgd").first.out_features, "wide when loaded")
print(len(psutil.Process().children()), "children")
"""


def loss_of(net, tmp_path):
    digits = data.load("digits", tmp_path).split("test")
    return nn.functional.cross_entropy(
        net(torch.tensor(digits.held_x) / 255), torch.tensor(digits.held_y)
    ).item()


def surroundings():
    return {
        "environment": {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"},
        "path": list(sys.path),
        "folder": Path.cwd(),
        "streams": (sys.stdout, sys.stderr),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "torch": (torch.get_num_threads(), torch.get_rng_state().tolist(), torch.is_grad_enabled()),
        "random": (random.getstate(), np.random.get_state()[1].tolist()),
        "logging": [logging.getLogger(name).level for name in (None, "optuna", "mlflow")],
        "bytecode": sys.dont_write_bytecode,
    }


@pytest.mark.parametrize("select_on", ["validation", "test"])
def test_a_launch_off_the_main_thread_gives_its_model_and_leaves_all_as_it_was(tmp_path, select_on):
    import optuna  # noqa: F401 (its import sets its own logger's level)

    class Net(nn.Sequential):
        def __init__(self, shape, classes, width=8):
            super().__init__(
                nn.Flatten(), nn.Linear(784, width), nn.BatchNorm1d(width), nn.Linear(width, classes)
            )

    models = {"net": {"model": Net, "width": np.array([2, 16])}}
    optimizers = {"adamw": {"rule": torch.optim.AdamW, "lr": (1e-6, 0.01), "betas": (0.8, 0.9)}}
    space = SHORT | {"models": models, "optimizers": optimizers, "select_on": select_on, "seeds": 2}
    space["search"] = {"sampler": "qmc", "trials": 4, "repeats": 1}
    before = surroundings()
    with ThreadPoolExecutor() as threads:
        results = threads.submit(
            launch, space, root=tmp_path, set={"epochs": 3}, tracking=select_on == "test"
        ).result()
    nets = [results.model("digits", "net", "adamw", run) for run in (0, 1)]
    assert surroundings() == before

    (row,) = results.table.itertuples()
    assert (row.width, row.lr, row.betas, row.rule) == (16, 0.01, "(0.8, 0.9)", "torch.optim:AdamW")
    assert [(type(net), net.training) for net in nets] == [(Net, False)] * 2
    assert np.mean([loss_of(net, tmp_path) for net in nets]) == pytest.approx(row.mean_test_loss, rel=1e-5)
    assert len(results.curves) == 3 * len(results.runs)
    assert len(list(tmp_path.rglob("*.safetensors"))) == 2


@pytest.mark.long
def test_a_script_needs_no_main_guard_and_an_edit_makes_new_runs(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)

    def run(width):
        done = subprocess.run(
            [sys.executable, "script.py", width], cwd=tmp_path, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout.count("the script begins") == 1
        assert done.stdout.endswith(f"{width} wide\n{width} wide when loaded\n0 children\n")
        return done.stdout

    assert "Trained 2 runs" in run("8")
    assert "No run was trained" in run("8")


def test_the_hash_of_a_class_without_a_file_follows_all_that_it_uses():
    def defined(width="8", helper="x + 1", above=""):
        scope = {"__name__": "__main__"}
        source = f"{above}import torch\nW = {width}\ndef help(x): return {helper}\n"
        source += "class Mine(torch.optim.SGD):\n    def step(self): return [help(W) for _ in {'a', 'b'}]\n"
        exec(compile(source, f"<ipython-input-{len(above)}>", "exec"), scope)
        return scope["Mine"]

    used = defined(above="other = 1\n\n")
    used([nn.Parameter(torch.ones(1))])
    assert digest(defined()) == digest(used)
    changed = [
        {},
        {"width": "9"},
        {"helper": "x + 2"},
        {"width": "torch.ones(2)"},
        {"width": "torch.zeros(2)"},
    ]
    assert len({digest(defined(**change)) for change in changed}) == len(changed)


def test_reading_the_annotations_of_a_class_leaves_its_hash():
    scope = {"__name__": "__main__"}
    exec(compile("class Plain: pass\nclass Mine(Plain):\n    width: int = 8\n", "<stdin>", "exec"), scope)
    before = digest(scope["Mine"])
    assert (scope["Mine"].__annotations__, scope["Plain"].__annotations__) == ({"width": int}, {})
    assert digest(scope["Mine"]) == before


@pytest.mark.parametrize("given", ["as objects", "by their file"])
def test_annotations_may_name_what_only_a_type_checker_imports(tmp_path, monkeypatch, given):
    name = f"annotated_{len(given)}"
    (tmp_path / f"{name}.py").write_text(ANNOTATED)
    monkeypatch.syspath_prepend(tmp_path)
    code = importlib.import_module(name)
    model, rule = code.Net, code.Descent
    if given == "by their file":
        model, rule = f"{code.__file__}:Net", f"{code.__file__}:Descent"
    space = SHORT | {"models": [model], "optimizers": {"mine": {"rule": rule, "lr": 0.1}}}
    (row,) = launch(space, root=tmp_path / "results", tracking=False).table.itertuples()
    assert row.test_accuracy > 0.5
    with pytest.raises(NameError):
        _ = code.Net.__init__.__annotations__


def test_a_function_keeps_its_file_name_on_its_way_to_a_worker():
    sent = pickle.loads(pickled({"function": lambda: 1}))
    assert sent["function"].__code__.co_filename == __file__


@pytest.mark.long
def test_the_example_notebook(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[1] / "examples/compare.ipynb", as_version=4)
    assert sum(bool(line) for cell in notebook.cells for line in cell.source.splitlines()) == 10
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": tmp_path}}).execute()
    _, launched, looked = ([output.get("data", {}) for output in cell.outputs] for cell in notebook.cells)
    pages = " ".join(data.get("text/html", "") for data in launched)
    assert '<progress value="1.000"></progress> 18 of 18 runs' in pages
    assert "<table" in pages and "sign" in pages
    assert any("image/png" in data for data in looked)
    assert any("Linear(in_features=784" in data.get("text/plain", "") for data in looked)


def test_data_and_a_task_may_be_given_as_objects(tmp_path):
    def waves():
        x = torch.rand(300, 2) * 4
        y = x[:, 0].sin() * 50 + 7.5
        return {"train": TensorDataset(x[:240], y[:240]), "test": TensorDataset(x[240:], y[240:])}

    class Absolute(Task):
        data = "regression"
        metrics = {"close": "max"}

        def loss(self, outputs, targets):
            return (outputs - targets).abs().mean(1)

        def scores(self, outputs, targets):
            return {"close": ((outputs - targets).abs() < 0.3).float().mean()}

    datasets = {"waves": {"data": waves, "task": Absolute}}
    space = SHORT | {"datasets": datasets, "batch_size": 16, "epochs": 10, "objective": "close"}
    results = launch(space | {"optimizers": {"adam": {"lr": [1e-7, 0.003]}}}, root=tmp_path, tracking=False)
    (row,) = results.table.itertuples()
    assert (row.lr, row.test_close > 0.7) == (0.003, True)


def test_objects_train_as_they_are_in_this_process_and_share_their_globals(tmp_path, monkeypatch):
    (tmp_path / "project_sizes.py").write_text("WIDTH = 64\n")
    (tmp_path / "project_nets.py").write_text(NETS)
    monkeypatch.syspath_prepend(tmp_path)
    nets = importlib.import_module("project_nets")
    nets.project_sizes.WIDTH = 3
    optimizers = {"free": {"rule": "sgd"}, "penalised": {"rule": "sgd", "loss": nets.penalised}}
    space = SHORT | {
        "models": {"net": {"model": nets.Net, "tag": "007"}},
        "optimizers": optimizers,
        "shared": {"lr": 0.01},
    }
    results = launch(space, root=tmp_path, tracking=False, set={"epochs": np.int64(1)})
    free, penalised = (results.model("digits", "net", label) for label in optimizers)
    assert (free.tag, free[1].weight.shape) == ("007", (3, 784))
    assert penalised[1].weight.norm() < 0.9 * free[1].weight.norm()
    nets.project_sizes.WIDTH = 4
    with pytest.raises(InputError, match="has been changed or moved since it was trained"):
        results.model("digits", "net", "free")


def test_a_dictionary_means_what_its_file_would(tmp_path):
    models = {"nn2": None, "wide": {"model": "nn3", "width": range(64, 66)}}
    optimizers = {
        "sgd": {"lr": np.float32(0.5), "nesterov": True},
        "w": {"rule": torch.optim.AdamW, "foreach": None},
    }
    space, _ = space_from(SHORT | {"models": models, "shared": {"clip": [0, 1]}, "optimizers": optimizers})
    (tmp_path / "same.yaml").write_text(to_yaml(space))
    assert load_space(str(tmp_path / "same.yaml")) == space
    assert (space.name, space.model("wide").settings) == ("digits-nn2-wide", {"width": (64, 65)})
    assert space.optimizers["w"].settings["foreach"] == ("None",)


@pytest.mark.parametrize(
    ("change", "keywords", "named"),
    [
        ({"models": [nn.Linear(1, 1)]}, {}, "give the class"),
        ({"optimizers": {"sgd": {"lr": {0.1, 0.2}}}}, {}, "optimizers.sgd.lr: this is a set"),
        ({"optimizers": {"sgd": {"lr": float("nan")}}}, {}, "`nan` is not a number"),
        ({"epoch": 3}, {}, "Did you mean `epochs`"),
        ({}, {"workers": 0}, "`workers` must be"),
        ({"models": [functools.partial(nn.Linear, bias=threading.Lock())]}, {}, "Sending Linear"),
    ],
)
def test_bad_input_raises_and_names_its_cause(tmp_path, change, keywords, named):
    with pytest.raises(InputError, match=named):
        launch(SHORT | {"optimizers": ["sgd"]} | change, root=tmp_path, **keywords)
