"""One run's module and optimizer, and the step that defines what a run means."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules.batchnorm import _NormBase

from trimsgd.errors import InputError
from trimsgd.loss import example_weights
from trimsgd.rules.construction import keywords_of
from trimsgd.rules.rule import Rule
from trimsgd.rules.rule_update import RuleUpdate, replaced
from trimsgd.rules.torch_update import TorchUpdate
from trimsgd.settings import STEPS, Precision
from trimsgd.spec import Form, Run, Traits
from trimsgd.train import pieces
from trimsgd.train.epochs import partners
from trimsgd.train.python_state import PythonState
from trimsgd.train.resident import Resident

_LONG_CONTEXT = 256
"""Below it, a CPU's fused attention is up to four times slower in bfloat16 than the plain formula."""


class Batch(NamedTuple):
    """One step's inputs and targets, the trimming `window`, and mixup's λ."""

    x: Tensor
    targets: Tensor
    window: Tensor
    mix: Tensor | None


def optimizer_keywords(run: Run, kind: type, total_steps: int) -> dict[str, Any]:
    """The keywords of the run's optimizer, but for `lr` and `weight_decay`."""
    given = run.options
    if "total_steps" in keywords_of(kind):
        given.setdefault("total_steps", STEPS)
    return pieces.keywords(
        run, {name: total_steps if value == STEPS else value for name, value in given.items()}
    )


class Learner:
    """The module trains with its own parameters, and the optimizer holds those very objects."""

    def __init__(self, run: Run, data: Resident, traits: Traits, first_batch: Callable[[], Tensor]) -> None:
        self.run, self._needs_graph, self._form = run, traits.needs_graph, data.form
        self.module = pieces.module_of(run, data.form).to(data.device)
        if any(map(nn.parameter.is_lazy, self.module.parameters())):
            with torch.no_grad():
                self.module.eval()(first_batch())
        self.parameters = list(self.module.parameters())
        if not any(p.requires_grad for p in self.parameters):
            raise InputError(f"{type(self.module).__name__} has no parameter to train.")
        self._norms = [layer for layer in self.module.modules() if isinstance(layer, _NormBase)]

        kind = pieces.rule_of(run)
        self.update: RuleUpdate | TorchUpdate
        if issubclass(kind, Rule):
            self.update = RuleUpdate(kind(), self.module, run)
        else:
            total_steps = run.epochs * (len(data.train_y) // run["batch_size"])
            self.update = TorchUpdate(
                kind, optimizer_keywords(run, kind, total_steps), self.module, run, traits
            )
        self._loss = training_loss(run, data.form)
        self._averages = [p.detach().clone() for p in self.parameters] if run["ema"] else []
        memory = {"update": self.update.memory, "averages": self._averages}
        self.state = PythonState(self.module, self.update.stepper, memory)

    def begin_epoch(self, epoch: int, factors: Tensor) -> None:
        """`factors` are the schedule's, for each step."""
        self.module.train()
        self.update.begin_epoch(epoch, factors)

    def backward(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Set the gradients of the trimmed mean loss. Returns that, each example's loss, and its share."""
        for parameter in self.parameters:
            parameter.grad = None
        outputs = self.outputs(batch.x.clone())  # the module may change its input
        loss, losses, shares = trimmed_mean(self._loss, outputs, batch)
        loss.backward(create_graph=self._needs_graph)
        self.clip()
        return loss if self._needs_graph else loss.detach(), losses, shares

    def clip(self) -> None:
        """Bound the norm of the whole gradient."""
        if self.run["clip"]:
            nn.utils.clip_grad_norm_(self.parameters, self.run["clip"])

    def step(self, step: int, loss: Tensor, batch: Callable[[], Batch], average_share: Tensor | None) -> None:
        """Update on the gradients that are in place. An optimizer that wants more gets them
        on the `batch`."""

        def again() -> Tensor:
            with self._statistics_kept():
                return self.backward(batch())[0]

        self.update.step(step, loss, again)
        if self._averages and average_share is not None:
            for average, weight in zip(self._averages, self.update.scored(), strict=True):
                if average.is_floating_point():
                    average.lerp_(weight, average_share.to(average.dtype))

    def outputs(self, x: Tensor) -> Any:
        """The module's outputs, in the run's precision."""
        return outputs_of(self.module, x, self._form, self.run.precision)

    @contextmanager
    def scoring(self, training_batches: Iterable[Tensor]) -> Iterator[None]:
        """Have the module as it is scored. If that is at other weights than it trains at, its running
        statistics are measured anew on those batches."""
        with ExitStack() as stack:
            stack.enter_context(self.update.scoring())
            if self._averages:
                stack.enter_context(replaced(self.parameters, self._averages))
            updating = [norm for norm in self._norms if norm.training and norm.track_running_stats]
            self.module.eval()
            if updating and (self._averages or self.update.scores_elsewhere):
                stack.enter_context(self._statistics_kept())
                self._measure_statistics(updating, training_batches)
            yield

    @torch.no_grad()
    def _measure_statistics(self, norms: list[_NormBase], batches: Iterable[Tensor]) -> None:
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            norm.reset_running_stats()
            norm.train()
        for seen, x in enumerate(batches):
            for norm in norms:
                norm.momentum = 1 / (seen + 1)
            self.outputs(x)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
            norm.eval()

    @contextmanager
    def _statistics_kept(self) -> Iterator[None]:
        buffers = [buffer for norm in self._norms for buffer in norm.buffers(recurse=False)]
        kept = [buffer.clone() for buffer in buffers]
        try:
            yield
        finally:
            for buffer, value in zip(buffers, kept, strict=True):
                buffer.data.copy_(value)


def outputs_of(module: Callable[[Tensor], Any], x: Tensor, form: Form, precision: Precision) -> Any:
    """What the module makes of these examples in that precision."""
    if precision == "float32":
        return pieces.as_outputs(module(x), form)
    is_short = not form.vocabulary or form.shape[0] < _LONG_CONTEXT
    attention = attention_by_formula() if x.device.type == "cpu" and is_short else nullcontext()
    with torch.autocast(x.device.type, torch.bfloat16), attention:
        return pieces.as_outputs(module(x), form)


@contextmanager
def attention_by_formula() -> Iterator[None]:
    """Have PyTorch compute attention as two products and a softmax, in the precision of its inputs."""
    was_allowed = torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # despite its name, this holds on a CPU too
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(was_allowed)


def trimmed_mean(loss: Callable[..., Tensor], outputs: Any, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """The loss that is differentiated, each example's loss, and that one's share in it."""
    losses = loss(outputs, batch.targets)
    if batch.mix is not None:
        losses = batch.mix * losses + (1 - batch.mix) * loss(outputs, partners(batch.targets, 0))
    shares = example_weights(losses.detach(), batch.window.to(losses.dtype))
    return (losses * shares).sum(), losses.detach(), shares


def training_loss(run: Run, form: Form, smoothed: bool = True) -> Callable[..., Tensor]:
    """The loss of each example that the run trains on: the user's, or the task's with any smoothing."""
    if run["loss"] != "task":
        return pieces.named(run, run["loss"])
    loss: Callable[..., Tensor] = pieces.task_of(run, form).loss
    return partial(loss, smoothing=run["label_smoothing"]) if smoothed and run["label_smoothing"] else loss
