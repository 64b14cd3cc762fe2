"""Σ, the covariance of the mini-batch gradient, kept as the sample that defines it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from trimsgd.curvature.estimate import Estimate
from trimsgd.curvature.hessian import Eigenpairs, Hessian


@dataclass(frozen=True)
class Covariance:
    """Σ is the mean of ddᵀ over the m rows d of `deviations` (..., m, D). Leading axes are separate runs."""

    deviations: Tensor

    @classmethod
    def of_pass(cls, gradients: Tensor) -> "Covariance":
        """From the batches of one pass over the data, whose mean is the full gradient."""
        return cls(gradients - gradients.mean(-2, keepdim=True))

    @classmethod
    def of_sample(cls, gradients: Tensor) -> "Covariance":
        """From independent batches, whose mean is itself an estimate: hence Bessel's correction."""
        count = gradients.shape[-2]
        return cls(cls.of_pass(gradients).deviations * (count / (count - 1)) ** 0.5)

    def diagonal(self) -> Tensor:
        return self.deviations.square().mean(-2)

    def eigenpairs(self, k: int) -> Eigenpairs:
        """The top `k` eigenpairs, at most min(m, D), from the smaller of the two Gram matrices."""
        rows = self.deviations
        count, size = rows.shape[-2:]
        if size <= count:
            return Eigenpairs.of(rows.mT @ rows / count).top(k)
        values, mixes = Eigenpairs.of(rows @ rows.mT / count).top(k)
        return Eigenpairs(values, torch.nn.functional.normalize(mixes @ rows, dim=-1))

    def trace(self) -> Estimate:
        """Tr Σ."""
        return Estimate.mean_of(self.deviations.square().sum(-1))

    def trace_with(self, hessian: Hessian) -> Estimate:
        """Tr(HΣ), at one product a row."""
        return Estimate.mean_of(hessian.quadratic(self.deviations))

    def share_along(self, direction: Tensor) -> Estimate:
        """uᵀΣu / Tr Σ for a unit vector u, with the error of a ratio of two means over the same rows."""
        along, total = (self.deviations @ direction).square(), self.deviations.square().sum(-1)
        share = along.mean() / total.mean()
        return Estimate.mean_of(share + (along - share * total) / total.mean())
