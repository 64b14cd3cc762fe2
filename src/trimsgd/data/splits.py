"""A data set in memory, and its two splits."""

import hashlib
from dataclasses import dataclass

import numpy as np

from trimsgd.data.catalog import VALIDATION_STRIDE, HeldOut


@dataclass(frozen=True, eq=False)
class Split:
    """What a run trains on and what it is scored on.

    Inputs are [N, C, H, W] images or [N, F] vectors: uint8 pixels that the trainer divides by 255, or float32
    taken as is. Labels are int64 from 0. `checksum` covers the four arrays and `classes`, and nothing else.
    """

    train_x: np.ndarray
    train_y: np.ndarray
    held_x: np.ndarray
    held_y: np.ndarray
    classes: int
    checksum: str


@dataclass(frozen=True, eq=False)
class Dataset:
    """A training set and a test set, in the form that `Split` describes.

    If the data came with a validation part, that is the last `own_validation` training examples. For a user's
    data, `class_names` has each label as it was given, and `notes` say how the data was interpreted.
    """

    train_x: np.ndarray
    train_y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    classes: int
    own_validation: int = 0
    class_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def split(self, held_out: HeldOut) -> Split:
        """Hold out the test set, or the validation part with the test set left out entirely."""
        if held_out == "test":
            arrays = (self.train_x, self.train_y, self.test_x, self.test_y)
        elif held_out == "validation" and (size := self.own_validation):
            arrays = (self.train_x[:-size], self.train_y[:-size], self.train_x[-size:], self.train_y[-size:])
        elif held_out == "validation":
            arrays = hold_out(self.train_x, self.train_y, VALIDATION_STRIDE)
        else:
            raise ValueError(f"held_out must be 'validation' or 'test', not {held_out!r}")
        digest = hashlib.sha256(str(self.classes).encode())
        for array in arrays:
            digest.update(f"{array.dtype.name}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
        return Split(*arrays, self.classes, digest.hexdigest()[:32])


def hold_out(
    x: np.ndarray, y: np.ndarray, stride: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Set aside every `stride`-th example, counting class by class: the rest, then those set aside.

    No random generator takes part, so the parts are the same under every NumPy version.
    """
    held = np.zeros(len(y), bool)
    held[np.argsort(y, kind="stable")[stride - 1 :: stride]] = True
    return x[~held], y[~held], x[held], y[held]
