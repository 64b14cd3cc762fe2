"""The best-of table on a terminal."""

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from study.report import tables, words
from study.report.formats import one_line
from study.results import Results


def print_table(results: Results, console: Console) -> None:
    """Print a table and the answer for each data set and model. Long cells wrap; nothing is cut off."""
    rows = {(row.dataset, row.model, row.optimizer): row for row in results.table.itertuples()}
    for (key, group), (_, answer) in zip(results.groups.items(), words.answers(results), strict=True):
        table = Table(
            Column("optimizer", overflow="fold"),
            Column("mean test loss", overflow="fold", no_wrap=True),
            Column("min test loss", overflow="fold", no_wrap=True),
            Column("winning settings", overflow="fold"),
            box=box.SIMPLE_HEAD,
            show_edge=False,
            pad_edge=False,
            collapse_padding=True,
        )
        for result in group:
            mean = tables.entry(rows[result.cell], "mean_test_loss")
            table.add_row(
                _text(result.cell.optimizer),
                _text(mean.text + (" *" if mean.best else " †" if mean.tied else "")),
                _text(words.number(rows[result.cell].min_test_loss)),
                _text(words.settings(result, result.winner)),
                style="bold" if mean.best else None,
            )
        title = f"{words.task(key)}, selected on {results.space.select_on} data"
        for part in ("", _text(title, "bold"), table, "", _text(answer)):
            console.print(part)
    console.print()
    console.print(
        _text(tables.caption(results, tables.legend(results, best="*"), words.cautions(results)), "dim")
    )


def _text(text: str, style: str = "") -> Text:
    return Text(one_line(text), style)
