"""Any `torch.optim.Optimizer` as the update of a pack of one."""

import ast
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal

from torch import Tensor, nn

from trimsgd.errors import InputError
from trimsgd.settings import Run, Value
from trimsgd.spelling import suggest

Gradients = Callable[[], tuple[list[Tensor], Tensor]]
"""Computes the batch's gradients and its loss at the weights as they are now."""


class TorchUpdate:
    """An optimizer whose parameters are views of the pack's weights, in the shapes that layers give them."""

    def __init__(
        self, kind: type, weights: Sequence[Tensor], shapes: Sequence[tuple[int, ...]], run: Run
    ) -> None:
        self._views = [weight.view(shape) for weight, shape in zip(weights, shapes, strict=True)]
        self._parameters = [nn.Parameter(view) for view in self._views]
        accepted = keywords_of(kind)
        keywords = {name: _literal(value) for name, value in run.options.items()}
        for name, value in keywords.items():
            if name not in accepted and not _passes_on(kind, self._views, {"lr": run.lr} | keywords):
                raise InputError(f"{kind.__name__} takes no keyword `{name}`. {suggest(name, accepted)}")
            if isinstance(accepted.get(name), tuple) and isinstance(value, int | float):
                example = list(accepted[name])
                raise InputError(f"`{name}` is a tuple, and a list means a choice. Write it as [{example}].")
        self._decay = 0.0 if "weight_decay" in accepted else run.weight_decay
        if "weight_decay" in accepted:
            keywords["weight_decay"] = run.weight_decay
        self.optimizer = kind(self._parameters, lr=run.lr, **keywords)
        self._tie()
        takes_closure = "closure" in inspect.signature(self.optimizer.step).parameters
        self._needs_closure = None if takes_closure else False  # the first step settles it

    def scale_rate(self, factor: float) -> None:
        """Follow the schedule, on top of whatever the optimizer itself does to its groups' rates."""
        for group in self.optimizer.param_groups:
            if "lr" in group:
                group["lr"] = group["lr"] * factor

    def switch(self, mode: Literal["train", "eval"]) -> None:
        """Schedule-free optimizers have these two methods, and are evaluated at other weights."""
        if all(callable(getattr(self.optimizer, name, None)) for name in ("train", "eval")):
            getattr(self.optimizer, mode)()
            self._tie()

    def step(self, gradients: list[Tensor], again: Gradients) -> None:
        """Update on `gradients`. An optimizer that demands a closure gets one over the same batch."""

        def closure() -> Tensor:
            self._tie()
            fresh, loss = again()
            self._set(fresh)
            return loss

        self._set(gradients)
        if self._needs_closure is None:
            try:
                self.optimizer.step()
                self._needs_closure = False
            except Exception:  # each optimizer asks for its closure in its own way
                self._needs_closure = True
                self.optimizer.step(closure)
        else:
            self.optimizer.step(*[closure] * self._needs_closure)
        self._tie()

    def _tie(self) -> None:
        """An optimizer that assigns to `p.data` gives the parameter new memory, apart from the weights."""
        for parameter, view in zip(self._parameters, self._views, strict=True):
            if parameter.data_ptr() != view.data_ptr():
                parameter.data = view.copy_(parameter.detach())

    def _set(self, gradients: list[Tensor]) -> None:
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            gradient = gradient.float().reshape(parameter.shape).contiguous()
            parameter.grad = gradient.add(parameter.detach(), alpha=self._decay) if self._decay else gradient


def keywords_of(kind: type) -> dict[str, Any]:
    """With their defaults, those that the constructor names, and its bases' that `**keywords` may reach."""
    found: dict[str, Any] = {}
    for base in kind.__mro__[:-2]:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[2:]
            named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
            found = {p.name: p.default for p in named} | found
            if all(p.kind != p.VAR_KEYWORD for p in parameters):
                break
    return found


def _passes_on(kind: type, weights: Sequence[Tensor], keywords: dict[str, object]) -> bool:
    """Whether these keywords get to something that knows them, such as an inner optimizer. Where any name
    is accepted, a misspelt one would silently do nothing."""

    def accepts(**given: object) -> bool:
        try:
            kind([nn.Parameter(weight.clone()) for weight in weights], **given)
        except TypeError:
            return False
        return True

    return accepts(**keywords) and not accepts(**keywords, no_such_keyword=0)


def _literal(value: Value) -> object:
    """Settings are scalars, so a tuple or None comes as its text."""
    is_literal = isinstance(value, str) and (value.startswith("(") or value == "None")
    return ast.literal_eval(str(value)) if is_literal else value
