"""The Hessian as an operator: products, top eigenpairs and trace."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor
from torch.func import grad, vjp

from trimsgd.curvature.calls import over_rows
from trimsgd.curvature.estimate import Estimate
from trimsgd.curvature.first_layer import PatchProducts


class Eigenpairs(NamedTuple):
    """Eigenvalues (..., k), top first, and their unit eigenvectors as rows (..., k, D)."""

    values: Tensor
    vectors: Tensor

    @classmethod
    def of(cls, matrix: Tensor) -> "Eigenpairs":
        """All those of small symmetric matrices (..., D, D). One that is not finite gets NaN values."""
        finite = matrix.isfinite().all((-2, -1), keepdim=True)
        values, vectors = torch.linalg.eigh(matrix.where(finite, 0))
        return cls(values.where(finite[..., 0], math.nan), vectors.mT).top(matrix.shape[-1])

    def top(self, k: int, by_magnitude: bool = False) -> "Eigenpairs":
        ranked = self.values.abs() if by_magnitude else self.values
        order = ranked.argsort(dim=-1, descending=True, stable=True)[..., :k]
        return Eigenpairs(self.values.gather(-1, order), self.vectors.take_along_dim(order[..., None], -2))


class Hessian:
    """The Hessian at `theta` of a sum of scalar functions.

    The graph of each term's gradient is built once and kept, so a product is one backward pass through it.
    `width` vectors go through together.
    """

    def __init__(self, terms: Sequence[Callable[[Tensor], Tensor]], theta: Tensor, width: int = 8) -> None:
        self.theta = theta
        self.width = width
        with PatchProducts():
            self._pullbacks = [vjp(grad(term), theta)[1] for term in terms]

    def _product(self, vector: Tensor) -> Tensor:
        total = torch.zeros_like(vector)
        for pullback in self._pullbacks:
            total = total + pullback(vector, create_graph=False)[0]
        return total

    def __call__(self, vectors: Tensor) -> Tensor:
        """Hv for each row v."""
        return over_rows(self._product, self.width, vectors)

    def quadratic(self, vectors: Tensor) -> Tensor:
        """vᵀHv for each row v."""
        return torch.cat([(self(block) * block).sum(-1) for block in vectors.split(self.width)])

    def eigenpairs(
        self, k: int, generator: torch.Generator, *, by_magnitude: bool = False, tolerance: float = 1e-3
    ) -> Eigenpairs:
        """The top `k` eigenpairs by ARPACK's Lanczos method, each with ‖Hu - λu‖ ≤ tolerance·|λ|.

        The eigenvalues are NaN where the Hessian is not finite.
        """
        theta, size = self.theta, len(self.theta)
        k = min(k, size)
        start = torch.randn(size, generator=generator, dtype=theta.dtype, device=theta.device)
        reach = float(self._product(start).norm())
        if reach == 0 or not math.isfinite(reach):  # ARPACK fails on both
            axes = torch.eye(k, size, dtype=theta.dtype, device=theta.device)
            return Eigenpairs(theta.new_full((k,), math.nan if reach else 0.0), axes)
        basis = 2 * k + 8
        if basis >= size:  # the Lanczos basis would span everything
            matrix = self(torch.eye(size, dtype=theta.dtype, device=theta.device))
            return Eigenpairs.of(matrix).top(k, by_magnitude)

        def product(vector: np.ndarray) -> np.ndarray:
            return self._product(torch.from_numpy(vector.ravel()).to(theta)).cpu().numpy()

        values, vectors = eigsh(
            LinearOperator((size, size), product, dtype=np.float64),
            k,
            which="LM" if by_magnitude else "LA",
            v0=start.cpu().double().numpy(),
            ncv=basis,
            tol=tolerance,
        )
        found = Eigenpairs(torch.from_numpy(values).to(theta), torch.from_numpy(vectors.T).to(theta))
        return found.top(k, by_magnitude)

    def trace(self, probes: int, generator: torch.Generator, known: Eigenpairs | None = None) -> Estimate:
        """Tr H by Hutchinson's estimator, with probes of random signs.

        The `known` eigenpairs are summed exactly and projected out of the probes. That removes most of the
        variance, and adds no bias even if they are rough.
        """
        theta, samples = self.theta, []
        for done in range(0, probes, self.width):
            shape = (min(self.width, probes - done), len(theta))
            signs = torch.randint(2, shape, generator=generator, device=theta.device).to(theta) * 2 - 1
            if known is not None:
                signs -= signs @ known.vectors.T @ known.vectors
            samples.append(self.quadratic(signs))
        return Estimate.mean_of(torch.cat(samples) + (0 if known is None else known.values.sum()))
