"""An ordinary PyTorch training loop, written from the formulas. It shares only the draws with the trainer."""

import math

import numpy as np
import torch
from torch import nn

from trimsgd import draws
from trimsgd.models import Network


def module(name, classes):
    if name == "lenet":
        front = [nn.Conv2d(1, 20, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.ReLU()]
        front += [nn.MaxPool2d(2), nn.Flatten(), nn.Linear(800, 500), nn.ReLU()]
        return nn.Sequential(*front, nn.Linear(500, classes))
    layers = [nn.Flatten(), nn.Linear(784, 256), nn.ReLU()]
    for _ in range({"nn2": 1, "nn3": 2}[name]):
        layers += [nn.Linear(256, 256), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(256, classes))


class QuasiHyperbolic(torch.optim.Optimizer):
    """What Accelerated SGD amounts to at a fixed learning rate."""

    def __init__(self, params, lr, weight_decay):
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    def step(self):
        kappa, xi, c = 1000, 10, 0.7
        group = self.param_groups[0]
        rate, nu = group["lr"] * c * (1 + xi) / (1 + c), (c * xi - 1) / (c * (1 + xi))
        beta = (kappa - c * c * xi) / (kappa + c * xi)
        for p in group["params"]:
            g = p.grad + group["weight_decay"] * p.data
            self.state[p] = beta * self.state.get(p, 0) + (1 - beta) * g
            p.data -= rate * ((1 - nu) * g + nu * self.state[p])


class Entropy(torch.optim.Optimizer):
    def __init__(self, params, lr, weight_decay, thermal_noise=1e-4):
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})
        self.params, self.eps = self.param_groups[0]["params"], thermal_noise
        self.x = self.mu = nn.utils.parameters_to_vector(self.params).detach()
        self.v = self.V = self.taken = 0

    def step(self):
        y = nn.utils.parameters_to_vector(self.params).detach()
        g = torch.cat([p.grad.flatten() for p in self.params]) + self.param_groups[0]["weight_decay"] * y
        gamma = min(1e-4 * 1.001 ** (self.taken // 5), 1)
        self.v = 0.9 * self.v + g
        y = y - 0.1 * (g + 0.9 * self.v + gamma * (y - self.x)) - self.eps * math.sqrt(0.2) * self.z(len(y))
        self.mu = 0.75 * self.mu + 0.25 * y
        self.taken += 1
        if self.taken % 5 == 0:
            gap = self.x - self.mu
            self.V = 0.9 * self.V + gap
            y = self.mu = self.x = self.x - self.param_groups[0]["lr"] * (gap + 0.9 * self.V)
            self.v = 0
        nn.utils.vector_to_parameters(y.clone(), self.params)


OPTIMIZERS = {
    "sgd": lambda params, **given: torch.optim.SGD(params, **{"momentum": 0.9} | given),
    "rmsprop": lambda params, **given: torch.optim.RMSprop(params, **{"alpha": 0.95} | given),
    "adam": lambda params, beta1=0.9, **given: torch.optim.Adam(params, betas=(beta1, 0.999), **given),
    "acc-sgd": QuasiHyperbolic,
    "entropy-sgd": Entropy,
}


def train(recipe, run, data):
    """The curves of one run, its final weights as one vector, and its initial ones."""
    net = module(recipe.model, data.classes)
    start = torch.cat(
        [w.flatten() for w in Network.named(recipe.model, (1, 28, 28), data.classes).initial(run.seed)]
    )
    nn.utils.vector_to_parameters(start.clone(), net.parameters())
    optimizer = OPTIMIZERS[recipe.rule](
        net.parameters(), lr=run.lr, weight_decay=run.weight_decay, **run.options
    )
    pool = torch.from_numpy(draws.normal_pool(run.seed, len(start))) if recipe.rule == "entropy-sgd" else None
    size, rows = recipe.batch_size, []

    def s(theta):
        return 1 / (1 + math.exp(10 * (2 * theta - 1)))

    for epoch in range(recipe.epochs):
        theta = epoch / (recipe.epochs - 1)
        annealed = run.lr / 100 + (run.lr - run.lr / 100) * (s(theta) - s(1)) / (s(0) - s(1))
        lr = optimizer.param_groups[0]["lr"] = annealed if run.lr_schedule == "sigmoid" else run.lr
        trim = run.trim * (theta if run.trim_schedule == "linear" else 1)
        k = math.floor(trim * size / 2 + 0.5)
        stream = draws.stream(run.seed, draws.Purpose.BATCHES, epoch)
        batches = draws.batches(stream, len(data.train_y), size, data.classes)
        windows = draws.normal_windows(run.seed, epoch, len(batches.order))
        all_losses, kept_losses, wrong, removed = [], [], 0, 0
        for index, uniform, substitute, at, sign in zip(*batches, *windows, strict=True):
            true = data.train_y[index].numpy()
            labels = np.where(uniform < run.noise, substitute, true)
            logits = net(data.train_x[index] / 255)
            losses = nn.functional.cross_entropy(logits, torch.from_numpy(labels), reduction="none")
            ordered, ranking = losses.sort(stable=True)
            loss = ordered[k : size - k].mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.z = lambda n, at=at, sign=sign: float(sign) * pool[at : at + n]
            optimizer.step()
            all_losses.append(losses.mean().item())
            kept_losses.append(loss.item())
            wrong += (labels != true).sum()
            removed += (labels != true).sum() - (labels != true)[ranking[k : size - k].numpy()].sum()

        weights = getattr(optimizer, "x", nn.utils.parameters_to_vector(net.parameters()).detach())
        judge = module(recipe.model, data.classes)
        nn.utils.vector_to_parameters(weights.clone(), judge.parameters())
        logits = judge(data.held_x / 255).detach()
        rows.append(
            {
                "train_loss": np.mean(all_losses),
                "kept_loss": np.mean(kept_losses),
                "held_loss": nn.functional.cross_entropy(logits, data.held_y).item(),
                "held_accuracy": (logits.argmax(1) == data.held_y).float().mean().item(),
                "lr": lr,
                "trim": trim,
                "wrong_removed": removed / max(wrong, 1),
            }
        )
    return {name: [row[name] for row in rows] for name in rows[0]}, weights, start
