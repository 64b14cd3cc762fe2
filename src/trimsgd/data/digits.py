"""The 8×8 digits that scikit-learn bundles (Alpaydin and Kaynak, UCI), in the form of MNIST."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from trimsgd.data.catalog import TEST_STRIDE
from trimsgd.data.splits import Dataset, hold_out
from trimsgd.errors import InputError


def digits_file() -> Path:
    """Where scikit-learn keeps the table. Reading it directly spares every worker a second of imports."""
    package = find_spec("sklearn")
    if package is None or package.origin is None:
        raise InputError("The data set `digits` comes with scikit-learn: run `pip install scikit-learn`.")
    return Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"


def load_digits() -> Dataset:
    """The digits at 28×28, a fixed fifth of each class being the test set."""
    table = np.loadtxt(digits_file(), delimiter=",", dtype=np.int64)
    images = _enlarge(table[:, :-1].reshape(-1, 1, 8, 8))
    return Dataset(*hold_out(images, table[:, -1], TEST_STRIDE), classes=10)


def _enlarge(images: np.ndarray) -> np.ndarray:
    """Bilinear 8×8 to 28×28, and ink 0..16 to 0..255, in integers so that no machine rounds differently."""
    centres = np.clip(4 * np.arange(28) - 5, 0, 7 * 14)  # of the new pixels, in 14ths of an old one
    weights = np.maximum(14 - np.abs(centres[:, None] - 14 * np.arange(8)), 0)
    full = 16 * 14 * 14
    return ((weights @ images @ weights.T * 255 + full // 2) // full).astype(np.uint8)
