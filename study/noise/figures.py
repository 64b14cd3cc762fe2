"""The tables and figures of the three reports."""

import math
from collections.abc import Mapping

import pandas as pd
import torch

from study.noise import toy
from study.noise.fashion import START
from study.noise.options import Fashion
from study.report.charts import Chart, Trace, axis, chart, short, trace
from study.report.page import COLOURS, Figure, Section, Table
from trimsgd.dynamics_names import NAMES

_TRACES = "Tr(HΣ), solid, and its isotropic equivalent Tr H·Tr Σ/D, dotted"
_DOTS = 100


def _estimate(row: pd.Series, column: str) -> str:
    return f"{row[column]:#.3g} ± {row[f'{column}_error']:.2g}" if math.isfinite(row[column]) else "diverged"


def _curve(name: str, index: int, rows: pd.DataFrame, x: str, y: str, **more: object) -> Trace:
    """The rows that have `y`, with a bar of one standard error where it has one."""
    rows = rows[rows[y].notna()]
    if f"{y}_error" in rows:
        more["error_y"] = {"array": short(rows[f"{y}_error"]), "thickness": 1, "width": 0}
    return trace(name, index, rows[x], rows[y], "lines" if len(rows) > 1 else "markers", **more)


def _both_traces(name: str, index: int, rows: pd.DataFrame, x: str) -> list[Trace]:
    return [
        _curve(name, index, rows, x, "trace_h_sigma"),
        _curve(name, index, rows, x, "trace_h_sigma_isotropic", line={"dash": "dot"}, showlegend=False),
    ]


def toy_summary(results: pd.DataFrame) -> Table:
    return Table(
        f"The share of {results.runs.iloc[0]:,} runs that end in the flat minimum; exact 95% intervals.",
        ["dynamics", "success", "interval", "diverged"],
        [
            [
                row.dynamics,
                f"{row.success_rate:.1%}",
                f"{row.success_low:.1%} to {row.success_high:.1%}",
                f"{row.diverged:,}",
            ]
            for row in results.itertuples()
        ],
    )


def _contours() -> Trace:
    grid = torch.linspace(-2.5, 2.5, 101)
    points = toy.draw_points(1, torch.Generator().manual_seed(0))[0]
    losses = toy.loss(torch.stack(torch.meshgrid(grid, grid, indexing="xy"), -1), points)
    return {
        "type": "contour",
        "x": short(grid.tolist()),
        "y": short(grid.tolist()),
        "z": [short(row) for row in losses.tolist()],
        "contours": {"coloring": "none", "start": 1.5, "end": 12, "size": 1.5},
        "line": {"color": "#adb5bd"},
        "hoverinfo": "skip",
    }


def toy_sections(results: pd.DataFrame, escapes: Mapping[str, toy.Escapes]) -> list[Section]:
    contours, panels = _contours(), {}
    for index, (name, escape) in enumerate(escapes.items()):
        (w1, w2), (end1, end2) = escape.path.T.tolist(), escape.ends[:_DOTS].T.tolist()
        path = trace(name, index, w1, w2, line={"width": 0.8})
        dots = {"color": "black", "symbol": "circle", "size": 3}
        panels[name] = chart(
            [
                contours,
                path,
                trace(name, index, end1, end2, "markers", marker=dots),
            ],
            axis("w₁", range=[-2.5, 2.5], constrain="domain"),
            axis("w₂", range=[-2.5, 2.5], constrain="domain", scaleanchor="x"),
            showlegend=False,
            height=270,
        )
    bars = {
        "type": "bar",
        "x": list(results.dynamics),
        "y": short(results.success_rate),
        "marker": {"color": COLOURS[: len(results)]},
        "error_y": {
            "array": short(results.success_high - results.success_rate),
            "arrayminus": short(results.success_rate - results.success_low),
        },
    }
    rates = chart([bars], axis(""), axis("success rate", tickformat=".0%"), showlegend=False)
    caption = (
        f"The first run's path, and dots where the first {min(_DOTS, results.runs.iloc[0])} runs end, over "
        "the contours of the loss. All start in the sharp minimum at (1, 1). The flat one is at (-1, -1)."
    )
    return [
        Section("Trajectories", [Figure(caption, panels, columns=4)]),
        Section(
            "Success rates", [Figure("All noises have the same trace. Bars: 95% intervals.", {"": rates})]
        ),
    ]


def hidden_summary(results: pd.DataFrame) -> Table:
    return Table(
        "After the last round, ± one standard error.",
        ["hidden units", "training loss", "Tr(HΣ)", "isotropic equivalent", "ratio"],
        [
            [
                f"{row.width:.0f}",
                f"{row.train_loss:#.3g}",
                _estimate(row, "trace_h_sigma"),
                _estimate(row, "trace_h_sigma_isotropic"),
                f"{row.trace_h_sigma / row.trace_h_sigma_isotropic:.0f}"
                if row.trace_h_sigma_isotropic
                else "",
            ]
            for _, row in results.groupby("width", sort=False).tail(1).iterrows()
        ],
    )


def hidden_sections(results: pd.DataFrame) -> list[Section]:
    traces = [
        each
        for index, (width, rows) in enumerate(results.groupby("width", sort=False))
        for each in _both_traces(f"{width} units", index, rows, "round")
    ]
    panel = chart(traces, axis("round"), axis("trace", log=True, dtick=1), height=420)
    return [Section("Both traces by width", [Figure(f"{_TRACES}. Bars: one standard error.", {"": panel})])]


def fashion_summary(results: pd.DataFrame, settings: Fashion) -> Table:
    return Table(
        f"One seed, at step {settings.steps:,}. The first row is the common start, GD's step "
        f"{settings.gd_steps:,}. Sharpness is ± one standard error of its draws.",
        ["dynamics", "test accuracy", "training loss", "expected sharpness"],
        [
            [row.dynamics, f"{row.test_accuracy:.2%}", f"{row.train_loss:.3g}", _estimate(row, "sharpness")]
            if math.isfinite(row.train_loss)
            else [row.dynamics, "diverged", "", ""]
            for _, row in results.groupby("dynamics", sort=False).tail(1).iterrows()
        ],
    )


def fashion_sections(results: pd.DataFrame, spectrum: pd.DataFrame, branch: int) -> list[Section]:
    start, sgd = results[results.dynamics == START], results[results.dynamics.isin([START, "sgd"])]
    marked = {"type": "line", "x0": branch, "x1": branch, "y0": 0, "y1": 1, "yref": "paper"}
    marked["line"] = {"dash": "dash", "width": 1, "color": "#868e96"}

    def over_time(traces: list[Trace], y: dict[str, object], **layout: object) -> Chart:
        return chart(traces, axis("step"), y, shapes=[marked], **layout)

    def compared(column: str, y: dict[str, object]) -> Chart:
        traces = [_curve(START, len(NAMES), start, "step", column)]
        for name, rows in results[results.dynamics != START].groupby("dynamics", sort=False):
            traces.append(_curve(name, NAMES.index(name), pd.concat([start.tail(1), rows]), "step", column))
        return over_time(traces, y, height=420)

    eigenvalues = [trace("eigenvalue", 0, spectrum["rank"], spectrum.eigenvalue)]
    conditions = {
        f"Top eigenvalues at step {branch:,}": chart(
            eigenvalues, axis("rank"), axis("eigenvalue", log=True), showlegend=False
        ),
        "Projection coefficient": over_time(
            [_curve("sgd", 0, sgd, "step", "projection")], axis("â", rangemode="tozero"), showlegend=False
        ),
        "Both traces": over_time(
            _both_traces("sgd", 0, sgd, "step"), axis("trace", log=True, dtick=1), showlegend=False
        ),
    }
    accuracy = axis("test accuracy", tickformat=".1~%")
    later = results.test_accuracy[results.step >= branch]
    if later.notna().any():  # leave out the first climb, which would flatten the differences
        accuracy["range"] = [later.min() - 0.02, results.test_accuracy.max() + 0.01]
    outcomes = {
        "Test accuracy": compared("test_accuracy", accuracy),
        "Expected sharpness": compared("sharpness", axis("E[L(θ + ν)] - L(θ)", rangemode="tozero")),
    }
    along = f"Along GD up to the dashed line, then along SGD. Right: {_TRACES}. Bars: one standard error."
    return [
        Section(
            "The dynamics compared", [Figure("Each starts from GD's point at the dashed line.", outcomes, 2)]
        ),
        Section("Curvature and the noise of SGD", [Figure(along, conditions)]),
    ]
