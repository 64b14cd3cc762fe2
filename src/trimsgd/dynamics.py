"""Gradient descent with the eight kinds of noise that Zhu, Wu, Yu, Wu and Ma (ICML 2019) compare.

Tensors may have leading axes, which are independent runs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from trimsgd.curvature import Covariance, Eigenpairs, Landscape
from trimsgd.dynamics_names import NAMES
from trimsgd.errors import InputError


class Point(Protocol):
    """What a step may ask about the loss at `theta`. It asks only for what its noise needs."""

    @property
    def theta(self) -> Tensor: ...

    @property
    def covariance(self) -> Covariance: ...

    def gradient(self) -> Tensor: ...

    def batch_gradient(self) -> Tensor: ...

    def eigenpairs(self, k: int, by_magnitude: bool) -> Eigenpairs:
        """The Hessian's top `k`."""


@dataclass(frozen=True)
class Gaussian:
    """Zero-mean noise with `variances` (..., k) along unit `directions` (..., k, D), by default the axes."""

    variances: Tensor
    directions: Tensor | None = None

    def with_trace(self, trace: Tensor | float) -> "Gaussian":
        """The same shape at another size. No noise stays no noise."""
        total = self.variances.sum(-1, keepdim=True)
        return Gaussian(torch.where(total > 0, self.variances / total, 0) * trace, self.directions)

    def draw(self, generator: torch.Generator, *count: int) -> Tensor:
        """A draw for each run, under new leading axes `count`."""
        normal = self.variances.new_empty(*count, *self.variances.shape).normal_(generator=generator)
        along = normal * self.variances.sqrt()
        return along if self.directions is None else (along[..., None, :] @ self.directions).squeeze(-2)


def _even(point: Point, rank: int) -> Gaussian:
    return Gaussian(torch.ones_like(point.theta))


def _diagonal(point: Point, rank: int) -> Gaussian:
    return Gaussian(point.covariance.diagonal())


def _leading(point: Point, rank: int) -> Gaussian:
    values, vectors = point.covariance.eigenpairs(rank)
    return Gaussian(values.clamp(min=0), vectors)


def _hessian(point: Point, rank: int) -> Gaussian:
    values, vectors = point.eigenpairs(rank, by_magnitude=True)
    return Gaussian(values.abs(), vectors)


def _top_eigen(point: Point, rank: int) -> Gaussian:
    values, vectors = point.eigenpairs(1, by_magnitude=False)
    return Gaussian(torch.ones_like(values), vectors)


SHAPES: Mapping[str, Callable[[Point, int], Gaussian]] = {
    "gld-const": _even,
    "gld-dynamic": _even,
    "gld-diag": _diagonal,
    "gld-leading": _leading,
    "gld-hessian": _hessian,
    "gld-top-eigen": _top_eigen,
}
"""The covariance of each Gaussian noise, up to its size."""


def _trace_sigma(point: Point) -> Tensor:
    return point.covariance.diagonal().sum(-1, keepdim=True)


@dataclass(frozen=True)
class Dynamics:
    """θ ← θ - η(∇L + ε), where ε has the trace of Σ, or the covariance sigma²·I for `gld-const`.

    With `step_trace`, the noise of a step, ηε, is scaled to that trace instead. `rank` is the number of
    eigenpairs that `gld-leading` and `gld-hessian` use.
    """

    name: str
    lr: float
    rank: int = 20
    sigma: float = 1e-3
    step_trace: float | None = None

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise InputError(f"Unknown dynamics {self.name!r}. Choose from {', '.join(NAMES)}.")

    def gaussian(self, point: Point) -> Gaussian:
        """The distribution of ε, for the dynamics in `SHAPES`."""
        shape = SHAPES[self.name](point, self.rank)
        if self.step_trace is not None:
            return shape.with_trace(self.step_trace / self.lr**2)
        if self.name == "gld-const":
            return shape.with_trace(self.sigma**2 * point.theta.shape[-1])
        return shape.with_trace(_trace_sigma(point))

    def _noisy_gradient(self, point: Point, generator: torch.Generator) -> Tensor:
        if self.name == "gd":
            return point.gradient()
        if self.name != "sgd":
            return self.gaussian(point).draw(generator) + point.gradient()
        if self.step_trace is None:
            return point.batch_gradient()
        trace, gradient = _trace_sigma(point), point.gradient()
        gain = torch.where(trace > 0, self.step_trace / trace, 0).sqrt() / self.lr
        return gradient + gain * (point.batch_gradient() - gradient)

    def step(self, point: Point, generator: torch.Generator) -> Tensor:
        """The next θ."""
        return point.theta - self.lr * self._noisy_gradient(point, generator)


class NetworkPoint:
    """A point of a landscape, with Σ from the batches of one shuffled pass.

    Points that are given the same dictionary `kept` share the Hessian eigenpairs of the first to need them.
    """

    def __init__(
        self,
        landscape: Landscape,
        theta: Tensor,
        batch_size: int,
        generator: torch.Generator,
        kept: dict[tuple[int, bool], Eigenpairs] | None = None,
    ) -> None:
        self.theta = theta
        self._landscape, self._generator = landscape, generator
        self._batches = landscape.shuffled_pass(batch_size, generator)
        self._kept = {} if kept is None else kept
        self._gradient: Tensor | None = None

    @cached_property
    def covariance(self) -> Covariance:
        gradients = self._landscape.batch_gradients(self.theta, self._batches)
        if self._batches.numel() == len(self._landscape.inputs):
            self._gradient = gradients.mean(0)  # saves a second pass
        return Covariance.of_pass(gradients)

    def gradient(self) -> Tensor:
        return self._landscape.gradient(self.theta) if self._gradient is None else self._gradient

    def batch_gradient(self) -> Tensor:
        return self._landscape.batch_gradients(self.theta, self._batches[:1])[0]

    def eigenpairs(self, k: int, by_magnitude: bool) -> Eigenpairs:
        if (k, by_magnitude) not in self._kept:
            self._kept[k, by_magnitude] = self._landscape.hessian(self.theta).eigenpairs(
                k, self._generator, by_magnitude=by_magnitude, tolerance=0.05
            )
        return self._kept[k, by_magnitude]
