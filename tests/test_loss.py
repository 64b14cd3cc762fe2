import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from torch.nn.functional import cross_entropy

from trimsgd import draws, noised_trimmed_loss
from trimsgd.loss import example_weights, trim_count, trim_window
from trimsgd.rules.schedules import progress, sigmoid
from trimsgd.tasks import calibration


def batch(size=128, classes=10):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(size, classes, generator=generator), torch.randint(
        classes, (size,), generator=generator
    )


def test_it_is_the_mean_of_the_middle_losses():
    logits, labels = batch()
    assert noised_trimmed_loss(logits, labels) == pytest.approx(cross_entropy(logits, labels))
    middle = cross_entropy(logits, labels, reduction="none").sort().values[13:-13]
    loss = noised_trimmed_loss(logits.requires_grad_(), labels, trim=0.2)
    assert loss.item() == pytest.approx(middle.mean().item())
    assert torch.autograd.grad(loss, logits)[0].any(1).sum() == 102


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 300), st.integers(0, 999))
def test_ties_go_by_position_and_one_example_always_stays(size, per_mille):
    dropped = min((per_mille * size + 1000) // 2000, (size - 1) // 2)
    assert trim_count(per_mille / 1000, size) == dropped
    shares = example_weights(torch.zeros(size), trim_window(per_mille / 1000, size))
    assert shares.nonzero().flatten().tolist() == list(range(dropped, size - dropped))


def test_noise_draws_from_all_classes_the_true_one_included():
    logits = torch.tensor([0.0, -1.0, -1.0, -1.0]).expand(100_000, 4)
    labels = torch.zeros(100_000, dtype=torch.long)
    noised = noised_trimmed_loss(logits, labels, noise=0.4, generator=torch.Generator().manual_seed(0))
    assert noised - noised_trimmed_loss(logits, labels) == pytest.approx(0.4 * 3 / 4, abs=0.005)


def test_trimming_hides_no_infinite_loss():
    logits, labels = batch()
    logits[0, labels[0]] = -torch.inf
    assert not noised_trimmed_loss(logits, labels, trim=0.5).isfinite()


def test_percentages_are_refused():
    with pytest.raises(ValueError, match="fractions"):
        noised_trimmed_loss(*batch(), noise=10)


def test_the_sigmoid_meets_its_ends():
    assert [sigmoid(progress(epoch, 3)) for epoch in range(3)] == pytest.approx([1, 0.505, 0.01])
    assert progress(0, 1) == 0


def test_windows_of_the_pool_add_up_like_independent_normal_steps():
    pool, (starts, signs) = draws.normal_pool(0, 20_000), draws.normal_windows(0, 0, 2000)
    walk = sum(sign * pool[start : start + 20_000] for start, sign in zip(starts, signs, strict=True))
    assert (walk / math.sqrt(2000)).std() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("temperature", [0.2, 1, 8])
def test_temperature_scaling_finds_the_temperature_but_not_on_the_scored_examples(temperature):
    logits = 3 * batch(4000)[0]
    labels = torch.multinomial(logits.softmax(1), 1, generator=torch.Generator().manual_seed(1))[:, 0]
    loss, found = calibration.temperature_scaled((logits * temperature).T[None], labels)
    best = minimize_scalar(lambda t: cross_entropy(logits.double() / t, labels).item(), bounds=(0.5, 2))
    assert found.item() == pytest.approx(temperature * best.x, rel=0.01)
    assert best.fun < loss.item() < best.fun * 1.01


def test_a_half_without_mistakes_sets_no_temperature():
    logits, labels = torch.tensor([[3.0, 0.0]] * 20), torch.tensor([0] * 19 + [1])
    loss, _ = calibration.temperature_scaled(logits.T[None], labels)
    assert loss.item() < 1.2 * cross_entropy(logits, labels)


def test_calibration_error_weighs_the_bins():
    logits = torch.tensor([[0.9, 0.1]] * 3 + [[0.55, 0.45]]).log().T[None]
    error = calibration.calibration_error(logits, torch.tensor([0, 0, 1, 0]))
    assert error.item() == pytest.approx(0.75 * (0.9 - 2 / 3) + 0.25 * 0.45)
