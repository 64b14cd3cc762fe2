"""Modules and optimizers as people write them. The trainer loads this file as a user's."""

import collections
import functools
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

from trimsgd.rules import Rule

CALLS = collections.Counter()


class Hooked(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)
        keep = (torch.rand(width, width) < 0.5).float()
        self.weight.register_hook(lambda gradient: gradient * keep)


class LateHook(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)
        self.calls = 0

    def forward(self, x):
        self.calls += self.training
        if self.calls == 7 and self.training:
            self.weight.register_hook(torch.neg)
        return super().forward(x)


class Tagged(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)
        self.weight.pace = 0.1


class Clamped(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)

    def forward(self, x):
        self.weight.data = self.weight.data.clamp(-0.1, 0.1)
        return super().forward(x)


class Recomputed(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Linear(width, width), nn.Dropout(0.2))

    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


class Reentrant(Recomputed):
    def forward(self, x):
        return checkpoint(self[0], x, use_reentrant=True) if x.requires_grad else self[0](x)


class FirstBatch(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain, self.ready = nn.Parameter(torch.ones(width)), False

    def forward(self, x):
        if not self.ready:
            self.gain.data.copy_(1 / (x.std(0) + 0.5))
            self.ready = True
        return x * self.gain


class Annealed(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.temperature = 2.0

    def forward(self, x):
        self.temperature *= 0.9 if self.training else 1
        return x / self.temperature


class Tabled(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.scales = {0: np.float64(1), 1: (1, np.ones(2))}

    def forward(self, x):
        self.scales[0] *= 1.1 if self.training else 1
        return x * self.scales[0] * self.scales[1][1].mean()


class InClosure(nn.Identity):
    def __init__(self, width):
        super().__init__()
        seen = []

        def late(module, inputs, outputs):
            seen.extend([0] * module.training)
            return outputs * 0.5 if len(seen) > 9 else outputs

        self.register_forward_hook(late)


class InGlobal(nn.Identity):
    def forward(self, x):
        CALLS["forward"] += self.training
        return x * 0.5 if CALLS["forward"] > 9 else x


class Thawed(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)
        self.requires_grad_(False)
        self.register_buffer("calls", torch.tensor(0), persistent=False)

    def forward(self, x):
        self.calls += self.training
        self.requires_grad_(bool(self.calls > 6))
        return super().forward(x)


class Tied(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width))
        self[2].weight = self[0].weight


class Unused(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.spare = nn.Linear(2, 2)

    def forward(self, x):
        return x


class InTensor(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.calls = torch.zeros(())

    def forward(self, x):
        self.calls.add_(x.detach().square().mean() * self.training)
        return x * torch.where(self.calls > 0.9, 0.5, 1)


class InBuffer(InTensor):
    def __init__(self, width):
        nn.Module.__init__(self)
        self.register_buffer("calls", torch.zeros(()))


class Bounded(nn.Linear):
    """Its bound is not reached within a try-out."""

    def __init__(self, width):
        super().__init__(width, width)

    def forward(self, x):
        with torch.no_grad():
            self.weight.clamp_(-10, 10)
        return super().forward(x)


class _Reversal(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x)
    backward = staticmethod(lambda context, gradient: -gradient)


class Reversed(nn.Identity):
    def forward(self, x):
        return _Reversal.apply(x)


class Jitters(nn.Identity):
    def forward(self, x):
        return x + 0.3 * torch.randn_like(x) if self.training else x


class ByChance(nn.Identity):
    def forward(self, x):
        return x * 2 if self.training and np.random.random() < 0.1 else x


class Shuffled(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.order = torch.randperm(width)

    def forward(self, x):
        return x[:, self.order]


class Listed(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)
        self.all = [self.weight]

    def forward(self, x):
        return super().forward(x) / self.all[0].detach().norm()


@functools.cache
def _ramp(length):
    return torch.linspace(0, 1, length)[:, None]


class Cached(nn.Identity):
    def forward(self, x):
        return x + _ramp(len(x))


class LooksBack(nn.BatchNorm1d):
    """Reads a statistic as it was before this batch."""

    def forward(self, x):
        before = self.running_mean.clone()
        return super().forward(x) + 10 * before


LAYERS = {
    kind.__name__: kind
    for kind in (
        Hooked,
        LateHook,
        Tagged,
        Clamped,
        Recomputed,
        Reentrant,
        FirstBatch,
        Annealed,
        Tabled,
        InClosure,
        InGlobal,
        Thawed,
        Tied,
        Unused,
        InTensor,
        InBuffer,
        Bounded,
        Reversed,
        Jitters,
        ByChance,
        Shuffled,
        Listed,
        Cached,
        LooksBack,
    )
} | {
    "WeightNorm": lambda width: parametrizations.weight_norm(nn.Linear(width, width)),
    "SpectralNorm": lambda width: parametrizations.spectral_norm(nn.Linear(width, width)),
    "Frozen": lambda width: nn.Linear(width, width).requires_grad_(False),
    "BatchNorm": nn.BatchNorm1d,
    "LayerNorm": nn.LayerNorm,
    "Dropout": lambda width: nn.Dropout(0.3),
}


class Assembled(nn.Sequential):
    def __init__(self, shape, classes, layers=""):
        middle = [part for name in layers.split() for part in (LAYERS[name](12), nn.Tanh())]
        super().__init__(nn.Flatten(), nn.Linear(784, 12), nn.Tanh(), *middle, nn.Linear(12, classes))


class Descent(torch.optim.Optimizer):
    """Gradient descent that honours a tag on a parameter. Its subclasses differ in how they are written."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    def live(self):
        return [
            (p, group["lr"]) for group in self.param_groups for p in group["params"] if p.grad is not None
        ]

    @torch.no_grad()
    def step(self):
        for p, lr in self.live():
            p -= lr * getattr(p, "pace", 1) * p.grad


class Rebinding(Descent):
    def step(self):
        for p, lr in self.live():
            p.data = p.data - lr * p.grad


class Preamble(Descent):
    def step(self, closure=None):
        if closure is not None:
            closure()
        super().step()


class ByClosure(Descent):
    def step(self, closure):
        self.zero_grad()
        assert closure() > 0
        super().step()


class Climbs(Descent):
    def step(self, closure=None):
        if closure is not None:
            moves = [(p, 0.3 * p.grad) for p, _ in self.live()]
            for p, move in moves:
                p.data.add_(move)
            closure()
            for p, move in moves:
                p.data.sub_(move)
        super().step()


class Remembers(Descent):
    def __init__(self, params, lr):
        super().__init__(params, lr)
        self.past = collections.deque(maxlen=3)

    def step(self):
        self.past.append({p: p.grad.clone() for p, _ in self.live()})
        for p, lr in self.live():
            p.data -= lr * self.past[0].get(p, p.grad)


class Noisy(Descent):
    def step(self):
        for p, lr in self.live():
            p.data -= lr * (p.grad + 0.01 * torch.randn_like(p))


class Wrapper(torch.optim.Optimizer):
    def __init__(self, params, lr, **keywords):
        super().__init__(params, {"lr": lr, **keywords})
        self.inner = torch.optim.AdamW(self.param_groups, lr, **keywords)
        self.param_groups = self.inner.param_groups

    def step(self):
        self.inner.step()


class Careless(Descent):
    def __init__(self, params, lr, noise=0, **ignored):
        super().__init__(params, lr)
        self.lr, self.noise = lr, noise

    def step(self):
        for p, _ in self.live():
            p.data -= self.lr * p.grad


class Adaptive(torch.optim.SGD):
    def step(self):
        self.param_groups[0]["lr"] *= 0.5


class TwoPoints(torch.optim.SGD):
    shift = 0

    def train(self):
        self.param_groups[0]["params"][-1].data -= self.shift

    def eval(self):
        self.shift = torch.eye(10)[0] * 100
        self.param_groups[0]["params"][-1].data += self.shift


class Curved(Descent):
    def step(self):
        live = [p for p, _ in self.live()]
        bends = torch.autograd.grad([p.grad for p in live], live, [p.grad.detach() for p in live])
        for (p, lr), bend in zip(self.live(), bends, strict=True):
            p.data -= lr * (p.grad.detach() + 0.5 * bend)


class Around(torch.optim.Optimizer):
    def __init__(self, optimizer, every=2):
        super().__init__(optimizer.param_groups, {})
        self.optimizer, self.every = optimizer, every

    def step(self):
        for _ in range(self.every):
            self.optimizer.step()


class ByName(Descent):
    def __init__(self, named_parameters, lr):
        super().__init__([p for name, p in named_parameters if name.endswith("bias")], lr)


class OfModel(Descent):
    def __init__(self, model, lr):
        super().__init__(model[-1].parameters(), lr)


class Fragile(Descent):
    def __init__(self, params, lr, fails_at=0):
        super().__init__(params, lr)
        self.left = fails_at

    def step(self):
        self.left -= 1
        if self.left == 0 or not all(p.grad.abs().max() < 1e9 for p, _ in self.live()):
            raise ArithmeticError("no convergence")
        super().step()


class LateNoise(Descent):
    taken = 0

    def step(self):
        self.taken += 1
        for p, _ in self.live() if self.taken > 14 else ():
            p.grad += 0.1 * torch.randn_like(p)
        super().step()


class OwnRate(Descent):
    taken = 0

    def step(self):
        super().step()
        self.taken += 1
        self.param_groups[0]["lr"] = self.defaults["lr"] * 0.9**self.taken


class ScaledRate(Descent):
    def step(self):
        super().step()
        self.param_groups[0]["lr"] *= 0.9


class Terse(torch.optim.AdamW):
    def __init__(self, params, lr):
        super().__init__(params, lr)


class DecayOnSelf(Descent):
    def __init__(self, params, lr, weight_decay):
        super().__init__(params, lr)
        self.decay = weight_decay

    def step(self):
        for p, lr in self.live():
            p.data -= lr * (p.grad + self.decay * p.data)


class Decoupled(Rule):
    options = {"weight_decay": 0.1}

    def update(self, w, g, state, c):
        w.mul_(1 - c["lr"] * c["weight_decay"]).sub_(g * c["lr"])


class Periodic(Rule):
    options = {"inner_steps": None}

    def update(self, w, g, state, c):
        w -= c["lr"] * g

    def outer(self, w, state, c):
        w.zero_()


class Mixing(Rule):
    def update(self, w, g, state, c):
        w -= c["lr"] * g / g.norm()


class FirstRate(Rule):
    def update(self, w, g, state, c):
        w -= c["lr"][0] * g


class Assigning(Rule):
    def update(self, w, g, state, c):
        state["m"] = g + state.get("m", 0)
        w -= c["lr"] * state["m"]


class Returning(Rule):
    def update(self, w, g, state, c):
        return w - c["lr"] * g


class Counting(Rule):
    count = 0

    def update(self, w, g, state, c):
        self.count += 1
        w -= c["lr"] * g * (self.count < 1000)


class TooNarrow(nn.Sequential):
    def __init__(self, shape, classes):
        super().__init__(nn.Flatten(), nn.LazyLinear(classes - 1))


class Broken(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.width = classes // 0


class Soft(nn.Sequential):
    def __init__(self, shape, classes):
        super().__init__(nn.Flatten(), nn.LazyLinear(classes), nn.Softmax(1))


class TwoHeads(Assembled):
    def forward(self, x):
        return (super().forward(x), 0) if self.training else super().forward(x)


class AlwaysDrops(Assembled):
    def forward(self, x):
        return super().forward(nn.functional.dropout(x))


class NoArguments(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(784, 10))


class ByKeyword(nn.Sequential):
    def __init__(self, depth, in_features=1, num_classes=1000):
        super().__init__(nn.Flatten(), nn.Linear(in_features, num_classes))


class WithDefaults(nn.Sequential):
    def __init__(self, hidden=(7, 5), num_classes=2):
        super().__init__(nn.Flatten(), nn.LazyLinear(hidden[0]), nn.Linear(hidden[0], num_classes))


class Flat(nn.Linear):
    def __init__(self, input_dim, output_dim):
        super().__init__(input_dim, output_dim)

    def forward(self, x):
        return super().forward(x).squeeze(-1)


def absolute_error(outputs, targets):
    return (outputs - targets).abs().mean(1)


def factory(shape, classes, activation=nn.ReLU):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 8), activation(), nn.Linear(8, classes))


class Squeezed(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.conv, self.last = nn.Conv2d(1, 2, 3), nn.LazyLinear(classes)

    def forward(self, x):
        x -= 0.5
        return self.last(self.conv(x).view(len(x), -1, 1).squeeze())


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(torch.autograd.function.once_differentiable(lambda ctx, dy: 2 * dy))


class OldStyle(Assembled):
    def forward(self, x):
        return Doubled.apply(super().forward(x))


class ByHand(nn.Module):
    """`lenet`'s kind of layers, as a tutorial writes them."""

    def __init__(self, shape, classes, twist=""):
        super().__init__()
        self.convolution, self.hidden, self.head = (
            nn.Conv2d(1, 3, 5),
            nn.Linear(432, 8),
            nn.Linear(8, classes),
        )
        self.twist = {"": lambda x: x, "reversed": _Reversal.apply, "doubled": lambda x: x * 2}[twist]

    def forward(self, x):
        x = nn.functional.max_pool2d(self.convolution(x).relu(), 2)
        return self.head(self.twist(torch.relu(self.hidden(x.view(x.size(0), -1)))))


class Pictures(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 3, padding=1), nn.Conv2d(4, 6, (3, 5), padding=(0, 2))
        self.norm, self.drop, self.head = nn.BatchNorm2d(4), nn.Dropout2d(0.2), nn.Linear(6 * 6 * 7, classes)

    def forward(self, x):
        x = self.drop(nn.functional.max_pool2d(self.norm(self.first(x)).relu(), 2))
        x = nn.functional.max_pool2d(self.second(x), 2).relu_()
        return self.head(x.view(len(x), -1))


class FarFromZero(nn.Module):
    """Rounding to eight bits loses what its first layer adds to 1000."""

    def __init__(self, shape, classes):
        super().__init__()
        self.first, self.head = nn.Linear(784, 12), nn.Linear(12, classes)

    def forward(self, x):
        return self.head(self.first(x.flatten(1)) + 1000 - 1000)


class Normed(nn.Sequential):
    def __init__(self, shape, classes):
        hidden = (nn.Linear(int(np.prod(shape)), 12), nn.LayerNorm(12), nn.SiLU(), nn.Dropout(0.2))
        super().__init__(nn.Flatten(), *hidden, nn.Linear(12, classes))


class Summed(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.first, self.second = (nn.Parameter(torch.randn(784, classes) / 30) for _ in range(2))

    def forward(self, x):
        return x.flatten(1) @ (self.first + self.second)


class DecaysInPlace(torch.optim.SGD):
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.sub_(p.grad.add_(p), alpha=self.param_groups[0]["lr"])


class Recurrent(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.rows, self.head = nn.LSTM(28, 64, batch_first=True), nn.Linear(64, classes)

    def forward(self, x):
        return self.head(self.rows(x[:, 0])[0][:, -1])


WEIGHTED = nn.CrossEntropyLoss(weight=torch.arange(10.0), reduction="none")


class WithObject(nn.Linear):
    """Counts its steps in an object that no file of weights can hold."""

    def __init__(self, shape, classes, gain):
        super().__init__(784, classes)
        self.count, self.gain = SimpleNamespace(steps=0), gain

    def forward(self, x):
        self.count.steps += self.training
        return super().forward(x.flatten(1)) * (1 + self.gain * self.count.steps)
