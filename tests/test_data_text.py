"""A text file, as windows of bytes."""

import os

import numpy as np
import pytest

from own_data import load, sums
from trimsgd.data import text
from trimsgd.errors import InputError

TEXT = np.random.default_rng(0).bytes(20_000)


@pytest.fixture
def plays(tmp_path):
    def save_and_load(content, **settings):
        (tmp_path / "plays.txt").write_bytes(content)
        return load(tmp_path / "plays.txt", **settings)

    return save_and_load


def joined(windows):
    return windows.astype(np.uint8).tobytes()


def test_parts_are_contiguous_and_share_no_byte(plays):
    own = plays(TEXT, context=100)
    split, final = own.split("validation"), own.split("test")
    assert (split.task, split.classes, split.vocabulary) == ("next-token", 256, 256)
    assert split.train_x.shape == (159, 100) and split.train_x.dtype == split.held_y.dtype == np.int64
    assert (joined(split.train_x), joined(split.train_y)) == (TEXT[:15_900], TEXT[1:15_901])
    assert (joined(split.held_x), joined(split.held_y)) == (TEXT[16_000:17_900], TEXT[16_001:17_901])
    assert (joined(final.held_x), joined(final.held_y)) == (TEXT[18_000:19_900], TEXT[18_001:19_901])
    assert joined(final.train_y) == joined(split.train_y) + joined(split.held_y)


def test_the_test_part_does_not_reach_validation(plays):
    before, after = sums(plays(TEXT)), sums(plays(TEXT[:18_000] + TEXT[:17_999:-1]))
    assert before[0] == after[0] and before[1] != after[1]


def test_a_copied_text_is_refused_and_a_refrain_is_a_caution(plays):
    assert not plays(TEXT).cautions
    with pytest.raises(InputError, match="parts overlap"):
        plays(TEXT + b"\n" + TEXT)
    assert "also occur earlier" in plays(b"To be, or not to be. " * 999).cautions[0]


def test_limits(plays, tmp_path):
    with pytest.raises(InputError, match=r"649 bytes.*at least 650"):
        plays(TEXT[:649])
    assert len(plays(TEXT[:650]).test_y) == 1
    os.truncate(tmp_path / "plays.txt", 2 * text.MAX_BYTES)
    with pytest.raises(InputError, match="limit is 64 MiB"):
        load(tmp_path / "plays.txt")
