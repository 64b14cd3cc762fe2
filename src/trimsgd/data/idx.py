"""Finding, reading and checking a data set's IDX files, gzipped or not."""

import gzip
import hashlib
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from trimsgd.data.catalog import CATALOG, MAX_FILE_BYTES, IdxFiles, Info
from trimsgd.data.splits import Dataset
from trimsgd.errors import InputError


def locate(folder: Path, file: str) -> Path | None:
    """The file in `folder`, also under the name with a dot that unpacking the original MNIST gives."""
    spellings = (file, file.replace("-idx", ".idx"))
    paths = (folder / f"{spelling}{suffix}" for spelling in spellings for suffix in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)


def read_set(name: str, known: Info, files: IdxFiles, paths: list[Path]) -> list[np.ndarray]:
    """The arrays of the four files as stored, once they have proved to be the data set `name`."""
    arrays = []
    for index, path in enumerate(paths):
        array = _read(path, () if index % 2 else known.shape[1:])
        _check_content(name, path, array, files.md5[index] if files.md5 else None)
        arrays.append(array)
    expected = np.arange(known.classes) + files.first_label
    for index in (1, 3):
        images, labels = arrays[index - 1], arrays[index]
        if len(images) != len(labels):
            raise InputError(
                f"{paths[index - 1]} has {len(images):,} images, "
                f"but {paths[index]} has {len(labels):,} labels."
            )
        if not np.isin(labels, expected).all():
            raise InputError(
                f"{paths[index]} has labels from {labels.min()} to {labels.max()}, "
                f"but those of {name} run from {expected[0]} to {expected[-1]}."
            )
    return arrays


def dataset(known: Info, files: IdxFiles, arrays: list[np.ndarray]) -> Dataset:
    """The data set that `read_set`'s arrays hold."""
    train_x, test_x = (
        (stored.swapaxes(1, 2).copy() if files.transposed else stored).reshape(-1, *known.shape)
        for stored in arrays[::2]
    )
    train_y, test_y = (stored.astype(np.int64) - files.first_label for stored in arrays[1::2])
    return Dataset(train_x, train_y, test_x, test_y, known.classes)


def encode(array: np.ndarray) -> bytes:
    """The IDX file of an array of bytes."""
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def _read(path: Path, example: tuple[int, ...]) -> np.ndarray:
    try:
        with path.open("rb") as raw:
            # Browsers often decompress a download and keep its name, so the content decides.
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            shape = _shape(path, file.read(8 + 4 * len(example)), example)
            array = np.empty(shape, np.uint8)
            size = file.readinto(array.data.cast("B"))
            if size < array.size:
                raise InputError(f"{path} is cut off: it has {size:,} of {array.size:,} bytes of data.")
            if file.read(1):
                raise InputError(f"{path} is damaged: it is longer than its header says.")
    except EOFError:
        raise InputError(f"{path} is cut off: its gzip stream ends early.") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return array


def _shape(path: Path, header: bytes, example: tuple[int, ...]) -> tuple[int, ...]:
    rank = len(example) + 1
    if not bytes([0, 0, 8, rank]).startswith(header[:4]):
        kind = "images" if example else "labels"
        raise InputError(f"{path} is not an IDX file of {kind}: it starts with {header!r}.")
    if len(header) < 4 + 4 * rank:
        raise InputError(f"{path} is cut off: it has only {len(header)} bytes.")
    shape = struct.unpack(f">{rank}I", header[4:])
    if shape[1:] != example:
        raise InputError(f"{path} holds images of shape {shape[1:]}, not {example}.")
    if not 0 < math.prod(shape) <= MAX_FILE_BYTES:
        raise InputError(
            f"{path} declares {shape[0]:,} examples: none, or more than {MAX_FILE_BYTES >> 20} MB."
        )
    return shape


def _check_content(name: str, path: Path, array: np.ndarray, expected: str | None) -> None:
    found = hashlib.md5(encode(array), usedforsecurity=False).hexdigest()
    if found == expected:
        return
    for other, known in CATALOG.items():
        if isinstance(known.files, IdxFiles) and found in known.files.md5:
            file = known.files.names[known.files.md5.index(found)]
            raise InputError(f"{path} is the wrong file for {name}: it is {file} of {other}.")
    if expected:
        raise InputError(
            f"{path} is damaged or is not from {name}: the checksum (MD5) of its decompressed content "
            f"is {found}, not {expected}."
        )
