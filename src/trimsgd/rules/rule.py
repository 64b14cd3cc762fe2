"""The interface of an update rule that packs."""

from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor

Named = Mapping[str, Tensor]


class Rule:
    """An update rule for packs. All that it remembers between steps is in the state that `start` returns.

    `options` are its own settings, with their defaults. With `normals`, `c["z"]` is standard normal noise
    in the shape of `w`. `evaluate_at` names a state to evaluate in place of the weights. A rule with an
    option `weight_decay` applies the decay itself; for any other, it is part of the gradient.
    """

    options: ClassVar[Mapping[str, float | None]] = {}
    normals: ClassVar[bool] = False
    evaluate_at: ClassVar[str | None] = None

    def start(self, w: Tensor) -> Named:
        """The state that goes with a weight tensor."""
        return {}

    def coefficients(self, h: Named) -> Named:
        """The numbers that `update` gets as `c`, worked out once an epoch in float64.

        `h` holds `lr`, the options, `total_steps`, and `t`: the number of steps taken before each step.
        """
        return h

    def update(self, w: Tensor, g: Tensor, state: Named, c: Named) -> None:
        """Change `w` and `state` in place. Each of `c` has a number per run, and broadcasts against `w`."""
        raise NotImplementedError(f"{type(self).__name__} has no `update` method")

    def outer(self, w: Tensor, state: Named, c: Named) -> None:
        """Called after every `inner_steps` updates, if the rule has an option of that name."""
