"""A model, an optimizer, and the same optimizer as a rule that packs."""

import torch
from torch import nn

from trimsgd.rules import Rule


class SmallConvNet(nn.Sequential):
    def __init__(self, shape, classes):
        channels, height, width = shape
        super().__init__(
            nn.Conv2d(channels, 8, 3, padding=1),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(0.1),
            nn.Linear(8 * height * width, classes),
        )


class Signum(torch.optim.Optimizer):
    """Steps along the sign of the momentum."""

    def __init__(self, params, lr, beta=0.9):
        super().__init__(params, {"lr": lr, "beta": beta})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                mean = self.state[p].setdefault("mean", torch.zeros_like(p))
                p.sub_(mean.lerp_(p.grad, 1 - group["beta"]).sign(), alpha=group["lr"])


class PackedSignum(Rule):
    options = {"beta": 0.9}  # noqa: RUF012

    def start(self, w):
        return {"mean": torch.zeros_like(w)}

    def update(self, w, g, state, c):
        w.sub_(state["mean"].lerp_(g, 1 - c["beta"]).sign() * c["lr"])
