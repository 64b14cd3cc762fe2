"""The figures of the Trim-SGD paper, for each data set and model that has the runs for them."""

import math
from collections.abc import Callable, Hashable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from study.report import words
from study.report.charts import Chart, Trace, axis, chart, count_axis, held_out, style, trace
from study.report.page import Figure, plain
from study.results import Results
from study.results.cells import CellResult
from study.results.stats import Floats
from study.results.tuning import level_scores, shared_seeds
from study.space.domains import Range
from study.store.trials import Trial, TrialRun
from trimsgd.spec import LOSS_BINS

Key = TypeVar("Key", bound=Hashable)

_POINTS = 250
"""Longer curves are thinned to about this many epochs."""

_PARTS = {"noise": 6, "trim": 3}
"""A range of P or Q is cut into this many equal parts."""

_TREATMENTS = ("neither", "noise", "trimming", "noise, constant trimming", "noise, linear trimming")


class _Scored(NamedTuple):
    result: CellResult
    trial: Trial
    score: float
    seeds: set[int]

    @property
    def runs(self) -> list[TrialRun]:
        return [run for run in self.result.ended(self.trial, "search") if run.seed in self.seeds]

    @property
    def label(self) -> str:
        return f"{self.result.cell.optimizer}, {words.settings(self.result, self.trial)}"

    def level(self, name: str) -> tuple[float, ...]:
        """The setting's value or, if it was drawn from a range, the two ends of its part of that range."""
        value = float(self.trial.settings[name])
        domain = self.result.space.optimizers[self.result.cell.optimizer].settings[name]
        if not isinstance(domain, Range):
            return (value,)
        step = (domain.high - domain.low) / _PARTS[name]
        start = domain.low + min((value - domain.low) // step, _PARTS[name] - 1) * step
        return start, start + step

    @property
    def treatment(self) -> str:
        noise, trim, schedule = (self.trial.settings[name] for name in ("noise", "trim", "trim_schedule"))
        if trim:
            return f"noise, {schedule} trimming" if noise else "trimming"
        return "noise" if noise else "neither"


def _best_by(trials: Iterable[_Scored], key: Callable[[_Scored], Key]) -> dict[Key, _Scored]:
    best: dict[Key, _Scored] = {}
    for scored in sorted(trials, key=lambda scored: scored.score):
        best.setdefault(key(scored), scored)
    return best


def _one_rule(group: list[CellResult]) -> list[_Scored]:
    """The trials of the rule that met the most kinds of noise and trimming, so that only those differ."""
    by_rule: dict[str, list[_Scored]] = {}
    seeds = shared_seeds(group)
    for result, scores in level_scores(group):
        trials = [
            _Scored(result, trial, score, seeds) for trial, score in zip(result.trials, scores, strict=True)
        ]
        rule = result.space.optimizers[result.cell.optimizer].rule
        by_rule.setdefault(rule, []).extend(scored for scored in trials if math.isfinite(scored.score))

    def variety(trials: list[_Scored]) -> tuple[bool, int]:
        return _trimmed(trials), len({scored.treatment for scored in trials})

    return max(by_rule.values(), key=variety, default=[])


def _trimmed(trials: list[_Scored]) -> bool:
    return any(scored.trial.settings["trim"] for scored in trials)


def _rule(trials: list[_Scored]) -> str:
    result = trials[0].result
    return f"rule {result.space.optimizers[result.cell.optimizer].rule}"


def _curves(results: Results, runs: list[TrialRun]) -> tuple[Floats, dict[str, Floats]]:
    """The epochs, counted from 1, and each curve at those epochs with a row per run."""
    curves = [results.state.ledger.read(run.key).outcome.curves for run in runs]
    epochs = results.space.epochs
    kept = np.linspace(0, epochs - 1, min(epochs, _POINTS)).round().astype(int)
    return kept + 1, {name: np.array([run[name] for run in curves])[:, kept] for name in curves[0]}


def _by_epoch(results: Results, traces: list[Trace], y: dict[str, Any], **layout: Any) -> Chart:
    if results.space.epochs == 1:
        traces = [series | {"mode": "markers"} for series in traces]
    return chart(traces, count_axis("epoch", results.space.epochs), y, **layout)


def winners_curves(results: Results) -> list[Figure]:
    """Fig. 6."""
    panels = {}
    for key, group in results.groups.items():
        bands, lines = [], []
        for result in (result for result in group if result.status == "finished"):
            epochs, curves = _curves(results, result.test_runs)
            losses = curves["held_loss"]
            outline = [*epochs, *epochs[::-1]], [*losses.max(0), *losses.min(0)[::-1]]
            band = trace(*style(result), *outline, line={"width": 0}, showlegend=False, hoverinfo="skip")
            bands.append(band | {"fill": "toself", "fillcolor": band["line"]["color"], "opacity": 0.18})
            lines.append(trace(*style(result), epochs, losses.mean(0)))
        if lines:
            panels[words.task(key)] = _by_epoch(results, bands + lines, axis("test loss", log=True))
    caption = "The winners' curves (the paper's Fig. 6): mean over seeds, in a band from lowest to highest."
    return [Figure(caption, panels)]


def noise_and_trimming(results: Results) -> list[Figure]:
    """Figs. 1 to 5."""
    tasks = {words.task(key): trials for key, group in results.groups.items() if (trials := _one_rule(group))}

    def panels(draw: Callable[[Results, list[_Scored]], tuple[str, Chart] | None]) -> dict[str, Chart]:
        drawn = {name: draw(results, trials) for name, trials in tasks.items()}
        return {f"{name}: {panel[0]}": panel[1] for name, panel in drawn.items() if panel}

    return [
        Figure(
            "The losses of single training examples after training, under their true labels and under noised "
            "ones (the paper's Fig. 1), for the best trial with label noise.",
            panels(_example_losses),
        ),
        Figure(
            "Label noise without trimming (Fig. 2), for the best trial at each P. Training loss is on the "
            "noised labels.",
            panels(_noise_curves),
        ),
        Figure(
            "Noise and trimming, apart and together (Figs. 3 and 4), for the best trial of each kind. Dotted "
            "lines are the training loss of the examples that trimming kept.",
            panels(_treatment_curves),
        ),
        Figure(
            "Loss against the label noise P for each trimming ratio Q (Fig. 5), at the best of the other "
            "settings. A range of P or Q is cut into equal parts, each shown by its best trial.",
            panels(_loss_by_noise),
        ),
    ]


def _example_losses(results: Results, trials: list[_Scored]) -> tuple[str, Chart] | None:
    best = _best_by(trials, lambda scored: bool(scored.trial.settings["noise"])).get(True)
    if best is None:
        return None
    counts = [results.state.ledger.read(run.key).outcome.example_losses for run in best.runs]
    middles = [math.sqrt(low * high) for low, high in pairwise(LOSS_BINS)]
    traces = []
    for index, labels in enumerate(("true", "noised")):
        total = np.sum([run[labels] for run in counts], axis=0)
        shares = 100 * total / total.sum()
        traces.append(trace(f"{labels} labels", index, middles, shares, line={"shape": "hvh"}))
    return best.label, chart(
        traces,
        axis("loss of an example", log=True, tickformat="", exponentformat="power"),
        axis("% of examples", rangemode="tozero"),
    )


def _loss_curves(results: Results, trials: dict[str, _Scored], colours: Iterable[int]) -> Chart:
    traces = []
    for (name, scored), index in zip(trials.items(), colours, strict=False):
        epochs, curves = _curves(results, scored.runs)
        for curve in ("held_loss", "train_loss", *(["kept_loss"] if scored.trial.settings["trim"] else [])):
            held, line = curve == "held_loss", {"dash": "dot" if curve == "kept_loss" else "solid"}
            series = trace(name, index, epochs, curves[curve].mean(0), line=line, showlegend=held)
            traces.append(series | {"yaxis": "y2" if held else "y", "hovertext": plain(scored.label)})
    training = axis("training loss", log=True, domain=[0, 0.44])
    held_axis = axis(held_out(results.cells[0]), log=True, domain=[0.5, 1])
    return _by_epoch(results, traces, training, yaxis2=held_axis, height=500)


def _noise_curves(results: Results, trials: list[_Scored]) -> tuple[str, Chart] | None:
    best = _best_by((s for s in trials if not s.trial.settings["trim"]), lambda scored: scored.level("noise"))
    if len(best) < 2:
        return None
    named = {f"P = {_percent(best[level].trial.settings['noise'])}": best[level] for level in sorted(best)}
    return _rule(trials), _loss_curves(results, named, range(len(named)))


def _treatment_curves(results: Results, trials: list[_Scored]) -> tuple[str, Chart] | None:
    if not _trimmed(trials):
        return None
    best = _best_by(trials, lambda scored: scored.treatment)
    named = {name: best[name] for name in _TREATMENTS if name in best}
    return _rule(trials), _loss_curves(results, named, map(_TREATMENTS.index, named))


def _loss_by_noise(results: Results, trials: list[_Scored]) -> tuple[str, Chart] | None:
    def line(scored: _Scored) -> tuple[tuple[float, ...], str]:
        trim = scored.level("trim")
        return trim, str(scored.trial.settings["trim_schedule"]) if len(trim) == 1 and trim[0] else ""

    best = _best_by(trials, lambda scored: (line(scored), scored.level("noise")))
    if len({noise for _, noise in best}) < 2:
        return None
    lines: dict[tuple[tuple[float, ...], str], list[_Scored]] = {}
    for key in sorted(best):
        lines.setdefault(key[0], []).append(best[key])
    trims = sorted({trim for trim, _ in lines})
    traces = [
        trace(
            f"Q = {' to '.join(map(_percent, trim))} {schedule}",
            trims.index(trim),
            [100 * float(scored.trial.settings["noise"]) for scored in points],
            [scored.score for scored in points],
            "lines+markers",
            line={"dash": "dot" if schedule == "constant" else "solid"},
            hovertext=[plain(scored.label) for scored in points],
        )
        for (trim, schedule), points in lines.items()
    ]
    return _rule(trials), chart(traces, axis("label noise P, %"), axis(held_out(trials[0].result), log=True))


def _percent(fraction: float | str) -> str:
    return f"{100 * float(fraction):.3g}%"
