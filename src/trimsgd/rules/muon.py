"""PyTorch's Muon on a module's hidden matrices, with AdamW for the rest."""

import torch
from torch import nn

from trimsgd.errors import InputError

_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Embedding, nn.MultiheadAttention)


class Muon(torch.optim.Optimizer):
    """Muon's updates are scaled to the size of AdamW's (Liu et al. 2025), so that one rate serves both.

    A convolution's kernels count as one matrix, with a row for each output channel.
    """

    def __init__(
        self, params: list, model: nn.Module, lr: float, weight_decay: float, momentum: float = 0.95
    ):
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})
        self.hidden = hidden_matrices(model)
        if not self.hidden:
            raise InputError(
                f"muon trains the layers between the first and the last; {type(model).__name__} has none."
            )
        # Muon takes only matrices, so it steps from zero on stand-ins, which then hold the updates.
        self.updates = tuple(nn.Parameter(torch.zeros_like(weight).flatten(1)) for weight in self.hidden)
        self.muon = torch.optim.Muon(self.updates, lr, 0, momentum, adjust_lr_fn="match_rms_adamw")
        chosen = set(self.hidden)
        rest = [
            group | {"params": [p for p in group["params"] if p not in chosen]} for group in self.param_groups
        ]
        self.adamw = torch.optim.AdamW(rest, fused=True)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        rate, decay = self.param_groups[0]["lr"], self.param_groups[0]["weight_decay"]
        for group in (*self.muon.param_groups, *self.adamw.param_groups):
            group["lr"] = rate
        for weight, update in zip(self.hidden, self.updates, strict=True):
            update.zero_()
            update.grad = None if weight.grad is None else weight.grad.flatten(1)
        self.muon.step()
        for weight, update in zip(self.hidden, self.updates, strict=True):
            if weight.grad is not None:
                weight.mul_(1 - rate * decay).add_(update.view(weight.shape))
        self.adamw.step()


def hidden_matrices(model: nn.Module) -> list[nn.Parameter]:
    """The trainable weights of dense, convolutional and attention layers, but for the first
    and last layer."""
    layers = [layer for layer in model.modules() if isinstance(layer, _LAYERS)]
    outer = [*layers[:1], *layers[-1:], *(layer for layer in layers if isinstance(layer, nn.Embedding))]
    excluded = {weight for layer in outer for weight in layer.parameters()}
    weights = dict.fromkeys(weight for layer in layers for weight in layer.parameters())
    return [
        weight for weight in weights if weight.ndim > 1 and weight.requires_grad and weight not in excluded
    ]
