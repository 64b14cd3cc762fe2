"""The values that a setting may take."""

from pydantic import BaseModel, ConfigDict

from trimsgd.settings import Value


class Frozen(BaseModel):
    """A part of a space."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Range(Frozen):
    """An interval for a sampler to draw from."""

    low: float
    high: float
    log: bool = False
    integer: bool = False


Domain = tuple[Value, ...] | Range
"""The values that a setting may take: distinct choices in the order written (one, if fixed), or a range."""


def extremes_or_choices(domain: Domain) -> tuple[Value, ...]:
    """All of the choices, or the two ends of a range."""
    if not isinstance(domain, Range):
        return domain
    return (int(domain.low), int(domain.high)) if domain.integer else (domain.low, domain.high)
