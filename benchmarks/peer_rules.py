"""The peers' update rules, on lists of tensors: for those that `torch.optim` lacks, and for compiling."""

import math

import torch
from torch import Tensor

Tensors = list[Tensor]


class Updates:
    """One rule's state. `lr` is a tensor, so that a compiled step need not be compiled again each epoch."""

    def __init__(self, rule: str, weights: Tensors, lr: float) -> None:
        self.rule, self.w = rule, weights
        self.lr, self.t = weights[0].new_tensor(lr), weights[0].new_zeros(())
        self.v, self.s = ([torch.zeros_like(w) for w in weights] for _ in range(2))
        self.x, self.mu = ([w.clone() for w in weights] for _ in range(2))

    def step(self, g: Tensors) -> None:
        self.t.add_(1)
        getattr(self, self.rule.replace("-", "_"))(g)

    def sgd(self, g: Tensors) -> None:
        for w, v, d in zip(self.w, self.v, g, strict=True):
            w.sub_(v.mul_(0.9).add_(d) * self.lr)

    def rmsprop(self, g: Tensors) -> None:
        for w, s, d in zip(self.w, self.s, g, strict=True):
            w.sub_(d * self.lr / (s.mul_(0.95).addcmul_(d, d, value=0.05).sqrt() + 1e-8))

    def adam(self, g: Tensors) -> None:
        rate, root = self.lr / (1 - 0.9**self.t), (1 - 0.999**self.t).rsqrt()
        for w, v, s, d in zip(self.w, self.v, self.s, g, strict=True):
            w.sub_(v.lerp_(d, 0.1) * rate / (s.mul_(0.999).addcmul_(d, d, value=0.001).sqrt() * root + 1e-8))

    def acc_sgd(self, g: Tensors) -> None:
        beta = 0.7**2 * 10 / 1000
        long = self.lr * beta * 1000 / 0.7
        for w, m, d in zip(self.w, self.x, g, strict=True):
            m.lerp_(w, beta).addcmul_(d, long, value=-1)
            w.addcmul_(d, self.lr, value=-1).lerp_(m, beta / (0.7 + beta))

    def entropy_sgd(self, g: Tensors) -> None:
        gamma = (1e-4 * 1.001 ** ((self.t - 1) // 5)).clamp(max=1)
        for y, v, x, mu, d in zip(self.w, self.v, self.x, self.mu, g, strict=True):
            direction = (y - x).mul_(gamma).add_(d).add_(v.mul_(0.9).add_(d), alpha=0.9)
            y.sub_(direction, alpha=0.1).sub_(torch.randn_like(y), alpha=1e-4 * math.sqrt(0.2))
            mu.lerp_(y, 0.25)

    def outer(self) -> None:
        """Entropy-SGD's, after every fifth step."""
        for y, v, big_v, x, mu in zip(self.w, self.v, self.s, self.x, self.mu, strict=True):
            gap = x - mu
            x.addcmul_(gap.add_(big_v.mul_(0.9).add_(gap), alpha=0.9), self.lr, value=-1)
            y.copy_(x)
            mu.copy_(x)
            v.zero_()
