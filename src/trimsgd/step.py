"""The training step of a pack. Shapes are static and nothing reaches the host, so it compiles and replays."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from trimsgd.loss import example_weights
from trimsgd.models import Network
from trimsgd.products import product
from trimsgd.rules import Named, Rule


class State(NamedTuple):
    """What a step changes. R runs lie on the first axis."""

    weights: list[Tensor]  # float32
    rounded: dict[
        int, Tensor
    ]  # by position, the weight matrices in the products' precision, if that is lower
    rule: list[Named]
    totals: Tensor  # [3, R, B] over the epoch: loss, weighted loss, wrong labels removed
    position: Tensor  # [1], the step within the epoch; 0 again after its last


class Epoch(NamedTuple):
    """What the steps of one epoch read. G groups of neighbouring runs each share a seed."""

    examples: Tensor  # the training inputs
    order: Tensor  # [steps, G, B]
    labels: Tensor  # [steps, R, B], noised
    wrong: Tensor  # [steps, R, B], where noise changed the label
    window: Tensor  # [R, B], see `trim_window`
    coefficients: Tensor  # [steps, names, R, 1, 1]
    pool: Tensor  # [G, numbers], see `normal_pool`; empty unless the rule needs it
    starts: Tensor  # [steps, G], see `normal_windows`


@dataclass(frozen=True)
class Program:
    """The computations of a pack. `names` are those of the coefficients."""

    network: Network
    rule: Rule
    precision: torch.dtype
    names: tuple[str, ...]

    def step(self, state: State, epoch: Epoch) -> None:
        """Train every run on its next batch."""
        order, labels, wrong = (_row(table, state) for table in (epoch.order, epoch.labels, epoch.wrong))
        inputs = self.inputs(epoch.examples.index_select(0, order.flatten())).unflatten(0, order.shape)
        weights = [state.rounded.get(at, weight) for at, weight in enumerate(state.weights)]

        logits, backward = self.network.forward(weights, inputs, product)
        log_p = logits.log_softmax(1)
        is_label = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)[:, None]
        losses = -torch.where(is_label, log_p, 0).sum(1)
        shares = example_weights(losses, epoch.window)
        gradients = backward((log_p.exp() - is_label.float()) * shares[:, None])

        c = self._coefficients(state, epoch)
        for at, (weight, gradient) in enumerate(zip(state.weights, gradients, strict=True)):
            gradient = gradient.float()
            if "weight_decay" in c:
                gradient = gradient.addcmul(weight, c["weight_decay"])
            if self.rule.normals:
                c["z"] = _normals(at, state, epoch) * c["sign"]
            self.rule.update(weight, gradient, state.rule[at], c)
        _round(state)
        state.totals.add_(torch.stack([losses, losses * shares, (wrong & (shares == 0)).float()]))
        state.position.add_(1).remainder_(len(epoch.order))

    def outer(self, state: State, epoch: Epoch) -> None:
        """End the rule's inner loop, with this epoch's η."""
        assert self.rule.outer
        c = self._coefficients(state, epoch)
        for weight, own in zip(state.weights, state.rule, strict=True):
            self.rule.outer(weight, own, c)
        _round(state)

    def predict(self, weights: list[Tensor], examples: Tensor) -> Tensor:
        """Every run's logits [R, C, n] for the same n examples."""
        return self.network.forward(weights, self.inputs(examples)[None], product)[0]

    def inputs(self, examples: Tensor) -> Tensor:
        """Examples as the network takes them: bytes are pixels, scaled to [0, 1]."""
        return (examples * (1 / 255) if examples.dtype == torch.uint8 else examples).to(self.precision)

    def _coefficients(self, state: State, epoch: Epoch) -> dict[str, Tensor]:
        return dict(zip(self.names, _row(epoch.coefficients, state).unbind(), strict=True))


def _row(table: Tensor, state: State) -> Tensor:
    return table.index_select(0, state.position)[0]


def _round(state: State) -> None:
    for at, rounded in state.rounded.items():
        rounded.copy_(state.weights[at])


def _normals(at: int, state: State, epoch: Epoch) -> Tensor:
    runs, *shape = state.weights[at].shape
    groups, length = epoch.pool.shape
    size, before = shape[0] * shape[1], sum(weight[0].numel() for weight in state.weights[:at])
    starts = _row(epoch.starts, state) + torch.arange(groups, device=epoch.pool.device) * length + before
    windows = epoch.pool.flatten().unfold(0, size, 1)[starts]
    return windows[:, None].expand(groups, runs // groups, size).reshape(runs, *shape)
