"""Plotly charts as plain dictionaries, which are far quicker to make than its validated objects."""

import math
import textwrap
from collections.abc import Iterable
from typing import Any

from study.report.page import COLOURS, OTHER_COLOURS, plain
from study.results.cells import CellResult
from study.store.objective import BLOWN_UP
from trimsgd.spec import Metric

Chart = dict[str, Any]
Trace = dict[str, Any]

_SYMBOLS = ("circle", "square", "diamond", "pentagon", "star")
_DASHES = ("solid", "dash", "dot", "dashdot")

_MOST_TICKS = 9

_LEGEND_WIDTH = 36
_TICK_WIDTH = 22
"""The characters in one line of a label, in a legend and beside an axis."""


def short(values: Iterable[float]) -> list[float | None]:
    """The values to five significant digits, with a gap for each that is not finite."""
    return [float(f"{value:.5g}") if math.isfinite(value) else None for value in values]


def wrapped(text: str, width: int) -> str:
    """A user's words for Plotly, in lines of at most `width` characters."""
    return "<br>".join(map(plain, textwrap.wrap(text, width, drop_whitespace=False)))


def trace(
    name: str, index: int, x: Iterable[float], y: Iterable[float], mode: str = "lines", **more: Any
) -> Trace:
    """A series in the `index`th colour. Those with one name are shown and hidden together."""
    colour = COLOURS[index % len(COLOURS)]
    dash = _DASHES[index // len(COLOURS) % len(_DASHES)]  # once the colours have run out
    return {
        "name": wrapped(name, _LEGEND_WIDTH),
        "legendgroup": name,
        "x": short(x),
        "y": short(y),
        "mode": mode,
        **more,
        "line": {"color": colour, "width": 1.6, "dash": dash} | more.get("line", {}),
        "marker": {"color": colour, "size": 6, "symbol": _SYMBOLS[index % len(_SYMBOLS)]}
        | more.get("marker", {}),
    }


def not_an_optimizer(series: Trace, index: int) -> Trace:
    """The series in the `index`th of the colours that no optimizer has."""
    colour = {"color": OTHER_COLOURS[index % len(OTHER_COLOURS)]}
    return series | {"line": series["line"] | colour, "marker": series["marker"] | colour}


def style(result: CellResult) -> tuple[str, int]:
    """The name and colour index that the cell's optimizer has in every chart."""
    return result.cell.optimizer, list(result.space.optimizers).index(result.cell.optimizer)


def axis(title: str, *, log: bool = False, **more: Any) -> dict[str, Any]:
    """An axis. A logarithmic one has few ticks, written out in full."""
    scale = {"type": "log", "tickformat": ".6~g", "nticks": 6} if log else {}
    return {"title": {"text": plain(title)}, **scale, **more}


def count_axis(title: str, largest: int) -> dict[str, Any]:
    """An axis with a few ticks at whole numbers, the last of them at `largest`."""
    steps = [step * 10**power for power in range(len(str(largest))) for step in (1, 2, 5)]
    few = [step for step in steps if largest <= _MOST_TICKS * step]
    step = next((step for step in few[:2] if largest % step == 0), few[0])
    return axis(title, tick0=largest, dtick=step)


def label_axis(labels: list[str]) -> tuple[dict[str, Any], int]:
    """An upright axis with the labels at 0, 1, ... from the top, and the height of a chart that has it."""
    ticks = [wrapped(label, _TICK_WIDTH) for label in labels]
    lines = 1 + max(tick.count("<br>") for tick in ticks)
    places = {"tickvals": list(range(len(ticks))), "ticktext": ticks, "range": [len(ticks) - 0.5, -0.5]}
    return axis("", fixedrange=True) | places, 90 + (12 + 16 * lines) * len(ticks)


def in_units(metric: Metric, values: Any) -> Any:
    """Scores as an axis shows them: fractions in percent."""
    return 100 * values if metric.percent else values


def score_axis(
    metric: Metric, title: str, traces: list[Trace], ceiling: float, **more: Any
) -> dict[str, Any]:
    """An axis for the traces' scores. A loss's is logarithmic if it can be, and ends at `ceiling`."""
    values = [value for series in traces for value in series["y"] if value is not None]
    log = metric.is_loss and min(values, default=0) > 0
    if log and min(values) < ceiling < max(values):
        more["range"] = [math.log10(0.9 * min(values)), math.log10(ceiling)]
    return axis(title, log=log, **more)


def blown_up(result: CellResult) -> float:
    """The loss above which a curve sets no axis."""
    return BLOWN_UP * result.plan.facts_of(result.cell.dataset).untrained_loss


def chart(traces: list[Trace], x: dict[str, Any], y: dict[str, Any], **layout: Any) -> Chart:
    """The traces on two axes, with a legend."""
    for name, scale in (("y", y), ("y2", layout.get("yaxis2", {}))):
        shown = [value for series in traces if series.get("yaxis", "y") == name for value in series["y"]]
        if scale.get("type") == "log" and (shown := [value for value in shown if value]):
            low, high = scale.get("range", (math.log10(min(shown)), math.log10(max(shown))))
            if 0.8 < high - low < 3:  # Plotly would label every digit, and those near 1 would overlap
                scale["dtick"] = "D2"
    legend = {"tracegroupgap": 0}
    return {
        "data": traces,
        "layout": {"xaxis": x, "yaxis": y, "showlegend": True, "legend": legend, **layout},
    }
