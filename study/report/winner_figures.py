"""The figures of the winners' test runs: paired differences, curves, cost and curvature."""

from typing import Literal

import numpy as np

from study.report import words
from study.report.charts import (
    Trace,
    axis,
    blown_up,
    chart,
    count_axis,
    in_units,
    label_axis,
    score_axis,
    style,
    trace,
)
from study.report.page import Figure
from study.results import Results
from study.results.cells import CellResult
from study.results.compare import ranking
from study.results.cost import winners_curves
from study.results.stats import Floats
from trimsgd.spec import Metric
from trimsgd.tasks.metrics import LOSS

_POINTS = 250
"""Longer curves are thinned to about this many epochs."""


def thinned(curves: Floats) -> tuple[Floats, Floats]:
    """The epochs to draw, counted from 1, and each row of `curves` at those epochs."""
    epochs = curves.shape[1]
    kept = np.linspace(0, epochs - 1, min(epochs, _POINTS)).round().astype(int)
    return kept + 1.0, curves[:, kept]


def curve_mode(results: Results) -> str:
    """A curve of one epoch is a dot."""
    return "lines" if results.space.epochs > 1 else "markers"


def differences(results: Results) -> list[Figure]:
    """Every value behind the tests, so that the reader need not take them on trust."""
    panels = {}
    unit = results.cells[0].unit
    for key, group in results.groups.items():
        order, metric = ranking(group), group[0].objective
        if len(order) < 2:
            continue
        traces = []
        for place, result in enumerate(order[1:]):
            gaps = in_units(metric, metric.sign * (result.values(metric.name) - order[0].values(metric.name)))
            heights = place + np.linspace(-0.2, 0.2, len(gaps) + 2)[1:-1]
            numbers = range(len(gaps)) if unit == "search" else [run.seed for run in result.test_runs]
            labels = [f"{unit} {number}" for number in numbers]
            traces.append(
                trace(*style(result), gaps, heights, "markers", hovertext=labels, hoverinfo="x+text")
            )
        rivals, height = label_axis([result.cell.optimizer for result in order[1:]])
        behind = axis(f"gap in {words.heading(metric)}", rangemode="tozero", zeroline=True)
        title = f"{words.group_name(key)}: against {order[0].cell.optimizer}"
        panels[title] = chart(traces, behind, rivals, showlegend=False, height=height)
    caption = (
        f"Every {unit} behind the table: how far each rival's {results.cells[0].objective.title} is behind "
        f"the best optimizer's in the same {unit}. Left of zero, the rival did better."
    )
    return [Figure(caption, panels, name="differences")]


def _curve_title(metric: Metric) -> str:
    return "test loss" if metric == LOSS else words.heading(metric)


def curves(results: Results) -> list[Figure]:
    """The paper's Fig. 6."""
    panels = {}
    for key, group in results.groups.items():
        metric, cells = winners_curves(results.state.ledger, group)
        bands, lines = [], []
        for result, runs in cells:
            epochs, scores = thinned(in_units(metric, runs))
            outline = [*epochs, *epochs[::-1]], [*scores.max(0), *scores.min(0)[::-1]]
            band = trace(*style(result), *outline, line={"width": 0}, showlegend=False, hoverinfo="skip")
            bands.append(band | {"fill": "toself", "fillcolor": band["line"]["color"], "opacity": 0.18})
            lines.append(trace(*style(result), epochs, scores.mean(0), curve_mode(results)))
        if lines:
            y = score_axis(metric, _curve_title(metric), bands, blown_up(group[0]))
            panels[words.group_name(key)] = chart(bands + lines, count_axis("epoch", results.space.epochs), y)
    caption = (
        "The winners' curves (the paper's Fig. 6): the test runs' mean, in a band from lowest to highest."
    )
    return [Figure(caption, panels, name="curves")]


def cost(results: Results) -> list[Figure]:
    """The winners' curves against gradient evaluations and against time."""
    kinds: dict[Literal["gradients", "seconds"], str] = {
        "gradients": "gradient evaluations",
        "seconds": "training time, seconds",
    }
    panels: dict[str, dict[str, object]] = {kind: {} for kind in kinds}
    for key, group in results.groups.items():
        metric, cells = winners_curves(results.state.ledger, group)
        for kind, title in kinds.items():
            traces = [
                _against(results, result, in_units(metric, runs), result.cost(kind))
                for result, runs in cells
                if np.isfinite(result.cost(kind))
            ]
            if traces:
                y = score_axis(metric, _curve_title(metric), traces, blown_up(group[0]))
                panels[kind][words.group_name(key)] = chart(traces, axis(title, rangemode="tozero"), y)
    by_gradients = "The winners' mean test curves against the number of mini-batch gradients computed."
    by_time = (
        "The same against training time, spread evenly over the epochs. A run's time is its share of the "
        "runs that trained with it, so it depends on the machine and on how well the optimizer packs."
    )
    return [
        Figure(by_gradients, panels["gradients"], name="by gradients"),
        Figure(by_time, panels["seconds"], name="by time"),
    ]


def _against(results: Results, result: CellResult, runs: Floats, total: float) -> Trace:
    epochs, scores = thinned(runs)
    return trace(*style(result), total * epochs / runs.shape[1], scores.mean(0), curve_mode(results))


def curvature(results: Results) -> list[Figure]:
    """The diagnostics of each winner's runs against their test loss."""
    measures = {
        "expected sharpness": lambda result: result.scores("sharpness"),
        "top Hessian eigenvalue λ₁": lambda result: result.scores("top_eigenvalue"),
        "Tr(HΣ)": lambda result: result.scores("trace_h_sigma"),
        "Tr(HΣ) over its isotropic equivalent": lambda result: (
            result.scores("trace_h_sigma") / result.scores("trace_h_sigma_isotropic")
        ),
    }
    figures = []
    for key, group in results.groups.items() if results.space.diagnostics else ():
        cells = [result for result in group if result.status == "finished"]
        panels = {}
        for name, measure in measures.items():
            with np.errstate(divide="ignore", invalid="ignore"):
                values = [measure(result) for result in cells]
            traces = [
                trace(*style(result), x, result.scores(LOSS.name), "markers")
                for result, x in zip(cells, values, strict=True)
            ]
            if any(np.isfinite(x).any() for x in values):
                low, high = (extreme(np.concatenate(values)) for extreme in (np.nanmin, np.nanmax))
                log = 0 < 30 * low < high  # over a shorter span, its labels would crowd
                panels[name] = chart(
                    traces, axis(name, log=log, dtick=1) if log else axis(name), axis(LOSS.title)
                )
        caption = (
            f"{words.group_name(key)}: curvature at the end of training against test loss, a dot per test "
            "run. H is the Hessian of the training loss, and Σ the covariance of the mini-batch gradient."
        )
        figures.append(Figure(caption, panels, columns=2, name=f"curvature {words.group_name(key)}"))
    return figures
