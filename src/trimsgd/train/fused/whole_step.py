"""The fastest route: a `Rule` and a network, with the whole step as one tensor program."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trimsgd import draws
from trimsgd.rules.coefficients import coefficients, inner_steps
from trimsgd.spec import Pack
from trimsgd.train import frozen, pieces, pulse
from trimsgd.train.epochs import Epoch, Epochs
from trimsgd.train.fused import engine
from trimsgd.train.fused.packed import Packed
from trimsgd.train.fused.step import Program
from trimsgd.train.python_state import named_tensors
from trimsgd.train.twins import as_rule
from trimsgd.train.weights import Weights


class FusedStep:
    """A `Route` that reads each run's module only for its layout and its initial weights."""

    def __init__(self, pack: Pack, epochs: Epochs) -> None:
        self._epochs, self._device = epochs, epochs.data.device
        self._runs = [as_rule(run, pieces.rule_of(run)) for run in pack.runs]
        self._rule = pieces.rule_of(self._runs[0])()
        by_seed = {run.seed: run for run in pack.runs}
        modules = {seed: pieces.module_of(run, epochs.data.form) for seed, run in by_seed.items()}
        self.module = modules[pack.runs[0].seed]

        names, of_rule = self._of_rule(0, epochs.factors(0))
        if self._rule.normals:
            count = sum(parameter.numel() for parameter in self.module.parameters())
            pools = np.stack([draws.normal_pool(seed, count) for seed in epochs.seeds])
            of_rule["pool"] = torch.from_numpy(pools).to(self._device)
        self.packed = Packed(
            pack, epochs, [modules[run.seed] for run in pack.runs], self._rule, names, of_rule
        )
        if self.packed.state.buffers and (self.packed.state.averages or self._rule.evaluate_at):
            raise frozen.obstacle("its model's statistics are measured anew for scoring")

        self._inner_steps = inner_steps(self._rule, self._runs[0])
        self._step = self._replayed(Program.step)
        self._outer = self._replayed(Program.outer) if self._inner_steps else None
        self._average = self._replayed(Program.average) if self.packed.state.averages else None
        self.gradients = [0] * len(pack.runs)

    def train(self, number: int, epoch: Epoch, factors: Tensor) -> Tensor:
        self.packed.load(number, epoch)
        for name, table in self._of_rule(number, factors)[1].items():
            self.packed.tables.of_rule[name].copy_(table)
        self.packed.state.totals.zero_()
        steps = self._epochs.steps
        for taken in range(number * steps + 1, (number + 1) * steps + 1):
            pulse.beat()
            if self.packed.random:
                self.packed.random.draw()
            self._step()
            if self._outer and taken % self._inner_steps == 0:
                self._outer()
            if self._average:
                self._average()
        self.packed.check_code()
        self.gradients = [(number + 1) * steps] * len(self._runs)
        return self.packed.state.totals

    def scoring(self) -> AbstractContextManager[None]:
        return nullcontext()

    def outputs(self, examples: Tensor) -> list[Iterable[Tensor] | None]:
        return self.packed.outputs(self._scored(), examples)

    def weights(self, run: int) -> Weights:
        own = [*self.module.parameters(), *self.module.buffers()]
        values = dict(zip(own, [*self._scored(), *self.packed.state.buffers], strict=True))
        named = named_tensors(self.module)
        return Weights({name: values[each][run].reshape(each.shape).clone() for name, each in named})

    def save(self) -> list[Tensor]:
        state = self.packed.state
        of_rule = [tensor for own in state.rule for tensor in own.values()]
        return [*state.weights, *of_rule, *state.buffers, *state.averages]

    def restore(self, saved: Any) -> None:
        for tensor, value in zip(self.save(), saved, strict=True):
            tensor.copy_(value)
        state = self.packed.state
        for at, rounded in state.rounded.items():
            rounded.copy_(state.weights[at])

    def _scored(self) -> list[Tensor]:
        return self.packed.state.averages or self.packed.program.result(self.packed.state)

    def _replayed(self, method: Any) -> engine.Call:
        return engine.replayed(self.packed.bind(method), self.packed.state)

    def _of_rule(self, epoch: int, factors: Tensor) -> tuple[tuple[str, ...], dict[str, Tensor]]:
        windows = [draws.normal_windows(seed, epoch, len(factors)) for seed in self._epochs.seeds]
        starts, signs = (torch.from_numpy(np.stack(part, 1)) for part in zip(*windows, strict=True))
        rates = factors * factors.new_tensor([run["lr"] for run in self._runs])
        signs = signs.repeat_interleave(self._epochs.sharing, 1)
        names, values = coefficients(self._rule, self._runs, rates, signs, epoch)
        tables = {"coefficients": values} | ({"starts": starts} if self._rule.normals else {})
        return names, {name: table.to(self._device) for name, table in tables.items()}
