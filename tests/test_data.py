"""The data sets, on small files in the real format. Downloads go to a server on loopback."""

import gzip
import hashlib
import shutil
import struct
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from zipfile import ZipFile

import numpy as np
import pytest
import torch
import torchvision
from sklearn.datasets import load_digits

from trimsgd import data
from trimsgd.data import cifar
from trimsgd.data.catalog import CATALOG
from trimsgd.errors import InputError

IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def idx(array):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    )


def small_files(name):
    known, random = CATALOG[name], np.random.default_rng(len(name))
    arrays = []
    for count in (6 * known.classes, known.classes):
        labels = random.permutation(count) % known.classes + known.files.first_label
        arrays += [random.integers(256, size=(count, 28, 28)), labels]
    return dict(zip(known.files.names, map(idx, arrays), strict=True))


def write(folder, files, suffix="", pack=bytes):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / f"{name}{suffix}").write_bytes(pack(content))
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(autouse=True)
def served(tmp_path, monkeypatch):
    """The folder that stands for every mirror, with the small files as the true MNIST and Fashion-MNIST."""
    for name in ("mnist", "fashion-mnist"):
        md5 = tuple(hashlib.md5(content).hexdigest() for content in small_files(name).values())
        monkeypatch.setitem(
            CATALOG, name, replace(CATALOG[name], files=replace(CATALOG[name].files, md5=md5))
        )
    folder = write(tmp_path / "served", {})
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for source in (
            torchvision.datasets.MNIST,
            torchvision.datasets.FashionMNIST,
            torchvision.datasets.KMNIST,
        ):
            monkeypatch.setattr(source, "mirrors", [f"{address}/gone/", f"{address}/"])
        monkeypatch.setattr(torchvision.datasets.EMNIST, "url", f"{address}/gzip.zip")
        monkeypatch.setattr(cifar, "ARCHIVE", f"{address}/cifar.tar.gz")
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield folder
        server.shutdown()


def test_digits_are_scikit_learns_enlarged(tmp_path):
    digits, original = data.load("digits", tmp_path), load_digits()
    expected = torch.nn.functional.interpolate(torch.tensor(original.images)[:, None], 28, mode="bilinear")
    for label in range(10):
        images = np.concatenate(
            [digits.train_x[digits.train_y == label], digits.test_x[digits.test_y == label]]
        )
        error = np.sort(images, axis=0) - np.sort(expected[original.target == label] * 255 / 16, axis=0)
        assert np.abs(error).max() <= 0.5 + 1e-9


@pytest.mark.parametrize(
    ("held_out", "checksum"),
    [("validation", "2670ca2a151d34d576a2245483e71941"), ("test", "c85bb6a57e49ef5cda03f6182d500d32")],
)
def test_digits_splits_are_the_same_everywhere(tmp_path, held_out, checksum):
    split = data.load("digits", tmp_path).split(held_out)
    assert split.checksum == checksum
    assert split.train_x.shape == (data.train_size("digits", held_out), *data.info("digits").shape)
    assert len(split.held_y) == data.held_size("digits", held_out)
    assert (split.train_x.dtype, split.held_y.dtype, split.classes) == (np.uint8, np.int64, 10)


def test_validation_is_a_stratified_part_of_the_training_set():
    labels = np.random.default_rng(0).choice(4, 1000, p=[0.6, 0.3, 0.08, 0.02])
    ids = np.arange(1000, dtype=np.float32).reshape(-1, 1, 1, 1)
    split = data.Dataset(ids, labels, -ids, labels, 4).split("validation")
    found = np.concatenate([split.train_x, split.held_x]).ravel().astype(int)
    assert sorted(found) == list(range(1000))
    assert np.array_equal(labels[found], np.concatenate([split.train_y, split.held_y]))
    assert np.abs(np.bincount(split.held_y) - np.bincount(labels) / 6).max() < 1


@pytest.mark.parametrize("part", ["train_x", "train_y", "test_x", "test_y"])
def test_a_checksum_covers_exactly_its_split(tmp_path, part):
    before = data.load("digits", tmp_path)
    array = getattr(before, part).copy()
    array.flat[-1] ^= 1
    after = replace(before, **{part: array})
    assert after.split("test").checksum != before.split("test").checksum
    assert (after.split("validation").checksum == before.split("validation").checksum) == part.startswith(
        "test"
    )


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".gz", bytes)])
def test_installed_files_are_what_torchvision_reads(tmp_path, suffix, pack):
    files = {name.replace("-idx3", ".idx3"): content for name, content in small_files("mnist").items()}
    folder = data.install("MNIST", tmp_path / "data", write(tmp_path / "source", files, suffix, pack))
    assert contents(folder) == small_files("mnist")
    ours, theirs = data.load("mnist", tmp_path / "data"), torchvision.datasets.MNIST(tmp_path / "data")
    assert np.array_equal(ours.train_x[:, 0], theirs.data) and np.array_equal(ours.train_y, theirs.targets)
    assert ours.train_x.flags.writeable


def test_letters_are_upright_and_numbered_from_zero(tmp_path, served, monkeypatch):
    with ZipFile(served / "gzip.zip", "w") as archive:
        for name, content in {**small_files("emnist-letters"), "emnist-digits-train": b""}.items():
            archive.writestr(f"gzip/{name}.gz", gzip.compress(content))
    md5 = hashlib.md5((served / "gzip.zip").read_bytes()).hexdigest()
    monkeypatch.setattr(torchvision.datasets.EMNIST, "md5", md5)
    ours = data.load("emnist-letters", tmp_path)
    theirs = torchvision.datasets.EMNIST(tmp_path, "letters", train=False)
    assert np.array_equal(ours.test_x[:, 0], theirs.data.mT) and np.array_equal(
        ours.test_y + 1, theirs.targets
    )
    assert ours.classes == 26
    assert contents(tmp_path / "EMNIST" / "raw") == small_files("emnist-letters")


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        (IMAGES, lambda good: good[:-1], "cut off"),
        (IMAGES, lambda good: good[:10], "cut off"),
        (LABELS, lambda good: b"", "cut off"),
        (IMAGES, lambda good: gzip.compress(good)[:-100], "cut off"),
        (IMAGES, lambda good: gzip.compress(good)[:-8] + bytes(8), "damaged gzip"),
        (IMAGES, lambda good: good + b"\n", "longer than"),
        (IMAGES, lambda good: good[:-1] + bytes([good[-1] ^ 1]), "checksum"),
        (IMAGES, lambda good: b"<!DOCTYPE html>", "not an IDX file of images"),
        (LABELS, lambda good: small_files("mnist")[IMAGES], "not an IDX file of labels"),
        (IMAGES, lambda good: small_files("fashion-mnist")[IMAGES], "of fashion-mnist"),
        (IMAGES, lambda good: idx(np.zeros((2, 32, 32))), "32, 32"),
        (IMAGES, lambda good: good[:4] + b"\xff" * 4 + good[8:], "256 MB"),
    ],
)
def test_a_bad_file_is_named_and_replaces_nothing(tmp_path, file, damage, cause):
    good = small_files("mnist")
    folder = data.install("mnist", tmp_path / "data", write(tmp_path / "good", good))
    bad = write(tmp_path / "bad" / "MNIST" / "raw", good | {file: damage(good[file])})
    with pytest.raises(InputError, match=f"{file}.*{cause}"):
        data.install("mnist", tmp_path / "data", bad)
    assert contents(folder) == good
    for read in (data.load, data.install):
        with pytest.raises(InputError, match=f"{file}.*{cause}"):
            read("mnist", tmp_path / "bad")
    assert contents(data.install("mnist", tmp_path / "bad", tmp_path / "data")) == good


@pytest.mark.parametrize(
    ("labels", "cause"),
    [(np.arange(26), "from 0 to 25"), (np.ones(25), "25 labels"), (np.ones(26), "another sound copy")],
)
def test_letters_have_no_checksum_and_are_still_kept_safe(tmp_path, labels, cause):
    good = small_files("emnist-letters")
    folder = data.install("emnist-letters", tmp_path, write(tmp_path / "good", good))
    other = write(tmp_path / "other", good | {"emnist-letters-test-labels-idx1-ubyte": idx(labels)})
    with pytest.raises(InputError, match=cause):
        data.install("emnist-letters", tmp_path, other)
    assert contents(folder) == good


def test_wrong_names_and_folders(tmp_path):
    source = write(tmp_path / "source", small_files("mnist"))
    with pytest.raises(InputError, match="Cannot write"):
        data.install("mnist", source / IMAGES, source)
    with pytest.raises(InputError, match="not a folder"):
        data.install("mnist", tmp_path, source / IMAGES)
    (source / LABELS).unlink()
    with pytest.raises(InputError, match=f"lacks.*: {LABELS}.$"):
        data.install("mnist", tmp_path, source)
    with pytest.raises(InputError, match="Did you mean `fashion-mnist`"):
        data.load("fashion", tmp_path)


def test_load_downloads_from_the_first_mirror_that_works(tmp_path, served):
    write(served, small_files("mnist"), ".gz", gzip.compress)
    assert len(data.load("mnist", tmp_path).train_y) == 60
    assert contents(tmp_path / "MNIST" / "raw") == small_files("mnist")


@pytest.mark.parametrize("spoil", [lambda good: good[: len(good) // 2], lambda good: b"<html>Sign in</html>"])
def test_a_download_that_is_cut_off_or_wrong_tries_the_next_mirror(tmp_path, served, spoil):
    write(served / "gone", small_files("mnist"), ".gz", lambda content: spoil(gzip.compress(content)))
    write(served, small_files("mnist"), ".gz", gzip.compress)
    data.load("mnist", tmp_path)
    assert contents(tmp_path / "MNIST" / "raw") == small_files("mnist")


def test_a_wrong_download_is_dropped(tmp_path, served):
    write(served, small_files("fashion-mnist"), ".gz", gzip.compress)
    with pytest.raises(InputError, match=r"(?s)Cannot download mnist.*wrong file"):
        data.load("mnist", tmp_path)
    assert contents(tmp_path / "MNIST" / "raw") == {}


@pytest.mark.parametrize("name", ["fashion-mnist", "emnist-letters", "kmnist"])
def test_the_advice_after_a_failed_download_works(tmp_path, name):
    with pytest.raises(InputError) as error:
        data.load(name, tmp_path)
    folder = tmp_path / CATALOG[name].files.folder / "raw"
    for part in ("404", str(folder), f"data {name} --from", *(f"{file}.gz" for file in small_files(name))):
        assert part in str(error.value)
    write(folder, small_files(name), ".gz", gzip.compress)
    assert data.load(name, tmp_path).classes == data.info(name).classes


def test_kmnist_is_not_mistaken_for_its_namesakes(tmp_path, served, monkeypatch):
    with pytest.raises(InputError, match=r"wrong file for kmnist.*of mnist"):
        data.install("kmnist", tmp_path, write(tmp_path / "source", small_files("mnist")))
    write(served, small_files("kmnist"), ".gz", gzip.compress)
    with pytest.raises(InputError, match="corrupted"):
        data.load("kmnist", tmp_path)
    sums = [(file, hashlib.md5(content).hexdigest()) for file, content in contents(served).items()]
    monkeypatch.setattr(torchvision.datasets.KMNIST, "resources", sums)
    assert np.array_equal(
        data.load("KMNIST", tmp_path).train_x[:, 0], torchvision.datasets.KMNIST(tmp_path).data
    )


PICTURES = np.random.default_rng(0).integers(256, size=(24, 3, 32, 32), dtype=np.uint8)
BATCHES = {
    file: b"".join(bytes([row % 10]) + PICTURES[row].tobytes() for row in range(4 * batch, 4 * batch + 4))
    for batch, file in enumerate(CATALOG["cifar10"].files.names)
}


def test_cifar_from_a_folder_and_by_download(tmp_path, served, monkeypatch):
    write(tmp_path / "source" / "cifar-10-batches-bin", BATCHES | {"readme.html": b""})
    assert contents(data.install("CIFAR-10", tmp_path / "copied", tmp_path / "source")) == BATCHES
    shutil.make_archive(served / "cifar", "gztar", tmp_path / "source")
    good = (served / "cifar.tar.gz").read_bytes()
    with pytest.raises(InputError, match="Cannot download"):  # a sound archive, but not the published one
        data.load("cifar10", tmp_path)
    monkeypatch.setattr(cifar, "ARCHIVE_MD5", hashlib.md5(good).hexdigest())
    for bad in (good[:-2000], good[:-8] + bytes(8)):
        (served / "cifar.tar.gz").write_bytes(bad)
        with pytest.raises(InputError, match="Cannot download"):
            data.load("cifar10", tmp_path)
        assert contents(tmp_path / "cifar-10-batches-bin") == {}
    (served / "cifar.tar.gz").write_bytes(good)
    split = data.load("cifar10", tmp_path).split("test")
    assert np.array_equal(split.train_x, PICTURES[:20]) and np.array_equal(split.held_x, PICTURES[20:])
    assert [*split.train_y, *split.held_y] == [row % 10 for row in range(24)]


@pytest.mark.parametrize(
    ("content", "cause"), [(bytes(5000), "cut off"), (bytes(3073), "cut off"), (b"\x80\x02}", "not a batch")]
)
def test_a_bad_cifar_batch_is_named(tmp_path, content, cause):
    write(tmp_path / "cifar-10-batches-bin", BATCHES | {"data_batch_2.bin": content})
    with pytest.raises(InputError, match=f"data_batch_2.bin is {cause}"):
        data.load("cifar10", tmp_path)


def test_torchvisions_pickled_cifar_is_explained(tmp_path):
    pickled = write(tmp_path / "cifar-10-batches-py", {"data_batch_1": b"\x80\x02}."})
    for source in (None, tmp_path, pickled):
        with pytest.raises(InputError, match=r"never unpickled.*binary version"):
            data.install("cifar10", tmp_path, source)


def test_loading_imports_nothing_heavy(tmp_path):
    write(tmp_path / "EMNIST" / "raw", small_files("emnist-letters"))
    code = (
        "import sys; from trimsgd import data; sys.modules['torchvision'] = None\n"
        "for name in ('digits', 'emnist-letters'): data.load(name, sys.argv[1])\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    assert {"torch", "sklearn", "optuna", "mlflow", "study", "pydantic", "pandas"}.isdisjoint(modules)
