"""Models and an optimizer as users write them, for the benchmarks."""

import math

import torch
from torch import nn
from torch.nn import functional as F


class MLP(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(math.prod(shape), 384), nn.Linear(384, 192)])
        self.norms = nn.ModuleList([nn.LayerNorm(384), nn.LayerNorm(192)])
        self.drop, self.head = nn.Dropout(0.2), nn.Linear(192, classes)

    def forward(self, x):
        x = x.flatten(1)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = F.silu(norm(layer(x)))
        return self.head(self.drop(x))


class CNN(nn.Sequential):
    def __init__(self, shape, classes):
        super().__init__(
            *(nn.Conv2d(shape[0], 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(32, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)),
            nn.Flatten(),
            *(nn.Linear(64 * (shape[1] // 4) * (shape[2] // 4), 96), nn.ReLU(), nn.Linear(96, classes)),
        )


class Tiger(torch.optim.Optimizer):
    """Steps along the sign of the gradients' running mean, each layer in proportion to its weights' size."""

    def __init__(self, params, lr=1e-3, beta=0.965):
        super().__init__(params, {"lr": lr, "beta": beta})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                if p not in self.state:
                    self.state[p]["mean"] = torch.zeros_like(p)
                mean = self.state[p]["mean"].lerp_(p.grad, 1 - group["beta"])
                size = float(p.norm()) / math.sqrt(p.numel())
                p.sub_(mean.sign(), alpha=group["lr"] * size)
