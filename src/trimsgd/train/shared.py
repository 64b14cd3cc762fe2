"""A pack whose gradients are computed together, while each run's own optimizer steps on its
own parameters."""

import functools
from collections.abc import Iterable

import torch
from torch import Tensor

from trimsgd import draws
from trimsgd.errors import Replan
from trimsgd.plugins.loading import LOADER
from trimsgd.spec import Pack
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
        self._differentiate = self._packed.bind(Program.gradients)
        network, state = self._packed.program.network, self._packed.state
        self._copies = [
            weight[index].view(shape)
            for index in range(len(pack.runs))
            for weight, shape in zip(state.computed_at(), network.shapes, strict=True)
        ]
        self._random: object = None  # the global generators' state at the epoch's first step
        self._parameters = [p for learner in self.learners for p in learner.parameters]

    def train(self, number: int, epoch: Epoch, factors: Tensor) -> Tensor:
        self._packed.load(epoch)
        totals = super().train(number, epoch, factors)
        if len(self.learners) > 1 and draws.global_state() != self._random:
            raise Replan({}, "its optimizer draws random numbers")
        if len(self.learners) > 1 and LOADER.has_changed():
            raise Replan({}, "its code keeps state in globals or on a class")
        return totals

    def _step(self, step: int) -> None:
        if step == 0:
            self._random = draws.global_state()
        if any(
            p._backward_hooks or p._post_accumulate_grad_hooks or not p.requires_grad
            for p in self._parameters
        ):
            raise Replan({}, "its optimizer puts hooks on parameters, or freezes them")
        self._copy_in()
        self._packed.state.position.fill_(step)
        *gradients, tally = self._differentiate()
        self._count(tally)
        losses = tally[1].sum(1)
        for index, learner in enumerate(self.learners):
            if self._broken[index]:
                continue
            for parameter, gradient in zip(learner.parameters, gradients, strict=True):
                parameter.grad = gradient[index].view(parameter.shape)
            with self._breakdown_noted(index):
                self._update(step, index, losses[index], functools.partial(self._batch, step, index))

    def outputs(self, examples: Tensor) -> list[Iterable[Tensor] | None]:
        self._copy_in()
        outputs = self._packed.outputs(self._packed.state.computed_at(), examples)
        return [None if broken else chunks for broken, chunks in zip(self._broken, outputs, strict=True)]

    @torch.no_grad()
    def _copy_in(self) -> None:
        torch._foreach_copy_(self._copies, self._parameters)  # type: ignore[arg-type]
