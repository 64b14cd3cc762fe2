"""A random estimate with its standard error."""

import math
from typing import NamedTuple

from torch import Tensor


class Estimate(NamedTuple):
    value: float
    error: float

    @classmethod
    def mean_of(cls, samples: Tensor) -> "Estimate":
        """The mean of independent samples. One sample says nothing of the error, which is then NaN."""
        samples = samples.cpu().double()
        error = float(samples.std()) / math.sqrt(len(samples)) if len(samples) > 1 else math.nan
        return cls(float(samples.mean()), error)

    def times(self, other: "Estimate") -> "Estimate":
        """The product with an independent estimate, its error to first order."""
        error = math.hypot(self.value * other.error, other.value * self.error)
        return Estimate(self.value * other.value, error)

    def scaled(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.error * abs(factor))

    def named(self, name: str) -> dict[str, float]:
        """The two columns `name` and `name_error`."""
        return {name: self.value, f"{name}_error": self.error}
