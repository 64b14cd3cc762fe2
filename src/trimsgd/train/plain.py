"""The plain loop: each run's real module and optimizer, one step after another."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from trimsgd import draws
from trimsgd.errors import Failure, InputError
from trimsgd.memory import is_out_of_memory
from trimsgd.spec import Pack, is_reference
from trimsgd.train import pieces, pulse
from trimsgd.train.epochs import Epoch, Epochs, batch, mixed
from trimsgd.train.learner import Batch, Learner
from trimsgd.train.resident import in_chunks, inputs
from trimsgd.train.weights import Weights

_STATISTICS_BATCHES = 20
_BLOWN_UP = 10
"""An error is divergence, not a fault, once the loss is this many times the first batch's, or not finite."""
_HUGE = 1e6
"""The same once a weight or a gradient has this size."""


class PlainLoop:
    """A `Route` for a pack of one run, whatever its code does."""

    def __init__(self, pack: Pack, epochs: Epochs) -> None:
        self._epochs, self._data = epochs, epochs.data
        self.learners = [
            Learner(run, self._data, pack.traits, lambda: self._inputs(epochs.draw(0), 0, 0))
            for run in pack.runs
        ]
        self.gradients = [0] * len(pack.runs)
        self._broken = [False] * len(pack.runs)
        self._first_losses: Tensor | None = None

    def train(self, number: int, epoch: Epoch, factors: Tensor) -> Tensor:
        self._epoch = epoch
        self._totals = totals = torch.zeros(3, *epoch.window.shape, device=self._data.device)
        self._highest = torch.zeros(len(self.learners), device=self._data.device)
        draws.seed_torch(self.learners[0].run.seed, draws.Purpose.OWN_CODE, number)
        for index, learner in enumerate(self.learners):
            with self._breakdown_noted(index):
                learner.begin_epoch(number, factors[:, index])
        for step in range(self._epochs.steps):
            pulse.beat()
            if not all(self._broken):
                self._step(step)
        totals[:, self._broken] = math.nan
        return totals

    def _step(self, step: int) -> None:
        (learner,) = self.learners
        with self._breakdown_noted(0):
            current = self._batch(step, 0)
            loss, losses, shares = learner.backward(current)
            removed = self._epoch.wrong[step, 0] & (shares == 0)
            self._count(torch.stack([losses, losses * shares, removed.to(losses.dtype)])[:, None])
            self._update(step, 0, loss, lambda: current)

    def _count(self, tally: Tensor) -> None:
        self._totals += tally
        losses = tally[0].mean(1)
        if self._first_losses is None:
            self._first_losses = losses
        self._highest = torch.maximum(self._highest, losses)

    def _update(self, step: int, index: int, loss: Tensor, current: Callable[[], Batch]) -> None:
        def once_more() -> Batch:
            self.gradients[index] += 1
            return current()

        self.gradients[index] += 1
        shares = self._epoch.extras.get("average")
        self.learners[index].step(step, loss, once_more, None if shares is None else shares[step, index])

    def _batch(self, step: int, index: int) -> Batch:
        epoch, group = self._epoch, index // self._epochs.sharing
        mix = epoch.extras["mix"][step, group] if "mix" in epoch.extras else None
        x = self._inputs(epoch, step, group)
        return Batch(
            x if mix is None else mixed(x[None], mix)[0], epoch.targets[step, index], epoch.window[index], mix
        )

    def _inputs(self, epoch: Epoch, step: int, group: int) -> Tensor:
        moves = epoch.extras["moves"][step, group, None] if "moves" in epoch.extras else None
        x = batch(self._data.train_x, epoch.order[step, group, None], moves, torch.float32)[0]
        run = self._epochs.runs[0]
        if not is_reference(run["augment"]):
            return x
        augmented = pieces.named(run, run["augment"])(x)
        if not isinstance(augmented, Tensor) or len(augmented) != len(x):
            raise InputError(f"{run['augment']} must return a tensor with as many examples as its batch.")
        return augmented

    @contextmanager
    def _breakdown_noted(self, index: int) -> Iterator[None]:
        """Code may raise on the numbers of a run that has blown up, as an eigensolver does."""
        try:
            yield
        except (InputError, Failure, MemoryError, OSError):
            raise
        except Exception as error:
            if is_out_of_memory(error) or not self._has_blown_up(index):
                raise
            self._broken[index] = True

    def _has_blown_up(self, index: int) -> bool:
        if self._first_losses is None:
            return False
        if not self._highest[index] <= _BLOWN_UP * self._first_losses[index].abs():
            return True
        parameters = self.learners[index].parameters
        tensors = [*parameters, *(p.grad for p in parameters if p.grad is not None)]
        return not all(bool((tensor.detach().to_dense().abs() < _HUGE).all()) for tensor in tensors)

    @contextmanager
    def scoring(self) -> Iterator[None]:
        with ExitStack() as stack:
            for index, learner in enumerate(self.learners):
                steps = range(min(self._epochs.steps, _STATISTICS_BATCHES))
                group = index // self._epochs.sharing
                batches = map(functools.partial(self._inputs, self._epoch, group=group), steps)
                if not self._broken[index]:
                    with self._breakdown_noted(index):
                        stack.enter_context(learner.scoring(batches))
            yield

    def outputs(self, examples: Tensor) -> list[Iterable[Tensor] | None]:
        return [
            None if broken else self._outputs(index, examples) for index, broken in enumerate(self._broken)
        ]

    def _outputs(self, index: int, examples: Tensor) -> Iterator[Tensor]:
        for chunk in in_chunks(examples):
            pulse.beat()
            x = inputs(chunk).clone(memory_format=torch.contiguous_format)  # the module may change its input
            with torch.no_grad():
                outputs = self.learners[index].outputs(x)
            yield outputs

    def weights(self, run: int) -> Weights:
        learner = self.learners[run]
        weights = Weights.of(learner.module, learner.state.changed_in_module())
        storable = replace(weights, lost=[])
        return storable if not weights.lost or self._is_enough(storable, learner) else weights

    def _is_enough(self, weights: Weights, learner: Learner) -> bool:
        """Whether a new module with only these weights gives the trained one's outputs."""
        x = inputs(next(iter(in_chunks(self._data.held_x))))

        def outputs(module: nn.Module) -> Tensor:
            with torch.no_grad(), draws.aside():
                return module(x.clone(memory_format=torch.contiguous_format))

        try:
            with draws.aside():
                new = weights.put_into(pieces.module_of(learner.run, self._data.form)).to(x.device)
            return torch.allclose(outputs(new), outputs(learner.module), rtol=1e-4, atol=1e-5)
        except Exception:
            return False

    def save(self) -> dict[str, Any] | None:
        states = [learner.state.save() for learner in self.learners]
        if None in states:
            return None
        return {
            "states": states,
            "gradients": self.gradients,
            "broken": self._broken,
            "first": self._first_losses,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.gradients, self._broken, self._first_losses = saved["gradients"], saved["broken"], saved["first"]
        for learner, state in zip(self.learners, saved["states"], strict=True):
            learner.state.restore(state)
