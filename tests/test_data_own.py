"""A user's own data: .npz files and folders of images."""

import io
import os
import shutil
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image

from trimsgd import data
from trimsgd.data import images, layout
from trimsgd.errors import InputError

X = np.random.default_rng(0).integers(256, size=(30, 3, 8, 10), dtype=np.uint8)
Y = np.arange(30) % 3


def keras(x=X, y=Y):
    return {"x_train": x[:24], "y_train": y[:24], "x_test": x[24:], "y_test": y[24:]}


def load(path):
    return data.load(str(path), path.parent / "data")


def sums(dataset):
    return [dataset.split(held).checksum for held in ("validation", "test")]


@pytest.fixture
def npz(tmp_path):
    def save_and_load(arrays):
        np.savez_compressed(tmp_path / "own.npz", **arrays)
        return load(tmp_path / "own.npz")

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
        (X.reshape(30, -1).astype(int), X.reshape(30, -1) / 255),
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


def test_medmnists_validation_part_is_held_out_and_then_trained_on(npz):
    parts = {"train": slice(18), "val": slice(18, 24), "test": slice(24, 30)}
    own = npz(
        {f"{part}_images": X[rows].transpose(0, 2, 3, 1) for part, rows in parts.items()}
        | {f"{part}_labels": Y[rows, None] for part, rows in parts.items()}
    )
    split = own.split("validation")
    assert np.array_equal(split.train_x, X[:18]) and np.array_equal(split.held_x, X[18:24])
    assert np.array_equal(split.held_y, Y[18:24])
    assert sums(own)[1] == sums(npz(keras()))[1]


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


def put(path, content, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        Image.fromarray(content).save(path, **options)


def fill(root, rows=range(30), grey=False, names=("car", "ship", "train")):
    for row in rows:
        put(root / names[Y[row]] / f"{row:02}.png", X[row, 0] if grey else X[row].transpose(1, 2, 0))
    return root


def test_a_fifth_of_each_class_becomes_the_test_set_whatever_lies_around(tmp_path):
    root = fill(tmp_path / "own")
    own = load(root)
    assert own.class_names == ("car", "ship", "train")
    rows = [12, 27, 13, 28, 14, 29]
    assert np.array_equal(own.test_x, X[rows]) and np.array_equal(own.test_y, Y[rows])
    for junk in (".DS_Store", "car/._00.png", "car/Thumbs.db", "__MACOSX/car/a.png", ".git/a.png", "a.png"):
        put(root / junk, b"junk")
    (root / "car/03.png").rename(root / "car/03.PNG")
    assert sums(load(root)) == sums(own)
    assert "Thumbs.db" in load(root).notes[0]


def test_part_folders_and_what_the_test_images_cannot_change(tmp_path):
    root = tmp_path / "own"
    fill(root / "Train", range(9), grey=True)
    fill(root / "valid", range(9, 12), grey=True)
    fill(root / "test", [12], grey=True)
    before = load(root)
    assert np.array_equal(before.split("validation").held_x, X[9:12, :1]) and len(before.train_y) == 12
    for index in range(20):
        put(root / f"test/ship/{index}.bmp", np.full((20, 20, 3), (255, 0, 0), np.uint8))
    after = load(root)
    assert sums(after)[0] == sums(before)[0] and sums(after)[1] != sums(before)[1]
    assert after.test_x.shape == (21, 1, 8, 10) and (after.test_x[1:] == 76).all()


def test_mixed_images_come_to_one_shape(tmp_path):
    root, turned = fill(tmp_path / "own"), Image.Exif()
    turned[0x0112] = 6
    put(root / "car/00.png", X[0, 0])
    put(root / "car/03.png", X[3, 0].astype(np.uint16) * 257)
    put(root / "car/06.png", np.rot90(X[6].transpose(1, 2, 0)), exif=turned)
    put(root / "car/09.png", np.zeros((5, 5, 4), np.uint8))
    put(root / "car/10.JPG", np.full((300, 200), 40, np.uint8))
    put(root / "car/00x.tif", X[1, 0])
    x = load(root).train_x
    assert x.shape[1:] == (3, 8, 10)
    assert (x[0] == X[0, 0]).all() and (x[1] == X[1, 0]).all() and (x[2] == X[3, 0]).all()
    assert (x[3] == X[6]).all() and (x[4] == 40).all()
    assert (load(root).test_x[0] == 128).all()


def test_large_images_of_many_sizes_shrink(tmp_path):
    for index in range(10):
        put(tmp_path / "own" / "ab"[index % 2] / f"{index}.jpg", np.zeros((100 + index, 200), np.uint8))
    assert load(tmp_path / "own").train_x.shape == (8, 1, 32, 64)


def test_pixels_are_decoded_once_and_never_stale(tmp_path, monkeypatch):
    root = fill(tmp_path / "own")
    put(file := root / "car/0.bmp", X[0, 0])
    first, stamp = sums(load(root)), file.stat()
    with monkeypatch.context() as patch:
        patch.delattr(images, "_decode")
        assert sums(load(root)) == first
    put(file, X[1, 0])
    os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    edited = sums(load(root))
    assert file.stat().st_size == stamp.st_size and edited != first
    (kept,) = (tmp_path / "data/decoded").iterdir()
    kept.write_bytes(kept.read_bytes()[:500])
    assert sums(load(root)) == edited
    assert sums(data.load(str(root), file)) == edited  # a data folder that cannot be written


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda root: put(root / "train/car/a.jpg", b"<html>"), "cannot read the image.*a.jpg"),
        (lambda root: os.truncate(root / "train/car/00.png", 99), "00.png.*truncated"),
        (lambda root: put(root / "train/car/a.HEIC", b""), "Convert it"),
        (lambda root: put(root / "train/car/a.tif", np.ones((2, 2), np.float32)), "32-bit"),
        (lambda root: put(root / "test/a.png", X[0, 0]), "no label"),
        (lambda root: put(root / "test/bus/a.png", X[0, 0]), "missing from training: 'bus'"),
        (lambda root: (root / "train/bus").mkdir(), "missing from training: 'bus'"),
        (lambda root: put(root / "train/bus/a.png", X[0, 0]), "too small to split.*'bus'"),
        (lambda root: put(root / "extra/a.png", X[0, 0]), "images in 'extra', 'train'"),
        (lambda root: (root / "train").rename(root / "photos"), "single class, 'photos'"),
        (lambda root: shutil.copytree((root / "train").rename(root / "a"), root / "b/b"), "either could be"),
        (lambda root: shutil.rmtree(root / "train"), "no images"),
        (lambda root: (root / "train/car/loop").symlink_to(root), "links back"),
        (lambda root: (root / "train/car/a.png").symlink_to("gone"), "broken link"),
    ],
)
def test_mistakes_in_folders_are_named(tmp_path, spoil, cause):
    spoil(fill(tmp_path / "own" / "train", range(12)).parent)
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "own")


def test_folder_limits(tmp_path, monkeypatch):
    root = fill(tmp_path / "own")
    monkeypatch.setattr("trimsgd.data.parts.MAX_BYTES", X.size - 1)
    with pytest.raises(InputError, match="in memory"):
        load(root)
    monkeypatch.setattr(layout, "MAX_FILES", 20)
    with pytest.raises(InputError, match="more than 20 files"):
        load(root)


def test_the_notes_name_the_classes_and_test_inputs_seen_in_training(npz):
    assert npz(keras()).notes[-1] == "Its 3 classes are '0', '1', '2'."
    leaky = npz(keras() | {"x_test": X[20:26]})
    assert leaky.notes[-1] == "4 of its 6 test inputs are also among the training inputs."
