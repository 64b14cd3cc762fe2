"""Plotly charts as plain dictionaries, which are far quicker to make than its validated objects."""

import math
from collections.abc import Iterable
from typing import Any

from study.report.page import COLOURS, plain
from study.results.cells import CellResult

Chart = dict[str, Any]
Trace = dict[str, Any]

_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down")


def short(values: Iterable[float]) -> list[float | None]:
    """The values to five significant digits, with a gap for each that is not finite."""
    return [float(f"{value:.5g}") if math.isfinite(value) else None for value in values]


def trace(
    name: str, index: int, x: Iterable[float], y: Iterable[float], mode: str = "lines", **more: Any
) -> Trace:
    """A series in the `index`th colour. Those with one name are shown and hidden together."""
    colour = COLOURS[index % len(COLOURS)]
    return {
        "name": plain(name),
        "legendgroup": name,
        "x": short(x),
        "y": short(y),
        "mode": mode,
        **more,
        "line": {"color": colour, "width": 1.6} | more.get("line", {}),
        "marker": {"color": colour, "size": 6, "symbol": _SYMBOLS[index % len(_SYMBOLS)]}
        | more.get("marker", {}),
    }


def style(result: CellResult) -> tuple[str, int]:
    """The name and colour index that the cell's optimizer has in every chart."""
    return result.cell.optimizer, list(result.space.optimizers).index(result.cell.optimizer)


def axis(title: str, *, log: bool = False, **more: Any) -> dict[str, Any]:
    """An axis. A logarithmic one has few ticks, written out in full."""
    scale = {"type": "log", "tickformat": ".4~g", "nticks": 6} if log else {}
    return {"title": {"text": plain(title)}, **scale, **more}


def count_axis(title: str, largest: int) -> dict[str, Any]:
    """An axis with ticks at whole numbers only."""
    return axis(title, dtick=1) if largest < 10 else axis(title)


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


def held_out(result: CellResult) -> str:
    """The name of the loss that the search minimised."""
    return f"{result.space.select_on} loss"
