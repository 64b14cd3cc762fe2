"""Reading a user's .npz file, under Keras's keys or MedMNIST's. Nothing is unpickled."""

import math
import zlib
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from trimsgd.data.arrays import from_arrays
from trimsgd.data.description import DataSpec
from trimsgd.data.parts import PART_NAMES, check_size, listing
from trimsgd.data.splits import Dataset
from trimsgd.errors import InputError

_ROLES = {
    key: (side, part)
    for word, part in PART_NAMES.items()
    for side, kind in (("x", "images"), ("y", "labels"))
    for key in (f"{side}_{word}", f"{word}_{kind}")
}
_DAMAGE = (BadZipFile, EOFError, zlib.error, ValueError, RuntimeError, TokenError)


def load_npz(path: Path, spec: DataSpec) -> Dataset:
    """The data set in the file."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise InputError(
                "this is neither an .npz file, as `numpy.savez` writes, nor a folder of images. "
                "For a table, set `target`, and for a text, `context`."
            )
        try:
            with ZipFile(file) as archive:
                members = _members(archive)
                check_size(sum(_declared_size(archive, member) for member in members.values()))
                stored = {role: _read(archive, member) for role, member in members.items()}
        except _DAMAGE as error:
            raise InputError(f"the archive is cut off or damaged ({error}).") from None
    x, y = ({part: array for (side, part), array in stored.items() if side == wanted} for wanted in "xy")
    return from_arrays(x, y, spec)


def _members(archive: ZipFile) -> dict[tuple[str, str], str]:
    """The archive's member for each side (x or y) of each part."""
    members: dict[tuple[str, str], str] = {}
    for member in archive.namelist():
        role = _ROLES.get(member.lower().removesuffix(".npy"))
        if role and members.setdefault(role, member) != member:
            raise InputError(f"it has both {members[role]} and {member}. Keep one.")
    parts = dict.fromkeys(["train", "test", *(part for _, part in members)])
    if missing := [f"{side}_{part}" for part in parts for side in "xy" if (side, part) not in members]:
        keys = listing(member.removesuffix(".npy") for member in archive.namelist())
        raise InputError(
            f"it lacks {', '.join(missing)}. It has {keys or 'no arrays'}. The keys must be x_train, "
            "y_train, x_test, y_test, or train_images, train_labels, test_images, test_labels; "
            "x_val, y_val or val_images, val_labels are optional."
        )
    return members


def _declared_size(archive: ZipFile, member: str) -> int:
    with archive.open(member) as file:
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = npy.read_array_header_1_0(file) if old else npy.read_array_header_2_0(file)
    key = member.removesuffix(".npy")
    if dtype.hasobject:
        raise InputError(
            f"{key} is an object array. Those are pickled, and data files are never unpickled. Save labels "
            "with `.astype(str)`, and inputs, all of one shape, with `.astype('float32')`."
        )
    if not shape:
        raise InputError(f"{key} is a single value, not an array of examples.")
    return abs(math.prod(shape)) * max(dtype.itemsize, 1)


def _read(archive: ZipFile, member: str) -> np.ndarray:
    with archive.open(member) as file:
        array = npy.read_array(file, allow_pickle=False)
        if file.read(1):  # the CRC is checked only at the end
            raise BadZipFile(f"{member} is longer than its header says")
    return array
