"""Finding the table in a CSV file: its separator, its header and its rows."""

import csv
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice, pairwise
from pathlib import Path
from statistics import median_low

import numpy as np
import pandas as pd

from trimsgd.data.parts import check_file_size, listing
from trimsgd.data.tables.sheet import Sheet, bare, encoding_advice, tidy
from trimsgd.errors import InputError

MAX_BYTES = 256 * 2**20
MAX_COLUMNS = 20_000
HEADER_LINES = 100
"""The header must be among this many first lines."""

_SEPARATORS = "\t;|,"  # a comma may be part of a number, so it comes last
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".json", ".gz", ".zip")


def read_sheet(
    path: Path, wanted: Sequence[str], header: bool, encoding: str | None
) -> tuple[Sheet, list[int]]:
    """The table whose header has the `wanted` names, and the lines below it that are remarks.

    Bytes that the encoding does not know are kept as escapes, so that different texts stay different.
    """
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"{path.suffix} files are not read. Save the table as a plain CSV file.")
    check_file_size(path, MAX_BYTES)
    with path.open(encoding=encoding or "utf-8-sig", errors="backslashreplace", newline="") as file:
        try:
            top = list(islice(file, 2 * HEADER_LINES))
        except UnicodeError as error:
            raise InputError(f"it is not in the `encoding` {encoding}: {error}.") from None
        if top and "\0" in top[0]:
            raise InputError(
                "it is not text in UTF-8. Save it as CSV UTF-8, or set `encoding`, such as utf-16."
            )
        if any(line.count(separator) >= MAX_COLUMNS for line in top for separator in _SEPARATORS):
            raise InputError(f"it has more than {MAX_COLUMNS:,} columns, which is the limit.")
        separator, start, names = _find_header(top, wanted) if header else _number_columns(top)
        file.seek(0)
        return _read_rows(_rows(islice(file, start, None), separator, start), names, separator)


def _rows(lines: Iterable[str], separator: str, start: int) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it begins."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"line {line}: a quotation mark is not closed, or text follows it ({error}). "
            'Within quotes, write a quotation mark as "".'
        ) from None


def _sample(top: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """The rows of the first lines, each with the line on which it ends, as far as they can be read."""
    reader = csv.reader(top, delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for row in reader:
            if any(map(str.strip, row)):
                rows.append((reader.line_num, row))
    except csv.Error:  # with a wrong separator, a whole line is one overlong cell
        pass
    return rows


def _extent(row: list[str]) -> int:
    """How many cells a row has, up to the last that is filled."""
    return next((index for index in range(len(row), 0, -1) if row[index - 1].strip()), 0)


def _find_header(top: list[str], wanted: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator, the number of lines up to the header's last, and the columns' names.

    A title may mention a column too, but is narrower than the rows below it.
    """
    keys = {bare(name) for name in wanted}
    narrow = []
    for separator in _SEPARATORS:
        rows = _sample(top, separator)
        for index, (end, row) in enumerate(rows):
            if keys and end <= HEADER_LINES and _is_header(row, keys):
                below = [_extent(later) for _, later in rows[index + 1 :]]
                found = (separator, end, list(map(tidy, row)))
                if _extent(row) >= median_low(below or [0]):
                    return found
                narrow.append(found)
    if narrow:
        return narrow[0]
    separator, _, numbers = _number_columns(top)
    line, row = next((end, row) for end, row in _sample(top, separator) if len(row) == len(numbers))
    problem = f"no header has {listing(wanted)}" if wanted else "set `target` to the column to predict"
    advice = encoding_advice("".join(row)) or " If the file has no header, set `header: false`."
    raise InputError(f"{problem}. Line {line} has {listing(map(tidy, row), 40)}.{advice}")


def _is_header(row: list[str], keys: set[str]) -> bool:
    """A row of data may hold the number that is sought too, but hardly among numbers that count up."""
    names = [bare(cell) for cell in row]
    if len(names) < 2 or not keys <= set(names):
        return False
    if not all(map(str.isdecimal, keys)):
        return True
    numbers = [name for name in names if name[:1].isdecimal()]
    return all(map(str.isdecimal, numbers)) and all(int(b) == int(a) + 1 for a, b in pairwise(numbers))


def _number_columns(top: list[str]) -> tuple[str, int, list[str]]:
    """As `_find_header`, for a file without one: its columns are called 1, 2, 3 and so on."""
    for separator in _SEPARATORS:
        width = median_low([len(row) for _, row in _sample(top, separator)] or [0])
        if width > 1:
            return separator, 0, [str(number + 1) for number in range(width)]
    advice = encoding_advice("".join(top[:1]))
    raise InputError(f"it has no columns that commas, semicolons, tabs or bars separate.{advice}")


def _read_rows(
    rows: Iterator[tuple[int, list[str]]], names: list[str], separator: str
) -> tuple[Sheet, list[int]]:
    """The sheet, and the lines that are remarks. Each distinct text is held once."""
    numbers: defaultdict[str, int] = defaultdict(count(1).__next__, {"": 0})
    cells, lines, remarks = array("i"), array("i"), []
    width, named = len(names), _extent(names)
    for line, row in rows:
        if len(row) != width:
            if _extent(row) == 1 or row[0].startswith("#"):
                remarks.append(line)
                continue
            if len(row) < named or _extent(row) > width:
                raise InputError(
                    f"line {line} has {len(row)} cells, but the table has {width} columns: {listing(row)}. "
                    f"Complete or delete the line, and put quotes around a value that holds {separator!r}."
                )
            row = [*row, *[""] * width][:width]
        cells.extend(map(numbers.__getitem__, row))
        lines.append(line)
    renumbered, texts = pd.factorize(np.array([tidy(text) for text in numbers], object))
    table = renumbered.astype(np.int32)[np.asarray(cells)].reshape(-1, width)
    return Sheet(names, texts, table, np.asarray(lines), separator), remarks
