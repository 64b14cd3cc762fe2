"""The figures that the paper lacks: paired differences, tuning effort, and curvature."""

import math

import numpy as np

from study.report import words
from study.report.charts import Trace, axis, chart, count_axis, held_out, short, style, trace
from study.report.page import Figure, plain
from study.results import Results
from study.results.cells import CellResult
from study.results.compare import ranking
from study.results.stats import Floats
from study.results.tuning import EXCHANGEABLE, level_scores
from study.space.domains import Range

_SPAN = 10
"""The tuning figures show losses up to this many times the best, or one bad trial would flatten the rest."""


def seeds(results: Results) -> list[Figure]:
    """Every test run behind the table, so that the reader need not take the tests on trust."""
    panels = {}
    for key, group in results.groups.items():
        order = ranking(group, "mean_test_loss")
        if len(order) < 2:
            continue
        traces = []
        for place, result in enumerate(order[1:]):
            gaps = result.values("mean_test_loss") - order[0].values("mean_test_loss")
            heights = place + np.linspace(-0.2, 0.2, len(gaps) + 2)[1:-1]
            labels = [f"seed {run.seed}" for run in result.test_runs]
            traces.append(
                trace(*style(result), gaps, heights, "markers", hovertext=labels, hoverinfo="x+text")
            )
        names = [plain(result.cell.optimizer) for result in order[1:]]
        panels[f"{words.task(key)}: against {order[0].cell.optimizer}"] = chart(
            traces,
            axis("extra test loss", rangemode="tozero", zeroline=True),
            axis("", tickvals=list(range(len(names))), ticktext=names, range=[len(names) - 0.5, -0.5]),
            showlegend=False,
            height=90 + 28 * len(names),
        )
    caption = (
        "Every seed behind the table: each rival's mean test loss minus the best optimizer's on the same "
        "seed. Left of zero, the rival did better."
    )
    return [Figure(caption, panels)]


def budget(results: Results) -> list[Figure]:
    """Best loss against the number of trials."""
    curves = dict(iter(results.budget.groupby(["dataset", "model", "optimizer"])))
    panels = {}
    for key, group in results.groups.items():
        drawn = [(result, curves[result.cell]) for result in group if result.cell in curves]
        if (longest := max((len(curve) for _, curve in drawn), default=0)) > 1:
            traces = [
                trace(*style(result), curve.trials, curve.best_objective, "lines+markers", marker={"size": 4})
                for result, curve in drawn
            ]
            y = axis(f"best {held_out(group[0])}", log=True)
            losses = np.concatenate([curve.best_objective for _, curve in drawn])
            if 0 < _SPAN * losses.min() < losses[np.isfinite(losses)].max(initial=0):
                y["range"] = np.log10([0.9 * losses.min(), _SPAN * losses.min()]).tolist()
            panels[words.task(key)] = chart(traces, count_axis("trials", longest), y)
    if results.space.search.sampler in EXCHANGEABLE:
        caption = (
            "Expected best loss against the tuning budget: the exact mean over all subsets of that many "
            "trials. Read upwards from one budget to compare grids of unequal size. A curve starts at the "
            "first budget that is sure to include a trial that did not diverge."
        )
    else:
        caption = "Best loss so far against the tuning budget, in the order of this one search."
    return [Figure(f"{caption} Losses above {_SPAN} times the best are off the scale.", panels)]


def sensitivity(results: Results) -> list[Figure]:
    """Loss against the learning rate."""
    panels = {}
    for key, group in results.groups.items():
        cells = list(level_scores(group))
        finite = [score for _, scores in cells for score in scores if math.isfinite(score)]
        if finite and any("lr" in result.varied for result, _ in cells):
            limit = min(max(finite), _SPAN * min(finite))
            traces = [series for cell in cells for series in _by_rate(*cell, limit)]
            x = axis("learning rate η", log=True, nticks=4)
            panels[words.task(key)] = chart(traces, x, axis(held_out(group[0]), log=True))
    caption = (
        "Sensitivity to the learning rate. Each dot is a trial; where η is a list, a line joins the best "
        f"trial at each value. Crosses along the top are trials that diverged or ended above {_SPAN} times "
        "the best loss."
    )
    return [Figure(caption, panels)]


def _by_rate(result: CellResult, scores: Floats, limit: float) -> list[Trace]:
    rates = np.array([trial.settings["lr"] for trial in result.trials], dtype=float)
    scores = np.where(scores > limit, np.inf, scores)
    labels = [plain(words.settings(result, trial)) for trial in result.trials]
    dots = trace(*style(result), rates, scores, "markers", hovertext=labels)
    lost, counts = np.unique(rates[np.isinf(scores)], return_counts=True)
    cross = {"symbol": "x", "size": 8}
    crosses = trace(*style(result), lost, [1.15 * limit] * len(lost), "markers", marker=cross)
    crosses |= {"showlegend": False, "hoverinfo": "x+text+name"}
    crosses["hovertext"] = [f"{words.counted(count, 'trial')} off the scale" for count in counts]
    if isinstance(result.space.optimizers[result.cell.optimizer].settings["lr"], Range):
        return [dots, crosses]
    levels = np.unique(rates)
    line = trace(*style(result), levels, [scores[rates == level].min() for level in levels], "lines+markers")
    return [dots | {"showlegend": False, "opacity": 0.3}, line, crosses]


def importance(results: Results) -> list[Figure]:
    """Which settings decided the order of the trials."""
    panels = {}
    for key, rows in results.importance.dropna().groupby(["dataset", "model"], sort=False):
        shares = rows.pivot(index="optimizer", columns="setting", values="importance")
        shares = shares.loc[rows.optimizer.unique(), rows.setting.unique()]
        heatmap = {
            "type": "heatmap",
            "x": [plain(name) for name in shares.columns],
            "y": [plain(name) for name in shares.index],
            "z": [short(row) for row in shares.to_numpy()],
            "text": [
                ["" if math.isnan(share) else f"{share:.0%}" for share in row] for row in shares.to_numpy()
            ],
            "texttemplate": "%{text}",
            "textfont": {"size": 12, "color": "#212529"},
            "colorscale": [[0, "#f3f8fc"], [1, "#5aa9dd"]],
            **{"zmin": 0, "zmax": 1, "xgap": 2, "ygap": 2, "showscale": False, "hoverinfo": "skip"},
        }
        names = axis("", type="category", showgrid=False, showline=False, ticks="", dtick=1)
        panels[words.task(key)] = chart(
            [heatmap],
            names,
            names | {"autorange": "reversed"},
            showlegend=False,
            height=90 + 26 * len(shares),
        )
    caption = (
        "Parameter importance: the share of the variance in the trials' ranks that each setting explains "
        "alone. It holds for the ranges searched, not in general. "
    )
    if results.space.search.sampler == "grid":
        caption += "The rest is interaction and seed noise."
    else:
        caption += "Sampled settings are not balanced against each other, so shares are rough and overlap."
    return [Figure(caption, panels)]


def curvature(results: Results) -> list[Figure]:
    """The diagnostics of each winner's runs against their test loss."""
    measures = {
        "expected sharpness": lambda result: result.values("sharpness"),
        "top Hessian eigenvalue λ₁": lambda result: result.values("top_eigenvalue"),
        "Tr(HΣ)": lambda result: result.values("trace_h_sigma"),
        "Tr(HΣ) over its isotropic equivalent": lambda result: (
            result.values("trace_h_sigma") / result.values("trace_h_sigma_isotropic")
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
                trace(*style(result), x, result.values("mean_test_loss"), "markers")
                for result, x in zip(cells, values, strict=True)
            ]
            if any(np.isfinite(x).any() for x in values):
                low, high = (extreme(np.concatenate(values)) for extreme in (np.nanmin, np.nanmax))
                log = 0 < 30 * low < high  # over a shorter span, its labels would crowd
                panels[name] = chart(
                    traces, axis(name, log=log, dtick=1) if log else axis(name), axis("mean test loss")
                )
        caption = (
            f"{words.task(key)}: curvature at the end of training against test loss, a dot per winner's seed."
        )
        figures.append(Figure(caption, panels, columns=2))
    return figures
