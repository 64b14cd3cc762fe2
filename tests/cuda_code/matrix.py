"""Every built-in model and rule. It takes minutes, so it runs only when named.

python -m pytest tests/cuda_code/matrix.py
"""

from dataclasses import replace

import pytest
import torch

import convolutions
import users_code
from cuda_code import cases, checks
from cuda_code.cards import H100, RTX_3090, T4
from cuda_code.processes import needs_triton, on_card  # noqa: F401
from small import assert_close, few_digits, gaps
from trimsgd.rules.built_in import RULES
from trimsgd.settings import PAPER_MODELS
from trimsgd.spec import Pack, Traits

pytestmark = needs_triton


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("model", PAPER_MODELS)
def test_bfloat16_compiles_for_sm_90_within_its_budget(on_card, model, rule):  # noqa: F811
    launches = on_card(H100, checks.launches, cases.full_pack(model, rule, "bfloat16"), cases.like_mnist())
    cases.assert_within_budget(launches, model, rule)


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_follows_the_plain_loop(on_card, rule):  # noqa: F811
    images = cases.small_images(3 if rule == "entropy-sgd" else 1)  # its outer step comes after five others
    assert_close(*on_card(H100, checks.interpreted, cases.small_pack("nn2", rule), images, interpret=True))


@pytest.mark.parametrize(("model", "settings"), [("nn3", cases.RECIPES), ("lenet", {})], ids=["nn3", "lenet"])
def test_a_model_follows_the_plain_loop(on_card, model, settings):  # noqa: F811
    pack = cases.small_pack(model, "sgd", **settings)
    assert_close(*on_card(H100, checks.interpreted, pack, cases.small_images(1), interpret=True))


def test_lenet_in_bfloat16_stays_near_the_plain_loop(on_card):  # noqa: F811
    pack = cases.small_pack("lenet", "sgd", "bfloat16")
    pack = Pack(pack.runs[:2])
    assert gaps(*on_card(H100, checks.interpreted, pack, cases.small_images(1), interpret=True)).max() < 0.2


@pytest.mark.parametrize(
    "sizes",
    [convolutions.ODD_SIDES, convolutions.SEVERAL_CELLS_EACH_WAY, convolutions.SEVERAL_BLOCKS_OF_EACH_KIND],
    ids=str,
)
def test_the_convolution_follows_pytorch(on_card, sizes):  # noqa: F811
    on_card(H100, convolutions.assert_kernels_follow_pytorch, sizes, torch.bfloat16, interpret=True)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("model", PAPER_MODELS)
def test_float32_compiles_for_sm_75(on_card, model, rule):  # noqa: F811
    assert on_card(T4, checks.launches, cases.full_pack(model, rule, "float32"), cases.like_mnist())


@pytest.mark.parametrize("method", ["step", "outer", "average"])
@pytest.mark.parametrize(("card", "precision"), [(T4, "float32"), (H100, "bfloat16")], ids=["sm_75", "sm_90"])
def test_every_call_compiles_with_every_recipe(on_card, card, precision, method):  # noqa: F811
    pack = cases.small_pack("nn2", "entropy-sgd", precision, **cases.RECIPES)
    assert on_card(card, checks.launches, pack, cases.like_mnist(), method)


def test_the_convolution_fits_the_shared_memory_of_a_consumer_card(on_card):  # noqa: F811
    pack = cases.full_pack("lenet", "sgd", "bfloat16")
    launches = on_card(RTX_3090, checks.launches, pack, cases.like_mnist())
    assert {"convolve_and_pool", "input_gradient"} <= {launch.name for launch in launches}


@pytest.mark.parametrize(("card", "precision"), [(T4, "float32"), (H100, "bfloat16")], ids=["sm_75", "sm_90"])
def test_a_users_module_with_pytorchs_optimizer_compiles(on_card, card, precision):  # noqa: F811
    assert on_card(card, checks.launches, users_pack(precision), few_digits())


def test_a_users_module_follows_the_plain_loop(on_card):  # noqa: F811
    assert_close(
        *on_card(H100, checks.interpreted, users_pack("float32"), cases.small_images(1), interpret=True)
    )


def users_pack(precision):
    run = replace(cases.small_pack("nn2", "adam", precision).runs[0], rule="torch.optim:AdamW")
    run = replace(run, model=f"{users_code.__file__}:Normed", arguments={})
    return Pack((run, replace(run, seed=1)), Traits(traced=True))
