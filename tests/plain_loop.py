"""An ordinary PyTorch training loop, written from the formulas. It shares only the draws with the trainer."""

import copy
import math

import numpy as np
import torch
from sklearn.metrics import r2_score
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss, pad

from trimsgd import draws
from trimsgd.data import augment


def paper_module(name, shape, classes, seed, width=256):
    if name == "lenet":
        front = [nn.Conv2d(1, 20, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.ReLU()]
        front += [nn.MaxPool2d(2), nn.Flatten(), nn.Linear(800, 500), nn.ReLU()]
        net = nn.Sequential(*front, nn.Linear(500, classes))
    else:
        layers = [nn.Flatten(), nn.Linear(math.prod(shape), width), nn.ReLU()]
        for _ in range({"nn2": 1, "nn3": 2}[name]):
            layers += [nn.Linear(width, width), nn.ReLU()]
        net = nn.Sequential(*layers, nn.Linear(width, classes))
    generator = draws.stream(seed, draws.Purpose.WEIGHTS)
    for layer in net:
        for p in layer.parameters():
            uniforms = torch.from_numpy(generator.random(p.shape, dtype=np.float32))
            p.data = (uniforms * 2 - 1) / math.sqrt(layer.weight[0].numel())
    return net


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


def _adam(kind):
    return lambda params, beta1=0.9, **given: kind(params, betas=(beta1, 0.999), **given)


OPTIMIZERS = {
    "sgd": lambda params, **given: torch.optim.SGD(params, **{"momentum": 0.9} | given),
    "rmsprop": lambda params, **given: torch.optim.RMSprop(params, **{"alpha": 0.95} | given),
    "adam": _adam(torch.optim.Adam),
    "adamw": _adam(torch.optim.AdamW),
    "acc-sgd": QuasiHyperbolic,
    "entropy-sgd": Entropy,
}


def rate(run, epoch, t, total):
    def s(theta):
        return 1 / (1 + math.exp(10 * (2 * theta - 1)))

    warm = round(run["warmup"] * total)
    u = max(t - warm, 0) / (total - warm)
    factors = {
        "constant": 1,
        "sigmoid": 0.01 + 0.99 * (s(epoch / (run.epochs - 1)) - s(1)) / (s(0) - s(1)),
        "cosine": (1 + math.cos(math.pi * u)) / 2,
        "linear": 1 - u,
        "wsd": min(1, (1 - u) / 0.2),
        "step": 0.01 if u >= 0.75 else 0.1 if u >= 0.5 else 1,
    }
    return run["lr"] * factors[run["lr_schedule"]] * ((t + 1) / warm if t < warm else 1)


def kept_ranks(trim, side, size):
    if side == "both":
        k = math.floor(trim * size / 2 + 0.5)
        return slice(k, size - k)
    k = math.floor(trim * size + 0.5)
    return slice(k, size) if side == "low" else slice(0, size - k)


def losses_of(task, outputs, targets, smoothing=0.0):
    if task == "regression":
        return mse_loss(outputs, targets, reduction="none").mean(1)
    if task == "next-token":
        return cross_entropy(outputs.mT, targets, reduction="none", label_smoothing=smoothing).mean(1)
    return cross_entropy(outputs, targets, reduction="none", label_smoothing=smoothing)


def moved(images, moves):
    bordered, side = pad(images, (3,) * 4), images.shape[-1]
    crops = [
        image[:, 3 + down : 3 + down + side, 3 + right : 3 + right + side]
        for image, (down, right, _) in zip(bordered, moves, strict=True)
    ]
    return torch.stack([crop.flip(-1) if move[2] else crop for crop, move in zip(crops, moves, strict=True)])


def scaled(x):
    return x * (1 / 255) if x.dtype == torch.uint8 else x.clone()


def flat(net):
    return torch.cat([p.detach().flatten() for p in net.parameters()])


def train(run, data, build=None, optimize=None, loss=None, closure=None, create_graph=False):
    """The curves of one run, its final weights as one vector, and its initial ones.

    `build(shape, classes)` and `optimize(net)` stand in for the run's model and rule. With `closure="only"` a
    step is `optimizer.step(closure)`; with `"again"` the gradients are in place before that.
    """
    shape = tuple(data.train_x.shape[1:])
    draws.seed_torch(run.seed, draws.Purpose.WEIGHTS)
    net = (
        build(shape, data.classes)
        if build
        else paper_module(run.model, shape, data.classes, run.seed, **run.arguments)
    )
    start = flat(net)
    if optimize:
        optimizer = optimize(net)
    else:
        params = list(net.parameters())
        if run["decay_on"] == "matrices":
            params = [{"params": [p]} | ({} if p.ndim > 1 else {"weight_decay": 0}) for p in params]
        optimizer = OPTIMIZERS[run.rule](
            params, lr=run["lr"], weight_decay=run["weight_decay"], **run.options
        )
    pool = (
        torch.from_numpy(draws.normal_pool(run.seed, len(start))) if isinstance(optimizer, Entropy) else None
    )
    loss = loss or (lambda outputs, targets: losses_of(data.task, outputs, targets, run["label_smoothing"]))
    size, rows, average = run["batch_size"], [], None
    steps = len(data.train_y) // size
    is_scheduled = run["lr_schedule"] != "constant" or run["warmup"]
    has_modes = hasattr(optimizer, "train") and hasattr(optimizer, "eval")

    for epoch in range(run.epochs):
        trim = run["trim"] * (epoch / (run.epochs - 1) if run["trim_schedule"] == "linear" else 1)
        kept = kept_ranks(trim, run["trim_side"], size)
        stream = draws.stream(run.seed, draws.Purpose.BATCHES, epoch)
        batches = draws.batches(stream, len(data.train_y), size, data.classes, tuple(data.train_y.shape[1:]))
        starts, signs = draws.normal_windows(run.seed, epoch, steps)
        moves = augment.draw(
            draws.stream(run.seed, draws.Purpose.AUGMENT, epoch), run["augment"], (steps, size), 3
        )
        mixing = draws.stream(run.seed, draws.Purpose.MIXUP, epoch)
        shares = mixing.beta(run["mixup"], run["mixup"], steps) if run["mixup"] else None
        draws.seed_torch(run.seed, draws.Purpose.OWN_CODE, epoch)
        net.train()
        if has_modes:
            optimizer.train()
        all_losses, kept_losses, rates, seen, wrong, removed = [], [], [], [], 0, 0

        for step, (index, uniform, substitute) in enumerate(zip(*batches, strict=True)):
            x, y = scaled(data.train_x[index]), data.train_y[index]
            if run["noise"]:
                y = torch.where(torch.from_numpy(uniform < run["noise"]), torch.from_numpy(substitute), y)
            if run["augment"] != "none":
                x = moved(x, moves[step])
            seen.append(x)
            share = float(shares[step]) if run["mixup"] else None
            if share is not None:
                x = share * x + (1 - share) * x.roll(1, 0)
            passes = []

            def backward(x=x, y=y, share=share, kept=kept, passes=passes):
                statistics = {
                    name: b.clone()
                    for name, b in net.named_buffers()
                    if "running" in name or "batches" in name
                }
                net.zero_grad()
                with torch.enable_grad():
                    outputs = net(x.clone())
                    each = loss(outputs, y)
                    if share is not None:
                        each = share * each + (1 - share) * loss(outputs, y.roll(1, 0))
                    ordered, ranking = each.sort(stable=True)
                    mean = ordered[kept].mean()
                    mean.backward(create_graph=create_graph)
                if run["clip"]:
                    nn.utils.clip_grad_norm_(net.parameters(), run["clip"])
                if passes:
                    net.load_state_dict(statistics, strict=False)
                passes.append((each.mean().item(), mean.item(), ranking))
                return mean if create_graph else mean.detach()

            rates.append(rate(run, epoch, epoch * steps + step, run.epochs * steps))
            for group in optimizer.param_groups if is_scheduled else ():
                group["lr"] = rates[-1]
            if pool is not None:
                optimizer.z = lambda n, at=starts[step], sign=signs[step]: float(sign) * pool[at : at + n]
            if closure != "only":
                backward()
            if closure:
                optimizer.step(backward)
            else:
                optimizer.step()
            if run["ema"]:
                now = optimizer.x if pool is not None else flat(net)
                average = now if average is None else run["ema"] * average + (1 - run["ema"]) * now

            all_losses.append(passes[0][0])
            kept_losses.append(passes[0][1])
            true = (data.train_y if data.true_y is None else data.true_y)[index]
            is_wrong = (y != true).reshape(size, -1).any(1)
            wrong += int(is_wrong.sum())
            removed += int(is_wrong.sum() - is_wrong[passes[0][2][kept]].sum())

        if has_modes:
            optimizer.eval()
        judge, elsewhere = net, average if run["ema"] else optimizer.x if pool is not None else None
        if elsewhere is not None:
            judge = copy.deepcopy(net)
            nn.utils.vector_to_parameters(elsewhere.clone(), judge.parameters())
            torch.optim.swa_utils.update_bn(seen[:20], judge)
        with torch.no_grad():
            outputs = judge.eval()(scaled(data.held_x))
        row = {
            "train_loss": np.mean(all_losses),
            "kept_loss": np.mean(kept_losses),
            "held_loss": losses_of(data.task, outputs, data.held_y).mean().item(),
            "lr": np.mean(rates),
            "trim": trim,
            "wrong_removed": removed / max(wrong, 1),
        }
        if data.task == "regression":
            row["held_r2"] = r2_score(data.held_y, outputs)
        else:
            row["held_accuracy"] = (outputs.argmax(-1) == data.held_y).float().mean().item()
        if data.task == "next-token":
            row["held_perplexity"] = math.exp(row["held_loss"])
        rows.append(row)
    return {name: [row[name] for row in rows] for name in rows[0]}, flat(judge), start
