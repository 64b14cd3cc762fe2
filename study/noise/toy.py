"""The 2-D toy: how often each noise carries a run from a sharp minimum to a flat one."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from study.noise.options import Toy
from study.noise.seeding import stream
from trimsgd.curvature import Covariance, Eigenpairs
from trimsgd.dynamics import Dynamics

POINTS = 100
SHARP = ((110.0, 90.0), (90.0, 110.0))
"""The Hessian of 5(a₁ - a₂)² + 50(a₁ + a₂)². That of the flat bowl is 2I."""

_RUNS_AT_ONCE = 1000


def draw_points(runs: int, generator: torch.Generator) -> Tensor:
    """(runs, 2, POINTS), with variance 1e-3 along (1, -1) and 1e-4 along (1, 1)."""
    wide, narrow = torch.randn(2, runs, POINTS, generator=generator)
    wide, narrow = wide * (1e-3 / 2) ** 0.5, narrow * (1e-4 / 2) ** 0.5
    return torch.stack([narrow + wide, narrow - wide], 1)


def _bowls(w1: Tensor, w2: Tensor) -> tuple[Tensor, Tensor]:
    """The sharp bowl about (1, 1) and the flat one about (-1, -1), at w - x."""
    return 5 * (w1 - w2).square() + 50 * (w1 + w2 - 2).square(), (w1 + 1).square() + (w2 + 1).square()


def loss(w: Tensor, points: Tensor) -> Tensor:
    """The mean over `points` (..., 2, n) of the lower bowl, at `w` (..., 2)."""
    return torch.minimum(*_bowls(*(w[..., None] - points).unbind(-2))).mean(-1)


class ToyPoint:
    """Many runs' points at once. The loss is piecewise quadratic, so its derivatives are written out."""

    def __init__(self, theta: Tensor, points: Tensor, batch_size: int, generator: torch.Generator) -> None:
        self.theta = theta
        self._batch_size, self._generator = batch_size, generator
        shifted = theta[..., None] - points
        sharp, flat = _bowls(*shifted.unbind(-2))
        self._in_sharp = (flat - sharp).sign_().relu_()[..., None, :]
        self._sharp = theta.new_tensor(SHARP)
        across, along = shifted[..., 0, :] - shifted[..., 1, :], shifted[..., 0, :] + shifted[..., 1, :] - 2
        steep = torch.stack([100 * along + 10 * across, 100 * along - 10 * across], -2)
        self._gradients = torch.lerp(2 * (shifted + 1), steep, self._in_sharp)

    @cached_property
    def covariance(self) -> Covariance:
        return Covariance(Covariance.of_pass(self._gradients.mT).deviations / self._batch_size**0.5)

    def gradient(self) -> Tensor:
        return self._gradients.mean(-1)

    def batch_gradient(self) -> Tensor:
        *runs, _, count = self._gradients.shape
        batch = torch.randint(count, (*runs, 1, self._batch_size), generator=self._generator)
        return self._gradients.take_along_dim(batch, -1).mean(-1)

    def eigenpairs(self, k: int, by_magnitude: bool) -> Eigenpairs:
        share = self._in_sharp.mean(-1, keepdim=True)
        return Eigenpairs.of(share * self._sharp + (1 - share) * 2 * torch.eye(2)).top(k, by_magnitude)


@dataclass(frozen=True)
class Escapes:
    """One dynamics' runs: where they end (runs, 2), and the first one's path (steps + 1, 2)."""

    ends: Tensor
    path: Tensor

    @property
    def successes(self) -> int:
        """A run succeeds if both its final coordinates are below -0.5."""
        return int(((self.ends < -0.5) & self.ends.isfinite()).all(-1).sum())

    @property
    def diverged(self) -> int:
        return int((~self.ends.isfinite()).any(-1).sum())


def simulate(name: str, settings: Toy) -> Escapes:
    """Every dynamics meets the same points."""
    dynamics = Dynamics(name, settings.lr, rank=2, step_trace=settings.trace)
    data, generator = stream("cpu", settings.seed, "points"), stream("cpu", settings.seed, name)
    ends, path = [], torch.ones(settings.steps + 1, 2)
    for done in range(0, settings.runs, _RUNS_AT_ONCE):
        points = draw_points(min(_RUNS_AT_ONCE, settings.runs - done), data)
        w = torch.ones(len(points), 2)
        for step in range(1, settings.steps + 1):
            w = dynamics.step(ToyPoint(w, points, settings.batch_size, generator), generator)
            if not done:
                path[step] = w[0]
        ends.append(w)
    return Escapes(torch.cat(ends), path)
