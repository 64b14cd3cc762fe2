"""Models and an optimizer as users write them, for the benchmarks."""

import math

import torch
from torch import nn
from torch.nn import functional as F


class MLP(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.first, self.second = nn.Linear(math.prod(shape), 256), nn.Linear(256, 128)
        self.norm, self.drop, self.head = nn.LayerNorm(256), nn.Dropout(0.1), nn.Linear(128, classes)

    def forward(self, x):
        x = self.drop(F.gelu(self.norm(self.first(x.flatten(1)))))
        return self.head(F.gelu(self.second(x)))


class CNN(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.first, self.first_norm = nn.Conv2d(shape[0], 16, 3, padding=1), nn.BatchNorm2d(16)
        self.second, self.second_norm = nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32)
        self.head = nn.Linear(32 * (shape[1] // 4) * (shape[2] // 4), classes)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.first_norm(self.first(x))), 2)
        x = F.max_pool2d(F.relu(self.second_norm(self.second(x))), 2)
        return self.head(x.flatten(1))


class Lion(torch.optim.Optimizer):
    """Chen et al. 2023: a step along the sign of a blend of the momentum and the gradient."""

    def __init__(self, params, lr=1e-4, beta1=0.9, beta2=0.99):
        super().__init__(params, {"lr": lr, "beta1": beta1, "beta2": beta2})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                if p not in self.state:
                    self.state[p]["momentum"] = torch.zeros_like(p)
                momentum = self.state[p]["momentum"]
                p.sub_(momentum.lerp(p.grad, 1 - group["beta1"]).sign_(), alpha=group["lr"])
                momentum.lerp_(p.grad, 1 - group["beta2"])
