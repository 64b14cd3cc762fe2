"""A trace's random numbers, such as dropout's masks, drawn before each step as the plain loop draws them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from trimsgd import draws
from trimsgd.train import frozen

aten = torch.ops.aten

_BY_SHAPE = {
    *(aten.rand, aten.randn, aten.randint, aten.randperm, aten.rand_like, aten.randn_like, aten.randint_like),
    *(aten.normal_functional, aten.uniform, aten.exponential, aten.native_dropout),
}
"""The operators whose draws depend on no tensor's values."""


def random_nodes(graph: GraphModule) -> list[Node]:
    """The operations that draw, in their order."""
    found = [node for node in graph.graph.nodes if _draws(node)]
    end_of_forward = graph.graph.output_node().all_input_nodes[-1]
    for node in found:
        if node > end_of_forward:  # as when activation checkpointing repeats a dropout
            raise frozen.obstacle("its model draws random numbers in the backward pass")
        operator: Any = node.target
        is_by_shape = operator.overloadpacket in _BY_SHAPE or operator is aten.bernoulli.p
        if not is_by_shape or node.kwargs.get("generator"):
            raise frozen.obstacle(f"we cannot draw the random numbers of `{operator.__name__}` ahead")
    return found


def _draws(node: Node) -> bool:
    operator: Any = node.target
    if torch.Tag.nondeterministic_seeded not in getattr(operator, "tags", ()):
        return False
    arguments = operator._schema.arguments
    given = {each.name: each.default_value for each in arguments}
    given |= dict(zip(given, node.args, strict=False)) | dict(node.kwargs)
    return given.get("dropout_p", given.get("dropout")) != 0  # attention and LSTMs may go without


def drawn(node: Node) -> Tensor:
    """The node's next numbers from the global generator. Of a GPU's dropout, that is the mask."""

    def stand_in(argument: Node) -> Tensor:
        like = argument.meta["val"]
        return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device)

    operator: Any = aten.bernoulli_.float if node.target is aten.bernoulli.p else node.target
    result = operator(*map_arg(node.args, stand_in), **node.kwargs)
    return result[1] if operator is aten.native_dropout.default else result


class RandomDraws:
    """`tables` has the step's numbers for each of the nodes, as [G, ...] for the G seeds."""

    def __init__(self, nodes: Sequence[Node], seeds: Sequence[int], device: torch.device) -> None:
        self._nodes, self._seeds = nodes, seeds
        is_gpu = device.type == "cuda"
        self._generator = torch.cuda.default_generators[device.index] if is_gpu else torch.default_generator
        with draws.aside():
            self.tables = [torch.stack([drawn(node)] * len(seeds)) for node in nodes]

    def begin_epoch(self, epoch: int) -> None:
        """Give each seed the generator that its run has in the plain loop."""
        self._states = []
        with draws.aside():
            for seed in self._seeds:
                draws.seed_torch(seed, draws.Purpose.OWN_CODE, epoch)
                self._states.append(self._generator.get_state())

    def draw(self) -> None:
        """Fill the tables for the next step. The global generator stays as it is."""
        outside = self._generator.get_state()
        for group, state in enumerate(self._states):
            self._generator.set_state(state)
            for table, node in zip(self.tables, self._nodes, strict=True):
                table[group] = drawn(node)
            self._states[group] = self._generator.get_state()
        self._generator.set_state(outside)
