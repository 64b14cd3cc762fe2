import pytest
import torch
from torch.nn.functional import conv2d, linear, max_pool2d

from trimsgd.errors import InputError
from trimsgd.models.building import MODELS, build
from trimsgd.rules.rule_update import as_matrix
from trimsgd.spec import Form
from trimsgd.train.fused.losses import cross_entropy
from trimsgd.train.fused.network import FusedNetwork
from trimsgd.train.fused.recognition import layers_of


def stock_lenet(parameters, x):
    for weight, bias in (parameters[:2], parameters[2:4]):
        x = max_pool2d(conv2d(x, weight, bias), 2).relu()
    return linear(linear(x.flatten(1), *parameters[4:6]).relu(), *parameters[6:])


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 16, 16), (2, 19, 23), (1, 22, 17)])
def test_lenet_and_its_backward_pass_adapt_to_the_image(shape):
    module, generator = build(MODELS["lenet"], {}, Form(shape, 4), 0), torch.Generator().manual_seed(0)
    network = FusedNetwork(*layers_of(module, shape), cross_entropy, torch.float64)
    weights = [as_matrix(parameter).double() for parameter in module.parameters()]
    x, dy = (torch.randn(size, generator=generator).double() for size in ((5, *shape), (5, 4)))
    parameters = [
        w.view(size).clone().requires_grad_() for w, size in zip(weights, network.shapes, strict=True)
    ]
    wanted = stock_lenet(parameters, x)
    logits, backward = network.forward(weights, x[None])
    torch.testing.assert_close(logits[0].T, wanted)
    for got, gradient in zip(backward(dy.T[None]), torch.autograd.grad(wanted, parameters, dy), strict=True):
        torch.testing.assert_close(got.flatten(), gradient.flatten())


@pytest.mark.parametrize("shape", [(30,), (1, 15, 40)])
def test_lenet_says_why_it_cannot_take_an_input(shape):
    with pytest.raises(InputError, match="at least 16×16"):
        MODELS["lenet"](shape, 4)
