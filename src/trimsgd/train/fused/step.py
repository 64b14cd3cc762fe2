"""The training step of a pack. Shapes are static and nothing reaches the host, so it compiles and replays."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from trimsgd.rules.coefficients import apply, for_weight
from trimsgd.rules.rule import Named, Rule
from trimsgd.train.epochs import Epoch, batch, mixed
from trimsgd.train.network import Batches, Network
from trimsgd.train.resident import inputs


class State(NamedTuple):
    """What a step changes. R runs lie on the first axis, and each weight is [R, rows, columns]."""

    weights: list[Tensor]  # float32
    rounded: dict[int, Tensor]  # see `Network.rounded`
    buffers: list[Tensor]
    rule: list[Named]
    averages: list[Tensor]  # empty unless a run has `ema`
    totals: Tensor  # see `Route.train`
    position: Tensor  # [1], the step within the epoch; 0 again after its last

    def computed_at(self) -> list[Tensor]:
        """The weights, each replaced by its rounded copy if it has one."""
        return [self.rounded.get(at, weight) for at, weight in enumerate(self.weights)]


class Tables(NamedTuple):
    """What a step reads. `of_rule` is empty without a rule, and otherwise holds:

    coefficients   see `rules.coefficients`
    pool, starts   [G, numbers] and [steps, G], if the rule needs normal numbers: see `draws.normal_windows`
    """

    examples: Tensor
    epoch: Epoch
    of_rule: dict[str, Tensor]
    draws: list[Tensor]  # the next step's, see `Batches`


@dataclass(frozen=True)
class Program:
    """The computations of a pack. `names` are those of the rule's coefficients."""

    network: Network
    rule: Rule
    names: tuple[str, ...]

    def step(self, state: State, tables: Tables) -> None:
        """Train every run on its next batch."""
        *gradients, tally = self.gradients(state, tables)
        row = _row(tables.of_rule["coefficients"], state)
        for at, shape in enumerate(self.network.shapes):
            normals = self._normals(at, state, tables) if self.rule.normals else None
            c = for_weight(self.names, row, shape)
            apply(self.rule, state.weights[at], gradients[at].float(), state.rule[at], c, normals)
        _round(state)
        state.totals.add_(tally)
        state.position.add_(1).remainder_(len(tables.epoch.order))

    def gradients(self, state: State, tables: Tables) -> tuple[Tensor, ...]:
        """Those of the next batch's trimmed mean loss, clipped, and then its part of `State.totals`.

        A gradient may still be in the precision of the product that it comes from.
        """
        epoch, extras = tables.epoch, tables.epoch.extras
        moves = _row(extras["moves"], state) if "moves" in extras else None
        x = batch(tables.examples, _row(epoch.order, state), moves, self.network.input_precision)
        mix = None
        if "mix" in extras:
            x = mixed(x, _row(extras["mix"], state))
            mix = _for_each_run(_row(extras["mix"], state), state)

        targets = _row(epoch.targets, state)
        batches = Batches(x, targets, epoch.window, mix, extras.get("smoothing"), tables.draws)
        gradients, losses, shares = self.network.differentiate(state.computed_at(), state.buffers, batches)

        if "clip" in extras:
            norms = (
                torch.stack([gradient.float().square().sum((1, 2)) for gradient in gradients]).sum(0).sqrt()
            )
            scales = (extras["clip"] / (norms + 1e-6)).clamp(max=1)
            gradients = [gradient * scales[:, None, None] for gradient in gradients]
        removed = _row(epoch.wrong, state) & (shares == 0)
        return *gradients, torch.stack([losses, losses * shares, removed.float()])

    def gradients_of_parameters(self, state: State, tables: Tables) -> tuple[Tensor, ...]:
        """The same, each as [R, ...] in its parameter's shape, and in the layout of the pack's weight."""
        *gradients, tally = self.gradients(state, tables)
        for at, shape in enumerate(self.network.shapes):
            gradient = gradients[at].contiguous() if state.weights[at].is_contiguous() else gradients[at]
            gradients[at] = gradient.view(len(gradient), *shape)
        return *gradients, tally

    def predict(self, state: State, tables: Tables) -> Tensor:
        """The outputs [R, n, ...] for all of the tables' examples."""
        x = inputs(tables.examples, self.network.input_precision)
        return self.network.predict(state.computed_at(), state.buffers, x)

    def outer(self, state: State, tables: Tables) -> None:
        """End the rule's inner loop, after a step."""
        row = _last_row(tables.of_rule["coefficients"], state)
        for weight, own, shape in zip(state.weights, state.rule, self.network.shapes, strict=True):
            self.rule.outer(weight, own, for_weight(self.names, row, shape))
        _round(state)

    def average(self, state: State, tables: Tables) -> None:
        """Move the averages towards the rule's weights, after a step."""
        shares = _last_row(tables.epoch.extras["average"], state)[:, None, None]
        for average, weight in zip(state.averages, self.result(state), strict=True):
            average.lerp_(weight, shares)

    def result(self, state: State) -> list[Tensor]:
        """The float32 weights that the rule wants scored."""
        name = self.rule.evaluate_at
        return [own[name] for own in state.rule] if name else state.weights

    def _normals(self, at: int, state: State, tables: Tables) -> Tensor:
        pool, sizes = tables.of_rule["pool"], [math.prod(shape) for shape in self.network.shapes]
        groups, length = pool.shape
        starts = _row(tables.of_rule["starts"], state) + torch.arange(groups, device=pool.device) * length
        windows = pool.flatten().unfold(0, sizes[at], 1)[starts + sum(sizes[:at])]
        return _for_each_run(windows, state).view(state.weights[at].shape)


def _row(table: Tensor, state: State) -> Tensor:
    return table.index_select(0, state.position)[0]


def _last_row(table: Tensor, state: State) -> Tensor:
    return table.index_select(0, (state.position - 1).remainder(len(table)))[0]


def _for_each_run(by_group: Tensor, state: State) -> Tensor:
    sharing = len(state.weights[0]) // len(by_group)
    return by_group[:, None].expand(-1, sharing, *by_group.shape[1:]).flatten(0, 1)


def _round(state: State) -> None:
    for at, rounded in state.rounded.items():
        rounded.copy_(state.weights[at])
