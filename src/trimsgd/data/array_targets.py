"""A user's target arrays, as one label or one row of quantities for each example."""

import numpy as np

from trimsgd.data.array_inputs import check_finite
from trimsgd.data.parts import Parts, are_whole, check_size, check_varied
from trimsgd.errors import InputError


def read_labels(given: Parts) -> Parts:
    """One integer or string per example."""
    widths = {y.shape[1] for y in given.values() if y.ndim == 2 and y.shape[1] > 1}
    if len(widths) > 1:
        raise InputError(f"the parts' one-hot labels differ in width: {sorted(widths)}.")
    return {part: _labels(f"the {part} labels", y) for part, y in given.items()}


def read_quantities(given: Parts) -> Parts:
    """[N, K] float64, in the user's units."""
    check_size(8 * sum(y.size for y in given.values()))
    quantities = {}
    for part, y in given.items():
        if y.dtype.kind not in "buif" or y.ndim > 2:
            raise InputError(
                f"the {part} targets are {y.dtype} of shape {y.shape}, not numbers in [N] or [N, K]."
            )
        check_finite(f"the {part} targets", y)
        quantities[part] = y.reshape(len(y), -1).astype(np.float64)
    if len(widths := {y.shape[1] for y in quantities.values()}) > 1:
        raise InputError(f"the parts' targets differ in width: {sorted(widths)}.")
    check_varied(quantities["train"])
    return quantities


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
    check_finite(what, y)
    if not are_whole(y) or (y.dtype.kind == "f" and float(np.abs(y).max()) > 2**53):
        raise InputError(f"{what} are continuous targets. To predict them, set `task: regression`.")
    if y.ndim == 1:
        return y.astype(np.int64)
    if (odd := (np.count_nonzero(y, axis=1) != 1) | (y.max(axis=1) != 1)).any():
        raise InputError(
            f"{what} have {y.shape[1]} columns, but example {odd.argmax()} is not one-hot. "
            "Multi-label targets are not supported: each example needs exactly one class. "
            "For other targets, set `task` to regression or next-token."
        )
    return y.argmax(axis=1)
