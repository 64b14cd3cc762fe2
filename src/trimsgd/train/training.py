"""The one trainer: a pack of runs, epoch by epoch, on whichever route."""

import math
import time
from collections.abc import Callable
from statistics import fmean

from trimsgd import devices
from trimsgd.plugins.loading import LOADER
from trimsgd.spec import Curves, Outcome, Pack
from trimsgd.train import examples, pieces, pulse
from trimsgd.train.checkpoint import Snapshot, read, read_part
from trimsgd.train.epochs import Epochs
from trimsgd.train.fused.whole_step import FusedStep
from trimsgd.train.plain import PlainLoop
from trimsgd.train.resident import Resident
from trimsgd.train.route import Route
from trimsgd.train.shared import SharedGradients
from trimsgd.train.weights import Weights

_ROUTES: dict[str, Callable[[Pack, Epochs], Route]] = {
    "fused": FusedStep,
    "shared": SharedGradients,
    "plain": PlainLoop,
}
_LOSS_CURVES = ("train_loss", "kept_loss", "held_loss")


def train(pack: Pack, data: Resident) -> list[Outcome]:
    """Train a pack from start to end."""
    training = Training(pack, data)
    while not training.done:
        training.advance()
    return training.outcomes


class Training:
    """A pack in training. Going on from a `checkpoint()` gives the same bits as never having stopped.
    With `places`, the checkpoint is a larger pack's, in which this one's runs lie there.

    Once it is `done`, it has each run's `outcomes`, and the `weights` of those that have not diverged.
    """

    def __init__(
        self, pack: Pack, data: Resident, checkpoint: bytes | None = None, places: range | None = None
    ) -> None:
        pulse.beat()
        self.pack, self.data, first = pack, data, pack.runs[0]
        pieces.load_code(first)
        if data.device.type == "cuda":
            devices.make_gpus_exact()  # importing a user's code may have allowed TF32
        self.task = pieces.task_of(first, data.form)
        self.epochs = Epochs(pack.runs, data)
        self.route: Route = _ROUTES[pack.traits.route](pack, self.epochs)
        self.epoch, self.seconds = 0, 0.0
        self._curves: list[Curves] = [{name: [] for name in _LOSS_CURVES} for _ in pack.runs]
        self.outcomes: list[Outcome] = []
        self.weights: list[Weights | None] = []
        if checkpoint:
            self._restore(checkpoint, places)

    @property
    def done(self) -> bool:
        """Whether the last epoch has ended, or every run has diverged."""
        return bool(self.outcomes)

    def advance(self) -> None:
        """Train one epoch, then evaluate."""
        began, number = time.perf_counter(), self.epoch
        epoch, factors = self.epochs.draw(number), self.epochs.factors(number)
        loss, kept_loss, removed = self.route.train(number, epoch, factors).double().sum(2)
        of_training = {
            "train_loss": (loss / (self.epochs.steps * self.epochs.batch_size)).tolist(),
            "kept_loss": (kept_loss / self.epochs.steps).tolist(),
            "lr": (factors.mean(0) * factors.new_tensor([run["lr"] for run in self.pack.runs])).tolist(),
            "trim": self.epochs.trims(number),
            "wrong_removed": (removed / epoch.wrong.sum((0, 2)).clamp(min=1)).tolist(),
        }
        self.seconds += time.perf_counter() - began
        self.epoch += 1

        rows = [
            dict(zip(of_training, values, strict=True)) for values in zip(*of_training.values(), strict=True)
        ]
        with self.route.scoring():
            final_scores = self._evaluate(rows)
            if self.epoch == self.pack.runs[0].epochs or not any(map(self._is_healthy, range(len(rows)))):
                self._end(final_scores)
        LOADER.check_files(self.pack.runs[0].code.values())

    def curves(self) -> list[Curves]:
        """Each run's curves so far. A score that was ever not finite has none."""
        return [
            {name: list(values) for name, values in curves.items() if all(map(math.isfinite, values))}
            for curves in self._curves
        ]

    def snapshot(self) -> Snapshot | None:
        """The state between two epochs, valid until the next; None if the user's code holds more than
        tensors and plain values."""
        saved = self.route.save() if self.pack.traits.resumable else None
        return None if saved is None else Snapshot(self.epoch, self.seconds, self._curves, saved)

    def checkpoint(self) -> bytes | None:
        """The same as a file's content."""
        snapshot = self.snapshot()
        return snapshot.to_bytes() if snapshot else None

    def _restore(self, checkpoint: bytes, places: range | None) -> None:
        device = self.data.device
        snapshot = read_part(checkpoint, places, device) if places else read(checkpoint, device)
        self.epoch, self.seconds, self._curves, saved = snapshot
        if places and isinstance(saved, list) and (own := self.route.save()):
            saved = saved[: len(own)]  # the averages come last, and only other runs may have wanted them
        self.route.restore(saved)

    def _is_healthy(self, index: int) -> bool:
        return len(self._curves[index]["held_loss"]) == self.epoch

    def _evaluate(self, rows: list[dict[str, float]]) -> list[dict[str, float]]:
        """Add each run's row to its curves, unless it has diverged. Returns the last epoch's final scores."""
        is_last = self.epoch == self.pack.runs[0].epochs
        final_scores: list[dict[str, float]] = [{} for _ in rows]
        for index, chunks in enumerate(self.route.outputs(self.data.held_x)):
            row, curves = rows[index], self._curves[index]
            was_healthy = len(curves["held_loss"]) == self.epoch - 1
            if chunks is None or not was_healthy or not math.isfinite(row["train_loss"] + row["kept_loss"]):
                continue
            scores, final = self.task.evaluate(examples.with_targets(chunks, self.data.held_y), is_last)
            row |= {f"held_{name}": float(score) for name, score in scores.items()}
            if math.isfinite(row["held_loss"]):
                for name, value in row.items():
                    curves.setdefault(name, []).append(float(f"{value:.7g}"))  # all the digits of a float32
                final_scores[index] = {name: float(score) for name, score in final.items()}
        return final_scores

    def _end(self, final_scores: list[dict[str, float]]) -> None:
        healthy = [self._is_healthy(index) for index in range(len(final_scores))]
        self.weights = [self.route.weights(index) if fine else None for index, fine in enumerate(healthy)]
        studied = examples.study(self.route, self.task, self.pack.runs, self.data, healthy)
        for index, curves in enumerate(self.curves()):
            scores = {}
            if healthy[index]:
                scores = _summary(curves) | final_scores[index] | studied[index].scores
                if self.data.true_y is not None:
                    scores["wrong_trimmed"] = curves["wrong_removed"][-1]
            self.outcomes.append(
                Outcome(
                    "finished" if healthy[index] else "diverged",
                    curves,
                    {name: score for name, score in scores.items() if math.isfinite(score)},
                    studied[index].histograms,
                    gradients=self.route.gradients[index] if healthy[index] else None,
                    steps=self.epoch * self.epochs.steps if healthy[index] else None,
                    seconds=self.seconds / len(healthy),
                )
            )


def _summary(curves: Curves) -> dict[str, float]:
    losses = curves["held_loss"]
    last = {
        name.removeprefix("held_"): values[-1] for name, values in curves.items() if name.startswith("held_")
    }
    tenth = losses[-math.ceil(len(losses) / 10) :]
    return {"mean_loss": fmean(tenth), "min_loss": min(losses), "last_loss": last.pop("loss"), **last}
