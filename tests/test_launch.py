import shutil
from statistics import fmean

import numpy as np
import pytest
from sklearn.datasets import load_digits

from command import TINY, finish, packs, rows, space_file, start, study, wait_for
from study import results
from study.store.lock import writing


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("launched")
    return folder, study("launch", space_file(folder), "--root", folder / "root")


@pytest.fixture
def root(launched, tmp_path):
    """A copy of the finished study's folder, beside its space file."""
    shutil.copytree(launched[0], tmp_path, dirs_exist_ok=True)
    return tmp_path / "root"


def again(root, *arguments, **expected):
    return study("launch", root.parent / "tiny.yaml", "--root", root, *arguments, **expected)


def test_validation_picks_the_winner_and_only_its_fresh_runs_see_the_test_set(launched, root):
    runs = rows(root, "runs.csv")
    for cell in rows(root, "table.csv"):
        own = [run for run in runs if run["optimizer"] == cell["optimizer"]]
        search, final = ([run for run in own if run["stage"] == stage] for stage in ("search", "final"))
        assert sorted((run["lr"], run["seed"]) for run in search) == [
            (lr, s) for lr in ("0.005", "0.05") for s in "01"
        ]
        best = min(
            ("0.005", "0.05"), key=lambda lr: fmean(float(r["objective"]) for r in search if r["lr"] == lr)
        )
        assert {run["lr"] for run in final} == {best} == {cell["lr"]}
        assert len({run["seed"] for run in final} - {"0", "1"}) == 2
        assert not any(run["mean_test_loss"] for run in search)
        assert float(cell["mean_test_loss"]) == pytest.approx(
            fmean(float(run["mean_test_loss"]) for run in final)
        )
        assert f"{float(cell['mean_test_loss']):.3f}"[:-1] in launched[1]
    assert "python -m study ui" in launched[1]
    assert len(results.load("tiny", root).runs) == len(runs) == 12


def test_a_finished_study_trains_nothing_even_when_moved(root):
    before = packs(root)
    assert "No run was trained" in again(root)
    assert packs(root) == before
    assert "tiny: finished; 12 of 12 runs" in study("status", "--root", root)


def test_an_edit_reuses_what_is_the_same_and_deletes_nothing(root):
    before, old = packs(root), rows(root, "runs.csv")
    output = again(root, "--set", "optimizers.sgd.lr=[0.05, 1e30]")
    assert "added 1e+30" in output
    assert "removed 0.005" in output
    assert "Trained 2 runs" in output
    assert {run["status"] for run in rows(root, "runs.csv") if float(run["lr"]) > 1} == {"diverged"}
    assert {cell["lr"] for cell in rows(root, "table.csv")} == {"0.05"}

    assert "Trained 12 runs" in again(root, "--set", "epochs=1")
    assert "No run was trained" in again(root)
    assert rows(root, "runs.csv") == old
    assert packs(root).items() >= before.items()


def test_diagnostics_cost_only_the_winners_runs_and_change_no_loss(root):
    before = rows(root, "table.csv")
    assert "Trained 2 runs" in again(root, "--set", "diagnostics=true", "--set", "optimizers=trim-sgd")
    (cell,) = rows(root, "table.csv")
    assert cell["mean_test_loss"] == before[1]["mean_test_loss"]
    assert float(cell["top_eigenvalue"]) > 0
    assert float(cell["trace_h_sigma"]) > float(cell["trace_h_sigma_isotropic"]) > 0


def test_test_labels_change_no_winner(tmp_path):
    digits = load_digits()
    x, y = digits.data / 16, digits.target
    space = space_file(tmp_path, TINY.replace("digits", "data.npz").replace("epochs: 2", "epochs: 8"))
    found = []
    for index, labels in enumerate((y[1400:], (y[1400:] + 1) % 10)):
        np.savez(tmp_path / "data.npz", x_train=x[:1400], y_train=y[:1400], x_test=x[1400:], y_test=labels)
        study("launch", space, "--root", tmp_path / str(index))
        found.append(rows(tmp_path / str(index), "table.csv"))
    for right, wrong in zip(*found, strict=True):
        assert (
            right["lr"] == wrong["lr"] == "0.05"
        )  # selection on the wrong labels would favour the slow rate
        assert float(right["mean_test_loss"]) < 2 < float(wrong["mean_test_loss"])


def test_a_dry_run_needs_no_data_and_writes_nothing(tmp_path):
    output = study(
        "launch", "paper", "--dry-run", "--root", tmp_path / "root", "--data-dir", tmp_path / "data"
    )
    assert "54 cells, 1,296 trials, 12,960 runs" in output
    assert "Estimated training time" in output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--set", "optimizers.sgd.trimm=0.1"], "Did you mean `trim`"),
        (["--set", "seeds=3", "--device", "cuda:99"], "no device 'cuda:99'"),
        (["--storage", "nonsense"], "--storage"),
        (["--workers", "0"], "--workers"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(root, arguments, named):
    plan = (root / "ledger/studies/tiny.json").read_bytes()
    assert named in again(root, *arguments, status=2)
    assert (root / "ledger/studies/tiny.json").read_bytes() == plan


def test_a_newer_ledger_is_refused(root):
    (root / "ledger/format").write_text("2\n")
    assert "ledger format 2" in again(root, status=2)


def test_a_second_launch_says_who_holds_the_folder_while_readers_go_on(root):
    with writing(root, "the study first"):
        assert "in use by the study first, process" in again(root, status=1)
        assert "selected on validation data" in study("report", "--root", root)


def test_an_unfinished_study_has_a_status_and_a_report(tmp_path):
    root = tmp_path / "root"
    process = start("launch", space_file(tmp_path), "--root", root, "--set", "seeds=500")
    wait_for(lambda: packs(root))
    process.terminate()
    finish(process, status=130)
    assert "2 of 2 cells unfinished" in study("status", "tiny", "--root", root)
    study("report", "tiny", "--root", root)
    assert [cell["mean_test_loss"] for cell in rows(root, "table.csv")] == ["", ""]
    assert "It holds: tiny" in study("status", "other", "--root", root, status=2)
