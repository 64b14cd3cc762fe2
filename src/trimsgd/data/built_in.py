"""The built-in sets in the data folder, laid out as torchvision does: loading and installing them."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from trimsgd.data import cifar, idx
from trimsgd.data.catalog import CifarFiles, Files, IdxFiles, canonical, info
from trimsgd.data.digits import digits_file, load_digits
from trimsgd.data.download import download
from trimsgd.data.splits import Dataset
from trimsgd.errors import InputError


def load_built_in(name: str, data_dir: Path) -> Dataset:
    """Read and verify a built-in set. It is downloaded first if any of its files is missing."""
    name, known = canonical(name), info(name)
    files = known.files
    if files is None:
        return load_digits()
    folder = _folder(data_dir, files)
    if _missing(folder, files):
        install(name, data_dir)
    try:
        arrays = _read(name, files, folder)
    except InputError as error:
        raise InputError(f"{error} To replace it, run `python -m study data {name} [--from DIR]`.") from None
    return idx.dataset(known, files, arrays) if isinstance(files, IdxFiles) else cifar.dataset(known, arrays)


def install(name: str, data_dir: Path, source: Path | None = None) -> Path:
    """Put a data set's files in place, from the folder `source` or else by download, and return their folder.

    All files are verified before any is written, and a sound installed set is never replaced.
    """
    name, files = canonical(name), info(name).files
    if files is None:
        if source is not None:
            raise InputError(f"{name} comes with scikit-learn and takes no files: leave out --from.")
        return digits_file().parent
    folder = _folder(data_dir, files)
    arrays = None if source is None else _read(name, files, _within(Path(source).expanduser(), files))
    try:
        installed = _read(name, files, folder)
    except InputError as damage:
        try:
            _write(name, files, folder, arrays)
        except InputError as error:
            raise InputError(str(error) if _missing(folder, files) else f"{damage}\n{error}") from None
        return folder
    if arrays is not None and not all(map(np.array_equal, arrays, installed)):
        raise InputError(f"{folder} already holds another sound copy of {name}. Move it away to replace it.")
    return folder


def _folder(data_dir: Path, files: Files) -> Path:
    return Path(data_dir).expanduser() / files.place


def _missing(folder: Path, files: Files) -> list[str]:
    try:
        return [file for file in files.names if _locate(folder, files, file) is None]
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from None


def _locate(folder: Path, files: Files, file: str) -> Path | None:
    if isinstance(files, IdxFiles):
        return idx.locate(folder, file)
    return folder / file if (folder / file).is_file() else None


def _within(source: Path, files: Files) -> Path:
    """`source`, or the folder below it where torchvision or the set's archive keeps the files."""
    folders = (source, source / "raw", _folder(source, files), source / "gzip")
    folder = min(folders, key=lambda folder: len(_missing(folder, files)))
    if isinstance(files, CifarFiles) and _missing(folder, files) and (pickled := cifar.pickled_copy(source)):
        raise InputError(pickled)
    if not folder.is_dir():
        raise InputError(f"{source} is not a folder. Give the folder that holds {', '.join(files.names)}.")
    return folder


def _read(name: str, files: Files, folder: Path) -> list[np.ndarray]:
    if missing := _missing(folder, files):
        form = "gzipped or not" if isinstance(files, IdxFiles) else "unpacked"
        raise InputError(f"{folder} lacks these files of {name}, {form}: {', '.join(missing)}.")
    paths = [path for file in files.names if (path := _locate(folder, files, file))]
    if isinstance(files, IdxFiles):
        return idx.read_set(name, info(name), files, paths)
    return cifar.read_set(info(name), paths)


def _write(name: str, files: Files, folder: Path, arrays: list[np.ndarray] | None) -> None:
    """Write `arrays`, or else a fresh download, so that each file appears whole or not at all."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="partial-", dir=folder) as temporary:
            scratch = Path(temporary)
            if arrays is None:
                arrays = download(name, files, scratch, folder, verify=lambda: _read(name, files, scratch))
            for file, array in zip(files.names, arrays, strict=True):
                with (scratch / file).open("wb") as output:
                    output.write(idx.encode(array) if isinstance(files, IdxFiles) else array.tobytes())
                    output.flush()
                    os.fsync(output.fileno())
            for file in files.names:
                (scratch / file).replace(folder / file)
    except OSError as error:
        raise InputError(f"Cannot write {name} to {folder}: {error.strerror}.") from None
