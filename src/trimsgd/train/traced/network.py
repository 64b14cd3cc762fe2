"""A traced module as the network of a pack."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.func import vmap
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

from trimsgd import draws
from trimsgd.spec import Run, fingerprint
from trimsgd.train import frozen
from trimsgd.train.network import Batches
from trimsgd.train.resident import Resident, in_chunks, inputs
from trimsgd.train.traced import random_draws, tracing, zeros
from trimsgd.train.traced.random_draws import random_nodes
from trimsgd.train.traced.replay import Replay


class TracedNetwork:
    """One run's trace, which `vmap` applies to all runs of a pack."""

    input_precision = torch.float32

    def __init__(self, run: Run, data: Resident, smoothed: bool, sparse: bool) -> None:
        self._passes = passes = tracing.Passes(replace(run, seed=0), data.form, data.device)
        self._is_sparse = sparse
        self.structure = frozen.structure(passes.module)
        self.shapes = [tuple(p.shape) for p in passes.parameters()]

        size, number = run["batch_size"], torch.ones((), device=data.device)
        few = data.few(size, held=size)
        self._examples = inputs(few.held_x)
        batch = [inputs(few.train_x), few.train_y, number.repeat(size) / size]
        examples = [*self._tensors(), *batch, [number.clone()] * bool(run["mixup"]), [number * 0] * smoothed]
        self._graph = tracing.training(passes, examples)
        self.random_nodes = random_nodes(self._graph)
        self._sparse = zeros.sparse_nodes(self._graph, examples) if sparse else {}
        self.skips_zeros = bool(self._sparse)
        self._transposed = (
            self._gradients_transposed(examples) if self._sparse else [False] * len(self.shapes)
        )
        self._evaluations: dict[int, tuple[GraphModule, dict[Node, int]]] = {}
        self._recorded: dict[str, GraphModule] = {}

    def laid_out(self, weights: Sequence[Tensor]) -> list[Tensor]:
        """The weights, each lying in memory as its gradient does."""
        pairs = zip(weights, self._transposed, strict=True)
        return [weight.mT.contiguous().mT if is_transposed else weight for weight, is_transposed in pairs]

    def rounded(self, weights: Sequence[Tensor]) -> dict[int, Tensor]:
        return {}

    def differentiate(
        self, weights: Sequence[Tensor], buffers: Sequence[Tensor], batches: Batches
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        compiling = _is_traced(batches.x)

        def of_one_run(own: Sequence[Any], shared: Sequence[Any]) -> Any:
            (weights, buffers, targets, window, mix, smoothing), (x, drawn) = own, shared
            drawn = dict(zip(self.random_nodes, drawn, strict=True))
            replay = Replay(self._graph, drawn, self._sparse, compiling)
            *gradients, losses, shares = replay.run(
                self._shaped(weights), buffers, x, targets, window, mix, smoothing
            )
            # Copies, as two parameters may share a gradient, which an update may change.
            return (
                [g.reshape(w.shape).clone() for g, w in zip(gradients, weights, strict=True)],
                losses,
                shares,
            )

        mix, smoothing = ([] if each is None else [each] for each in (batches.mix, batches.smoothing))
        own = [list(weights), list(buffers), batches.targets, batches.window, mix, smoothing]
        return self._of_pack("training", of_one_run, own, [batches.x, list(batches.draws)])

    def chunks(self, examples: Tensor) -> Sequence[Tensor]:
        """It traces evaluation for their sizes, which `predict` cannot do while it is being compiled."""
        chunks = in_chunks(examples)
        for size in set(map(len, chunks)) - self._evaluations.keys():
            self._evaluations[size] = self._evaluation(size)
        return chunks

    def predict(self, weights: Sequence[Tensor], buffers: Sequence[Tensor], x: Tensor) -> Tensor:
        (graph, sparse), compiling = self._evaluations[len(x)], _is_traced(x)

        def of_one_run(own: Sequence[Any], shared: Sequence[Any]) -> Any:
            return Replay(graph, {}, sparse, compiling).run(self._shaped(own[0]), own[1], shared[0])

        return self._of_pack("evaluation", of_one_run, [list(weights), list(buffers)], [x[None]])

    def _evaluation(self, size: int) -> tuple[GraphModule, dict[Node, int]]:
        examples = [*self._tensors(), self._examples[torch.arange(size) % len(self._examples)]]
        graph = tracing.evaluation(self._passes, examples)
        if random_nodes(graph):
            raise frozen.obstacle("its model draws random numbers in evaluation")
        return graph, zeros.sparse_nodes(graph, examples) if self._is_sparse else {}

    def _of_pack(self, name: str, of_one_run: Callable[[Any, Any], Any], own: Any, shared: Any) -> Any:
        """Record the operations once for each shape, as `Replay` and `vmap` cost more than a small step."""
        if _is_traced(shared[0]):
            return _for_each_run(of_one_run, own, shared)
        tensors, layout = tree_flatten((own, shared))
        key = f"{name}{[(tensor.shape, tensor.stride()) for tensor in tensors]}"
        if key not in self._recorded:
            self._recorded[key] = tracing.recorded(
                lambda *flat: _for_each_run(of_one_run, *tree_unflatten(flat, layout)), tensors
            )
        return self._recorded[key](*tensors)

    def _tensors(self) -> list[list[Tensor]]:
        return [[p.detach() for p in self._passes.parameters()], [b.clone() for b in self._passes.buffers()]]

    def _shaped(self, weights: Sequence[Tensor]) -> list[Tensor]:
        return [weight.view(shape) for weight, shape in zip(weights, self.shapes, strict=True)]

    def _gradients_transposed(self, examples: Sequence[Any]) -> list[bool]:
        with draws.aside():
            drawn = {node: random_draws.drawn(node) for node in self.random_nodes}
        gradients = Replay(self._graph, drawn, self._sparse, compiling=False).run(*examples)[:-2]
        return [gradient.ndim == 2 and not gradient.is_contiguous() for gradient in gradients]


def _is_traced(tensor: Tensor) -> bool:
    """Whether the caller is being traced for the compiler, which gives it stand-ins."""
    return type(tensor) is not Tensor


def _for_each_run(of_one_run: Callable[[Any, Any], Any], own: Any, shared: Any) -> Any:
    """`own` has tensors [R, ...], and `shared` tensors [G, ...] for groups of neighbouring runs."""
    groups = len(shared[0])
    sharing = len(own[0][0]) // groups
    of_one_group = functools.partial(_mapped, of_one_run, sharing, (0, None))
    by_group = tree_map(lambda tensor: tensor.unflatten(0, (groups, sharing)), own)
    return tree_map(
        lambda tensor: tensor.flatten(0, 1), _mapped(of_one_group, groups, (0, 0), by_group, shared)
    )


def _mapped(function: Callable[..., Any], count: int, axes: tuple[int | None, ...], *arguments: Any) -> Any:
    """`vmap`, but for a count of one: then it works for any operation."""
    if count > 1:
        # Where it has to loop over the runs, timing shows what that costs.
        torch._C._functorch._set_vmap_fallback_warning_enabled(False)  # type: ignore[attr-defined]
        return vmap(function, axes)(*arguments)
    firsts = [
        each if axis is None else tree_map(lambda t: t[0], each)
        for each, axis in zip(arguments, axes, strict=True)
    ]
    return tree_map(lambda tensor: tensor[None], function(*firsts))


_KEPT = 8
_networks: dict[str, TracedNetwork] = {}


def network_for(run: Run, data: Resident, smoothed: bool, sparse: bool) -> TracedNetwork:
    """One object for all packs that compute the same, which then share its recorded and compiled code."""
    passes = tracing.Passes(replace(run, seed=0), data.form, data.device)
    facts = (run.data_checksum, str(data.form), str(data.device), run["batch_size"], bool(run["mixup"]))
    sources = [run.code_of(reference).source for reference in run.references]
    key = fingerprint(frozen.structure(passes), sources, facts, smoothed, sparse)
    if key not in _networks:
        if len(_networks) == _KEPT:
            del _networks[next(iter(_networks))]
        _networks[key] = TracedNetwork(run, data, smoothed, sparse)
    return _networks[key]
