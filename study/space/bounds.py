"""How far a numeric setting may go beyond the values that a space lists."""

import math

from study.space.domains import Domain, Range
from study.space.schema import Cell, Space
from trimsgd.settings import RULES, SETTINGS, Number


def ends(domain: Domain) -> tuple[float, float] | None:
    """The lowest and the highest number of a domain; None if it has anything but numbers."""
    if isinstance(domain, Range):
        return domain.low, domain.high
    numbers = [one for one in domain if isinstance(one, int | float) and not isinstance(one, bool)]
    return (min(numbers), max(numbers)) if len(numbers) == len(domain) else None


def bounds(space: Space, cell: Cell, name: str) -> Number | None:
    """The bounds of one of a cell's settings; None if it is no number.

    Those of a user's own setting are a guess: it keeps its sign, and stays below 1 if all its values do.
    """
    domain = space.domains(cell)[name]
    if (listed := ends(domain)) is None:
        return None
    rule = space.optimizers[cell.optimizer].rule
    declared = {**SETTINGS, **(RULES[rule].options if rule in RULES else {})}.get(name)
    if isinstance(declared, Number):
        return declared
    low, high = listed
    integer = domain.integer if isinstance(domain, Range) else all(isinstance(one, int) for one in domain)
    return Number(None, low=0 if low >= 0 else -math.inf, high=1 if high < 1 else math.inf, integer=integer)
