"""The measures of Zhu, Wu, Yu, Wu and Ma (ICML 2019) that combine the loss, its Hessian H and the noise Σ."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from trimsgd.curvature.covariance import Covariance
from trimsgd.curvature.estimate import Estimate
from trimsgd.curvature.hessian import Hessian
from trimsgd.curvature.landscape import Landscape


@dataclass(frozen=True)
class Alignment:
    """How far the noise lies along the sharp directions."""

    top_eigenvalue: float
    trace_h: Estimate
    trace_sigma: Estimate
    trace_h_sigma: Estimate
    trace_h_sigma_isotropic: Estimate
    """Tr H·Tr Σ/D: what Tr(HΣ) would be if the same amount of noise were spread evenly."""
    projection: Estimate
    """u₁ᵀΣu₁·Tr H/(λ₁·Tr Σ)."""

    def columns(self) -> dict[str, float]:
        """Every value by name, and each standard error as `NAME_error`."""
        columns: dict[str, float] = {}
        for name, value in vars(self).items():
            columns |= value.named(name) if isinstance(value, Estimate) else {name: value}
        return columns


def alignment(
    hessian: Hessian, covariance: Covariance, generator: torch.Generator, *, probes: int = 32, rank: int = 10
) -> Alignment:
    """Measure H against Σ. Tr H sums the top `rank` eigenvalues and estimates the rest with `probes`."""
    top = hessian.eigenpairs(rank, generator, tolerance=1e-2)
    trace_h, trace_sigma = hessian.trace(probes, generator, known=top), covariance.trace()
    share = covariance.share_along(top.vectors[0])
    return Alignment(
        top_eigenvalue=float(top.values[0]),
        trace_h=trace_h,
        trace_sigma=trace_sigma,
        trace_h_sigma=covariance.trace_with(hessian),
        trace_h_sigma_isotropic=trace_h.times(trace_sigma).scaled(1 / len(hessian.theta)),
        projection=share.times(trace_h).scaled(float(1 / top.values[0])),
    )


def sharpness(
    landscape: Landscape, theta: Tensor, generator: torch.Generator, *, draws: int = 1000, scale: float = 0.01
) -> Estimate:
    """Expected sharpness E[L(θ + ν)] - L(θ), with ν ~ N(0, scale²·I).

    The draws come in pairs ±ν. That cancels the gradient's term, which has mean zero and only adds variance.
    """
    pairs, means = math.ceil(draws / 2), []
    for done in range(0, pairs, landscape.width):
        shifts = theta.new_empty(min(landscape.width, pairs - done), len(theta))
        shifts.normal_(std=scale, generator=generator)
        means.append((landscape.values(theta + shifts) + landscape.values(theta - shifts)) / 2)
    return Estimate.mean_of(torch.cat(means) - landscape.value(theta))


def escaping_efficiency(
    landscape: Landscape,
    theta: Tensor,
    noise: Callable[[int], Tensor],
    time: float,
    *,
    steps: int = 100,
    runs: int = 100,
) -> Estimate:
    """E[L(θ_t) - L(θ₀)] under dθ = -∇L dt + Σ^½ dW, simulated by the Euler-Maruyama method.

    `noise(n)` draws n rows of covariance Σ. A step, `time / steps`, must be well below 1/λ₁.
    """
    step, rises = time / steps, []
    for done in range(0, runs, landscape.width):
        thetas = theta.expand(min(landscape.width, runs - done), -1)
        for _ in range(steps):
            thetas = thetas - step * landscape.gradients(thetas) + math.sqrt(step) * noise(len(thetas))
        rises.append(landscape.values(thetas))
    return Estimate.mean_of(torch.cat(rises) - landscape.value(theta))
