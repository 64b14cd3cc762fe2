"""A quick sample of the checks in `cuda_code/matrix.py`."""

import torch

import convolutions
from cuda_code import cases, checks
from cuda_code.cards import H100
from cuda_code.processes import needs_triton, on_card  # noqa: F401
from small import assert_close

pytestmark = needs_triton


def test_a_step_compiles_for_an_h100_within_its_budget(on_card):  # noqa: F811
    launches = on_card(H100, checks.launches, cases.full_pack("nn2", "sgd", "bfloat16"), cases.like_mnist())
    cases.assert_within_budget(launches, "nn2", "sgd")


def test_interpreted_code_follows_pytorch(on_card):  # noqa: F811
    pack, images = cases.small_pack("nn2", "sgd"), cases.small_images(1)
    assert_close(*on_card(H100, checks.interpreted, pack, images, interpret=True))
    check = convolutions.assert_kernels_follow_pytorch
    on_card(H100, check, convolutions.ODD_SIDES, torch.bfloat16, interpret=True)
