"""Bringing a user's arrays to the form of `Split`. Every choice follows from the training part alone."""

import numpy as np

from trimsgd.data.parts import Parts, check_size
from trimsgd.errors import InputError

MOST_CHANNELS = 4
BRIGHT = 32
"""Images within 0..255 that exceed this are pixels, even if resizing has left fractions in them."""
FLAT_PIXELS = 64
"""The length from which a vector may be a flattened image, whatever type it is stored in."""


def labels(given: Parts) -> Parts:
    """One integer or string per example."""
    widths = {y.shape[1] for y in given.values() if y.ndim == 2 and y.shape[1] > 1}
    if len(widths) > 1:
        raise InputError(f"the parts' one-hot labels differ in width: {sorted(widths)}.")
    return {part: _labels(f"the {part} labels", y) for part, y in given.items()}


def inputs(given: Parts) -> tuple[Parts, list[str]]:
    """[N, C, H, W] or [N, F], as uint8 pixels or float32, and notes on how they were read."""
    train = given["train"]
    for part, x in given.items():
        if x.dtype.kind not in "buif":
            raise InputError(f"the {part} inputs are of type {x.dtype}, not real numbers.")
        if x.shape[1:] != train.shape[1:]:
            raise InputError(f"a {part} input has shape {x.shape[1:]}, but a training one {train.shape[1:]}.")
        _check_finite(f"the {part} inputs", x)
    shaped = {part: _channels_first(x) for part, x in given.items()}
    spans = {part: (float(x.min()), float(x.max())) for part, x in shaped.items()}
    pixels = _are_pixels(shaped["train"], *spans["train"])
    as_bytes = pixels and _whole(train)
    for part, x in shaped.items():
        peak, train_peak = (max(map(abs, spans[name])) for name in (part, "train"))
        if max(peak, train_peak) > float(np.finfo(np.float32).max):
            raise InputError(f"the inputs reach {max(peak, train_peak):g}, which is infinity in float32.")
        unscaled = train_peak <= BRIGHT and peak > 50 * train_peak and _are_pixels(x, *spans[part])
        if unscaled or (pixels and 0 < peak <= 1) or (as_bytes and not _fits_bytes(x)):
            raise InputError(
                f"the {part} inputs ({_describe(x)}) are not on the scale of the training inputs "
                f"({_describe(train)}). Scale all parts alike, for example to floats from 0 to 1."
            )
    if not as_bytes:
        check_size(4 * sum(x.size for x in shaped.values()))
    ready = {
        part: np.ascontiguousarray(x, np.uint8 if as_bytes else np.float32) for part, x in shaped.items()
    }
    if pixels and not as_bytes:
        ready = {part: np.divide(x, 255, out=x) for part, x in ready.items()}
    treatment = "are pixels, to be divided by 255" if pixels else "are taken as they are"
    return ready, [f"Inputs of shape {ready['train'].shape[1:]} ({_describe(train)}) {treatment}."]


def _labels(what: str, y: np.ndarray) -> np.ndarray:
    if y.size == len(y):
        y = y.reshape(-1)
    if y.dtype.kind in "SU" and y.ndim == 1:
        text = np.strings.strip(np.strings.decode(y, errors="backslashreplace") if y.dtype.kind == "S" else y)
        if (absent := np.isin(text, ["", "nan", "<NA>"])).any():
            raise InputError(
                f"{what} have missing values (empty or NaN), first in example {absent.argmax()}."
            )
        return text
    if y.dtype.kind not in "buif" or y.ndim > 2:
        raise InputError(f"{what} are {y.dtype} of shape {y.shape}, not one class for each example.")
    _check_finite(what, y)
    if not _whole(y) or (y.dtype.kind == "f" and float(np.abs(y).max()) > 2**53):
        raise InputError(f"{what} are continuous targets. Only classification is supported.")
    if y.ndim == 1:
        return y.astype(np.int64)
    if (odd := (np.count_nonzero(y, axis=1) != 1) | (y.max(axis=1) != 1)).any():
        raise InputError(
            f"{what} have {y.shape[1]} columns, but example {odd.argmax()} is not one-hot. "
            "Multi-label targets are not supported: each example needs exactly one class."
        )
    return y.argmax(axis=1)


def _check_finite(what: str, array: np.ndarray) -> None:
    if array.dtype.kind == "f" and (bad := ~np.isfinite(array).all(axis=tuple(range(1, array.ndim)))).any():
        first = bad.argmax()
        kind = "NaN" if np.isnan(array[first]).any() else "infinity"
        raise InputError(f"{what} have {kind} in example {first}; {bad.sum():,} in all are not finite.")


def _channels_first(x: np.ndarray) -> np.ndarray:
    if x.ndim in (1, 3):
        return x[:, None]
    if x.ndim == 2:
        return x
    if x.ndim > 4:
        raise InputError(f"an input has shape {x.shape[1:]}, and so is neither a vector nor an image.")
    first, middle, last = x.shape[1:]
    if middle == last or first == last == 1:
        return x
    if first == middle or last <= MOST_CHANNELS < first:
        return np.moveaxis(x, 3, 1)
    if first <= MOST_CHANNELS < last:
        return x
    raise InputError(
        f"in inputs of shape {x.shape[1:]}, the channels could be first or last. Pad the images to a square, "
        "or flatten them."
    )


def _are_pixels(x: np.ndarray, low: float, high: float) -> bool:
    if low < 0 or not BRIGHT < high <= 255:
        return False
    if x.ndim == 4:
        return True
    return high > 127 and (x.dtype == np.uint8 or x.shape[1] >= FLAT_PIXELS) and _whole(x)


def _whole(array: np.ndarray) -> bool:
    if array.dtype.kind != "f":
        return True
    return all(np.array_equal(rows, np.rint(rows)) for rows in np.array_split(array, 1 + array.size // 2**20))


def _fits_bytes(x: np.ndarray) -> bool:
    return float(x.min()) >= 0 and float(x.max()) <= 255 and _whole(x)


def _describe(x: np.ndarray) -> str:
    return f"{'whole numbers' if _whole(x) else 'values'} from {float(x.min()):g} to {float(x.max()):g}"
