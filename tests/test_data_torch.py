"""The torch Datasets that a user's function returns."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision import datasets, transforms
from torchvision.transforms import v2

from own_data import DIGITS, X, Y, sums
from trimsgd import data
from trimsgd.data.torch_sets import READ_TWICE
from trimsgd.errors import InputError

IDS = torch.from_numpy(X[:, 0, 0]).long()


def read(parts, **settings):
    return data.from_torch(parts, data.DataSpec("mine.py:load", **settings))


def halves(examples):
    return {"train": Subset(examples, range(24)), "test": Subset(examples, range(24, len(examples)))}


def stored(kind, transform):
    """One of torchvision's sets, with our pixels in place of its files."""
    examples = kind.__new__(kind)
    examples.data = torch.from_numpy(X[:, 0]) if kind is datasets.MNIST else X.transpose(0, 2, 3, 1)
    examples.targets, examples.transform, examples.target_transform = Y.tolist(), transform, None
    return examples


@pytest.mark.parametrize(
    "examples",
    [
        TensorDataset(torch.from_numpy(X), torch.from_numpy(Y)),
        [(Image.fromarray(x.transpose(1, 2, 0)), int(y)) for x, y in zip(X, Y, strict=True)],
        [(x.transpose(1, 2, 0), "abc"[y]) for x, y in zip(X, Y, strict=True)],
        stored(datasets.CIFAR100, None),
    ],
    ids=["tensors", "pictures", "arrays", "torchvision"],
)
def test_pictures_tensors_and_arrays_give_the_same_pixels(examples):
    assert sums(read(halves(examples))) == sums(data.Dataset(X[:24], Y[:24], X[24:], Y[24:], 3))


@pytest.mark.parametrize("kind", [datasets.MNIST, datasets.CIFAR10])
@pytest.mark.parametrize(
    "transform",
    [
        transforms.ToTensor(),
        transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.1, 0.3)]),
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32)]),
        transforms.Compose([transforms.Resize((12, 12)), transforms.ToTensor()]),
    ],
)
def test_a_model_sees_what_the_transform_gives(kind, transform):
    examples = Subset(stored(kind, transform), range(29, -1, -1))
    own = read(halves(examples))
    x, y = next(iter(DataLoader(examples, 30)))
    assert np.array_equal(np.concatenate([own.train_x, own.test_x]), x) and own.train_x.dtype == np.float32
    assert np.array_equal(own.train_y, y[:24])


def test_torchvisions_sets_are_not_read_one_by_one(monkeypatch):
    examples, calls = stored(datasets.MNIST, transforms.ToTensor()), []
    examples.data, examples.targets = torch.from_numpy(DIGITS.train_x[:, 0]), DIGITS.train_y
    to_tensor = transforms.functional.to_tensor
    monkeypatch.setattr(transforms.functional, "to_tensor", lambda image: calls.append(1) or to_tensor(image))
    own = read({"train": Subset(examples, range(1400)), "test": Subset(examples, range(1400, 1438))})
    assert len(own.train_x) == 1400 and 0 < len(calls) < 5 * READ_TWICE


def test_tokens_and_quantities():
    examples = TensorDataset(IDS, torch.linspace(1, 9, 30)[torch.arange(30) * 7 % 30])
    with pytest.raises(InputError, match="inputs: tokens"):
        read(halves(examples), task="regression")
    split = read(halves(examples), task="regression", inputs="tokens", vocabulary=256).split("test")
    assert np.array_equal(split.train_x, IDS[:24]) and split.vocabulary == 256
    assert np.allclose(split.decode(split.held_y)[:, 0], examples.tensors[1][24:])


def test_labels_can_be_corrupted():
    split = read(halves(stored(datasets.MNIST, None)), corrupt=0.5).split("test")
    assert np.count_nonzero(split.train_y != Y[:24]) == 12


GOOD = halves(stored(datasets.MNIST, None))


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (halves(stored(datasets.MNIST, transforms.RandomHorizontalFlip(0.1))), "frozen.*`augment`"),
        (GOOD | {"val": GOOD["test"]}, "validation and test parts overlap"),
        (GOOD | {"test": halves(stored(datasets.MNIST, transforms.ToTensor()))["test"]}, "not on the scale"),
        (tuple(GOOD.values()), "returned tuple"),
        (GOOD | {"dev": GOOD["test"]}, "returned the parts 'train', 'test', 'dev'"),
        ({"train": GOOD["train"]}, "returned the parts 'train'"),
        (GOOD | {"test": DataLoader(GOOD["test"])}, "DataLoader"),
        (GOOD | {"test": iter(GOOD["test"])}, "with a length"),
        (GOOD | {"test": (X, Y)}, "TensorDataset"),
        (GOOD | {"test": []}, "empty"),
        (GOOD | {"test": [{"image": X[0]}]}, "dict, not a pair"),
        (GOOD | {"test": [(X[0], None)]}, "holds NoneType"),
        (GOOD | {"test": [(X[0], 0), (X[1, :, 1:], 1)]}, r"example 1 .*\(3, 7, 10\).*Resize"),
    ],
)
def test_mistakes_are_named(parts, cause):
    with pytest.raises(InputError, match=f"mine.py:load: .*{cause}"):
        read(parts)
