"""Bringing a user's input arrays to the form of `Split`. The training part alone decides how."""

import math

import numpy as np

from trimsgd.data import scales
from trimsgd.data.description import DataSpec
from trimsgd.data.parts import Parts, are_whole, check_size, describe_values
from trimsgd.errors import InputError

MOST_CHANNELS = 4
BRIGHT = 32
"""Images within 0..255 that exceed this are pixels, even if resizing has left fractions in them."""
FLAT_PIXELS = 64
"""The length from which a vector may be a flattened image, whatever type it is stored in."""


def check_inputs(given: Parts) -> None:
    """Refuse anything but finite numbers of one shape."""
    train = given["train"]
    for part, x in given.items():
        if x.dtype.kind not in "buif":
            raise InputError(f"the {part} inputs are of type {x.dtype}, not real numbers.")
        if x.shape[1:] != train.shape[1:]:
            raise InputError(f"a {part} input has shape {x.shape[1:]}, but a training one {train.shape[1:]}.")
        check_finite(f"the {part} inputs", x)


def check_finite(what: str, array: np.ndarray) -> None:
    """Refuse NaN, and what is infinite in float32."""
    if array.dtype.kind != "f":
        return
    if (bad := ~np.isfinite(array).all(axis=tuple(range(1, array.ndim)))).any():
        first = bad.argmax()
        kind = "NaN" if np.isnan(array[first]).any() else "infinity"
        raise InputError(f"{what} have {kind} in example {first}; {bad.sum():,} in all are not finite.")
    if (peak := max(float(array.max()), -float(array.min()))) > float(np.finfo(np.float32).max):
        raise InputError(f"{what} reach {peak:g}, which is infinity in float32.")


def read_inputs(given: Parts, spec: DataSpec) -> tuple[Parts, str, list[str]]:
    """[N, C, H, W] or [N, F], as uint8 pixels or float32, a note on how they were read, and cautions."""
    shaped = {part: _channels_first(x, from_torch=spec.form == "function") for part, x in given.items()}
    train = shaped["train"]
    pixels = _divides_by_255(train, spec)
    as_bytes = pixels and are_whole(train)
    for part, x in shaped.items():
        if as_bytes and not _fits_bytes(x):
            mismatch = scales.describe_mismatch(part, "inputs", x, train)
            raise InputError(f"{mismatch} Scale all parts alike, for example to floats from 0 to 1.")
    cautions = scales.compare(shaped, "inputs", spec.shifted)
    treatment = "are pixels, to be divided by 255" if pixels else "are taken as they are"
    note = f"Inputs of shape {train.shape[1:]} ({describe_values(train)}) {treatment}."
    if train.ndim == 2 and train.dtype.kind in "iu" and train.min() >= 0 and not (pixels or spec.inputs):
        note += " If they are token ids, set `inputs: tokens`."
    if not as_bytes:
        check_size(4 * sum(x.size for x in shaped.values()))
    ready = {
        part: np.ascontiguousarray(x, np.uint8 if as_bytes else np.float32) for part, x in shaped.items()
    }
    if pixels and not as_bytes:
        ready = {part: np.divide(x, 255, out=x) for part, x in ready.items()}
    return ready, note, cautions


def _divides_by_255(train: np.ndarray, spec: DataSpec) -> bool:
    low, high = float(train.min()), float(train.max())
    if spec.inputs == "pixels" and (low < 0 or high > 255):
        raise InputError(
            f"pixels lie from 0 to 255, but its inputs are {describe_values(train)}. "
            "Scale them, or set `inputs: numbers`."
        )
    if spec.inputs:
        return spec.inputs == "pixels" and high > 1
    if spec.form == "function" and train.dtype.kind in "bf":  # a transform has already scaled them
        return False
    in_range = low >= 0 and BRIGHT < high <= 255
    if train.ndim == 4:
        return in_range
    bright = in_range and high > 127 and are_whole(train)
    could_be_pixels = bright and (train.dtype == np.uint8 or train.shape[1] >= FLAT_PIXELS)
    if could_be_pixels and _are_flattened_images(train):
        return True
    if could_be_pixels or (spec.form == "function" and low >= 0):
        raise InputError(
            f"its inputs are vectors of {describe_values(train)}, which leaves open what they are. "
            "Set `inputs: tokens` for ids, `inputs: pixels` to divide them by 255, or `inputs: numbers`."
        )
    return False


def _are_flattened_images(x: np.ndarray) -> bool:
    """In a square picture, unlike a sequence, the value one row on is closer than that half a row on."""
    sample = x[:: max(1, x.size // 2**20)].astype(np.float32)

    def difference(distance: int) -> float:
        return float(np.abs(sample[:, distance:] - sample[:, :-distance]).mean())

    for channels, stride in ((1, 1), (3, 1), (3, 3)):  # grey, colour planes, and colours side by side
        side = math.isqrt(x.shape[1] // channels)
        square = side >= 8 and channels * side**2 == x.shape[1]
        if square and difference(stride * side) < 0.75 * difference(stride * (side // 2)):
            return True
    return False


def _channels_first(x: np.ndarray, from_torch: bool) -> np.ndarray:
    if x.ndim in (1, 3):
        return x[:, None]
    if x.ndim == 2:
        return x
    if x.ndim > 4:
        raise InputError(f"an input has shape {x.shape[1:]}, and so is neither a vector nor an image.")
    first, middle, last = x.shape[1:]
    if middle == last or first == last == 1:
        return x
    if last <= MOST_CHANNELS < first or (first == middle and not from_torch):
        return np.moveaxis(x, 3, 1)
    if first <= MOST_CHANNELS < last or from_torch:
        return x
    raise InputError(
        f"in inputs of shape {x.shape[1:]}, the channels could be first or last. Pad the images to a square, "
        "or flatten them."
    )


def _fits_bytes(x: np.ndarray) -> bool:
    return float(x.min()) >= 0 and float(x.max()) <= 255 and are_whole(x)
