"""Small data that the tests of users' data share."""

from pathlib import Path

import numpy as np

from trimsgd import data

X = np.random.default_rng(0).integers(256, size=(30, 3, 8, 10), dtype=np.uint8)
Y = np.arange(30) % 3
DIGITS = data.load("digits", Path())


def load(path, **settings):
    return data.load(data.DataSpec(str(path), **settings), path.parent / "data")


def sums(dataset):
    return [dataset.split(held).checksum for held in ("validation", "test")]
