"""Classification, regression and next-token prediction."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from trimsgd.spec import Form, Metric
from trimsgd.tasks import calibration
from trimsgd.tasks.metrics import METRICS
from trimsgd.tasks.task import Chunks, Task

Predict = Callable[[Tensor], Tensor]


class _BuiltIn(Task):
    def described(self) -> tuple[Metric, ...]:
        own = super().described()
        inherited = [metric for metric in METRICS[self.data] if metric.name not in {m.name for m in own}]
        return (*own, *inherited)


class Classification(_BuiltIn):
    """Logits [B, classes] against labels [B], by cross-entropy."""

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        if outputs.is_contiguous() or smoothing:
            return cross_entropy(outputs, targets, reduction="none", label_smoothing=smoothing)
        return calibration.losses(outputs.T[None], targets)[0]  # a pack's outputs lie class by class

    def scores(self, outputs: Tensor, targets: Tensor) -> Mapping[str, Tensor]:
        return {"accuracy": calibration.hits(outputs.T[None], targets).double().mean()}

    def final_scores(self, outputs: Tensor, targets: Tensor) -> Mapping[str, Tensor]:
        logits = outputs.T.contiguous()[None]
        scaled_loss, temperature = calibration.temperature_scaled(logits, targets)
        error = calibration.calibration_error(logits, targets)
        return {"calibration_error": error[0], "scaled_loss": scaled_loss[0], "temperature": temperature[0]}

    def fault(self, predict: Predict, x: Tensor, form: Form) -> str | None:
        return _not_logits(predict(x), (len(x), form.classes))


class Regression(_BuiltIn):
    """Predictions [B, targets] against standardised targets, by mean squared error."""

    data = "regression"

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().mean(1)

    def scores(self, outputs: Tensor, targets: Tensor) -> Mapping[str, Tensor]:
        unexplained = (outputs - targets).square().mean(0)
        return {"r2": (1 - unexplained / targets.var(0, correction=0)).mean()}

    def fault(self, predict: Predict, x: Tensor, form: Form) -> str | None:
        shape, wanted = [*predict(x).shape], [len(x), form.classes]
        if shape == wanted:
            return None
        return f"returns {shape} for {len(x)} examples, not predictions {wanted}."


class NextToken(_BuiltIn):
    """Logits [B, positions, tokens] against the following tokens, by mean cross-entropy in nats."""

    data = "next-token"

    def loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        each = cross_entropy(
            outputs.flatten(0, 1), targets.flatten(), reduction="none", label_smoothing=smoothing
        )
        return each.view(targets.shape).mean(1)

    def evaluate(self, chunks: Chunks, last: bool) -> tuple[dict, dict]:
        """Chunk by chunk, since the logits of all positions would take far more memory than the text."""
        losses, hits = [], []
        for outputs, targets in chunks:
            losses.append(self.loss(outputs, targets))
            hits.append((outputs.argmax(2) == targets).double().mean(1))
        loss = torch.cat(losses).double().mean()
        return {"loss": loss, "accuracy": torch.cat(hits).mean(), "perplexity": loss.exp()}, {}

    def fault(self, predict: Predict, x: Tensor, form: Form) -> str | None:
        outputs = predict(x)
        if fault := _not_logits(outputs, (*x.shape, form.classes)):
            return fault
        for seen in sorted({1, x.shape[1] // 2, x.shape[1] - 1} - {0, x.shape[1]}):
            other_future = torch.cat([x[:, :seen], (x[:, seen:] + 1) % form.classes], 1)
            if not torch.allclose(
                predict(other_future)[:, :seen], outputs[:, :seen], atol=1e-5, equal_nan=True
            ):
                return "looks ahead: its prediction at one position depends on later tokens. Make it causal."
        return None


def _not_logits(outputs: Tensor, shape: tuple[int, ...]) -> str | None:
    if outputs.shape != shape:
        return f"returns {[*outputs.shape]} for {shape[0]} examples, not logits {[*shape]}."
    totals = outputs.sum(-1)
    if outputs.min() >= 0 and torch.allclose(totals, torch.ones_like(totals)):
        return "returns probabilities, not logits. Leave out its last softmax."
    return None


TASKS: Mapping[str, type[Task]] = {task.data: task for task in (Classification, Regression, NextToken)}
