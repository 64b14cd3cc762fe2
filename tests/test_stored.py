"""Results that a release has stored open whole. The folders under stored/ are never written again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from command import study
from study.store.ledger import FORMAT


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_study_gives_its_tables_and_needs_no_training(tmp_path, version):
    stored = Path(__file__).parent / f"stored/format-{version}"
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    study("report", "--root", tmp_path)
    for name in ("table.csv", "runs.csv"):
        then, now = (pd.read_csv(folder / name) for folder in (stored, tmp_path / "reports/stored"))
        pd.testing.assert_frame_equal(now[then.columns], then)
    assert "No run was trained" in study("launch", tmp_path / "stored.yaml", "--root", tmp_path)
