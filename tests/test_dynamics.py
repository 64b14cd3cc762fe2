"""Each dynamics' steps have the mean and covariance that it claims."""

from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from dense import Dense, seeded
from trimsgd.curvature import Covariance, Eigenpairs
from trimsgd.dynamics import NAMES, SHAPES, Dynamics, NetworkPoint
from trimsgd.errors import InputError

LR, RANK, SIGMA = 0.1, 4, 0.03


@pytest.fixture(scope="module")
def dense():
    return Dense()


def low_rank(matrix, k, key):
    values, vectors = torch.linalg.eigh(matrix)
    top = key(values).argsort(descending=True)[:k]
    return vectors[:, top] @ values[top].abs().diag() @ vectors[:, top].T


def claimed(name, hessian, sigma):
    eye = torch.eye(len(sigma), dtype=sigma.dtype)
    if name in ("gd", "gld-const"):
        return eye * (name != "gd") * SIGMA**2
    shape = {
        "sgd": sigma,
        "gld-dynamic": eye,
        "gld-diag": sigma * eye,
        "gld-leading": low_rank(sigma, RANK, torch.clone),
        "gld-hessian": low_rank(hessian, RANK, torch.abs),
        "gld-top-eigen": low_rank(hessian, 1, torch.clone),
    }[name]
    return shape * sigma.trace() / shape.trace()


def assert_moments(noise, covariance):
    """Within five standard errors of Gaussian draws, entry by entry."""
    count, variances = len(noise), covariance.diag()
    assert (noise.mean(0).abs() <= 5 * (variances / count).sqrt() + 1e-9).all()
    errors = ((variances.outer(variances) + covariance.square()) / count).sqrt()
    assert ((noise.T @ noise / count - covariance).abs() <= 5 * errors + 1e-12).all()


@pytest.mark.parametrize("step_trace", [None, 0.01])
@pytest.mark.parametrize("name", NAMES)
def test_the_steps_of_many_runs(name, step_trace):
    runs, generator = 20_000, seeded()
    mix = torch.randn(2, 6, 6, generator=generator, dtype=torch.float64)
    gradients = torch.randn(40, 6, generator=generator, dtype=torch.float64) @ mix[0] + 1
    hessian = mix[1] + mix[1].T - 2 * torch.eye(6)  # its largest eigenvalue in magnitude is negative
    point = SimpleNamespace(
        theta=torch.ones(runs, 6, dtype=torch.float64),
        covariance=Covariance.of_pass(gradients.expand(runs, -1, -1)),
        gradient=lambda: gradients.mean(0).expand(runs, -1),
        batch_gradient=lambda: gradients[torch.randint(40, (runs,), generator=generator)],
        eigenpairs=lambda k, by_magnitude: Eigenpairs.of(hessian.expand(runs, -1, -1)).top(k, by_magnitude),
    )
    moved = Dynamics(name, LR, RANK, SIGMA, step_trace).step(point, generator) - point.theta
    expected = LR**2 * claimed(name, hessian, torch.cov(gradients.T, correction=0))
    if step_trace and name != "gd":
        expected *= step_trace / expected.trace()
    assert_moments(moved + LR * gradients.mean(0), expected)


@pytest.mark.parametrize("name", SHAPES)
def test_the_gaussian_noise_on_a_network(dense, name):
    point = NetworkPoint(dense.landscape, dense.theta, 5, seeded())
    expected = claimed(name, dense.hessian, dense.sigma(dense.landscape.shuffled_pass(5, seeded())))
    noise = Dynamics(name, LR, RANK, SIGMA).gaussian(point).draw(seeded(1), 40_000)
    assert (noise.T @ noise / len(noise) - expected).norm() < 0.07 * expected.norm()


def test_the_noise_of_sgd_on_a_network(dense):
    dynamics, generator = Dynamics("sgd", LR), seeded()
    steps = [
        dynamics.step(NetworkPoint(dense.landscape, dense.theta, 20, generator), generator)
        for _ in range(800)
    ]
    noise = (dense.theta - torch.stack(steps)) / LR - dense.gradients.mean(0)
    assert_moments(noise, torch.cov(dense.gradients.T) / 20 * (1 - 20 / 60))  # 20 of 60, without replacement


@pytest.mark.parametrize("batch_size", [5, 7])
def test_the_drift_is_the_full_gradient_even_if_a_pass_drops_examples(dense, batch_size):
    point = NetworkPoint(dense.landscape, dense.theta, batch_size, seeded())
    assert len(point.covariance.deviations) == 60 // batch_size
    assert_close(point.gradient(), dense.gradients.mean(0))


def test_kept_eigenpairs_still_give_fresh_noise_at_every_step(dense):
    dynamics, generator, kept, theta, noises = Dynamics("gld-top-eigen", LR), seeded(), {}, dense.theta, []
    for _ in range(3):
        after = dynamics.step(NetworkPoint(dense.landscape, theta, 5, generator, kept), generator)
        noises.append(after - theta + LR * dense.landscape.gradient(theta))
        theta = after
    [(_, [direction])] = kept.values()
    sizes = torch.stack(noises) @ direction
    assert_close(torch.stack(noises), sizes.outer(direction))
    assert len(set(sizes.abs().round(decimals=6).tolist()) - {0.0}) == 3


def test_an_unknown_name_is_refused():
    with pytest.raises(InputError, match="gld-top-eigen"):
        Dynamics("langevin", LR)
