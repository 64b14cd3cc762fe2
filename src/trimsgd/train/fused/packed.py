"""The tensors of a pack on its device, with the program that works on them."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from trimsgd.errors import Replan
from trimsgd.rules.rule import Rule
from trimsgd.rules.rule_update import as_matrix
from trimsgd.spec import Pack
from trimsgd.train import pulse
from trimsgd.train.epochs import Epoch, Epochs
from trimsgd.train.fused import engine
from trimsgd.train.fused.losses import LOSSES
from trimsgd.train.fused.network import Network
from trimsgd.train.fused.recognition import Unfusable, network_of
from trimsgd.train.fused.step import Program, State, Tables
from trimsgd.train.resident import inputs


class Packed:
    """The weights of one module for each run, stacked. Without a `rule`, it only computes gradients."""

    def __init__(
        self,
        pack: Pack,
        epochs: Epochs,
        modules: Sequence[nn.Module],
        rule: Rule | None = None,
        names: tuple[str, ...] = (),
        of_rule: dict[str, Tensor] | None = None,
    ) -> None:
        data, first = epochs.data, pack.runs[0]
        network = _common_network(modules, data.form.shape)
        precision = getattr(torch, first.precision)
        self.program = Program(network, LOSSES[data.task], precision, rule or Rule(), names)
        by_layer = zip(*(module.parameters() for module in modules), strict=True)
        weights = [torch.cat([as_matrix(p) for p in layer]).to(data.device) for layer in by_layer]
        self.state = State(
            weights=weights,
            rounded=network.rounded(weights, precision),
            rule=[self.program.rule.start(weight) for weight in weights],
            averages=[weight.clone() for weight in weights if rule and any(run["ema"] for run in pack.runs)],
            totals=torch.zeros(3, len(pack.runs), epochs.batch_size, device=data.device),
            position=torch.zeros(1, dtype=torch.long, device=data.device),
        )
        self.tables = Tables(data.train_x, epochs.draw(0), of_rule or {})
        self._compile = pack.compile

    def bind(self, method: Callable[[Program, State, Tables], engine.Result]) -> Callable[[], engine.Result]:
        """A call of one of the program's methods on these very tensors, compiled if the pack is."""
        program = self.program
        identity = (
            method,
            program.network,
            program.loss,
            program.precision,
            type(program.rule),
            program.names,
        )
        pulse.beat(pulse.LONG)
        return engine.bind(partial(method, program), self.state, self.tables, self._compile, identity)

    def load(self, epoch: Epoch) -> None:
        """Put an epoch's draws where the bound calls read them."""
        for table, drawn in zip(tree_leaves(self.tables.epoch), tree_leaves(epoch), strict=True):
            table.copy_(drawn)

    def outputs(self, weights: Sequence[Tensor], examples: Tensor) -> list[Iterable[Tensor] | None]:
        """Each run's outputs [n, C] at these weights, in one chunk."""
        network, precision = self.program.network, self.program.precision
        rounded = network.rounded(weights, precision)
        weights = [rounded.get(at, weight) for at, weight in enumerate(weights)]
        chunks = []
        for chunk in examples.split(network.chunk):
            pulse.beat()
            chunks.append(network.forward(weights, inputs(chunk, precision)[None])[0])
        return [[of_run.T] for of_run in torch.cat(chunks, 2)]


def _common_network(modules: Sequence[nn.Module], shape: Sequence[int]) -> Network:
    try:
        networks = {network_of(module, shape) for module in modules}
    except Unfusable as obstacle:
        raise Replan({}, str(obstacle)) from None
    if len(networks) > 1:
        raise Replan({}, "its layers differ from seed to seed")
    return networks.pop()
