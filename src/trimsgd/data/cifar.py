"""CIFAR-10's binary version: records of a label byte and then the red, green and blue planes."""

import math
from pathlib import Path

import numpy as np

from trimsgd.data.catalog import MAX_FILE_BYTES, Info
from trimsgd.data.splits import Dataset
from trimsgd.errors import InputError

ARCHIVE = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
ARCHIVE_MD5 = "c32a1d4ab5d03f1284b67883e8d87530"


def read_set(known: Info, paths: list[Path]) -> list[np.ndarray]:
    """The records of each batch, a row each."""
    batches = [_read(path, known) for path in paths]
    longest = max(map(len, batches[:-1]))
    for path, batch in zip(paths[:-1], batches[:-1], strict=True):
        if len(batch) < longest:
            raise InputError(f"{path} is cut off: it has {len(batch):,} images, another batch {longest:,}.")
    return batches


def dataset(known: Info, batches: list[np.ndarray]) -> Dataset:
    """The data set that `read_set`'s batches hold."""
    parts = (batches[:-1], batches[-1:])
    train_x, test_x = (np.concatenate([b[:, 1:] for b in part]).reshape(-1, *known.shape) for part in parts)
    train_y, test_y = (np.concatenate([b[:, 0] for b in part]).astype(np.int64) for part in parts)
    return Dataset(train_x, train_y, test_x, test_y, known.classes)


def pickled_copy(place: Path) -> str | None:
    """Why torchvision's copy is of no use, if `place` is or holds one."""
    archive = "cifar-10-python.tar.gz"
    signs = (place / "data_batch_1", place / "cifar-10-batches-py" / "data_batch_1", place / archive)
    if place.name != archive and not any(sign.is_file() for sign in signs):
        return None
    return (
        f"{place} has CIFAR-10's Python version, which torchvision uses. That is pickled, and data files are "
        f"never unpickled, because a pickle can run code. Use the binary version: {ARCHIVE}"
    )


def _read(path: Path, known: Info) -> np.ndarray:
    record = 1 + math.prod(known.shape)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} has more than {MAX_FILE_BYTES >> 20} MB.")
        content = np.fromfile(path, np.uint8)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if (highest := content[::record].max(initial=0)) >= known.classes:
        raise InputError(f"{path} is not a batch of CIFAR-10's binary version: it has the label {highest}.")
    if not content.size or content.size % record:
        raise InputError(f"{path} is cut off: it has {content.size:,} bytes, and an image takes {record:,}.")
    return content.reshape(-1, record)
