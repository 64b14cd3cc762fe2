"""Our sums, batch norm and softmax for the compiler, against PyTorch's."""

import pytest
import torch
from torch.testing import assert_close

from trimsgd.train.traced import reductions

aten = torch.ops.aten


@pytest.mark.parametrize("shape", [(128, 5), (7, 3, 11, 4), (1, 1)])
def test_column_sums(shape):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    assert_close(reductions.column_sums(values), values.flatten(0, -2).sum(0))


@pytest.mark.parametrize("is_training", [True, False])
def test_batch_norm_with_its_statistics_and_gradients(is_training):
    torch.manual_seed(0)
    x, dy = 100 + torch.randn(6, 3, 4, 5), torch.randn(6, 3, 4, 5)  # a mean far above the deviation
    weight, bias, statistics = torch.randn(3), torch.randn(3), torch.rand(2, 3)
    ours, theirs = statistics.clone(), statistics.clone()
    y, *saved = reductions.batch_norm(x, weight, bias, *ours, is_training, 0.3, 1e-3)
    wanted, *wanted_saved = aten.native_batch_norm(x, weight, bias, *theirs, is_training, 0.3, 1e-3)
    assert_close((y, ours), (wanted, theirs), atol=1e-4, rtol=1e-4)
    if is_training:
        gradients = aten.native_batch_norm_backward(
            dy, x, weight, *theirs, *wanted_saved, True, 1e-3, [True] * 3
        )
        assert_close(reductions.batch_norm_backward(dy, x, weight, *saved), gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float32, torch.float64])
def test_softmax_with_hidden_and_broken_rows(precision):
    rows = [[1, 2, 3], [-torch.inf, 0, 1e30], [-torch.inf] * 3, [torch.nan, 0, 0], [-1e30] * 3]
    scores = torch.tensor(rows, dtype=precision)
    assert_close(reductions.safe_softmax(scores, -1), aten._safe_softmax(scores, -1), equal_nan=True)
