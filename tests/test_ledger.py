"""Damage to the ledger's files, and merging two ledgers."""

import random
import re
import subprocess
from pathlib import Path

import pytest

from command import TINY, launch, packs, rows, space_file, study
from study.store.ledger import Ledger
from study.store.pack_files import verified_index

STORED = Path(__file__).parent / "stored"


def with_another_digit(content, place):
    return content[:place] + str((int(content[place : place + 1]) + 1) % 10).encode() + content[place + 1 :]


def figures(root):
    return [(cell["optimizer"], cell["mean_test_loss"], cell["lr"]) for cell in rows(root, "table.csv")]


def test_any_changed_digit_or_cut_is_noticed(tmp_path):
    original = max((STORED / "format-2/ledger/packs").iterdir())
    content, path, draw = original.read_bytes(), tmp_path / original.name, random.Random(0)
    assert verified_index(original)
    for digit in draw.sample(list(re.finditer(rb"\d", content)), 100):
        for damaged in (with_another_digit(content, digit.start()), content[: digit.start()]):
            path.write_bytes(damaged)
            assert verified_index(path) is None


@pytest.mark.parametrize(
    "before_digit",
    [
        rb'^\{"\w+": \[',
        rb'"mean_loss": ',
        rb'"min_loss": ',
        rb'"accuracy": ',
        rb'"held_loss": \[[^]]*, ',
        rb'"seed": ',
    ],
)
def test_a_file_of_format_1_is_checked_against_itself(tmp_path, before_digit):
    original = STORED / "format-1/ledger/packs/474dce2da78ddc9bfba581520a356156.jsonl"
    content, path = original.read_bytes(), tmp_path / original.name
    assert verified_index(original)
    for damaged in (with_another_digit(content, re.search(before_digit, content).end()), content[:-40]):
        path.write_bytes(damaged)
        assert verified_index(path) is None


def test_a_damaged_file_is_set_aside_and_its_runs_are_trained_again(tmp_path):
    space = space_file(tmp_path)
    launch(space, "--root", tmp_path)
    before, path = figures(tmp_path), tmp_path / "ledger/packs" / min(packs(tmp_path))
    cut = path.read_bytes()[:-100]
    path.write_bytes(cut)
    with pytest.warns(UserWarning, match="is damaged, so its runs are left out"):
        assert "unfinished" in study("status", "--root", tmp_path)
    assert "A file of the ledger is damaged" in launch(space, "--root", tmp_path)
    assert [kept.read_bytes() for kept in tmp_path.glob("ledger/damaged/*")] == [cut]
    assert figures(tmp_path) == before

    weights = min(tmp_path.glob("ledger/weights/*"))
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    assert not Ledger(tmp_path).has_weights(weights.stem)


def test_a_colleagues_ledger_is_merged_by_copying_it(tmp_path):
    mine, theirs = tmp_path / "mine", tmp_path / "theirs"
    space = space_file(tmp_path)
    launch(space, "--root", mine, "--set", "optimizers=sgd")
    own = figures(mine)
    launch(space_file(tmp_path, TINY, "other"), "--root", theirs, "--pack-size", 2)
    subprocess.run(["cp", "-Rn", f"{theirs}/ledger/.", f"{mine}/ledger/"], check=False)
    assert "No run was trained" in launch(space, "--root", mine)
    assert figures(mine)[:1] == own
    assert "other: finished" in study("status", "other", "--root", mine)
