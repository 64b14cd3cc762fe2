"""A pack whose gradients are computed together, while each run's own optimizer steps on its
own parameters."""

import functools
from collections.abc import Iterable

import torch
from torch import Tensor

from trimsgd import draws
from trimsgd.plugins.digest import digest
from trimsgd.spec import Pack, is_reference
from trimsgd.train import frozen
from trimsgd.train.epochs import Epoch, Epochs
from trimsgd.train.fused.packed import Packed
from trimsgd.train.fused.step import Program
from trimsgd.train.plain import PlainLoop


class SharedGradients(PlainLoop):
    """The plain loop, but for each step's first gradient and for evaluation. The parameters are copied into
    the pack at each step, so an optimizer may do with them what it likes."""

    def __init__(self, pack: Pack, epochs: Epochs) -> None:
        super().__init__(pack, epochs)
        self._packed = Packed(pack, epochs, [learner.module for learner in self.learners])
        self._differentiate = self._packed.bind(Program.gradients_of_parameters)
        network, state = self._packed.program.network, self._packed.state
        self._copies = [
            [
                weight[index].view(shape)
                for weight, shape in zip(state.computed_at(), network.shapes, strict=True)
            ]
            for index in range(len(pack.runs))
        ]
        for index, learner in enumerate(self.learners):
            for buffer, stacked in zip(learner.module.buffers(), state.buffers, strict=True):
                buffer.data = stacked[index]
        self._reads_tags = is_reference(pack.runs[0].model)
        self._random: object = None  # the global generators' state at the epoch's first step
        self._parameters = [p for learner in self.learners for p in learner.parameters]

    def train(self, number: int, epoch: Epoch, factors: Tensor) -> Tensor:
        self._packed.load(number, epoch)
        tags = self._tags()
        totals = super().train(number, epoch, factors)
        if (len(self.learners) > 1 or self._packed.random) and frozen.has_drawn_since(self._random):
            raise frozen.obstacle("its optimizer draws random numbers, or repeats a pass that does")
        if self._reads_tags and self._tags() != tags:
            raise frozen.obstacle("its optimizer sets attributes on parameters, which its model may read")
        self._packed.check_code()
        return totals

    def _step(self, step: int) -> None:
        if step == 0:
            self._random = draws.global_state()
            self._copy_all_in()
        if any(
            p._backward_hooks or p._post_accumulate_grad_hooks or not p.requires_grad
            for p in self._parameters
        ):
            raise frozen.obstacle("its optimizer puts hooks on parameters, or freezes them")
        if self._packed.random:
            self._packed.random.draw()
        self._packed.state.position.fill_(step)
        *gradients, tally = self._differentiate()
        self._count(tally)
        losses = tally[1].sum(1)
        for index, learner in enumerate(self.learners):
            if self._broken[index]:
                continue
            # Widening the gradients and copying the weights run by run finds both still in the core's cache.
            for parameter, gradient in zip(learner.parameters, gradients, strict=True):
                parameter.grad = gradient[index].float().contiguous()
            with self._breakdown_noted(index):
                self._update(step, index, losses[index], functools.partial(self._batch, step, index))
            self._copy_in(index)

    def outputs(self, examples: Tensor) -> list[Iterable[Tensor] | None]:
        self._copy_all_in()
        outputs = self._packed.outputs(self._packed.state.computed_at(), examples)
        return [None if broken else chunks for broken, chunks in zip(self._broken, outputs, strict=True)]

    def _tags(self) -> str:
        return digest([vars(p) for p in self._parameters]) if self._reads_tags else ""

    def _copy_all_in(self) -> None:
        for index in range(len(self.learners)):
            self._copy_in(index)

    @torch.no_grad()
    def _copy_in(self, index: int) -> None:
        torch._foreach_copy_(self._copies[index], self.learners[index].parameters)  # type: ignore[arg-type]
