"""False claims and power, in a few simulated studies. `python tests/simulation.py` measures them closely."""

import math

import pytest

from simulation import Design, claims, power


@pytest.mark.parametrize(
    ("design", "studies"),
    [
        (Design(erratic=(1, 1, 1, 1, 5, 5), skewed=True, searched=False), 300),
        (Design(erratic=(1, 5), skewed=True, searched=False, seeds=5), 300),
        (Design("random", race=True), 60),
        (Design(erratic=(1, 3), select_on="test"), 60),
    ],
)
def test_equal_optimizers_are_rarely_told_apart(design, studies):
    assert claims(design, studies) <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / studies)


def test_a_gap_of_a_tenth_is_found():
    assert power(Design(), 20) > 0.9
