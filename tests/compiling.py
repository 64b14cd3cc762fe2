"""Compiling that takes too long for the ordinary tests. It runs only when named.

python -m pytest tests/compiling.py
"""

import pytest

from small import DEVICES
from test_training import assert_compiles_alike


@pytest.mark.parametrize("device", DEVICES)
def test_compiling_lenet_changes_nothing_but_rounding(device, recwarn):
    assert_compiles_alike("lenet", "adam", device, recwarn)
