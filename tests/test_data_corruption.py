"""Labels that are made wrong once, for every run."""

from pathlib import Path

import numpy as np
import pytest

from own_data import DIGITS, X, Y, load, sums
from trimsgd import data
from trimsgd.errors import InputError


def noisy(**settings):
    return data.load(data.DataSpec("digits", **settings), Path())


def test_exactly_that_share_is_wrong_and_spread_over_the_other_classes():
    split = noisy(corrupt=0.4).split("test")
    assert np.array_equal(split.true_y, DIGITS.train_y) and np.array_equal(split.held_y, DIGITS.test_y)
    steps = np.bincount((split.train_y - split.true_y) % 10)
    assert steps[1:].sum() == round(0.4 * 1438) and 40 < steps[1:].min() < steps[1:].max() < 90
    assert DIGITS.split("test").true_y is None


def test_the_wrong_labels_are_the_same_everywhere_and_grow_with_the_share():
    less, more = (noisy(corrupt=share).split("test") for share in (0.2, 0.4))
    wrong = less.train_y != less.true_y
    assert np.array_equal(less.train_y[wrong], more.train_y[wrong])
    assert more.checksum == "ccb7a0604ddd757b042f22e3d177ac7a"


def test_pair_takes_the_next_class():
    split = noisy(corrupt=1, corruption="pair").split("test")
    assert np.array_equal(split.train_y, (DIGITS.train_y + 1) % 10)


def test_validation_labels_are_wrong_too_unless_kept_clean():
    true, cut = DIGITS.split("validation"), DIGITS.validation_cut()
    wrong = noisy(corrupt=0.4)
    assert np.array_equal(wrong.split("validation").held_y, wrong.split("test").train_y[cut])
    clean = noisy(corrupt=0.4, clean_validation=True)
    split = clean.split("validation")
    assert np.array_equal(split.held_x, true.held_x) and np.array_equal(split.held_y, true.held_y)
    assert np.array_equal(split.true_y, true.train_y)
    assert np.array_equal(split.train_y, wrong.split("validation").train_y)
    assert sums(clean)[1] == sums(wrong)[1]


def test_a_label_file_names_the_classes_and_spares_a_sets_own_validation(tmp_path):
    names = np.array(["cat", "ant", "bee"])[Y]
    parts = {"train": slice(18), "val": slice(18, 24), "test": slice(24, 30)}
    arrays = {
        f"{side}_{part}": of[rows] for part, rows in parts.items() for side, of in (("x", X), ("y", names))
    }
    np.savez(tmp_path / "own.npz", **arrays)
    np.save(tmp_path / "labels.npy", names[1:19])
    split = load(tmp_path / "own.npz", corruption=str(tmp_path / "labels.npy")).split("validation")
    named = np.array(split.class_names)
    assert np.array_equal(named[split.train_y], names[1:19]) and np.array_equal(
        named[split.true_y], names[:18]
    )
    assert np.array_equal(named[split.held_y], names[18:24])


def test_next_tokens_are_made_wrong_and_inputs_are_not(tmp_path):
    (tmp_path / "own.txt").write_bytes(np.random.default_rng(0).bytes(9000))
    split, true = (load(tmp_path / "own.txt", corrupt=share).split("test") for share in (0.25, 0))
    assert np.array_equal(split.train_x, true.train_x) and np.mean(split.train_y != true.train_y) == 0.25


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (DIGITS.train_y[1:], r"shape \(1437,\).*\(1438,\)"),
        (DIGITS.train_y + 1.0, "has the labels '10'"),
        (DIGITS.train_y / 2, "has the labels '0.5'"),
        ({"worse_label": DIGITS.train_y}, "pickled data is never loaded"),
    ],
)
def test_mistakes_in_a_label_file_are_named(tmp_path, labels, cause):
    np.save(tmp_path / "labels.npy", labels)
    with pytest.raises(InputError, match=f"labels.npy.*{cause}"):
        noisy(corruption=str(tmp_path / "labels.npy"))
