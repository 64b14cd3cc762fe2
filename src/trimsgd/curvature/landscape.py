"""A model's mean loss on fixed examples, as a function of one flat vector of parameters."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad
from torch.nn.attention import SDPBackend, sdpa_kernel

from trimsgd.curvature.calls import gradient_of, over_rows
from trimsgd.curvature.hessian import Hessian
from trimsgd.errors import InputError

Params = Mapping[str, Tensor] | Sequence[Tensor]
Losses = Callable[[Any, Tensor, Tensor], Tensor]
"""(params, inputs, labels) -> a loss per example, or their mean."""


class Landscape:
    """L(θ), the mean of `losses` over the examples. `theta` is a flat copy of `params`.

    `chunk` examples and `width` points or batches go through the model at once. They change only speed and
    memory. A width of 1 is a plain loop, which is the fastest way for convolutions on a CPU.
    """

    def __init__(
        self, params: Params, losses: Losses, inputs: Tensor, labels: Tensor, chunk: int = 256, width: int = 8
    ) -> None:
        if not len(inputs) == len(labels) > 0:
            raise InputError(
                f"Expected examples with a label each, not {len(inputs)} with {len(labels)} labels."
            )
        tensors = list(params.values() if isinstance(params, Mapping) else params)
        self._names = list(params) if isinstance(params, Mapping) else None
        self._shapes = [tensor.shape for tensor in tensors]
        self._losses = losses
        self.theta = torch.cat([tensor.detach().flatten() for tensor in tensors])
        self.inputs, self.labels = inputs.to(self.theta.device), labels.to(self.theta.device)
        self.width = width
        chunks = zip(self.inputs.split(chunk), self.labels.split(chunk), strict=True)
        self._terms = [partial(self._share, inputs=x, labels=y) for x, y in chunks]

    @classmethod
    def of_module(
        cls,
        model: nn.Module,
        loss: Callable[[Tensor, Tensor], Tensor],
        inputs: Tensor,
        labels: Tensor,
        chunk: int = 256,
        width: int = 8,
    ) -> "Landscape":
        """Over the trainable parameters of a copy of `model` in evaluation mode.

        `loss(outputs, labels)` gives a loss per example, or their mean.
        """
        if getattr(loss, "reduction", None) == "sum":
            raise InputError("The loss sums over examples. Give it the reduction 'mean' or 'none'.")
        if any(isinstance(layer, nn.RNNBase) for layer in model.modules()):
            width = 1  # vmap has no rule for them
        model = copy.deepcopy(model).eval()
        params = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}

        def losses(params: dict[str, Tensor], inputs: Tensor, labels: Tensor) -> Tensor:
            with sdpa_kernel(SDPBackend.MATH):  # the fused attention kernels have no second derivative
                return loss(functional_call(model, params, (inputs,)), labels)

        return cls(params, losses, inputs, labels, chunk, width)

    def unflatten(self, theta: Tensor) -> Any:
        """Views of `theta` in the form of the `params` given."""
        pieces = theta.split([shape.numel() for shape in self._shapes])
        tensors = [piece.view(shape) for piece, shape in zip(pieces, self._shapes, strict=True)]
        return tensors if self._names is None else dict(zip(self._names, tensors, strict=True))

    def _mean(self, theta: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
        return self._losses(self.unflatten(theta), inputs, labels).mean()

    def _share(self, theta: Tensor, inputs: Tensor, labels: Tensor) -> Tensor:
        return self._mean(theta, inputs, labels) * (len(inputs) / len(self.inputs))

    def value(self, theta: Tensor) -> Tensor:
        return torch.stack([term(theta) for term in self._terms]).sum()

    def values(self, thetas: Tensor) -> Tensor:
        """L at each row."""
        return over_rows(self.value, self.width, thetas)

    def gradient(self, theta: Tensor) -> Tensor:
        return torch.stack([gradient_of(term, theta) for term in self._terms]).sum(0)

    def gradients(self, thetas: Tensor) -> Tensor:
        """∇L at each row."""
        return over_rows(self.gradient if self.width == 1 else grad(self.value), self.width, thetas)

    def shuffled_pass(self, batch_size: int, generator: torch.Generator) -> Tensor:
        """The example numbers of one pass, a row per batch, without the last partial batch."""
        order = torch.randperm(len(self.inputs), generator=generator, device=self.theta.device)
        return order[: len(order) // batch_size * batch_size].view(-1, batch_size)

    def batch_gradients(self, theta: Tensor, batches: Tensor) -> Tensor:
        """The gradient of the mean loss over each row of example numbers."""
        differentiate = partial(gradient_of, self._mean) if self.width == 1 else grad(self._mean)
        return over_rows(
            partial(differentiate, theta), self.width, self.inputs[batches], self.labels[batches]
        )

    def hessian(self, theta: Tensor) -> Hessian:
        """It holds the activations of all the examples for as long as it lives."""
        return Hessian(self._terms, theta, self.width)
