"""What is known of each built-in data set without its files."""

from dataclasses import dataclass
from typing import Literal

from trimsgd.errors import InputError
from trimsgd.spelling import find, suggest

HeldOut = Literal["validation", "test"]

VALIDATION_STRIDE = 6
"""One training example in this many is held out for validation."""

TEST_STRIDE = 5
"""Where a data set has no test part, one example in this many becomes it."""

MAX_FILE_BYTES = 256 * 2**20
"""The most that a built-in set's file may hold once decompressed. The largest has 98 MB."""


@dataclass(frozen=True)
class IdxFiles:
    """Four IDX files: training images and labels, then test images and labels.

    `folder` is torchvision's class and folder name. `md5` is of each file's decompressed content, if known.
    """

    folder: str
    prefixes: tuple[str, str] = ("train", "t10k")
    md5: tuple[str, ...] = ()
    first_label: int = 0
    transposed: bool = False

    @property
    def names(self) -> list[str]:
        return [f"{part}-{kind}-ubyte" for part in self.prefixes for kind in ("images-idx3", "labels-idx1")]

    @property
    def place(self) -> str:
        return f"{self.folder}/raw"


@dataclass(frozen=True)
class CifarFiles:
    """CIFAR-10's binary version: five training batches, then the test batch."""

    place: str = "cifar-10-batches-bin"

    @property
    def names(self) -> list[str]:
        return [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]


Files = IdxFiles | CifarFiles


@dataclass(frozen=True)
class Info:
    """The published numbers of examples and classes, and an example's shape. A bundled set has no `files`."""

    train: int
    test: int
    classes: int
    files: Files | None = None
    shape: tuple[int, int, int] = (1, 28, 28)


_MNIST_MD5 = (
    "6bbc9ace898e44ae57da46a324031adb",
    "a25bea736e30d166cdddb491f175f624",
    "2646ac647ad5339dbf082846283269ea",
    "27ae3e4e09519cfbb04c329615203637",
)
_FASHION_MD5 = (
    "f4a8712d7a061bf5bd6d2ca38dc4d50a",
    "9018921c3c673c538a1fc5bad174d6f9",
    "8181f5470baa50b63fa0f6fddb340f0a",
    "15d484375f8d13e6eb1aabb0c3f46965",
)
_LETTERS = IdxFiles("EMNIST", ("emnist-letters-train", "emnist-letters-test"), first_label=1, transposed=True)

CATALOG = {
    "digits": Info(1438, 359, 10),
    "mnist": Info(60_000, 10_000, 10, IdxFiles("MNIST", md5=_MNIST_MD5)),
    "fashion-mnist": Info(60_000, 10_000, 10, IdxFiles("FashionMNIST", md5=_FASHION_MD5)),
    "emnist-letters": Info(124_800, 20_800, 26, _LETTERS),
    "kmnist": Info(60_000, 10_000, 10, IdxFiles("KMNIST")),
    "cifar10": Info(50_000, 10_000, 10, CifarFiles(), (3, 32, 32)),
}
NAMES = tuple(CATALOG)


def canonical(name: str) -> str:
    """The data set's name in its one spelling: `FashionMNIST` gives `fashion-mnist`."""
    known = find(name, NAMES)
    if known is None:
        raise InputError(f"There is no data set {name!r}. {suggest(name, NAMES)}")
    return known


def info(name: str) -> Info:
    """The sizes of a built-in data set."""
    return CATALOG[canonical(name)]


def held_size(name: str, held_out: HeldOut) -> int:
    """How many examples a split of a built-in data set holds out."""
    return info(name).test if held_out == "test" else info(name).train // VALIDATION_STRIDE


def train_size(name: str, held_out: HeldOut) -> int:
    """How many examples a split of a built-in data set trains on."""
    return info(name).train - (0 if held_out == "test" else held_size(name, held_out))
