"""The best-of table on a terminal."""

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from study.report import checks, tables, words
from study.report.answer import answers
from study.report.formats import one_line
from study.results import Results
from study.results.cells import MIN_LOSS, CellResult
from trimsgd.spec import Metric
from trimsgd.tasks.metrics import LOSS

_HEADING_WIDTH = 17


def print_table(results: Results, console: Console) -> None:
    """Print a table and the answer for each data set and model. Long cells wrap; nothing is cut off."""
    for (key, group), (_, answer) in zip(results.groups.items(), answers(results), strict=True):
        objective = group[0].objective
        title = f"{words.group_name(key)}, selected on {results.space.select_on} data"
        scores = [objective, MIN_LOSS if objective == LOSS else LOSS]
        parts = ["", _text(title, "bold"), _table(results, group, scores, with_settings=True)]
        if described := tables.described(group[0]):
            parts += ["", _table(results, group, described, with_settings=False)]
        for part in (*parts, "", _text(answer)):
            console.print(part)
    console.print()
    notes = tables.caption(results, tables.legend(results, best="*"), checks.cautions(results))
    console.print(_text(notes, "dim"))


def _table(results: Results, group: list[CellResult], metrics: list[Metric], *, with_settings: bool) -> Table:
    rows = [[_score(results, result, metric) for metric in metrics] for result in group]
    columns = [Column("optimizer", overflow="fold")]
    for metric, scores in zip(metrics, zip(*rows, strict=True), strict=True):
        heading = words.heading(metric)
        width = max(*map(len, scores), min(len(heading), _HEADING_WIDTH))
        columns.append(Column(_text(heading), overflow="fold", width=width if with_settings else None))
    if with_settings:
        columns.append(Column("winning settings", overflow="fold"))
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for result, scores_of_row in zip(group, rows, strict=True):
        settings = [words.settings(result, result.winner)] if with_settings else []
        best = results.verdicts.get((result.cell, result.objective.column)) == "best"
        cells = (result.cell.optimizer, *scores_of_row, *settings)
        table.add_row(*map(_text, cells), style="bold" if best else None)
    return table


def _score(results: Results, result: CellResult, metric: Metric) -> str:
    entry = tables.entry(results, result, metric)
    return entry.text + (" *" if entry.best else " †" if entry.tied else "")


def _text(text: str, style: str = "") -> Text:
    return Text(one_line(text), style)
