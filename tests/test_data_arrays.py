"""A user's .npz file: its inputs, its targets, and how its parts relate."""

import io
from zipfile import ZipFile

import numpy as np
import pytest

from own_data import DIGITS, X, Y, load, sums
from trimsgd import data
from trimsgd.errors import InputError

FLAT = DIGITS.train_x.reshape(-1, 784)
IDS = np.random.default_rng(0).integers(200, size=(300, 64))


def keras(x=X, y=None):
    y = np.arange(len(x)) % 3 if y is None else y
    end = len(x) * 4 // 5
    return {"x_train": x[:end], "y_train": y[:end], "x_test": x[end:], "y_test": y[end:]}


@pytest.fixture
def npz(tmp_path):
    def save_and_load(arrays, **settings):
        np.savez(tmp_path / "own.npz", **arrays)
        return load(tmp_path / "own.npz", **settings)

    return save_and_load


@pytest.mark.parametrize(
    "arrays",
    [
        keras(),
        keras(X.transpose(0, 2, 3, 1)),
        keras(np.asfortranarray(X)),
        keras(X.astype(">i4")),
        keras(X.astype(float)),
        keras(y=Y[:, None].astype(np.uint8)),
        keras(y=np.eye(3)[Y]),
        keras(y=Y + 1.0),
        keras(y=Y - 1),
        keras(y=np.array(["ant", "bee ", "émeu"])[Y]),
        keras(y=np.array([b"2", b"10", b"11"])[Y]),
        {key.capitalize(): array for key, array in keras().items()} | {"about": np.array([{}])},
    ],
)
def test_any_way_of_saving_gives_the_same_data(npz, arrays):
    assert sums(npz(arrays)) == sums(data.Dataset(*keras().values(), 3))


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        (X[:, 0], X[:, :1] / 255),
        (X / 255, X / 255),
        (X % 17, X % 17),
        (X * 0.9, X * 0.9 / 255),
        (X / 50 - 2, X / 50 - 2),
        ((X > 99).astype(np.uint8), X > 99),
        (FLAT[:30].astype(int), FLAT[:30] / 255),
        (FLAT[:30], FLAT[:30] / 255),
        (X[:, 0, 0].astype(int), X[:, 0, 0]),
        (X[:, 0, 0] % 5, X[:, 0, 0] % 5),
        (Y * 1000, Y[:, None] * 1000),
    ],
)
def test_only_pixels_are_scaled(npz, given, seen):
    own = npz(keras(given))
    x = np.concatenate([own.train_x, own.test_x])
    assert x.dtype in (np.uint8, np.float32) and x.shape == seen.shape
    assert np.allclose(x / 255 if x.dtype == np.uint8 else x, seen)


def test_medmnists_validation_part_is_never_trained_on(npz):
    parts = {"train": slice(18), "val": slice(18, 24), "test": slice(24, 30)}
    own = npz(
        {f"{part}_images": X[rows].transpose(0, 2, 3, 1) for part, rows in parts.items()}
        | {f"{part}_labels": Y[rows, None] for part, rows in parts.items()}
    )
    split = own.split("validation")
    assert np.array_equal(split.train_x, X[:18]) and np.array_equal(split.held_x, X[18:24])
    assert np.array_equal(split.held_y, Y[18:24])
    assert np.array_equal(own.split("test").train_x, X[:18])


def test_the_test_arrays_do_not_reach_validation(npz):
    small = keras(X / 10)
    before, after = sums(npz(small)), sums(npz(small | {"x_test": X[:2] * 0.5, "y_test": Y[:2]}))
    assert before[0] == after[0] and before[1] != after[1]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (keras(np.where(X[7, 0, 0, 0] == X, np.nan, X)), "train inputs have NaN"),
        (keras() | {"x_test": np.full(X[24:].shape, np.inf)}, "test inputs have infinity in example 0"),
        (keras(X * 1e300), "infinity in float32"),
        (keras(y=np.where(Y, Y, np.nan)), "labels have NaN"),
        (keras(y=np.array(["a", "b", "nan"])[Y]), "missing values"),
        (keras(y=Y / 3), "continuous"),
        (keras(y=np.arange(30)), "continuous"),
        (keras(y=np.tril(np.ones((3, 3)))[Y]), "Multi-label"),
        (keras(y=X[:, 0]), "not one class for each"),
        (keras(y=np.eye(3)[Y]) | {"y_test": np.eye(2)[Y[:6] % 2]}, "differ in width"),
        (keras() | {"y_test": Y[24:] + 1}, "missing from training: '3'"),
        (keras(y=Y * 0), "single class"),
        (keras(y=np.r_[7, Y[1:]]), "too small to split.*1 of class '7'"),
        (keras() | {"x_train": X[:4], "y_train": Y[:4] % 2, "y_test": Y[:6] % 2}, "too small to split"),
        (keras(y=Y.astype(object)), "y_train is an object array"),
        (keras(X.astype(str)), "not real numbers"),
        (keras() | {"y_test": Y[:5]}, "6 inputs but 5 labels"),
        (keras() | {"x_test": X[:0], "y_test": Y[:0]}, "test part is empty"),
        (keras() | {"y_test": 1}, "single value"),
        (keras() | {"x_test": X[24:, 0]}, r"shape \(8, 10\)"),
        (keras() | {"x_test": X[24:] / 255}, "not on the scale"),
        (keras() | {"x_train": X[:24] / 255}, "not on the scale"),
        (keras(np.zeros((30, 5, 6, 7))), "first or last"),
        (keras(X[:, None]), "neither a vector nor an image"),
        (keras() | {"x_val": X}, "lacks y_validation"),
        (keras() | {"train_images": X}, "both"),
        ({"arr_0": X}, "lacks x_train.*'arr_0'"),
    ],
)
def test_mistakes_in_arrays_are_named(npz, arrays, cause):
    with pytest.raises(InputError, match=f"own.npz: .*{cause}"):
        npz(arrays)


def test_bad_archives(tmp_path):
    path = tmp_path / "own.npz"
    with pytest.raises(InputError, match="No such file"):
        load(path)
    np.savez(path, **keras())
    good = path.read_bytes()
    for content, cause in [
        (good[:-30], "cut off"),
        (good[:999] + bytes([good[999] ^ 1]) + good[1000:], "damaged"),
        (b"", "neither an .npz"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            load(path)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"shape": (2**30,), "fortran_order": False, "descr": "|u1"})
    with ZipFile(path, "w") as archive:
        for key in keras():
            archive.writestr(f"{key}.npy", header.getvalue())
    with pytest.raises(InputError, match=r"4\.00 GiB.*limit is 2 GiB"):
        load(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            {"x_val": FLAT[240:300], "y_val": np.arange(60) % 3},
            "validation and test parts overlap: 60 of the 60",
        ),
        ({"x_val": FLAT[:30], "y_val": Y[::-1]}, "validation and training parts overlap: 30 of the 30"),
        ({"x_test": FLAT[220:280]}, "test and training parts overlap: 20 of the 60"),
        ({"x_test": FLAT[:999], "y_test": np.arange(999) % 3}, "training and test parts overlap"),
        ({"x_train": np.tile(FLAT[180:300], (2, 1))}, "test and training parts overlap: 60 of the 60"),
    ],
)
def test_parts_that_overlap_are_refused(npz, change, cause):
    with pytest.raises(InputError, match=cause):
        npz(keras(FLAT[:300]) | change)


def test_lesser_overlap_is_a_caution(npz):
    clean = npz(keras(FLAT[:300]))
    assert clean.notes[-1] == "Its 3 classes are '0', '1', '2'." and not clean.cautions
    stray = npz(keras(FLAT[:300]) | {"x_test": FLAT[236:296]})
    assert stray.cautions == ("4 of its 60 test inputs are also among the training inputs.",)
    assert stray.notes[-1] == stray.cautions[0]
    oversampled = npz(keras(FLAT[:300]) | {"x_train": np.repeat(FLAT[:120], 2, axis=0)})
    assert "validation inputs are also among the training" in oversampled.cautions[0]


@pytest.mark.parametrize("columns", [3, 7, 10])
def test_inputs_that_coincide_by_chance_are_no_leak(npz, columns):
    answers = IDS[:, :columns] % 2
    assert "test inputs are also among the training" in npz(keras(answers)).cautions[0]
    with pytest.raises(InputError, match="overlap"):
        npz(keras(answers) | {"x_val": answers[240:], "y_val": np.arange(60) % 3})


PIXELS = FLAT[:300] / 255
MEASURES = np.random.default_rng(0).normal((3, 4, 5000), (0.5, 1, 900), (300, 3))


def standardised(x, axis=0):
    return (x - x.mean(axis)) / (x.std(axis) + 1e-9)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (standardised(FLAT[:300]), FLAT[:300]),
        (PIXELS, PIXELS * 65535),
        (PIXELS * 65535, PIXELS),
        (standardised(PIXELS, None), PIXELS),
        (PIXELS, 2 * PIXELS - 1),
        (MEASURES, standardised(MEASURES)),
        (standardised(MEASURES[:240, :2]), MEASURES[:, :2]),
        (MEASURES, MEASURES * (1, 100, 1)),
    ],
)
def test_parts_on_two_scales_are_refused_with_both(npz, train, test):
    with pytest.raises(
        InputError, match=r"test inputs.*\(.* from .* to .*\) are not on the scale.*from .* to"
    ):
        npz(keras(test) | {"x_train": train[:240]})
    assert "not on the scale" in npz(keras(test) | {"x_train": train[:240]}, shifted=True).cautions[0]


def test_outliers_and_trends_are_no_other_scale(npz):
    heavy = np.random.default_rng(0).lognormal(sigma=3, size=(300, 5))
    trend = np.column_stack([np.arange(300), MEASURES])
    for x in (heavy, trend, standardised(FLAT[:300]), standardised(MEASURES)):
        assert not npz(keras(x)).cautions
    assert "factor of 3" in npz(keras(MEASURES) | {"x_test": MEASURES[240:] * 3.4}).cautions[0]


PADDED = np.where(np.arange(64) < IDS[:, :1] // 4 + 10, IDS, 0)


@pytest.mark.parametrize("ids", [IDS, IDS.astype(np.uint8), IDS.astype(float), PADDED, np.sort(IDS)])
def test_whole_numbers_that_are_no_picture_are_asked_about(npz, ids):
    with pytest.raises(InputError, match="inputs: tokens"):
        npz(keras(ids))
    tokens = npz(keras(ids), inputs="tokens").split("test")
    assert tokens.train_x.dtype == np.int64 and tokens.vocabulary == 200
    assert np.array_equal(tokens.train_x, ids[:240])
    for inputs, kind in (("pixels", np.uint8), ("numbers", np.float32)):
        split = npz(keras(ids), inputs=inputs).split("test")
        assert (
            split.train_x.dtype == kind and np.array_equal(split.train_x, ids[:240]) and not split.vocabulary
        )


def test_the_test_part_never_sets_the_vocabulary(npz):
    arrays = keras(IDS) | {"x_test": IDS[240:] + 1}
    with pytest.raises(InputError, match=r"token 200.*`vocabulary`.*at least 201"):
        npz(arrays, inputs="tokens")
    small, large = (npz(arrays, inputs="tokens", vocabulary=size).split("test") for size in (201, 300))
    assert large.vocabulary == 300 and large.checksum != small.checksum


def test_next_tokens_from_arrays(npz):
    split = npz(keras(IDS[:, :-1], IDS[:, 1:]), task="next-token").split("validation")
    assert (split.task, split.classes, split.vocabulary) == ("next-token", 200, 200)
    assert np.array_equal(split.train_y, IDS[:200, 1:]) and np.array_equal(split.held_x, IDS[200:240, :-1])


def test_regression_targets_are_standardised_by_what_is_trained_on(npz):
    own = npz(keras(PIXELS, MEASURES), task="regression")
    for held_out, rows in (("validation", MEASURES[:240][~own.cut]), ("test", MEASURES[:240])):
        split = own.split(held_out)
        assert (split.task, split.classes, split.train_y.dtype) == ("regression", 3, np.float32)
        assert np.allclose(split.train_y, standardised(rows), atol=1e-5)
    assert np.allclose(split.decode(split.held_y), MEASURES[240:])


@pytest.mark.parametrize(
    ("arrays", "settings", "cause"),
    [
        (keras(IDS - 1), {"inputs": "tokens"}, "from -1 to 198, but tokens"),
        (keras(PIXELS), {"inputs": "tokens"}, "but tokens are whole"),
        (keras(IDS * 2), {"inputs": "pixels"}, "pixels lie from 0 to 255"),
        (keras(IDS, IDS), {"task": "next-token"}, "Shift them"),
        (keras(IDS), {"task": "next-token"}, "each position"),
        (keras(y=Y * 0), {"task": "regression"}, "nothing to predict"),
        (keras(y=Y.astype(str)), {"task": "regression"}, "not numbers"),
        (keras(PIXELS, MEASURES) | {"y_test": MEASURES[240:] / 999}, {"task": "regression"}, "test targets"),
    ],
)
def test_arrays_that_do_not_fit_their_settings(npz, arrays, settings, cause):
    with pytest.raises(InputError, match=cause):
        npz(arrays, **settings)
