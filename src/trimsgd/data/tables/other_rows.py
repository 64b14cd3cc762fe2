"""The rows of a sheet that are not data: repeated headers, units, footnotes and totals."""

import re

import numpy as np

from trimsgd.data.tables.kinds import no_number
from trimsgd.data.tables.numerals import Numerals
from trimsgd.data.tables.sheet import Column, Sheet

_SUMMARY = re.compile(r"(grand |sub)?(total[es]?|sum|summe|gesamt|mean|average|median)\W*", re.IGNORECASE)
_FEWEST_TERMS = 5
"""With fewer numbers above it, a number may be their sum by chance."""


def other_rows(sheet: Sheet) -> np.ndarray:
    """Mark them. Each test looks at the rows that the earlier ones left."""
    marked = _repeated_headers(sheet) | _lone_cells(sheet)
    for test in (_summaries, _units, _sums):
        if np.count_nonzero(~marked) > 1:
            marked[~marked] = test(sheet.without(marked))
    return marked


def _repeated_headers(sheet: Sheet) -> np.ndarray:
    """Where files were joined. A header of numbers cannot be told from data."""
    repeated = np.zeros(len(sheet.lines), bool)
    if not all(map(str.isdecimal, sheet.names)):
        for row in np.flatnonzero((sheet.texts == sheet.names[0])[sheet.cells[:, 0]]):
            repeated[row] = sheet.texts[sheet.cells[row]].tolist() == sheet.names
    return repeated


def _lone_cells(sheet: Sheet) -> np.ndarray:
    """Subtitles and footnotes, which a spreadsheet pads with separators."""
    return (np.count_nonzero(sheet.cells, axis=1) <= 1) & (sum(map(bool, sheet.names)) > 2)


def _summaries(sheet: Sheet) -> np.ndarray:
    """The last rows, while they begin with a word such as Total that is no ordinary value of its column."""
    marked = np.zeros(len(sheet.lines), bool)
    for row in reversed(range(len(marked))):
        column = (sheet.cells[row] != 0).argmax()
        text = sheet.cells[row, column]
        if not _SUMMARY.fullmatch(sheet.texts[text]) or np.count_nonzero(sheet.cells[:, column] == text) > 1:
            break
        marked[row] = True
    return marked


def _units(sheet: Sheet) -> np.ndarray:
    """The first row, if it has no number at all, but has words above the next row's numbers."""
    first, second = sheet.texts[sheet.cells[:2]]
    words_above_numbers = Numerals.of(second).valid & ~no_number(first)
    has_digits = any(text[:1].isdigit() for text in first) or Numerals.of(first).valid.any()
    marked = np.zeros(len(sheet.lines), bool)
    marked[0] = not has_digits and any(
        Numerals.of(sheet.texts[sheet.cells[1:20, index]]).valid.all()
        for index in np.flatnonzero(words_above_numbers)
    )
    return marked


def _sums(sheet: Sheet) -> np.ndarray:
    """The last row, if each of its numbers is the sum of those above: a total, in whatever language."""
    last = Numerals.of(sheet.texts[sheet.cells[-1]])
    columns = np.flatnonzero(last.valid & (last.point != 0)).tolist()
    marked = np.zeros(len(sheet.lines), bool)
    marked[-1] = bool(columns) and all(_ends_in_its_sum(sheet.column(index)) for index in columns)
    return marked


def _ends_in_its_sum(column: Column) -> bool:
    numerals = Numerals.of(column.texts)
    values = numerals.values(numerals.decimal(column.counts()) or "point")[column.codes]
    terms = values[:-1][np.isfinite(values[:-1])]
    return bool(np.count_nonzero(terms) >= _FEWEST_TERMS and np.isclose(terms.sum(), values[-1], rtol=1e-3))
