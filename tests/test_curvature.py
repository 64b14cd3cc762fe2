"""Each measure against the dense float64 computation, or a closed form."""

import math
import statistics
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from dense import Dense, quadratic, seeded, within
from trimsgd.curvature import Covariance, Landscape, alignment, diagnose, escaping_efficiency, sharpness
from trimsgd.dynamics import Gaussian
from trimsgd.errors import InputError


def approx(expected, rel=None, abs=None):
    return pytest.approx(float(expected), rel, abs)


@pytest.fixture(scope="module", params=[("mlp", 64), ("conv", 64), ("conv", 1)], ids=str)
def dense(request):
    return Dense(*request.param)


@pytest.fixture(scope="module")
def mlp():
    return Dense(width=256)


def test_values_gradients_and_products(dense):
    landscape, theta = dense.landscape, dense.theta
    rows = theta + torch.randn(3, len(theta), generator=seeded(), dtype=theta.dtype)
    assert_close(landscape.values(rows), torch.stack([dense.losses(row).mean() for row in rows]))
    assert_close(landscape.gradients(theta[None])[0], dense.gradients.mean(0))
    assert_close(landscape.hessian(theta)(rows), rows @ dense.hessian)


@pytest.mark.parametrize("k", [1, 12, 1000])
@pytest.mark.parametrize("by_magnitude", [False, True])
def test_top_eigenpairs(dense, k, by_magnitude):
    hessian = dense.landscape.hessian(dense.theta)
    values, vectors = hessian.eigenpairs(k, seeded(), by_magnitude=by_magnitude, tolerance=1e-10)
    exact = sorted(torch.linalg.eigvalsh(dense.hessian), key=abs if by_magnitude else None, reverse=True)
    assert_close(values, torch.stack(exact[:k]))
    assert_close(vectors @ dense.hessian, values[:, None] * vectors)
    assert_close(vectors @ vectors.T, torch.eye(len(values), dtype=values.dtype))


@pytest.mark.parametrize(("entry", "expected"), [(0.0, 0.0), (math.inf, math.nan)])
def test_a_flat_or_diverged_loss_has_eigenvalues_too(entry, expected):
    landscape = quadratic(torch.full((50,), entry))
    values, _ = landscape.hessian(landscape.theta).eigenpairs(3, seeded())
    assert_close(values, torch.full((3,), expected), equal_nan=True)


def test_alignment(dense):
    batches = dense.landscape.shuffled_pass(5, seeded())
    covariance = Covariance.of_pass(dense.landscape.batch_gradients(dense.theta, batches))
    found = alignment(dense.landscape.hessian(dense.theta), covariance, seeded(), probes=400)
    hessian, sigma = dense.hessian, dense.sigma(batches)
    values, vectors = torch.linalg.eigh(hessian)
    top = vectors[:, -1]
    assert found.top_eigenvalue == approx(values[-1], rel=1e-4)
    assert found.trace_sigma.value == approx(sigma.trace())
    assert found.trace_h_sigma.value == approx((hessian @ sigma).trace())
    assert within(found.trace_h, hessian.trace())
    drawn = found.trace_h.value  # the one random factor of the other two
    assert found.trace_h_sigma_isotropic.value == approx(drawn * sigma.trace() / len(top))
    assert found.projection.value == approx(top @ sigma @ top * drawn / values[-1] / sigma.trace(), 1e-3)


def test_the_trace_is_unbiased_with_rough_eigenpairs_and_its_error_is_honest(mlp):
    hessian = mlp.landscape.hessian(mlp.theta)
    spreads = []
    for known in (None, hessian.eigenpairs(10, seeded(), by_magnitude=True, tolerance=0.5)):
        found = [hessian.trace(16, seeded(seed), known) for seed in range(100)]
        spreads.append(statistics.stdev(each.value for each in found))
        assert within((statistics.fmean(each.value for each in found), spreads[-1] / 10), mlp.hessian.trace())
        assert statistics.fmean(each.error for each in found) == approx(spreads[-1], rel=0.25)
    assert spreads[1] < spreads[0]


def test_the_errors_of_the_covariance_are_honest():
    scales, axis = torch.tensor([3.0, 1.0, 2.0]), torch.tensor([1.0, 0.0, 0.0])
    samples = [
        Covariance.of_sample(each) for each in torch.randn(400, 60, 3, generator=seeded()) * scales + 5
    ]
    for found, truth in (
        ([s.trace() for s in samples], 14),
        ([s.share_along(axis) for s in samples], 9 / 14),
    ):
        assert statistics.fmean(each.value for each in found) == approx(truth, rel=0.02)
        spread = statistics.stdev(each.value for each in found)
        assert statistics.fmean(each.error for each in found) == approx(spread, rel=0.15)


def test_sharpness(mlp):
    assert within(sharpness(mlp.landscape, mlp.theta, seeded(), draws=4000), 1e-4 * mlp.hessian.trace() / 2)
    wide = mlp.theta + 0.5 * torch.randn(4000, len(mlp.theta), generator=seeded(1), dtype=torch.float64)
    plain = torch.vmap(mlp.losses)(wide).mean(1) - mlp.losses(mlp.theta).mean()
    value, error = sharpness(mlp.landscape, mlp.theta, seeded(), draws=4000, scale=0.5)
    assert within((value, math.hypot(error, plain.std() / 4000**0.5)), plain.mean(), precision=0.03)


@pytest.mark.parametrize("time", [0.01, 1.0])
def test_escaping_efficiency_on_a_quadratic(time):
    eigenvalues = torch.tensor([5.0, 1.0, 0.2], dtype=torch.float64)
    factor = torch.randn(3, 3, generator=seeded(), dtype=torch.float64)
    generator, landscape = seeded(1), quadratic(eigenvalues)

    def noise(count):
        return torch.randn(count, 3, generator=generator, dtype=torch.float64) @ factor

    found = escaping_efficiency(landscape, landscape.theta, noise, time, steps=200, runs=8000)
    closed = ((1 - torch.exp(-2 * eigenvalues * time)).diag() @ factor.T @ factor).trace() / 4
    assert within(found, closed, precision=0.02)


def test_the_anisotropic_advantage_grows_with_dimension_as_in_proposition_1():
    # λ₁ = 1, the rest D^-d, and Σ = H, so a = 1. The ratio must grow at least as D^(2d - 1).
    d, ratios, sizes = 0.75, [], (16, 64, 256)
    for size in sizes:
        eigenvalues = torch.tensor([1.0] + [size**-d] * (size - 1))
        landscape, even = quadratic(eigenvalues), eigenvalues.mean().expand(size)
        aligned, isotropic = (
            escaping_efficiency(
                landscape, landscape.theta, partial(law.draw, seeded()), 0.01, steps=4, runs=4000
            )
            for law in (Gaussian(eigenvalues), Gaussian(even))
        )
        ratios.append(aligned.value / isotropic.value)
        assert ratios[-1] == approx(size * eigenvalues.square().sum() / eigenvalues.sum() ** 2, rel=0.08)
    assert math.log(ratios[-1] / ratios[0]) / math.log(sizes[-1] / sizes[0]) == approx(2 * d - 1, abs=0.1)


@pytest.mark.parametrize("form", [list, lambda params: dict(enumerate(params))])
def test_diagnose_takes_sigma_from_the_batches_it_is_given(mlp, form):
    def losses(params, inputs, labels):
        hidden = (inputs.flatten(1) @ params[0].T + params[1]).tanh()
        return nn.functional.cross_entropy(hidden @ params[2].T + params[3], labels, reduction="none")

    def trimmed(losses):
        return losses.sort().values[2:-2].mean()

    batches = torch.randint(60, (12, 10), generator=seeded())
    landscape = Landscape(form(list(mlp.model.parameters())), losses, mlp.inputs, mlp.labels, width=64)
    used = [lambda params, at=at: trimmed(losses(params, mlp.inputs[at], mlp.labels[at])) for at in batches]
    with torch.no_grad():
        found = diagnose(landscape, iter(used), draws=2000, probes=200)

    gradients = [
        torch.func.grad(lambda theta, at=at: trimmed(mlp.losses(theta)[at]))(mlp.theta) for at in batches
    ]
    sigma = torch.cov(torch.stack(gradients).T)
    assert found["trace_h_sigma"] == approx((mlp.hessian @ sigma).trace())
    assert found["top_eigenvalue"] == approx(torch.linalg.eigvalsh(mlp.hessian)[-1], rel=1e-4)
    isotropic = mlp.hessian.trace() * sigma.trace() / len(sigma)
    assert within((found["trace_h_sigma_isotropic"], found["trace_h_sigma_isotropic_error"]), isotropic)
    assert within((found["sharpness"], found["sharpness_error"]), 1e-4 * mlp.hessian.trace() / 2)
    assert diagnose(landscape, used) == diagnose(landscape, used) != diagnose(landscape, used, seed=1)
    with pytest.raises(InputError, match="at least 2 mini-batches"):
        diagnose(landscape, used[:1])


def test_a_summed_loss_is_refused(mlp):
    with pytest.raises(InputError, match="reduction"):
        Landscape.of_module(mlp.model, nn.CrossEntropyLoss(reduction="sum"), mlp.inputs, mlp.labels)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 4, batch_first=True)

    def forward(self, inputs):
        return self.lstm(inputs)[0]


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize(
    "layer",
    [partial(nn.TransformerEncoderLayer, 4, 2, 4, batch_first=True), Recurrent],
    ids=["attention", "lstm"],
)
def test_other_kinds_of_model_are_measured_and_left_as_they_were(layer):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(5, 4).requires_grad_(False), layer(), nn.Flatten(), nn.Linear(12, 2))
    tokens, targets = torch.randint(5, (8, 3)), torch.randn(8, 2)
    landscape = Landscape.of_module(model, nn.MSELoss(), tokens, targets)
    theta, generator = landscape.theta, seeded()
    hessian = landscape.hessian(theta)
    values, vectors = hessian.eigenpairs(1, generator)
    change = landscape.gradient(theta + 1e-3 * vectors[0]) - landscape.gradient(theta - 1e-3 * vectors[0])
    assert float(change @ vectors[0]) / 2e-3 == approx(values[0], rel=0.02)
    trace = hessian.trace(200, generator).value
    assert sharpness(landscape, theta, generator, draws=400).value == approx(1e-4 * trace / 2, rel=0.3)
    batches = landscape.shuffled_pass(2, generator)
    assert_close(landscape.batch_gradients(theta, batches).mean(0), landscape.gradient(theta))
    assert model.training
    assert all(tensor.grad is None for tensor in model.parameters())
