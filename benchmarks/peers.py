"""The peers' training loops, in stock PyTorch. Each does our work: noise, trimming, schedules, evaluation."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import torch
from PIL import Image
from torch import Tensor, nn
from torch.func import functional_call, grad_and_value, vmap
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import ToTensor

from benchmarks import users_code
from benchmarks.peer_rules import Updates
from trimsgd.loss import trim_window
from trimsgd.models.building import MODELS, build
from trimsgd.rules.schedules import RATE_BY_EPOCH, progress
from trimsgd.spec import Form, Run
from trimsgd.train.learner import attention_by_formula
from trimsgd.train.resident import Resident

BATCH = 128


@dataclass(frozen=True)
class Style:
    """How a peer is written. `compile` takes the whole step or, for a model with
    buffers or dropout, the model. `together` runs go through `vmap` and share their batches."""

    loader: bool = False
    bfloat16: bool = False
    compile: bool = False
    together: int = 1


USUAL, TUNED = Style(loader=True), Style()


def module(name: str, form: Form) -> nn.Module:
    if ":" in name:
        return getattr(users_code, name.rpartition(":")[2])(form.shape, form.classes)
    if name in ("resnet", "transformer"):
        return build(MODELS[name], {}, form, seed=torch.initial_seed())
    if name == "lenet":
        convolutions = [nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.ReLU()]
        convolutions += [nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.ReLU()]
        return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10))
    widths = [784, 256, 256, 256][: 1 + int(name[-1])]
    hidden = [layer for width in widths[:-1] for layer in (nn.Linear(width, 256), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(256, 10))


class Images(Dataset):
    """Serves examples as torchvision's MNIST does."""

    def __init__(self, x: Tensor, y: Tensor) -> None:
        self.x, self.y, self.transform = x.cpu(), y.cpu(), ToTensor()

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.x[index, 0].numpy())), int(self.y[index])


class Peer:
    """Runs of one seed in training: one, unless the style takes several together."""

    def __init__(self, style: Style, runs: list[Run], data: Resident) -> None:
        self.style, self.runs, self.data = style, runs, data
        self.first = runs[0]
        self.device, self.number, self.taken = data.train_x.device, 0, 0
        torch.manual_seed(runs[0].seed)
        self.net = module(self.first.model, data.form).to(self.device)
        if not style.loader and style.together == 1:
            self.net.to(memory_format=torch.channels_last)
        weights = [p.detach() for p in self.net.parameters()]
        if style.together > 1:
            weights = [torch.stack([w] * len(runs)) for w in weights]
        self.is_dense = not any(isinstance(each, nn.Conv2d | nn.Embedding) for each in self.net.modules())
        self.names = [name for name, _ in self.net.named_parameters()]
        self.updates = Updates(self.first.rule, weights, self.first["lr"])
        has_state = bool(list(self.net.buffers())) or any(
            isinstance(each, nn.Dropout) for each in self.net.modules()
        )
        whole_step = style.compile and not has_state
        self.optimizer = None if whole_step else self._optimizer()
        self.forward = torch.compile(self.net, dynamic=False) if style.compile and has_state else self.net
        self.noise = torch.tensor([run["noise"] for run in runs], device=self.device)
        self.step, self.outer, self.predict = self._plain_step, self.updates.outer, self._predict
        if whole_step:
            mode = "reduce-overhead" if self.device.type == "cuda" else None
            for tensor in (*weights, *self.updates.v, *self.updates.s, *self.updates.x, *self.updates.mu):
                torch._dynamo.mark_static_address(tensor, guard=False)
            torch._dynamo.mark_static_address(self.updates.t, guard=False)
            self.step = torch.compile(self._whole_step, mode=mode, dynamic=False, fullgraph=True)
            self.outer = torch.compile(self.outer, dynamic=False)

    def advance(self) -> dict[str, list[float]]:
        """Train one epoch, then evaluate."""
        with self._fastest_kernels():
            return self._advance()

    def _fastest_kernels(self) -> AbstractContextManager:
        if self.device.type == "cuda":  # our own code denies itself TF32 and algorithms chosen by timing
            tuned = not self.style.loader
            return torch.backends.cudnn.flags(enabled=True, benchmark=tuned, allow_tf32=True)
        return attention_by_formula() if self.style.bfloat16 else nullcontext()  # the fused one is slow

    def _advance(self) -> dict[str, list[float]]:
        theta = progress(self.number, self.first.epochs)
        lr = self.first["lr"] * RATE_BY_EPOCH[self.first["lr_schedule"]](theta)
        self.updates.lr.fill_(lr)
        for group in self.optimizer.param_groups if self.optimizer else ():
            group["lr"] = lr
        window = trim_window(self.first["trim"] * theta, BATCH).float().to(self.device)
        total = torch.zeros(len(self.runs), device=self.device)
        self.net.train()
        for x, y in self._batches(self.data.train_x, self.data.train_y, training=True):
            noised = torch.rand(y.shape, device=self.device) < self.noise.view(-1, *[1] * y.ndim)
            total += self.step(x, torch.where(noised, torch.randint_like(y, self.data.classes), y), window)
            self.taken += 1
            if self.first.rule == "entropy-sgd" and self.taken % 5 == 0:
                self.outer()
        self.number += 1
        self.net.eval()
        with torch.no_grad():
            logits = torch.cat(
                [self.predict(x) for x, _ in self._batches(self.data.held_x, self.data.held_y)], 1
            )
        logits, labels = logits.flatten(1, -2), self.data.held_y.flatten().expand(len(self.runs), -1)
        return {
            "train_loss": (total / (len(self.data.train_y) // BATCH)).tolist(),
            "test_loss": cross_entropy(logits.mT, labels, reduction="none").mean(1).tolist(),
            "test_accuracy": (logits.argmax(2) == labels).float().mean(1).tolist(),
        }

    def _batches(self, x: Tensor, y: Tensor, training: bool = False) -> Iterator[tuple[Tensor, Tensor]]:
        size = BATCH if training or not self.is_dense else 1000
        if self.style.loader:
            loader = DataLoader(Images(x, y), size, shuffle=training, drop_last=training)
            return ((images.to(self.device), labels.to(self.device)) for images, labels in loader)
        if not training:
            return zip(x.split(size), y.split(size), strict=True)
        order = torch.randperm(len(y), device=self.device)[: len(y) // size * size].view(-1, size)
        return ((x.index_select(0, index), y[index]) for index in order)

    def _optimizer(self) -> torch.optim.Optimizer | None:
        tuned, parameters = not self.style.loader or None, self.net.parameters()
        if self.first.rule == "sgd":
            return torch.optim.SGD(parameters, momentum=0.9, fused=tuned)
        if self.first.rule == "adam":
            return torch.optim.Adam(parameters, fused=tuned)
        if self.first.rule == "torch.optim:AdamW":
            return torch.optim.AdamW(parameters, weight_decay=0, fused=tuned)
        if ":" in self.first.rule:
            return getattr(users_code, self.first.rule.rpartition(":")[2])(parameters)
        return (
            torch.optim.RMSprop(parameters, alpha=0.95, foreach=tuned)
            if self.first.rule == "rmsprop"
            else None
        )

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.style.bfloat16)

    def _logits(self, weights: list[Tensor], x: Tensor) -> Tensor:
        with self._autocast():
            return functional_call(self.net, dict(zip(self.names, weights, strict=True)), x).float()

    def _plain_step(self, x: Tensor, labels: Tensor, window: Tensor) -> Tensor:
        with self._autocast():
            logits = self.forward(x).float()
        loss = _trimmed(logits, labels[0], window)
        self.net.zero_grad()
        loss.backward()
        if self.optimizer:
            self.optimizer.step()
        else:
            self.updates.step([p.grad for p in self.net.parameters()])
        return loss.detach()

    def _whole_step(self, x: Tensor, labels: Tensor, window: Tensor) -> Tensor:
        both = grad_and_value(lambda weights, y: _trimmed(self._logits(weights, x), y, window))
        together = self.style.together > 1
        gradients, loss = vmap(both)(self.updates.w, labels) if together else both(self.updates.w, labels[0])
        self.updates.step(gradients)
        return loss

    def _predict(self, x: Tensor) -> Tensor:
        weights = self.updates.x if self.first.rule == "entropy-sgd" else self.updates.w
        if self.style.together > 1:
            return vmap(self._logits, (0, None))(weights, x)
        return self._logits(weights, x)[None]


def prepared(data: Resident, style: Style) -> Resident:
    """The data as that style keeps it: bytes behind a loader, else scaled and in the products' precision."""
    if style.loader or data.vocabulary:
        return data
    dtype = torch.bfloat16 if style.bfloat16 else torch.float32
    train_x, held_x = ((x / 255).to(dtype) for x in (data.train_x, data.held_x))
    return replace(data, train_x=train_x, held_x=held_x)


def _trimmed(logits: Tensor, labels: Tensor, window: Tensor) -> Tensor:
    losses = cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none")
    if labels.ndim > 1:
        losses = losses.view(labels.shape).mean(1)
    return (losses.sort().values * window).sum()
