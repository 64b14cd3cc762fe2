"""The curvature measures of a trained model."""

import timeit
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from trimsgd import draws
from trimsgd.curvature.diagnose import BatchLoss, diagnose
from trimsgd.curvature.landscape import Landscape
from trimsgd.loss import example_weights, noise_labels, trim_window
from trimsgd.spec import DIAGNOSED_EXAMPLES, Form, Run
from trimsgd.train import pieces, pulse
from trimsgd.train.epochs import trim_at
from trimsgd.train.learner import training_loss
from trimsgd.train.resident import Resident, inputs
from trimsgd.train.weights import Weights

_BATCHES = 64
_PRODUCTS = 130  # one for each batch, 32 for the trace, and about as many for the top eigenvalue
_VALUES = 200  # for the sharpness

Params = dict[str, Tensor]


def measure(run: Run, weights: Weights, data: Resident) -> dict[str, float]:
    """H and sharpness are those of the task's loss, over a fixed sample of the training set. Σ is the
    covariance of the gradient of the run's own loss, with its noise and its last epoch's trimming."""
    module = _trained(run, weights, data)
    size, loss = run["batch_size"], training_loss(run, data.form)
    window = trim_window(trim_at(run, run.epochs - 1), size, run["trim_side"])

    def batch_loss(params: Params, x: Tensor, targets: Tensor) -> Tensor:
        each = loss(_outputs(module.train(), params, x, data.form), targets)
        return (each * example_weights(each.detach(), window.to(each))).sum()

    def batches() -> Iterator[BatchLoss]:
        for index in range(_BATCHES):
            stream = draws.stream(run.seed, draws.Purpose.DIAGNOSTICS, index + 1)
            order, uniforms, substitutes = data.sample(stream, size)
            targets = noise_labels(data.train_y[order], run["noise"], uniforms, substitutes.to(data.train_y))
            yield partial(batch_loss, x=data.train_x[order], targets=targets)

    draws.seed_torch(run.seed, draws.Purpose.DIAGNOSTICS)
    sample, _, _ = data.sample(draws.stream(0, draws.Purpose.DIAGNOSTICS), DIAGNOSED_EXAMPLES)
    return diagnose(_landscape(run, module, data, sample), batches(), seed=run.seed)


def try_out(run: Run, weights: Weights, data: Resident) -> None:
    """One Hessian product, which raises if `measure` cannot differentiate the model."""
    landscape = _landscape(run, _trained(run, weights, data), data, slice(2))
    landscape.hessian(landscape.theta)(landscape.theta[None])


def estimated_seconds(run: Run, weights: Weights, data: Resident) -> float:
    """For each example of its sample, how long `measure` takes: from the time of its two main operations."""
    landscape = _landscape(run, _trained(run, weights, data), data, slice(256))
    hessian, theta = landscape.hessian(landscape.theta), landscape.theta
    product = min(timeit.repeat(lambda: float(hessian(theta[None]).sum()), number=1, repeat=3))
    value = min(
        timeit.repeat(lambda: float(landscape.value(theta + torch.randn_like(theta))), number=1, repeat=3)
    )
    return (_PRODUCTS * product + _VALUES * value) / len(landscape.inputs)


def _trained(run: Run, weights: Weights, data: Resident) -> nn.Module:
    pieces.load_code(run)
    return weights.put_into(pieces.module_of(run, data.form)).to(data.device)


def _landscape(run: Run, module: nn.Module, data: Resident, sample: Tensor | slice) -> Landscape:
    loss = pieces.task_of(run, data.form).loss

    def losses(params: Params, x: Tensor, targets: Tensor) -> Tensor:
        return loss(_outputs(module.eval(), params, x, data.form), targets)

    params = {name: p.detach() for name, p in module.named_parameters() if p.requires_grad}
    return Landscape(params, losses, data.train_x[sample], data.train_y[sample], width=1)


def _outputs(module: nn.Module, params: Params, x: Tensor, form: Form) -> Tensor:
    pulse.beat(pulse.LONG)
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()} if module.training else {}
    with sdpa_kernel(SDPBackend.MATH):  # the fused attention kernels have no second derivative
        return pieces.as_outputs(functional_call(module, params | buffers, (inputs(x).clone(),)), form)
