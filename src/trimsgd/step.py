"""The training step of a pack. Shapes are static and nothing reaches the host, so it compiles and replays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from trimsgd.loss import example_weights
from trimsgd.own.optimizer import TorchUpdate
from trimsgd.rules import Named, Rule


class Net(Protocol):
    """A model for packs. Weights are [R, rows, columns], inputs [G, B, ...] and logits [R, C, B]."""

    @property
    def shapes(self) -> Sequence[tuple[int, ...]]:
        """The shape that each weight has as a PyTorch parameter."""

    @property
    def chunk(self) -> int:
        """How many examples to evaluate at once."""

    def initial(self, seed: int) -> list[Tensor]:
        """One run's weights."""

    def rounded(self, weights: Sequence[Tensor], precision: torch.dtype) -> dict[int, Tensor]:
        """By position, copies of the weights that `forward` and `predict` want in a lower precision."""

    def forward(
        self, weights: Sequence[Tensor], x: Tensor
    ) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        """Logits for training, and the map from their gradient to the weights'."""

    def predict(self, weights: Sequence[Tensor], x: Tensor) -> Tensor:
        """Logits for evaluation."""

    def logits(self, weights: Sequence[Tensor], x: Tensor, training: bool = False) -> Tensor:
        """Logits that autograd can differentiate, twice if need be."""


class State(NamedTuple):
    """What a step changes. R runs lie on the first axis."""

    weights: list[Tensor]  # float32
    rounded: dict[int, Tensor]  # see `Net.rounded`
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
    pool: Tensor  # [G, numbers], see `normal_pool`; a placeholder unless the rule needs it
    starts: Tensor  # [steps, G], see `normal_windows`


Gradients = tuple[Tensor, ...]
"""Those of the trimmed mean loss, then the batch's part of `State.totals`. The compiler needs them flat."""


@dataclass(frozen=True)
class Program:
    """The computations of a pack. `names` are those of the coefficients."""

    network: Net
    rule: Rule
    precision: torch.dtype
    names: tuple[str, ...]

    def step(self, state: State, epoch: Epoch) -> None:
        """Train every run on its next batch."""
        *gradients, tally = self._gradients(state, epoch)
        self._update(state, epoch, gradients)
        _round(state)
        _move_on(state, epoch, tally)

    def gradients(self, state: State, epoch: Epoch) -> Gradients:
        """Those of the next batch, at weights that something other than the rule may have changed."""
        _round(state)
        return self._gradients(state, epoch)

    def outer(self, state: State, epoch: Epoch) -> None:
        """End the rule's inner loop, with this epoch's η."""
        c = self._coefficients(state, epoch)
        for weight, own in zip(state.weights, state.rule, strict=True):
            self.rule.outer(weight, own, c)
        _round(state)

    def _gradients(self, state: State, epoch: Epoch) -> Gradients:
        order, labels = _row(epoch.order, state), _row(epoch.labels, state)
        x = inputs(epoch.examples.index_select(0, order.flatten()), self.precision).unflatten(0, order.shape)
        logits, backward = self.network.forward(preferring(state.rounded, state.weights), x)
        log_p = logits.log_softmax(1)
        is_label = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)[:, None]
        losses = -torch.where(is_label, log_p, 0).sum(1)
        shares = example_weights(losses, epoch.window)
        removed = _row(epoch.wrong, state) & (shares == 0)
        tally = torch.stack([losses, losses * shares, removed.float()])
        return *backward((log_p.exp() - is_label.float()) * shares[:, None]), tally

    def _update(self, state: State, epoch: Epoch, gradients: list[Tensor]) -> None:
        c = self._coefficients(state, epoch)
        for at, (weight, gradient) in enumerate(zip(state.weights, gradients, strict=True)):
            gradient = gradient.float()
            if "weight_decay" in c:
                gradient = gradient.addcmul(weight, c["weight_decay"])
            if self.rule.normals:
                c["z"] = _normals(at, state, epoch) * c["sign"]
            self.rule.update(weight, gradient, state.rule[at], c)

    def _coefficients(self, state: State, epoch: Epoch) -> dict[str, Tensor]:
        return dict(zip(self.names, _row(epoch.coefficients, state).unbind(), strict=True))


def step_with(
    optimizer: TorchUpdate, differentiate: Callable[[], Gradients], state: State, epoch: Epoch
) -> None:
    """`Program.step` with a PyTorch optimizer in the rule's place. `differentiate` is `Program.gradients`."""

    def again() -> tuple[list[Tensor], Tensor]:
        with torch.enable_grad():
            *fresh, (_, weighted_losses, _) = differentiate()
        return fresh, weighted_losses.sum()

    *gradients, tally = differentiate()
    optimizer.step(gradients, again)
    _move_on(state, epoch, tally)


def inputs(examples: Tensor, precision: torch.dtype) -> Tensor:
    """Examples as a network takes them: bytes are pixels, scaled to [0, 1]."""
    return (examples * (1 / 255) if examples.dtype == torch.uint8 else examples).to(precision)


def preferring(rounded: dict[int, Tensor], weights: Sequence[Tensor]) -> list[Tensor]:
    """The weights, each replaced by its rounded copy if it has one."""
    return [rounded.get(at, weight) for at, weight in enumerate(weights)]


def _row(table: Tensor, state: State) -> Tensor:
    return table.index_select(0, state.position)[0]


def _move_on(state: State, epoch: Epoch, tally: Tensor) -> None:
    state.totals.add_(tally)
    state.position.add_(1).remainder_(len(epoch.order))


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
