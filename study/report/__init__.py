"""A study's results, written for people: the tables, the report page and the terminal's summary."""

from pathlib import Path

from study.report import checks, formats, tables
from study.report.answer import answers
from study.report.page import Items, render_blocks
from study.report.sections import report_page
from study.report.terminal import print_table
from study.results import Results
from study.results.trained import TrainedResults
from study.store.files import write_text
from study.store.state import StudyState

__all__ = ["print_table", "summary_html", "write_report"]


def write_report(state: StudyState, folder: Path) -> TrainedResults:
    """Write table.csv, runs.csv, table.md, table.tex and report.html into `folder`, finished study or not."""
    results = TrainedResults(state)
    best_of = [
        *tables.leading(results, checks.cautions(results)),
        *tables.others(results),
        tables.winners(results),
        *tables.spread(results),
    ]
    write_text(folder / "table.csv", formats.to_csv(results.table))
    write_text(folder / "runs.csv", formats.to_csv(results.runs))
    write_text(folder / "table.md", formats.to_markdown(best_of, answers(results)))
    write_text(folder / "table.tex", formats.to_latex(best_of))
    write_text(folder / "report.html", report_page(results))
    return results


def summary_html(results: Results) -> str:
    """The answer and the table of winners, as a piece of HTML for a notebook."""
    notes = f"{tables.legend(results)} {checks.cautions(results)}"
    return render_blocks([Items(answers(results)), tables.winners(results), notes])
