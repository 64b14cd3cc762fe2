"""What only a real GPU can show. `test_training.py` has further tests for each device."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import conv2d

import convolutions
from small import DEVICES, few_digits, gaps, mixed_pack, start_of, vectors
from trimsgd import devices
from trimsgd.train.probe.brief import trained
from trimsgd.train.training import Training

pytestmark = pytest.mark.filterwarnings("error:Training without")


@pytest.fixture(params=DEVICES[1:])
def device(request):
    devices.prepare(request.param)
    return request.param


@pytest.fixture
def card_with_bfloat16(device):
    if not devices.describe(device, 1).fast_bfloat16:
        pytest.skip("this GPU has no bfloat16 of its own")
    return device


def test_float32_products_and_convolutions_keep_all_their_digits(device):
    x = torch.randn(64, 64, 16, 16, generator=torch.Generator().manual_seed(0))
    for compute in (lambda x: x.flatten(1) @ x.flatten(1).T, lambda x: conv2d(x, x[:, :, :3, :3])):
        got, wanted = compute(x.to(device)).cpu(), compute(x.double())
        error = (got - wanted).abs().median() / wanted.abs().median()
        assert error < 2e-5  # TF32 makes it about 3e-4


@pytest.mark.parametrize("sizes", [convolutions.ODD_SIDES, *convolutions.OF_LENET], ids=str)
def test_the_convolution_follows_pytorch(card_with_bfloat16, sizes):
    convolutions.assert_kernels_follow_pytorch(sizes, torch.bfloat16, card_with_bfloat16)


@pytest.mark.parametrize(("model", "rule"), [("nn2", "entropy-sgd"), ("lenet", "sgd")])
def test_compiled_bfloat16_stays_near_float32_and_resumes_to_the_same_bits(card_with_bfloat16, model, rule):
    resident, exact = few_digits(card_with_bfloat16), mixed_pack(model, rule)
    pack = replace(mixed_pack(model, rule, precision="bfloat16"), compile=True)
    whole = trained(pack, resident)
    assert gaps(vectors(whole), vectors(trained(exact, resident)), start_of(exact, resident)).max() < 0.2

    first = Training(pack, resident)
    first.advance()
    assert trained(pack, resident, first.checkpoint()).outcomes == whole.outcomes
