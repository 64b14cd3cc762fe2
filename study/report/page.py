"""The page shell: sections of text, tables and Plotly figures become one HTML file that needs no network.

    page = render_page("Escape rates", [
        Section("Success", [
            "A paragraph.",
            Table("Success by dynamics.", ["dynamics", "rate"], [["sgd", "31%"]]),
            Figure("What the charts show.", {"A panel's title": plotly_figure}),
        ]),
    ])

Every string is shown as text. Only inside a Plotly figure must a user's words go through `plain` first.
"""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933", "#555555")
"""The order in which traces are coloured, chosen to stay apart for colour-blind readers."""

OTHER_COLOURS = ("#000000", "#8e24aa", "#b71c1c", "#a1887f", "#ff2d95", "#5d4037", "#b39ddb", "#ff8a80")
"""For series that are not optimizers, on a page where `COLOURS` stand for optimizers."""

_LONGEST_WORD = 20
"""A longer word in a table may be broken anywhere, so that it pushes no column off the page."""


@dataclass(frozen=True)
class Entry:
    """A table's cell with emphasis: `best` is set in bold, `tied` gains a dagger."""

    text: str
    best: bool = False
    tied: bool = False


@dataclass(frozen=True)
class Table:
    """Rows of formatted cells. The first `labels` columns are aligned left, the others right."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Entry]]
    labels: int = 1

    @property
    def entries(self) -> list[list[Entry]]:
        """The rows, with every cell as an `Entry`."""
        return [[Entry(cell) if isinstance(cell, str) else cell for cell in row] for row in self.rows]


@dataclass(frozen=True)
class Figure:
    """Charts under one caption, up to `columns` side by side.

    `panels` maps a title, which may be empty, to a Plotly figure or its dictionary. The page applies its own
    theme, and a height of 320 pixels, plus its legend's, where the layout names none. A lone panel takes half
    the page's width, unless `columns` is 1. A saved chart's file is named after the page, `name` and the
    panel's title.
    """

    caption: str
    panels: Mapping[str, Any]
    columns: int = 3
    name: str = ""


@dataclass(frozen=True)
class Items:
    """A list of sentences, each after a lead in bold, which may be empty."""

    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Code:
    """Text to be shown, and copied, exactly as it is."""

    text: str


Block = str | Table | Figure | Items | Code


@dataclass(frozen=True)
class Section:
    """A heading and its blocks; a string is a paragraph. A section without blocks is left out."""

    title: str
    blocks: Sequence[Block]


def plain(text: str) -> str:
    """`text` as Plotly must be given it, in names, titles and ticks, so as not to read tags in it."""
    return html.escape(text, quote=False)


def render_page(title: str, sections: Sequence[Section], subtitle: str = "") -> str:
    """One self-contained HTML page. Once every chart is drawn, its `body` gains the class `drawn`."""
    return _template("page.html").render(
        title=title,
        subtitle=subtitle,
        sections=[section for section in sections if section.blocks],
        colours=COLOURS,
        plotly=get_plotlyjs(),
    )


def render_blocks(blocks: Sequence[Block]) -> str:
    """Text and tables as a piece of HTML, with neither style nor script."""
    return _template("blocks.html").render(blocks=blocks)


def _template(name: str) -> Template:
    templates = Environment(
        loader=PackageLoader("study.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["chart"] = to_json_plotly
    templates.tests["long"] = lambda text: any(len(word) > _LONGEST_WORD for word in text.split())
    templates.filters["kind"] = lambda block: type(block).__name__
    return templates.get_template(name)
