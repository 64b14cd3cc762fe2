"""The products that skip zeros, against PyTorch's dense ones."""

import pytest
import torch
from torch.nn.functional import conv2d

from trimsgd.train.sparse.convolutions import input_gradient, weight_gradient
from trimsgd.train.sparse.products import sparse_product


def mostly_zeros(*shape):
    return torch.randn(shape) * (torch.rand(shape) < 0.2)


@pytest.mark.parametrize("width", [5, 256, 261])
@pytest.mark.parametrize(
    ("groups", "runs", "height", "depth"), [(1, 1, 1, 1), (1, 4, 33, 263), (2, 6, 70, 64)]
)
def test_a_product_in_any_layout(groups, runs, height, depth, width):
    torch.manual_seed(0)
    right = torch.randn(runs, depth, width)
    layouts = (
        mostly_zeros(groups, height, depth),
        mostly_zeros(depth, groups, height).permute(1, 2, 0),
        mostly_zeros(groups, height + 1, 2 * depth)[:, 1:, ::2],
        torch.zeros(groups, height, depth),
    )
    for left in layouts:
        wanted = left.repeat_interleave(runs // groups, 0) @ right
        torch.testing.assert_close(sparse_product(left, right), wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("width", [6, 262])
def test_a_product_in_bfloat16_is_the_exact_one_rounded_once(width):
    torch.manual_seed(0)
    left = mostly_zeros(1, 33, 203).mul(8).round()  # whole numbers, whose sums are exact in any order
    right = torch.randn(4, 203, width).mul(20).round().bfloat16()
    exact = left @ right.float()
    assert not torch.equal(exact.bfloat16().float(), exact)
    assert torch.equal(sparse_product(left, right), exact.bfloat16())

    left[0, 0, 0] = torch.nan
    assert sparse_product(left, right).isnan().all(2).nonzero()[:, 1].tolist() == [0] * 4


def test_a_nan_is_no_zero():
    left = torch.zeros(1, 2, 3)
    left[0, 1, 2] = torch.nan
    assert sparse_product(left, torch.ones(1, 3, 5)).isnan().all(2).tolist() == [[False, True]]


@pytest.mark.parametrize(("batch", "channels", "kernel"), [(7, 1, (5, 5)), (3, 87, (2, 3))])
def test_a_convolutions_gradients(batch, channels, kernel):
    torch.manual_seed(0)
    x = torch.randn(batch, channels, 11, 13, requires_grad=True)
    weight = torch.randn(6, channels, *kernel, requires_grad=True)
    y = conv2d(x, weight)
    dy = mostly_zeros(*y.shape)
    dx, d_weight, dy, x, weight = (
        each.detach().permute(0, 2, 3, 1)
        for each in (*torch.autograd.grad(y, (x, weight), dy), dy, x, weight)
    )
    torch.testing.assert_close(input_gradient(dy, weight, [*x.shape]), dx, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(weight_gradient(dy, x, [*weight.shape]), d_weight, atol=1e-4, rtol=1e-4)
