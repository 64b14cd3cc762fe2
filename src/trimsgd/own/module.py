"""Any `nn.Module` as the network of a pack of one."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call

from trimsgd import draws
from trimsgd.errors import InputError
from trimsgd.own.references import blaming


class ModuleNetwork:
    """One run's module. Its trainable parameters come from the pack; its buffers stay with it."""

    chunk = 256

    def __init__(
        self, kind: type, shape: Sequence[int], classes: int, seed: int, device: torch.device
    ) -> None:
        draws.seed_torch(seed, draws.Purpose.WEIGHTS)
        with blaming(
            f"A model is built as Class(shape, classes), but {kind.__name__}({(*shape,)}, {classes})"
        ):
            self.module: nn.Module = kind(tuple(shape), classes).eval()
        with torch.no_grad():
            output = self.module(torch.zeros(2, *shape))  # which also gives lazy layers their parameters
        if not isinstance(output, Tensor) or output.shape != (2, classes):
            got = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise InputError(f"For 2 examples, {kind.__name__} returns {got}, not logits [2, {classes}].")
        if output.min() > 0 and torch.allclose(output.sum(1).float(), torch.ones(2)):
            raise InputError(
                f"{kind.__name__} returns probabilities, not logits. Leave out its last softmax."
            )
        self.module.to(device)
        self._parameters = {name: p for name, p in self.module.named_parameters() if p.requires_grad}
        if not self._parameters:
            raise InputError(f"{kind.__name__} has no parameter to train.")
        self.shapes = tuple(tuple(parameter.shape) for parameter in self._parameters.values())

    def initial(self, seed: int) -> list[Tensor]:
        """The parameters as the module made them, each as a matrix with its first axis for rows."""
        return [p.detach().reshape(len(p) if p.ndim else 1, -1) for p in self._parameters.values()]

    def rounded(self, weights: Sequence[Tensor], precision: torch.dtype) -> dict[int, Tensor]:
        """None: autocast rounds what it sees fit."""
        return {}

    def logits(self, weights: Sequence[Tensor], x: Tensor, training: bool = False) -> Tensor:
        """[1, C, B] for inputs [1, B, ...], differentiable. Buffers are left as they are."""
        buffers = {name: buffer.clone() for name, buffer in self.module.named_buffers()} if training else {}
        return self._call(weights, x, training, buffers)

    def predict(self, weights: Sequence[Tensor], x: Tensor) -> Tensor:
        """[1, C, B] for inputs [1, B, ...], in evaluation mode."""
        with torch.no_grad():
            return self.logits(weights, x)

    def forward(
        self, weights: Sequence[Tensor], x: Tensor
    ) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        """Logits in training mode, and the map from their gradient to the weights'."""
        leaves = [weight.detach().requires_grad_() for weight in weights]
        logits = self._call(leaves, x, True, {})
        return logits.detach(), lambda dy: list(
            torch.autograd.grad(logits, leaves, dy, materialize_grads=True)
        )

    def _call(
        self, weights: Sequence[Tensor], x: Tensor, training: bool, buffers: dict[str, Tensor]
    ) -> Tensor:
        if self.module.training != training:
            self.module.train(training)
        named = zip(self._parameters, weights, self.shapes, strict=True)
        tensors = {name: weight.view(shape) for name, weight, shape in named} | buffers
        # A copy in the usual strides: the module may change its input, or `view` what it makes of it.
        batch = x[0].to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=x.dtype == torch.bfloat16):
            return functional_call(self.module, tensors, (batch,)).float().mT[None]
