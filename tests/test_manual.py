"""The manual's examples run, cut to one short epoch."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from study import launch, results
from study.space import load_space

CHECKOUT = Path(__file__).parents[1]
WIDE = """
class Wide(nn.Sequential):
    def __init__(self, shape, classes, width):
        super().__init__(nn.Flatten(), nn.Linear(784, width), nn.ReLU(), nn.Linear(width, classes))
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL)


SPACES = {
    f"{page} {number}": text
    for page in ("recipes.md", "extending.md")
    for number, text in enumerate(blocks(page, "yaml"), 1)
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder with the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    code = [(CHECKOUT / "examples/own/my_code.py").read_text(), *blocks("extending.md", "python"), WIDE]
    Path("my_code.py").write_text("\n".join(code))
    draw = np.random.default_rng(0)
    x, y = draw.random((400, 6, 6)), draw.integers(3, size=400)
    np.savez("my_data.npz", x_train=x[:300], y_train=y[:300], x_test=x[300:], y_test=y[300:])
    area = draw.uniform(30, 200, 400).round(1)
    pd.DataFrame({"area": area, "town": draw.choice(["Ely", "Rye"], 400), "price": area * 3.5}).to_csv(
        "houses.csv"
    )
    Path("plays.txt").write_text(" ".join(map(str, draw.integers(1000, size=3000))))


@pytest.mark.long
@pytest.mark.parametrize("example", SPACES)
def test_a_space_trains(project, example):
    Path("space.yaml").write_text(SPACES[example])
    space = load_space("space.yaml")
    shorter = ["epochs=1", "seeds=1", "select_on=test", f"models={space.models[0]}"]
    shorter += [f"optimizers.{label}.lr=0.001" for label in space.optimizers]
    table = launch("space.yaml", set=shorter, tracking=False, quiet=True).table
    assert list(table.status) == ["finished"] * len(space.optimizers)


def test_the_python_example_gives_a_trained_model(project, monkeypatch):
    monkeypatch.setattr("study.launch", lambda space: launch(space, tracking=False), raising=False)
    scope = {"__name__": "example"}
    exec(blocks("python.md", "python")[0], scope)
    assert type(scope["net"]) is scope["MyNet"]
    assert results.load("digits-MyNet").table.mean_test_loss.max() < 2
