"""Bringing columns of numbers to mean 0 and standard deviation 1, and back."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Standardiser:
    """Each column's mean and standard deviation. That of a constant column counts as 1."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def fit(cls, columns: np.ndarray) -> "Standardiser":
        """From [N, K] finite numbers."""
        varies = columns.max(axis=0) > columns.min(axis=0)  # rounding leaves a constant some deviation
        deviation = np.where(varies, columns.std(axis=0, dtype=np.float64), 1.0)
        return cls(columns.mean(axis=0, dtype=np.float64), deviation)

    def apply(self, columns: np.ndarray) -> np.ndarray:
        return ((columns - self.mean) / self.deviation).astype(np.float32)

    def restore(self, columns: np.ndarray) -> np.ndarray:
        return columns * self.deviation + self.mean
