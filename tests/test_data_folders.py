"""A user's folder of images."""

import os
import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from own_data import DIGITS, X, Y, load, sums
from trimsgd import data
from trimsgd.data import images, layout
from trimsgd.errors import InputError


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
    assert np.array_equal(before.split("validation").held_x, X[9:12, :1]) and len(before.train_y) == 9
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


def fill_digits(root, convert, rows=range(60)):
    for row in rows:
        put(root / str(row % 2) / f"{row:02}.png", convert(DIGITS.train_x[row, 0].astype(np.uint16)))
    return root


@pytest.mark.parametrize("factor", [1, 4, 16, 64, 257])
def test_sixteen_bit_files_load_as_bright_as_their_pictures(tmp_path, factor):
    plain = load(fill_digits(tmp_path / "plain", lambda image: image.astype(np.uint8)))
    deep = fill_digits(tmp_path / "deep", lambda image: image * factor)
    first, recalled = load(deep), load(deep)
    assert sums(first) == sums(plain) and recalled.notes == first.notes


def deep_png(pixels):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", lines) + chunk(b"IEND", b"")


def opaque(pixels):
    return np.dstack([pixels, np.full(pixels.shape[:2], 65535)])


DEEP_COLOUR = {
    "rgb.png": deep_png,
    "rgba.png": lambda pixels: deep_png(opaque(pixels)),
    "grey.png": lambda pixels: deep_png(opaque(pixels[..., :1])),
    "rgb.ppm": lambda pixels: b"P6 %d %d 65535\n" % pixels.shape[1::-1] + pixels.astype(">u2").tobytes(),
}


@pytest.mark.parametrize("factor", [4, 16, 257])
@pytest.mark.parametrize("name", DEEP_COLOUR)
def test_sixteen_bit_colour_keeps_all_its_levels(tmp_path, name, factor):
    for row in range(30):
        pixels = X[row].transpose(1, 2, 0).astype(np.uint16) * factor
        put(tmp_path / "deep" / str(Y[row]) / f"{row:02}{name}", DEEP_COLOUR[name](pixels))
    plain = fill(tmp_path / "plain", grey=name == "grey.png", names="012")
    assert sums(load(tmp_path / "deep")) == sums(load(plain))


def test_a_folder_of_stacks_is_refused_but_not_a_stray_one(tmp_path):
    def put_stack(row):
        second = [Image.fromarray(X[row, 1])]
        put(tmp_path / "own" / str(Y[row]) / f"{row}.tif", X[row, 0], save_all=True, append_images=second)

    fill(tmp_path / "own", range(9), names="012")
    put_stack(9)
    assert load(tmp_path / "own").class_names == ("0", "1", "2")
    for row in range(10, 30):
        put_stack(row)
    with pytest.raises(InputError, match="several frames"):
        load(tmp_path / "own")


def test_masks_are_brightened(tmp_path):
    masks = load(fill_digits(tmp_path / "own", lambda image: (image > 99).astype(np.uint8)))
    assert np.unique(masks.train_x).tolist() == [0, 255]


@pytest.mark.parametrize(
    ("part", "cause"), [("train", "almost black.*`bits`"), ("test", "reaches 6.*below 4,096")]
)
def test_two_bit_depths_are_asked_about(tmp_path, part, cause):
    fill_digits(tmp_path / "own" / "train", lambda image: image * 16, range(20))
    fill_digits(tmp_path / "own" / "test", lambda image: image * 16, range(20, 24))
    put(tmp_path / "own" / part / "0" / "hot.png", np.eye(28, dtype=np.uint16) * 65535)
    with pytest.raises(InputError, match=cause):
        load(tmp_path / "own")
    assert np.array_equal(load(tmp_path / "own", bits=12).train_x[0], DIGITS.train_x[0])


@pytest.mark.parametrize("name", ["test", "Val", "valid", "test_images", "test1", "unlabeled"])
def test_unlabelled_images_do_not_become_a_class(tmp_path, name):
    with pytest.raises(InputError, match=f"folder '{name}' would become a class"):
        load(fill(tmp_path / "own", names=("car", "ship", name)))


def test_classes_may_resemble_parts(tmp_path):
    names = ("invalid", "test tube", "valid")
    assert load(fill(tmp_path / "own", names=names)).class_names == names


def test_copied_files_do_not_reach_the_test_set(tmp_path):
    root = fill(tmp_path / "own")
    for file in list(root.glob("*/*.png")):
        shutil.copy(file, file.with_stem(f"{file.stem} copy"))
    with pytest.raises(InputError, match="test and training parts overlap"):
        load(root)
