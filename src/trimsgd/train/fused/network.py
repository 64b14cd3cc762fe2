"""A network of fused layers, for packs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from trimsgd.loss import example_weights
from trimsgd.train.fused import layers
from trimsgd.train.fused.losses import Loss
from trimsgd.train.fused.operators import stored
from trimsgd.train.network import Batches


@dataclass(frozen=True)
class FusedNetwork:
    """Pooled convolutions, then dense layers, with ReLU between. `sizes` holds each layer's (out, in)."""

    convolutions: int
    sizes: tuple[tuple[int, int], ...]
    loss: Loss
    input_precision: torch.dtype

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape that each weight has in `nn.Conv2d` or `nn.Linear`."""
        shapes: list[tuple[int, ...]] = []
        for depth, (out, fan_in) in enumerate(self.sizes):
            kernel = (fan_in // layers.KERNEL**2, layers.KERNEL, layers.KERNEL)
            shapes += (out, *kernel) if depth < self.convolutions else (out, fan_in), (out,)
        return shapes

    def rounded(self, weights: Sequence[Tensor]) -> dict[int, Tensor]:
        """The matrices in the products' precision, if that is lower. Biases stay as they are."""
        matrices, precision = range(0, len(weights), 2), self.input_precision
        return {at: weights[at].to(precision) for at in matrices if weights[at].dtype != precision}

    def differentiate(
        self, weights: Sequence[Tensor], buffers: Sequence[Tensor], batches: Batches
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        outputs, backward = self.forward(weights, batches.x)
        losses, slopes = self.loss(outputs, batches.targets, batches.mix, batches.smoothing)
        shares = example_weights(losses, batches.window)
        return backward(slopes * shares[:, None]), losses, shares

    def chunks(self, examples: Tensor) -> Sequence[Tensor]:
        return examples.split(128 if self.convolutions else 512)

    def predict(self, weights: Sequence[Tensor], buffers: Sequence[Tensor], x: Tensor) -> Tensor:
        return self.forward(weights, x[None])[0].mT

    def forward(
        self, weights: Sequence[Tensor], x: Tensor
    ) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        """Outputs [R, C, B] for inputs [G, B, ...], and the map from their gradient to the weights'."""
        precision = x.dtype
        x = x.movedim(1, -1)
        tape = []
        for depth in range(len(self.sizes)):
            layer = layers.conv_pool if depth < self.convolutions else layers.dense
            if layer is layers.conv_pool:
                x = stored(x)  # each value goes into 25 patches
            y, pull = layer(weights[2 * depth], weights[2 * depth + 1], x)
            tape.append((x, pull))
            if depth + 1 < len(self.sizes):
                x = y.relu().to(precision)

        def backward(d_logits: Tensor) -> list[Tensor]:
            gradients: list[Tensor] = []
            dy = d_logits.to(precision)
            for depth, (layer_input, pull) in reversed(list(enumerate(tape))):
                pulled = pull(dy)
                gradients[:0] = pulled.weight, pulled.bias
                if depth:
                    dy = layers.where_positive(pulled.input(), layer_input)
            return gradients

        return y, backward
