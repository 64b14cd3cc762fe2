"""A study's results, written for people: the tables, the report page and the terminal's summary."""

from pathlib import Path

from study.report import formats, tables, words
from study.report.sections import report_page
from study.report.terminal import print_table
from study.results import Results
from study.store.files import write_text
from study.store.state import StudyState

__all__ = ["print_table", "write_report"]


def write_report(state: StudyState, folder: Path) -> Results:
    """Write table.csv, runs.csv, table.md, table.tex and report.html into `folder`, finished study or not."""
    results = Results(state)
    best_of = tables.best_of(results, words.cautions(results))
    write_text(folder / "table.csv", formats.to_csv(results.table))
    write_text(folder / "runs.csv", formats.to_csv(results.runs))
    write_text(folder / "table.md", formats.to_markdown(best_of, words.answers(results)))
    write_text(folder / "table.tex", formats.to_latex(best_of))
    write_text(folder / "report.html", report_page(results))
    return results
