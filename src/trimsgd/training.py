"""The one trainer: a pack of runs, epoch by epoch."""

import io
import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from trimsgd import draws, engine, scores
from trimsgd.feed import Feed, Resident
from trimsgd.loss import noise_labels
from trimsgd.own import state as own_state
from trimsgd.own.module import ModuleNetwork
from trimsgd.own.optimizer import TorchUpdate
from trimsgd.parts import network_of, rule_of
from trimsgd.settings import Pack
from trimsgd.spec import Curves, Outcome
from trimsgd.step import Epoch, Program, State, inputs, preferring, step_with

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
        network, (rule, optimizer_kind) = network_of(pack, data), rule_of(pack)
        initial = {seed: network.initial(seed) for seed in {run.seed for run in pack.runs}}
        by_layer = zip(*(initial[run.seed] for run in pack.runs), strict=True)
        weights = [torch.stack(layer).to(device) for layer in by_layer]
        self.feed = Feed(pack, rule, data, sum(weight[0].numel() for weight in weights))
        self._update = optimizer = (
            TorchUpdate(optimizer_kind, weights, network.shapes, *pack.runs) if optimizer_kind else None
        )
        self.program = Program(network, rule, getattr(torch, recipe.precision), self.feed.names)
        self._owners: list[own_state.Owner] = [optimizer.optimizer] if optimizer else []
        if isinstance(network, ModuleNetwork):
            self._owners.append(network.module)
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
        self.state.rounded.update(network.rounded(weights, self.program.precision))

        self.epoch = self.feed.epoch(len(self.history))
        self._drawn = len(self.history)
        self._step: engine.Call = (
            partial(step_with, optimizer, self._bind(Program.gradients), self.state, self.epoch)
            if optimizer
            else self._replayed(Program.step)
        )
        self._outer = None
        if default := rule.options.get("inner_steps"):
            self._outer = self._replayed(Program.outer)
            (self._inner_steps,) = {int(run.options.get("inner_steps", default)) for run in pack.runs}

    @property
    def packable(self) -> bool:
        """False with a user's module or `torch.optim.Optimizer`, which run as they are, one run at a time."""
        return not self._owners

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
        rates, trims = self.feed.rates(number)
        if not self.packable:
            draws.seed_torch(self.pack.runs[0].seed, draws.Purpose.OWN_CODE, number)
        if self._update:
            self._update.switch("train")
            self._update.scale_rate(rates[0] / self.feed.rates(max(number - 1, 0))[0][0])
        self.state.totals.zero_()
        for taken in range(number * steps + 1, (number + 1) * steps + 1):
            self._step()
            if self._outer and taken % self._inner_steps == 0:
                self._outer()
        if self._update:
            self._update.switch("eval")

        self._held_logits = self._logits(self.data.held_x)
        loss, kept_loss, removed = self.state.totals.double().sum(2)
        row = (
            loss / (steps * self.pack.recipe.batch_size),
            kept_loss / steps,
            scores.losses(self._held_logits, self.data.held_y).mean(1),
            scores.hits(self._held_logits, self.data.held_y).double().mean(1),
            loss.new_tensor(rates),
            loss.new_tensor(trims),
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
            if self.pack.diagnose:
                own |= self._diagnostics(run)
            finite = {name: score for name, score in own.items() if math.isfinite(score)}
            outcomes.append(Outcome("finished", curves, finite, {k: v[run] for k, v in histograms.items()}))
        return outcomes

    def weights(self) -> list[Tensor]:
        """The float32 weights to evaluate at."""
        name = self.program.rule.evaluate_at
        return [own[name] for own in self.state.rule] if name else self.state.weights

    def checkpoint(self) -> bytes | None:
        """The state between two epochs, as a NumPy archive; None if the user's code holds more than fits."""
        own = own_state.dump(self._owners)
        if own is None:
            return None
        arrays = (tensor.cpu().numpy() for tensor in self._saved())
        np.savez(archive := io.BytesIO(), *arrays, history=self.history, own=own)
        return archive.getvalue()

    def _bind(self, method: Callable[[Program, State, Epoch], engine.Result]) -> Callable[[], engine.Result]:
        compile = self.pack.compile and not isinstance(self.program.network, ModuleNetwork)
        identity = (method, self.program.network, type(self.program.rule), self.program.names)
        return engine.bind(partial(method, self.program), self.state, self.epoch, compile, identity)

    def _replayed(self, method: Callable[[Program, State, Epoch], None]) -> engine.Call:
        call = self._bind(method)
        return engine.replayed(call, self.state) if self.packable else call

    def _restore(self, checkpoint: bytes) -> None:
        with np.load(io.BytesIO(checkpoint)) as archive:
            self.history = archive["history"]
            own_state.restore(self._owners, archive["own"], self.feed.device)
            for index, tensor in enumerate(self._saved()):
                tensor.copy_(torch.from_numpy(archive[f"arr_{index}"]))

    def _saved(self) -> Iterator[Tensor]:
        for weight, own in zip(self.state.weights, self.state.rule, strict=True):
            yield weight
            yield from own.values()

    def _healthy(self) -> np.ndarray:
        """For each run, the number of epochs before its first non-finite one."""
        return np.isfinite(self.history).all(1).cumprod(0).sum(0)

    def _logits(self, examples: Tensor) -> Tensor:
        network, precision = self.program.network, self.program.precision
        weights = preferring(network.rounded(self.weights(), precision), self.weights())
        parts = examples.split(network.chunk)
        return torch.cat([network.predict(weights, inputs(part, precision)[None]) for part in parts], 2)

    def _diagnostics(self, run: int) -> dict[str, float]:
        from trimsgd.diagnostics import measure  # brings in SciPy

        weights = [weight[run : run + 1] for weight in self.weights()]
        trim = self.feed.rates(len(self.history) - 1)[1][run]
        network, size = self.program.network, self.pack.recipe.batch_size
        try:
            return measure(network, weights, self.data, self.pack.runs[run], size, trim)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # no eigensolver always converges, and the run's losses are worth keeping
            warnings.warn(f"A run goes without its curvature measures: {error}", stacklevel=1)
            return {}

    def _histograms(self) -> dict[str, list[list[int]]]:
        """The same examples, and the same draws of noise, for every run."""
        stream = draws.stream(0, draws.Purpose.HISTOGRAM)
        order, uniforms, substitutes = self.data.sample(stream, _HISTOGRAM_EXAMPLES)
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
