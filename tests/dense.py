"""A small float64 network whose Hessian and gradient covariance fit in memory, by plain autograd."""

import torch
from torch import nn
from torch.func import functional_call

from trimsgd.curvature import Landscape


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def network(kind):
    if kind == "mlp":
        return nn.Sequential(nn.Flatten(), nn.Linear(2 * 5 * 4, 2), nn.Tanh(), nn.Linear(2, 3))
    convolution = nn.Conv2d(2, 3, (3, 2), stride=(2, 1), padding=(2, 1), dilation=(1, 2))
    layers = (nn.BatchNorm2d(3), nn.MaxPool2d(2), nn.ReLU(), nn.Dropout(), nn.Flatten())
    return nn.Sequential(convolution, *layers, nn.Linear(12, 3))


class Dense:
    def __init__(self, kind="mlp", width=8):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.model = network(kind).double()
        self.inputs = torch.randn(60, 2, 5, 4, generator=seeded(1), dtype=torch.float64)
        self.labels = torch.randint(3, (60,), generator=seeded(2))
        loss = nn.CrossEntropyLoss(reduction="none")
        self.landscape = Landscape.of_module(
            self.model, loss, self.inputs, self.labels, chunk=25, width=width
        )
        self.model.eval()
        self.theta = nn.utils.parameters_to_vector(self.model.parameters()).detach()
        self.hessian = torch.autograd.functional.hessian(lambda theta: self.losses(theta).mean(), self.theta)
        self.gradients = torch.autograd.functional.jacobian(self.losses, self.theta)

    def losses(self, theta):
        params, at = {}, 0
        for name, tensor in self.model.named_parameters():
            params[name] = theta[at : at + tensor.numel()].view_as(tensor)
            at += tensor.numel()
        logits = functional_call(self.model, params, (self.inputs,))
        return nn.functional.cross_entropy(logits, self.labels, reduction="none")

    def sigma(self, batches):
        return torch.cov(self.gradients[batches].mean(1).T, correction=0)


def quadratic(eigenvalues, width=4000):
    """L(θ) = Σ λθ²/2, at its minimum."""
    rows = eigenvalues[None]

    def losses(params, inputs, labels):
        return (inputs * params[0].square()).sum(-1) / 2

    return Landscape([torch.zeros_like(eigenvalues)], losses, rows, torch.zeros(1), width=width)


def within(estimate, truth, errors=4, precision=0.2):
    """Whether the estimate covers the truth, with an error small enough for that to mean something."""
    truth = float(truth)
    return abs(estimate[0] - truth) <= errors * estimate[1] and estimate[1] <= precision * abs(truth)
