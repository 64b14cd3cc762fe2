"""Figs. 1 to 5 of the Trim-SGD paper, for each data set and model that has the runs for them."""

import math
from collections.abc import Callable, Hashable, Iterable
from itertools import pairwise

import numpy as np

from study.report import words
from study.report.charts import (
    Chart,
    axis,
    blown_up,
    chart,
    count_axis,
    in_units,
    not_an_optimizer,
    score_axis,
    trace,
)
from study.report.page import Figure, plain
from study.report.winner_figures import curve_mode, thinned
from study.results import Results
from study.results.cells import CellResult
from study.results.cost import read_curves
from study.results.tuning import Scored, scored_trials
from study.space.domains import Range
from trimsgd.spec import LOSS_BINS
from trimsgd.tasks.metrics import LOSS

Panel = tuple[str, Chart] | None

_PARTS = {"noise": 6, "trim": 3}
"""A range of P or Q is cut into this many equal parts."""

_TREATMENT_SETTINGS = ("noise", "trim", "trim_schedule")
_TREATMENTS = ("neither", "noise", "trimming", "noise, constant trimming", "noise, linear trimming")

_ALIKE = 1.5
"""Sampled values count as alike within this factor."""


def noise_and_trimming(results: Results) -> list[Figure]:
    """The figures that there are comparable trials for."""
    by_group = {words.group_name(key): _comparable(group) for key, group in results.groups.items()}

    def panels(draw: Callable[[Results, list[Scored]], Panel]) -> dict[str, Chart]:
        drawn = {name: draw(results, trials) for name, trials in by_group.items() if trials}
        return {f"{name}: {panel[0]}": panel[1] for name, panel in drawn.items() if panel}

    return [
        Figure(
            "The losses of single training examples after training, under their true labels and under noised "
            "ones (the paper's Fig. 1), for the best trial with label noise.",
            panels(_example_losses),
            name="example losses",
        ),
        Figure(
            "Label noise without trimming (Fig. 2), for the best trial at each P, the chance that a label is "
            "redrawn. Training loss is on the noised labels.",
            panels(_noise_curves),
            name="label noise",
        ),
        Figure(
            "Noise and trimming, apart and together (Figs. 3 and 4), for the best trial of each kind. Dotted "
            "lines are the training loss of the examples that trimming kept.",
            panels(_treatment_curves),
            name="noise and trimming",
        ),
        Figure(
            "The score against the label noise P for each Q, the share of a batch that trimming drops "
            "(Fig. 5). A range of P or Q is cut into equal parts, each shown by its best trial.",
            panels(_score_by_noise),
            name="score by noise",
        ),
    ]


def _comparable(group: list[CellResult]) -> list[Scored]:
    """Trials that differ only in noise and trimming: those like the best trial of one rule.

    The rule is the one that met the most kinds of noise and trimming.
    """
    by_rule: dict[str, list[Scored]] = {}
    for result, trials in scored_trials(group):
        by_rule.setdefault(_rule(result), []).extend(one for one in trials if math.isfinite(one.score))

    def variety(trials: list[Scored]) -> tuple[bool, int]:
        return _any_trimmed(trials), len(set(map(_treatment, trials)))

    trials = max(by_rule.values(), key=variety, default=[])
    if not trials:
        return []
    best = min(trials, key=lambda one: one.score)
    return [one for one in trials if _alike(one, best)]


def _alike(one: Scored, best: Scored) -> bool:
    """Whether their other settings are equal or, where drawn from a range, near each other."""
    domains = [scored.result.space.domains(scored.result.cell) for scored in (one, best)]
    for name in (one.trial.settings.keys() & best.trial.settings.keys()) - set(_TREATMENT_SETTINGS):
        own, other = one.trial.settings[name], best.trial.settings[name]
        if own == other:
            continue
        sampled = one.result.space.search.sampler != "grid" and (
            name == "lr" or any(isinstance(domain[name], Range) for domain in domains)
        )
        if not sampled or isinstance(own, str) or isinstance(other, str):
            return False
        if not math.isclose(own, other, rel_tol=1 - 1 / _ALIKE):
            return False
    return True


def _rule(result: CellResult) -> str:
    return result.space.optimizers[result.cell.optimizer].rule


def _treatment(one: Scored) -> str:
    noise, trim, schedule = (one.trial.settings[name] for name in _TREATMENT_SETTINGS)
    if trim:
        return f"noise, {schedule} trimming" if noise else "trimming"
    return "noise" if noise else "neither"


def _any_trimmed(trials: list[Scored]) -> bool:
    return any(one.trial.settings["trim"] for one in trials)


def _level(one: Scored, name: str) -> tuple[float, ...]:
    """The setting's value or, if it was drawn from a range, the two ends of its part of that range."""
    value = float(one.trial.settings[name])
    domain = one.result.space.domains(one.result.cell)[name]
    if not isinstance(domain, Range) or value == 0 or not domain.low <= value <= domain.high:
        return (value,)
    step = (domain.high - domain.low) / _PARTS[name]
    start = domain.low + min((value - domain.low) // step, _PARTS[name] - 1) * step
    return start, start + step


def _best_by[Key: Hashable](trials: Iterable[Scored], key: Callable[[Scored], Key]) -> dict[Key, Scored]:
    best: dict[Key, Scored] = {}
    for one in sorted(trials, key=lambda one: one.score):
        best.setdefault(key(one), one)
    return best


def _label(one: Scored) -> str:
    return f"{one.result.cell.optimizer}, {words.settings(one.result, one.trial)}"


def _shared(trials: Iterable[Scored]) -> str:
    """The rule and the rates of the trials that a panel shows."""
    shown = list(trials)
    rates = [float(one.trial.settings["lr"]) for one in shown]
    span = " to ".join(dict.fromkeys(f"{rate:.3g}" for rate in (min(rates), max(rates))))
    return f"rule {_rule(shown[0].result)}, lr {span}"


def _example_losses(results: Results, trials: list[Scored]) -> Panel:
    best = _best_by(trials, lambda one: bool(one.trial.settings["noise"])).get(True)
    if best is None:
        return None
    counts = [results.state.ledger.read(run.key).outcome.example_losses for run in best.runs]
    if not all({"true", "noised"} <= run.keys() for run in counts):
        return None
    middles = [math.sqrt(low * high) for low, high in pairwise(LOSS_BINS)]
    traces = []
    for index, labels in enumerate(("true", "noised")):
        total = np.sum([run[labels] for run in counts], axis=0)
        series = trace(f"{labels} labels", index, middles, 100 * total / total.sum(), line={"shape": "hvh"})
        traces.append(not_an_optimizer(series, index))
    return _label(best), chart(
        traces,
        axis("loss of an example", log=True, tickformat="", exponentformat="power"),
        axis("% of examples", rangemode="tozero"),
    )


def _loss_curves(results: Results, trials: dict[str, Scored], colours: Iterable[int]) -> Panel:
    if len(trials) < 2:
        return None
    held, training = [], []
    for (name, one), index in zip(trials.items(), colours, strict=False):
        curves = read_curves(results.state.ledger, one.runs)
        lines = {}
        for curve, dash in {"held_loss": "solid", "train_loss": "solid", "kept_loss": "dot"}.items():
            epochs, losses = thinned(curves[curve])
            series = trace(name, index, epochs, losses.mean(0), curve_mode(results), line={"dash": dash})
            lines[curve] = not_an_optimizer(series, index) | {"hovertext": plain(_label(one))}
        held.append(lines["held_loss"] | {"yaxis": "y2"})
        training.append(lines["train_loss"] | {"showlegend": False})
        if one.trial.settings["trim"]:
            training.append(lines["kept_loss"] | {"showlegend": False})
    ceiling = blown_up(one.result)
    return _shared(trials.values()), chart(
        held + training,
        count_axis("epoch", results.space.epochs),
        score_axis(LOSS, "training loss", training, ceiling, domain=[0, 0.44]),
        yaxis2=score_axis(LOSS, f"{results.space.select_on} loss", held, ceiling, domain=[0.5, 1]),
        height=460,
    )


def _noise_curves(results: Results, trials: list[Scored]) -> Panel:
    untrimmed = (one for one in trials if not one.trial.settings["trim"])
    best = _best_by(untrimmed, lambda one: _level(one, "noise"))
    named = {f"P = {_percent(best[level].trial.settings['noise'])}": best[level] for level in sorted(best)}
    return _loss_curves(results, named, range(len(named)))


def _treatment_curves(results: Results, trials: list[Scored]) -> Panel:
    if not _any_trimmed(trials):
        return None
    best = _best_by(trials, _treatment)
    named = {name: best[name] for name in _TREATMENTS if name in best}
    return _loss_curves(results, named, map(_TREATMENTS.index, named))


def _score_by_noise(results: Results, trials: list[Scored]) -> Panel:
    def line(one: Scored) -> tuple[tuple[float, ...], str]:
        trim = _level(one, "trim")
        return trim, str(one.trial.settings["trim_schedule"]) if len(trim) == 1 and trim[0] else ""

    best = _best_by(trials, lambda one: (line(one), _level(one, "noise")))
    lines: dict[tuple[tuple[float, ...], str], list[Scored]] = {}
    for key in sorted(best):
        lines.setdefault(key[0], []).append(best[key])
    if all(len(points) == 1 for points in lines.values()):
        return None
    trims = sorted({trim for trim, _ in lines})
    result, traces = trials[0].result, []
    for (trim, schedule), points in lines.items():
        series = trace(
            f"Q = {' to '.join(map(_percent, trim))} {schedule}",
            trims.index(trim),
            [100 * float(one.trial.settings["noise"]) for one in points],
            [in_units(result.objective, result.objective.sign * one.score) for one in points],
            "lines+markers",
            line={"dash": "dot" if schedule == "constant" else "solid"},
            hovertext=[plain(_label(one)) for one in points],
        )
        traces.append(not_an_optimizer(series, trims.index(trim)))
    y = score_axis(result.objective, words.searched_score(result), traces, math.inf)
    return _shared(best.values()), chart(traces, axis("label noise P, %"), y)


def _percent(fraction: float | str) -> str:
    return f"{100 * float(fraction):.3g}%"
