"""Results that a release has stored open whole. The folders under stored/ are never written again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from command import launch, study
from study import results
from study.store.ledger import FORMAT
from trimsgd import data
from trimsgd.errors import InputError


def assert_same_tables(stored, root):
    for name in ("table.csv", "runs.csv"):
        then, now = (pd.read_csv(folder / name) for folder in (stored, root / "reports/stored"))
        pd.testing.assert_frame_equal(now[then.columns], then)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_study_gives_its_tables_and_needs_no_training(tmp_path, version):
    stored = Path(__file__).parent / f"stored/format-{version}"
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    study("report", "--root", tmp_path)
    assert_same_tables(stored, tmp_path)
    assert "No run was trained" in launch(tmp_path / "stored.yaml", "--root", tmp_path)


def test_stored_runs_of_users_code_open_but_are_not_reused(tmp_path):
    stored = Path(__file__).parent / "stored/format-1-own-code"
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    study("report", "--root", tmp_path)
    assert_same_tables(stored, tmp_path)
    space = tmp_path / "stored.yaml"
    assert "Set that one as `rule.clip`" in launch(space, "--root", tmp_path, status=2)
    space.write_text(space.read_text().replace("clip:", "rule.clip:"))
    assert "Trained 5 runs" in launch(space, "--root", tmp_path)  # all but the two of `sgd`
    then, now = (pd.read_csv(folder / "table.csv") for folder in (stored, tmp_path / "reports/stored"))
    assert list(now.mean_test_loss) == pytest.approx(list(then.mean_test_loss), rel=1e-3)


def test_a_study_stored_without_weights_says_how_to_get_them(tmp_path):
    stored = Path(__file__).parent / "stored/format-1"
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    with pytest.raises(InputError, match="--weights"):
        results.load("stored", tmp_path).model("digits", "nn2", "sgd")
    assert "Trained 6 runs" in launch(tmp_path / "stored.yaml", "--root", tmp_path, "--weights")
    assert_same_tables(stored, tmp_path)
    found, digits = (
        results.load("stored", tmp_path),
        data.load("digits", tmp_path).split("test"),
    )
    logits = found.model("digits", "nn2", "sgd")(torch.tensor(digits.held_x) / 255)
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(digits.held_y)).item()
    assert loss == pytest.approx(found.runs.query("stage == 'final'").last_test_loss.iloc[0], rel=1e-3)
