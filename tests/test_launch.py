import re
import shutil
import subprocess
import sys
from statistics import fmean

import numpy as np
import pytest
from sklearn.datasets import load_digits

from command import TINY, finish, launch, packs, rows, space_file, start, study, wait_for
from study import results
from study.store.ledger import FORMAT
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
    return launch(root.parent / "tiny.yaml", "--root", root, *arguments, **expected)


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


@pytest.mark.long
def test_diagnostics_need_no_training_and_change_no_loss(root):
    before = rows(root, "table.csv")
    output = again(root, "--set", "diagnostics=true", "--set", "optimizers=trim-sgd")
    assert "No run was trained. Took the curvature measures of 2 runs." in output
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
        launch(space, "--root", tmp_path / str(index))
        found.append(rows(tmp_path / str(index), "table.csv"))
    for right, wrong in zip(*found, strict=True):
        assert (
            right["lr"] == wrong["lr"] == "0.05"
        )  # selection on the wrong labels would favour the slow rate
        assert float(right["mean_test_loss"]) < 2 < float(wrong["mean_test_loss"])


def test_a_dry_run_needs_no_data_and_writes_nothing(tmp_path):
    output = study(
        "launch",
        "--no-tracking",
        "paper",
        "--dry-run",
        "--pack-size",
        1,
        "--root",
        tmp_path / "root",
        "--data-dir",
        tmp_path / "data",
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
    (root / "ledger/format").write_text(f"{FORMAT + 1}\n")
    assert f"ledger format {FORMAT + 1}" in again(root, status=2)


def test_a_second_launch_says_who_holds_the_folder_while_readers_go_on(root):
    with writing(root, "the study first"):
        assert "in use by the study first, process" in again(root, status=1)
        assert "selected on validation data" in study("report", "--root", root)


def test_an_unfinished_study_has_a_status_and_a_report(tmp_path):
    root = tmp_path / "root"
    process = start("launch", "--no-tracking", space_file(tmp_path), "--root", root, "--set", "seeds=500")
    wait_for(lambda: packs(root))
    process.terminate()
    finish(process, status=130)
    assert "2 of 2 cells unfinished" in study("status", "tiny", "--root", root)
    study("report", "tiny", "--root", root)
    assert [cell["mean_test_loss"] for cell in rows(root, "table.csv")] == ["", ""]
    assert "It holds: tiny" in study("status", "other", "--root", root, status=2)


def test_a_dry_run_counts_diagnostics(tmp_path):
    output = launch(space_file(tmp_path), "--dry-run", "--set", "diagnostics=true", "--set", "seeds=20")
    whole, diagnostics = (int(m) * 60 + int(s) for m, s in re.findall(r"\b0:(\d\d):(\d\d)", output))
    assert whole / 2 < diagnostics <= whole


def test_a_one_off_precision_does_not_stick(tmp_path):
    arguments = (
        "launch",
        "--no-tracking",
        space_file(tmp_path),
        "--set",
        "seeds=1",
        "--set",
        "optimizers=sgd",
        "--root",
    )
    auto = re.search(r"in (float32|bfloat16)\.", study(*arguments, tmp_path / "fresh"))[1]
    other = {"float32": "bfloat16", "bfloat16": "float32"}[auto]
    for root, expected in (("fresh", "No run was trained"), ("other first", f"in {auto}.")):
        assert f"in {other}." in study(*arguments, tmp_path / root, "--set", f"precision={other}")
        assert expected in study(*arguments, tmp_path / root)
        assert results.load("tiny", tmp_path / root).state.plan.precision == auto


def test_two_files_of_one_name_are_two_studies(root):
    before = rows(root, "table.csv")
    (root.parent / "b").mkdir()
    other = space_file(root.parent / "b", TINY.replace("[0.005, 0.05]", "0.05"))
    assert "this one is called tiny-b" in launch(other, "--root", root)
    assert rows(root, "table.csv") == before
    assert [cell["trials"] for cell in rows(root, "table.csv", "tiny-b")] == ["1", "1"]
    other.write_text(TINY)
    assert "this one is called tiny-b" in launch(other, "--root", root)
    assert "is called" not in again(root)


def test_an_edit_keeps_the_report_that_it_replaces(root):
    before = (root / "reports/tiny/table.csv").read_bytes()
    again(root, "--set", "optimizers=sgd")
    assert [path.read_bytes() for path in root.glob("earlier-reports/tiny-*/table.csv")] == [before]


def test_a_reader_that_leaves_early_costs_no_report(tmp_path):
    command = [
        sys.executable,
        "-m",
        "study",
        "launch",
        "--no-tracking",
        space_file(tmp_path),
        "--root",
        tmp_path,
        "--set",
        "seeds=1",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)
    assert [cell["status"] for cell in rows(tmp_path, "table.csv")] == ["finished"] * 2


def test_windows_is_pointed_to_wsl(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert "WSL" in launch(status=1)


@pytest.mark.parametrize(
    ("data", "change", "named"),
    [
        (
            "{data: d.npz, task: regression}",
            "shared.noise=10%",
            "`noise` applies to classification and next-token",
        ),
        ("{data: d.npz, task: regression}", "objective=accuracy", "has no metric `accuracy`"),
        ("{data: d.npz, task: regression}", "shared.augment=flip", "`augment` crops and flips images"),
        ("{data: d.npz, task: regression}", "shared.batch_size=[8, 400]", "400 is more than"),
        ("{data: d.txt, context: 8}", "shared.mixup=0.2", "not to next-token"),
        ("{data: d.txt, context: 8}", "seeds=1", "nn2 takes numbers, not tokens"),
    ],
)
def test_what_makes_no_sense_is_refused_before_training(tmp_path, data, change, named):
    x = np.random.default_rng(0).normal(size=(200, 3))
    np.savez(tmp_path / "d.npz", x_train=x[:150], y_train=x[:150, 0], x_test=x[150:], y_test=x[150:, 0])
    (tmp_path / "d.txt").write_text(" ".join(map(str, range(3000))))
    text = f"datasets: {{d: {data}}}\nmodels: nn2\nbatch_size: 16\noptimizers: {{sgd: {{lr: 0.1}}}}"
    assert named in launch(space_file(tmp_path, text), "--root", tmp_path, "--set", change, status=2)
    assert not packs(tmp_path)
