"""Tables as CSV, Markdown and LaTeX, in each of which a user's label stays text."""

import re
from collections.abc import Sequence

import pandas as pd

from study.report.page import Entry, Table

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # or the preceding \\ would take them as options
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "±": r"$\pm$",
        "†": r"$\dagger$",
        "²": r"\textsuperscript{2}",
    }
)


def one_line(text: str) -> str:
    """`text` with a space for each line break or other control character."""
    return "".join(character if character.isprintable() else " " for character in text)


def to_csv(frame: pd.DataFrame) -> str:
    """The frame at full precision. Text that a spreadsheet would run as a formula gains an apostrophe."""

    def inert(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    return frame.map(inert).to_csv(index=False, lineterminator="\n")


def to_markdown(tables: Sequence[Table], answers: Sequence[tuple[str, str]]) -> str:
    """The answers and the tables, in GitHub's Markdown."""
    parts = ["\n".join(f"- **{_markdown(lead)}** {_markdown(text)}" for lead, text in answers)]
    for table in tables:
        rule = ["---" if column < table.labels else "---:" for column in range(len(table.header))]
        rows = [map(_markdown, table.header), rule, *(map(_markdown_cell, row) for row in table.entries)]
        parts += [_markdown(table.caption), "\n".join(f"| {' | '.join(row)} |" for row in rows)]
    return "\n\n".join(parts) + "\n"


def _markdown(text: str) -> str:
    # An underscore between letters or digits is never emphasis, so `trim_schedule` can stay as it is.
    return re.sub(r"[\\`*\[\]<>&|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))


def _markdown_cell(cell: Entry) -> str:
    text = _markdown(cell.text)
    return f"**{text}**" if cell.best else f"{text} †" if cell.tied else text


def to_latex(tables: Sequence[Table]) -> str:
    """The tables as floats, each shrunk to the page if need be."""
    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for table in tables:
        columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
        lines += [
            r"\begin{table}[!htbp]",
            r"\centering",
            rf"\caption{{{_latex(table.caption)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            r"\resizebox*{!}{\ifdim\totalheight>0.85\textheight0.85\textheight\else\totalheight\fi}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            " & ".join(map(_latex, table.header)) + r" \\",
            r"\midrule",
            *(" & ".join(map(_latex_cell, row)) + r" \\" for row in table.entries),
            r"\bottomrule",
            r"\end{tabular}}}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", one_line(text).translate(_LATEX))


def _latex_cell(cell: Entry) -> str:
    text = _latex(cell.text)
    return rf"\textbf{{{text}}}" if cell.best else rf"{text}$^\dagger$" if cell.tied else text
