"""Checks of a model's outputs, and of the losses and scores made of them."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from trimsgd.errors import InputError
from trimsgd.models.building import name_of
from trimsgd.spec import Run, is_reference
from trimsgd.train import pieces, pulse
from trimsgd.train.learner import training_loss
from trimsgd.train.resident import Resident, inputs

_FOR_OUTPUT = 100  # the norms, activations and pooling after a layer cost about this many multiplications
_NN2_PRODUCTS = (784 + _FOR_OUTPUT) * 256 + (256 + _FOR_OUTPUT) * (256 + 10)


class Inspection(NamedTuple):
    """`cost` is as in `Traits`."""

    untrained_loss: float
    cost: float
    warnings: list[str]


def inspect(run: Run, data: Resident) -> Inspection:
    """Put one batch through a new module, in training and in evaluation mode."""
    pulse.beat()
    pieces.load_code(run)
    module, task = pieces.module_of(run, data.form).to(data.device), pieces.task_of(run, data.form)
    name = name_of(pieces.factory_of(run))
    size = run["batch_size"]
    x, targets = inputs(data.train_x[:size]), data.train_y[:size]

    def predict(examples: Tensor) -> Any:
        return pieces.as_outputs(module(examples.clone()), data.form)

    for mode in ("training", "evaluation"):
        module.train(mode == "training")
        outputs = predict(x)
        if not isinstance(outputs, Tensor):
            what = f"a {type(outputs).__name__}" + (
                f" of {len(outputs)}" if isinstance(outputs, tuple | list) else ""
            )
            raise InputError(
                f"In {mode} mode, {name} returns {what}, not one tensor. Have it return the outputs that "
                f"are scored."
            )
        _check_rows(outputs, size, f"In {mode} mode, {name} returns")
    with torch.no_grad():
        few = x[: 2 if data.classes != 2 else 3]
        repeats = torch.allclose(predict(x), predict(x), rtol=1e-4, atol=1e-6, equal_nan=True)
        if fault := task.fault(predict if repeats else _seeded(predict), few, data.form):
            raise InputError(f"{name} {fault}")
        products = _counting_products(module)
        outputs = predict(x)
        losses = _check_losses(task.loss(outputs, targets), size, f"`loss` of {type(task).__name__}")
        _check_losses(training_loss(run, data.form)(outputs, targets), size, str(run["loss"]))
        if is_reference(run.task) and (wrong := task.metrics.keys() - task.scores(outputs, targets).keys()):
            raise InputError(
                f"{type(task).__name__} lists the metric `{min(wrong)}`, which its `scores` lacks."
            )

    differing = (
        f"Two evaluation passes of {name} differ, so its scores are noisy and too high. Is dropout left on? "
        "`F.dropout` needs `training=self.training`."
    )
    untrained = float(losses.mean())
    cost = max(sum(products) / size / _NN2_PRODUCTS, 0.1)
    return Inspection(untrained if math.isfinite(untrained) else 1.0, cost, [] if repeats else [differing])


def _counting_products(module: nn.Module) -> list[int]:
    """A list that gains the multiplications of each layer with weights that runs from now on."""
    counts = []

    def count(layer: Any, inputs: object, outputs: Tensor) -> None:
        counts.append(outputs.numel() * (layer.weight[0].numel() + _FOR_OUTPUT))

    def count_by_position(layer: Any, inputs: object, outputs: Any) -> None:
        sequence = outputs[0] if isinstance(outputs[0], Tensor) else outputs[0].data  # it may be packed
        counts.append(sequence[..., 0].numel() * sum(p.numel() for p in layer.parameters()))

    for layer in module.modules():
        if isinstance(layer, nn.RNNBase | nn.MultiheadAttention):
            layer.register_forward_hook(count_by_position)
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
            layer.register_forward_hook(count)
    return counts


def _seeded(predict: Any) -> Any:
    def repeatable(x: Tensor) -> Tensor:
        torch.manual_seed(0)
        return predict(x)

    return repeatable


def _check_rows(outputs: Tensor, size: int, lead: str) -> None:
    if outputs.shape[:1] != (size,):
        raise InputError(f"{lead} {[*outputs.shape]} for {size} examples, not a row for each.")


def _check_losses(losses: object, size: int, name: str) -> Tensor:
    if not isinstance(losses, Tensor) or losses.shape != (size,):
        got = [*losses.shape] if isinstance(losses, Tensor) else f"a {type(losses).__name__}"
        raise InputError(
            f"{name} returns {got} for {size} examples. It must give one loss for each: [{size}]."
        )
    return losses
