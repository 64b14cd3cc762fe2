"""The tensors of a pack on its device, with the program that works on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from trimsgd.errors import Replan
from trimsgd.memory import is_out_of_memory
from trimsgd.plugins.loading import LOADER
from trimsgd.rules.rule import Rule
from trimsgd.rules.rule_update import as_matrix
from trimsgd.spec import Pack
from trimsgd.train import frozen, pulse
from trimsgd.train.epochs import Epoch, Epochs
from trimsgd.train.fused import engine
from trimsgd.train.fused.losses import LOSSES
from trimsgd.train.fused.network import FusedNetwork
from trimsgd.train.fused.recognition import layers_of
from trimsgd.train.fused.step import Program, State, Tables
from trimsgd.train.network import Network
from trimsgd.train.resident import Resident
from trimsgd.train.traced.network import TracedNetwork, network_for
from trimsgd.train.traced.random_draws import RandomDraws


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
        data = epochs.data
        pulse.beat(pulse.LONG)
        network = (_traced if pack.traits.traced else _fused)(pack, data, list(dict.fromkeys(modules)))
        self.program = Program(network, rule or Rule(), names)
        by_weight = zip(*(module.parameters() for module in modules), strict=True)
        weights = [torch.cat([as_matrix(p) for p in alike]).to(data.device) for alike in by_weight]
        by_buffer = zip(*(module.buffers() for module in modules), strict=True)
        self.random: RandomDraws | None = None
        if isinstance(network, TracedNetwork):
            weights = network.laid_out(weights)
            if network.random_nodes:
                self.random = RandomDraws(network.random_nodes, epochs.seeds, data.device)
        self.state = State(
            weights=weights,
            rounded=network.rounded(weights),
            buffers=[torch.stack(alike).to(data.device) for alike in by_buffer],
            rule=[self.program.rule.start(weight) for weight in weights],
            averages=[weight.clone() for weight in weights if rule and any(run["ema"] for run in pack.runs)],
            totals=torch.zeros(3, len(pack.runs), epochs.batch_size, device=data.device),
            position=torch.zeros(1, dtype=torch.long, device=data.device),
        )
        self.tables = Tables(
            data.train_x, epochs.draw(0), of_rule or {}, self.random.tables if self.random else []
        )
        self._compile = pack.compile
        # Our own layers gain little from it on a CPU.
        self._compile_evaluation = pack.compile and (pack.traits.traced or data.device.type != "cpu")

    def bind[Result](self, method: Callable[[Program, State, Tables], Result]) -> Callable[[], Result]:
        """A call of one of the program's methods on these very tensors, compiled if the pack is."""
        return self._bound(method, self.state, self.tables, self._compile)

    def load(self, number: int, epoch: Epoch) -> None:
        """Put an epoch's draws where the bound calls read them."""
        for table, drawn in zip(tree_leaves(self.tables.epoch), tree_leaves(epoch), strict=True):
            table.copy_(drawn)
        if self.random:
            self.random.begin_epoch(number)

    def check_code(self) -> None:
        """After an epoch: the model's code has not run, and would have missed such a change."""
        if LOADER.has_changed():
            raise frozen.obstacle("its code keeps state in globals or on a class")

    def outputs(self, weights: Sequence[Tensor], examples: Tensor) -> list[Iterable[Tensor] | None]:
        """Each run's outputs at these weights."""
        chunks = self._predictions(weights, examples)
        if not isinstance(self.program.network, TracedNetwork):
            return [[of_run.T] for of_run in torch.cat([chunk.mT for chunk in chunks], 2)]
        if len(weights[0]) == 1:  # one chunk at a time, as the outputs for all positions in a text are large
            return [(chunk[0] for chunk in chunks)]
        return list(zip(*chunks, strict=True))

    def _predictions(self, weights: Sequence[Tensor], examples: Tensor) -> Iterator[Tensor]:
        network = self.program.network
        state = self.state._replace(
            weights=list(weights), rounded=network.rounded(weights), rule=[], averages=[]
        )
        calls = {}
        for chunk in network.chunks(examples):
            if len(chunk) not in calls:
                tables = self.tables._replace(examples=chunk.clone(), of_rule={})
                call = self._bound(Program.predict, state, tables, self._compile_evaluation)
                calls[len(chunk)] = tables.examples, call
            place, call = calls[len(chunk)]
            place.copy_(chunk)
            pulse.beat()
            yield call()

    def _bound[Result](
        self, method: Callable[..., Result], state: State, tables: Tables, compile: bool
    ) -> Callable[[], Result]:
        program = self.program
        of_rule = () if method is Program.predict else (type(program.rule), program.names)
        pulse.beat(pulse.LONG)
        identity = (method, program.network, of_rule)
        call = engine.bind(partial(method, program), state, tables, compile, identity)
        return partial(_or_obstacle, call) if isinstance(program.network, TracedNetwork) else call


def _or_obstacle[Result](call: Callable[[], Result]) -> Result:
    """The plain loop can tell whether an error of a traced module is a fault or one run's divergence."""
    try:
        return call()
    except Exception as error:
        if isinstance(error, Replan) or is_out_of_memory(error):
            raise
        raise frozen.obstacle(f"its trace fails in a pack with {type(error).__name__}") from error


def _fused(pack: Pack, data: Resident, modules: Sequence[nn.Module]) -> Network:
    if data.task not in LOSSES or data.vocabulary:
        raise frozen.obstacle("we have no fused code for tokens")
    if pack.runs[0].has_own_loss:
        raise frozen.obstacle("we have no fused code for your task or loss")
    layers = {layers_of(module, data.form.shape) for module in modules}
    if len(layers) > 1:
        raise frozen.obstacle("its model differs from seed to seed")
    return FusedNetwork(*layers.pop(), LOSSES[data.task], getattr(torch, pack.runs[0].precision))


def _traced(pack: Pack, data: Resident, modules: Sequence[nn.Module]) -> Network:
    smoothed = any(run["label_smoothing"] for run in pack.runs)
    network = network_for(pack.runs[0], data, smoothed, pack.traits.sparse)
    if any(frozen.structure(module) != network.structure for module in modules):
        raise frozen.obstacle("its model differs from seed to seed")
    return network
