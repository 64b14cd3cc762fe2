"""Stepping one run's module with a `torch.optim.Optimizer`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from trimsgd.annotations import parameters_of
from trimsgd.errors import InputError
from trimsgd.rules.construction import construct, inner_class, keywords_of
from trimsgd.spec import Run, Traits

Backward = Callable[[], Tensor]
"""Sets the batch's gradients at the weights as they are now, and returns its loss."""


def names_decay(kind: type, keywords: dict[str, Any]) -> bool:
    """Whether the class, or the one that it wraps, has a keyword `weight_decay`."""
    return any("weight_decay" in keywords_of(each) for each in (kind, inner_class(kind, keywords) or kind))


class TorchUpdate:
    """An optimizer that holds the module's own parameters."""

    def __init__(
        self, kind: type, keywords: dict[str, Any], module: nn.Module, run: Run, traits: Traits
    ) -> None:
        self._parameters = list(module.parameters())
        self._spares_vectors = run["decay_on"] == "matrices" and run["weight_decay"] > 0
        self._decays_itself = traits.takes_decay or names_decay(kind, keywords)
        self._decay = 0.0 if self._decays_itself else run["weight_decay"]
        keywords = keywords | {"lr": run["lr"]}
        if self._decays_itself:
            keywords["weight_decay"] = run["weight_decay"]
        self.optimizer = construct(
            kind, module, keywords, self._spares_vectors and self._decays_itself, traits.trainable_only
        )
        if self._decay and all("weight_decay" in group for group in self.optimizer.param_groups):
            self._decay_through_groups(run["weight_decay"])
        self.stepper, self._assigns_rate = self.optimizer, traits.assigns_rate
        self._takes_closure = _can_use_closure(self.optimizer)
        self._has_modes = all(callable(getattr(self.optimizer, name, None)) for name in ("train", "eval"))
        self.memory: dict[str, Any] = {"rates": []}  # by group: its rate without and with the schedule

    @property
    def scores_elsewhere(self) -> bool:
        """Whether it is scored at other weights than it trains at, as a schedule-free optimizer is."""
        return self._has_modes

    def begin_epoch(self, epoch: int, factors: Tensor) -> None:
        """`factors` are the schedule's, for each step."""
        self._factors = factors.tolist()
        if self._has_modes:
            self.optimizer.train()

    def step(self, step: int, loss: Tensor, backward: Backward) -> None:
        """Update on the gradients that are in place, which are those of `loss`."""
        self._follow_schedule(self._factors[step])
        self._add_decay()
        if self._takes_closure:
            self.optimizer.step(self._closure(loss, backward))
        else:
            self.optimizer.step()

    def scored(self) -> list[Tensor]:
        """For each parameter, the value that an average of the weights follows."""
        return [p.detach() for p in self._parameters]

    @contextmanager
    def scoring(self) -> Iterator[None]:
        """Put the weights to be scored in place, until the next epoch begins."""
        if self._has_modes:
            self.optimizer.eval()
        yield

    def _closure(self, loss: Tensor, backward: Backward) -> Backward:
        """Its first call costs no evaluation, if the optimizer has changed neither weights nor gradients."""
        gradients = [p.grad for p in self._parameters]
        before = _checksums([*self._parameters, *gradients])
        calls = 0

        def closure() -> Tensor:
            nonlocal calls
            calls += 1
            if calls == 1 and torch.equal(before, _checksums([*self._parameters, *gradients])):
                for parameter, gradient in zip(self._parameters, gradients, strict=True):
                    parameter.grad = gradient  # `zero_grad` may have taken it off
                return loss
            with torch.enable_grad():
                fresh = backward()
            self._add_decay()
            return fresh

        return closure

    def _follow_schedule(self, factor: float) -> None:
        """Scale each group's rate, on top of whatever the optimizer itself has done to it."""
        rates = self.memory["rates"]
        groups = [group for group in self.optimizer.param_groups if group.get("lr") is not None]
        for index, group in enumerate(groups):
            now = float(group["lr"])
            if index == len(rates):
                rates.append((now, now))
            unscheduled, scheduled = rates[index]
            if now != scheduled:
                is_relative = scheduled and not self._assigns_rate
                unscheduled = unscheduled * now / scheduled if is_relative else now
            if now != unscheduled * factor:
                is_tensor = isinstance(group["lr"], Tensor)
                group["lr"] = (
                    group["lr"].new_tensor(unscheduled * factor) if is_tensor else unscheduled * factor
                )
            rates[index] = (unscheduled, float(group["lr"]))

    def _decay_through_groups(self, decay: float) -> None:
        """A subclass of AdamW, say, whose constructor leaves the keyword out still has a decay of its own."""
        if self._spares_vectors:
            name = type(self.optimizer).__name__
            raise InputError(
                f"{name} applies the decay itself, and needs a keyword `weight_decay` for `decay_on`."
            )
        for group in self.optimizer.param_groups:
            group["weight_decay"] = decay
        self._decays_itself, self._decay = True, 0.0

    def _add_decay(self) -> None:
        for p in self._parameters if self._decay else ():
            if p.grad is not None and (p.ndim > 1 or not self._spares_vectors):
                p.grad = p.grad.to_dense().add(p if p.grad.requires_grad else p.detach(), alpha=self._decay)


def _can_use_closure(optimizer: Any) -> bool:
    """PyTorch's own `step` methods only evaluate an optional closure once, which changes nothing."""
    parameters = parameters_of(optimizer.step)
    closure = next((p for name, p in parameters.items() if "closure" in name), None)
    if closure and closure.default is None and optimizer.step.__module__.startswith("torch.optim"):
        return False
    first = next(iter(parameters.values()), None)
    return first is not None and (first is closure or first.default is first.empty)


def _checksums(tensors: list[Any]) -> Tensor:
    """For each tensor, the sum of its bits read as whole numbers. Changes through `.data` show there too."""
    sums = []
    for tensor in (tensor.detach() for tensor in tensors if tensor is not None):
        values = tensor._values() if tensor.is_sparse else tensor
        bits = (
            values.view(torch.int32) if values.element_size() == 4 else values.reshape(-1).view(torch.uint8)
        )
        sums.append(bits.sum(dtype=torch.int32))
    return torch.stack(sums)
