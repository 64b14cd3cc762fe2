"""The one trainer: a pack of runs, epoch by epoch."""

import io
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from trimsgd import draws, engine, scores
from trimsgd.feed import Feed, Resident
from trimsgd.loss import noise_labels
from trimsgd.models import Network
from trimsgd.outcome import Curves, Outcome
from trimsgd.rules import RULES
from trimsgd.settings import RULES as RULE_INFO
from trimsgd.settings import Pack
from trimsgd.step import Program, State

_CURVES = ("train_loss", "kept_loss", "held_loss", "held_accuracy", "lr", "trim", "wrong_removed")
_HISTOGRAM_EXAMPLES = 10_000


def train(pack: Pack, data: Resident) -> list[Outcome]:
    """Train a pack from start to end."""
    training = Training(pack, data)
    while not training.done:
        training.advance()
    return training.outcomes()


class Training:
    """A pack in training. Going on from a `checkpoint()` gives the same bits as never having stopped."""

    def __init__(self, pack: Pack, data: Resident, checkpoint: bytes | None = None) -> None:
        recipe, device = pack.recipe, data.train_x.device
        self.pack, self.data = pack, data
        network, rule = Network.named(recipe.model, data.train_x.shape[1:], data.classes), RULES[recipe.rule]
        initial = {seed: network.initial(seed) for seed in {run.seed for run in pack.runs}}
        by_layer = zip(*(initial[run.seed] for run in pack.runs), strict=True)
        weights = [torch.stack(layer).to(device) for layer in by_layer]
        self.feed = Feed(pack, rule, data, sum(weight[0].numel() for weight in weights))
        self.program = Program(network, rule, getattr(torch, recipe.precision), self.feed.names)
        self.state = State(
            weights=weights,
            rounded={},
            rule=[rule.start(weight) for weight in weights],
            totals=torch.zeros(3, len(pack.runs), recipe.batch_size, device=device),
            position=torch.zeros(1, dtype=torch.long, device=device),
        )
        self.history = np.zeros((0, len(_CURVES), len(pack.runs)))
        if checkpoint:
            self._restore(checkpoint)
        if recipe.precision != "float32":
            self.state.rounded.update(list(enumerate(self._rounded(weights)))[::2])

        self.epoch = self.feed.epoch(len(self.history))
        self._drawn = len(self.history)
        self._step = engine.bind(self.program.step, self.state, self.epoch, pack.compile, self.program)
        if rule.outer:
            identity = ("outer", self.program)
            self._outer = engine.bind(self.program.outer, self.state, self.epoch, pack.compile, identity)
            default = RULE_INFO[recipe.rule].options["inner_steps"].default
            (self._inner_steps,) = {run.options.get("inner_steps", default) for run in pack.runs}

    @property
    def done(self) -> bool:
        """Whether the last epoch has ended, or every run has diverged."""
        return len(self.history) == self.pack.recipe.epochs or bool(max(self._healthy()) < len(self.history))

    def advance(self) -> None:
        """Train one epoch, then evaluate."""
        number, steps = len(self.history), self.feed.steps
        if self._drawn != number:
            for table, drawn in zip(self.epoch, self.feed.epoch(number), strict=True):
                if table is not drawn:
                    table.copy_(drawn)
        self.state.totals.zero_()
        for taken in range(number * steps + 1, (number + 1) * steps + 1):
            self._step()
            if self.program.rule.outer and taken % self._inner_steps == 0:  # type: ignore[operator]
                self._outer()

        self._held_logits = self._logits(self.data.held_x)
        loss, kept_loss, removed = self.state.totals.double().sum(2)
        lr, trim = map(loss.new_tensor, self.feed.rates(number))
        row = (
            loss / (steps * self.pack.recipe.batch_size),
            kept_loss / steps,
            scores.losses(self._held_logits, self.data.held_y).mean(1),
            scores.hits(self._held_logits, self.data.held_y).double().mean(1),
            lr,
            trim,
            removed / self.epoch.wrong.sum((0, 2)).clamp(min=1),
        )
        self.history = np.concatenate([self.history, torch.stack(row).cpu().numpy()[None]])

    def curves(self) -> list[Curves]:
        """Each run's curves so far."""
        return [
            {name: _short(values) for name, values in zip(_CURVES, self.history[:end, :, run].T, strict=True)}
            for run, end in enumerate(self._healthy())
        ]

    def outcomes(self) -> list[Outcome]:
        """How each run ended, after the `advance()` that left the pack `done`."""
        labels, epochs = self.data.held_y, self.pack.recipe.epochs
        scaled_loss, temperature = scores.temperature_scaled(self._held_logits, labels)
        final = {
            "calibration_error": scores.calibration_error(self._held_logits, labels).tolist(),
            "scaled_loss": scaled_loss.tolist(),
            "temperature": temperature.tolist(),
        }
        histograms = self._histograms()
        outcomes = []
        for run, curves in enumerate(self.curves()):
            held, own = curves["held_loss"], {name: values[run] for name, values in final.items()}
            if len(held) < epochs:
                outcomes.append(Outcome("diverged", curves))
                continue
            own |= {
                "mean_loss": float(np.mean(held[-math.ceil(epochs / 10) :])),
                "min_loss": min(held),
                "last_loss": held[-1],
                "accuracy": curves["held_accuracy"][-1],
            }
            finite = {name: score for name, score in own.items() if math.isfinite(score)}
            outcomes.append(Outcome("finished", curves, finite, {k: v[run] for k, v in histograms.items()}))
        return outcomes

    def weights(self) -> list[Tensor]:
        """The float32 weights to evaluate at."""
        name = self.program.rule.evaluate_at
        return [own[name] for own in self.state.rule] if name else self.state.weights

    def checkpoint(self) -> bytes:
        """The state between two epochs, as a NumPy archive."""
        archive = io.BytesIO()
        np.savez(archive, *(tensor.cpu().numpy() for tensor in self._saved()), history=self.history)
        return archive.getvalue()

    def _restore(self, checkpoint: bytes) -> None:
        with np.load(io.BytesIO(checkpoint)) as archive:
            self.history = archive["history"]
            for index, tensor in enumerate(self._saved()):
                tensor.copy_(torch.from_numpy(archive[f"arr_{index}"]))

    def _saved(self) -> Iterator[Tensor]:
        for weight, own in zip(self.state.weights, self.state.rule, strict=True):
            yield weight
            yield from own.values()

    def _healthy(self) -> np.ndarray:
        """For each run, the number of epochs before its first non-finite one."""
        return np.isfinite(self.history).all(1).cumprod(0).sum(0)

    def _rounded(self, weights: list[Tensor]) -> list[Tensor]:
        """The matrices in the products' precision; biases stay as they are."""
        return [weight if at % 2 else weight.to(self.program.precision) for at, weight in enumerate(weights)]

    def _logits(self, examples: Tensor) -> Tensor:
        weights = self._rounded(self.weights())
        chunk = 128 if self.program.network.convolutions else 512
        return torch.cat([self.program.predict(weights, part) for part in examples.split(chunk)], 2)

    def _histograms(self) -> dict[str, list[list[int]]]:
        """The same examples, and the same draws of noise, for every run."""
        size = min(len(self.data.train_y), _HISTOGRAM_EXAMPLES)
        drawn = draws.batches(
            draws.stream(0, draws.Purpose.HISTOGRAM), len(self.data.train_y), size, self.data.classes
        )
        order, uniforms, substitutes = (torch.from_numpy(part[0]).to(self.feed.device) for part in drawn)
        logits, true = self._logits(self.data.train_x[order]), self.data.train_y[order]
        noised = noise_labels(
            true, logits.new_tensor([[run.noise] for run in self.pack.runs]), uniforms, substitutes
        )
        return {
            name: scores.histogram(scores.losses(logits, labels))
            for name, labels in (("true", true), ("noised", noised))
        }


def _short(values: np.ndarray) -> list[float]:
    """Float32 holds seven digits; more would only lengthen the records."""
    return [float(f"{value:.7g}") for value in values]
