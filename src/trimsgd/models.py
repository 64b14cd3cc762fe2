"""The paper's three networks, for packs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trimsgd import draws, layers
from trimsgd.errors import InputError
from trimsgd.opaque import stored
from trimsgd.products import product

_LAYERS = {  # channels of the convolutions, widths of the hidden dense layers
    "nn2": ((), (256, 256)),
    "nn3": ((), (256, 256, 256)),
    "lenet": ((20, 50), (500,)),
}


@dataclass(frozen=True)
class Network:
    """Pooled convolutions, then dense layers, with ReLU between. `sizes` holds each layer's (out, in)."""

    convolutions: int
    sizes: tuple[tuple[int, int], ...]

    @classmethod
    def named(cls, name: str, shape: Sequence[int], classes: int) -> "Network":
        """The model `name` for examples of `shape` (channels, height, width)."""
        channels, widths = _LAYERS[name]
        if channels and (len(shape) != 3 or min(shape[1:]) < 16):
            raise InputError(
                f"{name} needs images of at least 16×16 pixels, not examples of shape {[*shape]}."
            )
        sizes = []
        for out in channels:
            sizes.append((out, shape[0] * layers.KERNEL**2))
            shape = (out, *((side - layers.KERNEL + 1) // 2 for side in shape[1:]))
        sizes += zip((*widths, classes), (math.prod(shape), *widths), strict=True)
        return cls(len(channels), tuple(sizes))

    def initial(self, seed: int) -> list[Tensor]:
        """Each layer's weight and bias, uniform within ±1/√in as PyTorch's layers start."""
        generator = draws.stream(seed, draws.Purpose.WEIGHTS)
        return [
            torch.from_numpy(generator.random(shape, dtype=np.float32) * 2 - 1) / math.sqrt(fan_in)
            for out, fan_in in self.sizes
            for shape in ((out, fan_in), (out, 1))
        ]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape that each weight has in `nn.Conv2d` or `nn.Linear`."""
        shapes: list[tuple[int, ...]] = []
        for depth, (out, fan_in) in enumerate(self.sizes):
            kernel = (fan_in // layers.KERNEL**2, layers.KERNEL, layers.KERNEL)
            shapes += (out, *kernel) if depth < self.convolutions else (out, fan_in), (out,)
        return shapes

    @property
    def chunk(self) -> int:
        """How many examples to evaluate at once."""
        return 128 if self.convolutions else 512

    def rounded(self, weights: Sequence[Tensor], precision: torch.dtype) -> dict[int, Tensor]:
        """The matrices in the products' precision, if that is lower. Biases stay as they are."""
        matrices = range(0, len(weights), 2)
        return {at: weights[at].to(precision) for at in matrices if weights[at].dtype != precision}

    def predict(self, weights: Sequence[Tensor], x: Tensor) -> Tensor:
        """Logits [R, C, B] for inputs [G, B, ...]."""
        return self.forward(weights, x)[0]

    def logits(self, weights: Sequence[Tensor], x: Tensor, training: bool = False) -> Tensor:
        """The same through PyTorch's own operators alone, which autograd can differentiate."""
        return self.forward(weights, x, differentiable=True)[0]

    def forward(
        self, weights: Sequence[Tensor], x: Tensor, differentiable: bool = False
    ) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        """The logits, and the map from their gradient to the weights'."""
        precision = x.dtype
        x = x.movedim(1, -1)
        multiply = torch.bmm if differentiable else product
        tape = []
        for depth in range(len(self.sizes)):
            layer = layers.conv_pool if depth < self.convolutions else layers.dense
            if layer is layers.conv_pool and not differentiable:
                x = stored(x)  # each value goes into 25 patches
            y, pull = layer(weights[2 * depth], weights[2 * depth + 1], x, multiply)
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
