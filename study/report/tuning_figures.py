"""The figures of the search: the effort of tuning, and which settings mattered."""

import math

import numpy as np

from study.report import words
from study.report.charts import (
    Trace,
    axis,
    chart,
    count_axis,
    in_units,
    label_axis,
    score_axis,
    short,
    style,
    trace,
    wrapped,
)
from study.report.page import Figure, plain
from study.results import Results
from study.results.cells import CellResult
from study.results.tuning import Scored, in_any_order, scored_trials

_SPAN = 10
"""The tuning figures show losses up to this many times the best, or one bad trial would flatten the rest."""

_SETTING_WIDTH = 16


def budget(results: Results) -> list[Figure]:
    """The best objective against the number of trials."""
    curves = dict(iter(results.budget.groupby(["dataset", "model", "optimizer"])))
    panels = {}
    for key, group in results.groups.items():
        metric = group[0].objective
        drawn = [(result, curves[result.cell]) for result in group if result.cell in curves]
        if (longest := max((len(curve) for _, curve in drawn), default=0)) < 2:
            continue
        traces = [
            trace(*style(result), curve.trials, in_units(metric, curve.best_objective), "lines+markers")
            for result, curve in drawn
        ]
        ceiling = _SPAN * min(curve.best_objective.min() for _, curve in drawn)
        y = score_axis(metric, f"best {words.searched_score(group[0])}", traces, ceiling)
        panels[words.group_name(key)] = chart(traces, count_axis("trials in a search", longest), y)
    sentences = []
    if any(map(in_any_order, results.cells)):
        sentences.append(
            "The expected best score against the tuning budget: the exact mean over all subsets of that many "
            "trials. Read upwards from one budget to compare grids of unequal size. A curve starts at the "
            "first budget that is sure to include a trial that did not diverge."
        )
    if not all(map(in_any_order, results.cells)):
        scope = "Where a search chose its trials in turn: the" if sentences else "The"
        sentences.append(f"{scope} best score so far against the tuning budget.")
    if len(results.cells[0].searches) > 1:
        sentences.append("Each curve is the mean over the searches.")
    if results.cells[0].objective.is_loss:
        sentences.append(f"Losses above {_SPAN} times the best are off the scale.")
    return [Figure(" ".join(sentences), panels, name="budget")]


def sensitivity(results: Results) -> list[Figure]:
    """The objective against the learning rate."""
    panels = {}
    for key, group in results.groups.items():
        metric, cells = group[0].objective, list(scored_trials(group))
        finite = [one.score for _, trials in cells for one in trials if math.isfinite(one.score)]
        if not finite or not any("lr" in result.varied for result, _ in cells):
            continue
        best, limit = min(finite), max(finite)
        if metric.is_loss and best > 0:
            limit = min(limit, _SPAN * best)
            step = limit * max(0.01, (limit / best) ** 0.08 - 1)
        else:
            step = 0.08 * (limit - best) or 0.01
        traces = [series for result, trials in cells for series in _by_rate(result, trials, limit, step)]
        y = score_axis(metric, words.searched_score(group[0]), traces, math.inf)
        panels[words.group_name(key)] = chart(traces, axis("learning rate η", log=True, nticks=4), y)
    caption = (
        "Sensitivity to the learning rate η. Each dot is a trial; on a grid, a line joins the best trial at "
        "each rate. Crosses along the edge are trials that diverged."
    )
    if results.cells[0].objective.is_loss:
        caption += f" Triangles did not diverge but are off the scale, above {_SPAN} times the best loss."
    return [Figure(caption, panels, name="rates")]


def _by_rate(result: CellResult, trials: list[Scored], limit: float, step: float) -> list[Trace]:
    """Scores are lower-is-better here. Trials beyond `limit` are marked one and two `step`s beyond it."""
    rates = np.array([one.trial.settings["lr"] for one in trials], dtype=float)
    scores = np.array([one.score for one in trials])
    on_scale = np.where(scores > limit, np.inf, scores)
    factor = in_units(result.objective, result.objective.sign)

    def marks(chosen: np.ndarray, height: float, symbol: str, what: str) -> Trace:
        places, counts = np.unique(rates[chosen], return_counts=True)
        labels = [f"{words.counted(count, 'trial')} {what}" for count in counts]
        heights = [factor * height] * len(places)
        series = trace(*style(result), places, heights, "markers", marker={"symbol": symbol, "size": 8})
        return series | {"showlegend": False, "hoverinfo": "x+text+name", "hovertext": labels}

    beyond = [
        marks(np.isfinite(scores) & (scores > limit), limit + step, "triangle-up-open", "off the scale"),
        marks(np.isinf(scores), limit + 2.2 * step, "x", "diverged"),
    ]
    labels = [plain(words.settings(result, one.trial)) for one in trials]
    dots = trace(*style(result), rates, factor * on_scale, "markers", hovertext=labels)
    if result.space.search.sampler != "grid":
        return [dots, *beyond]
    levels = np.unique(rates)
    bests = [factor * on_scale[rates == level].min() for level in levels]
    line = trace(*style(result), levels, bests, "lines+markers")
    return [dots | {"showlegend": False, "opacity": 0.3}, line, *beyond]


def importance(results: Results) -> list[Figure]:
    """Which settings decided the order of the trials, where there was more than one."""
    panels = {}
    for key, rows in results.importance.dropna().groupby(["dataset", "model"], sort=False):
        shares = rows.pivot(index="optimizer", columns="setting", values="importance")
        shares = shares.loc[rows.optimizer.unique(), rows.setting.unique()]
        if len(shares.columns) < 2:
            continue
        heatmap = {
            "type": "heatmap",
            "x": [wrapped(name, _SETTING_WIDTH) for name in shares.columns],
            "y": list(range(len(shares))),
            "z": [short(row) for row in shares.to_numpy()],
            "text": [
                ["" if math.isnan(share) else f"{share:.0%}" for share in row] for row in shares.to_numpy()
            ],
            "texttemplate": "%{text}",
            "textfont": {"size": 12, "color": "#212529"},
            "colorscale": [[0, "#f6f7f8"], [1, "#9aa3ac"]],
            **{"zmin": 0, "zmax": 1, "xgap": 2, "ygap": 2, "showscale": False, "hoverinfo": "skip"},
        }
        bare = {"showgrid": False, "showline": False, "ticks": ""}
        names = axis("", type="category", dtick=1, fixedrange=True) | bare
        optimizers, height = label_axis(list(shares.index))
        panels[words.group_name(key)] = chart(
            [heatmap], names, optimizers | bare, showlegend=False, height=height
        )
    caption = (
        "Parameter importance: the share of the variance in the trials' ranks that each setting explains "
        "alone. It holds for the ranges searched, not in general. "
    )
    if results.space.search.sampler == "grid" and all(map(in_any_order, results.cells)):
        caption += "The rest is interaction and seed noise."
    else:
        caption += "These trials are not balanced against each other, so shares are rough and overlap."
    return [Figure(caption, panels, name="importance")]
