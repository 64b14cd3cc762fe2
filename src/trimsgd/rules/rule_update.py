"""Stepping one run's module with a `Rule`, which sees it as a pack of one."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from trimsgd import draws
from trimsgd.rules.coefficients import apply, coefficients, for_weight, inner_steps
from trimsgd.rules.rule import Rule
from trimsgd.rules.torch_update import Backward
from trimsgd.spec import Run


def as_matrix(tensor: Tensor) -> Tensor:
    """[1, rows, columns], with the first axis for rows. It shares the memory of a contiguous tensor."""
    return tensor.detach().reshape(1, len(tensor) if tensor.ndim else 1, -1)


@contextmanager
def replaced(parameters: list[nn.Parameter], values: list[Tensor]) -> Iterator[None]:
    """Give the parameters other values for the length of the block."""
    kept = [p.detach().clone() for p in parameters]
    for p, value in zip(parameters, values, strict=True):
        p.data.copy_(value.view(p.shape))
    try:
        yield
    finally:
        for p, value in zip(parameters, kept, strict=True):
            p.data.copy_(value)


class RuleUpdate:
    """As with PyTorch's optimizers, a parameter gets its state with its first gradient, and none without."""

    def __init__(self, rule: Rule, module: nn.Module, run: Run) -> None:
        self.rule = self.stepper = rule
        self._run = run
        self._parameters = list(module.parameters())
        self._device = self._parameters[0].device
        self._inner_steps = inner_steps(rule, run)
        *self._offsets, count = accumulate((p.numel() for p in self._parameters), initial=0)
        if rule.normals:
            self._pool = torch.from_numpy(draws.normal_pool(run.seed, count)).to(self._device)
        self.memory: dict[Any, Any] = {}  # the rule's state, by the parameter's position

    @property
    def scores_elsewhere(self) -> bool:
        """Whether it is scored at other weights than it trains at."""
        return self.rule.evaluate_at is not None

    def begin_epoch(self, epoch: int, factors: Tensor) -> None:
        """`factors` are the schedule's, for each step."""
        self._starts, signs = draws.normal_windows(self._run.seed, epoch, len(factors))
        rates = self._run["lr"] * factors[:, None]
        self._names, table = coefficients(self.rule, [self._run], rates, torch.tensor(signs)[:, None], epoch)
        self._table, self._taken_before = table.to(self._device), epoch * len(factors)

    @torch.no_grad()
    def step(self, step: int, loss: Tensor, backward: Backward) -> None:
        """Update on the gradients that are in place."""
        ends_loop = self._inner_steps and (self._taken_before + step + 1) % self._inner_steps == 0
        for_matrix, for_vector = (
            for_weight(self._names, self._table[step], shape) for shape in ((1, 1), (1,))
        )
        for index, p in enumerate(self._parameters):
            w, c = as_matrix(p), for_matrix if p.ndim > 1 else for_vector
            if p.grad is not None:
                if index not in self.memory:
                    self.memory[index] = dict(self.rule.start(w))
                gradient = as_matrix(p.grad.to_dense())
                apply(self.rule, w, gradient, self.memory[index], c, self._normals(step, index, w))
            if ends_loop and index in self.memory:
                self.rule.outer(w, self.memory[index], c)
            if w.data_ptr() != p.data_ptr():
                p.copy_(w.view(p.shape))

    def scored(self) -> list[Tensor]:
        """For each parameter, the value that it is scored at."""
        name = self.rule.evaluate_at
        return [
            self.memory[index][name].view(p.shape) if name and index in self.memory else p.detach()
            for index, p in enumerate(self._parameters)
        ]

    @contextmanager
    def scoring(self) -> Iterator[None]:
        """Put the weights to be scored in place."""
        with replaced(self._parameters, self.scored()) if self.scores_elsewhere else nullcontext():
            yield

    def _normals(self, step: int, index: int, w: Tensor) -> Tensor | None:
        if not self.rule.normals:
            return None
        start = self._starts[step] + self._offsets[index]
        return self._pool[start : start + w.numel()].view(w.shape)
