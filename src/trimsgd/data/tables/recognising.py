"""Telling which kind each column is, and asking where the file leaves that open."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from trimsgd.data.description import DataSpec
from trimsgd.data.tables import dates
from trimsgd.data.tables.kinds import Categories, Dates, Kind, Numbers, no_number
from trimsgd.data.tables.numerals import Numerals
from trimsgd.data.tables.sheet import Column

FEW_TEXTS = 12
"""A column with no more distinct texts may mix numbers and words, as 0, 1, 2 and 3+ do."""

_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)([\W_]|$))|[a-z]I[dD]$")
_ROW_NUMBER = re.compile(
    r"#|unnamed: 0|(.*[\W_])?(index|idx|key|no|nr|num|number|row|record|sample|serial)\.?", re.IGNORECASE
)
_YEARS = range(1500, 2100)
_ESCAPE = re.compile(r"\\x[0-9a-f]{2}")
_NUMBER_LIKE = re.compile(r"\W*\d[\d\W]*[^\W\d]{0,3}\W*")


class Recogniser:
    """Knows a whole table, since one column's 12,5 shows what another's 1.234 means."""

    def __init__(self, columns: Sequence[Column], separator: str, spec: DataSpec) -> None:
        self._spec, self._separator = spec, separator
        self.numerals = {column: Numerals.of(column.texts) for column in columns}
        signs = {self._own_decimal(column) for column in columns if self._mostly_numbers(column)}
        self._signs = {sign for sign in signs if sign}

    def kind(self, column: Column) -> Kind:
        """The kind that most of the column's cells have. Reading it then refuses the other cells."""
        numerals, counts = self.numerals[column], column.counts()
        words = ~numerals.valid
        words[words] = ~no_number(column.texts[words])
        filled = counts[numerals.valid | words].sum()
        if not numerals.valid.any() and not words.any():
            return Numbers("point")
        odd = words | (numerals.valid & (numerals.units != self._unit(column)))
        if self._mostly_numbers(column):
            recurring = odd.any() and counts[odd].min() > 2
            return Categories.of(column) if recurring and len(counts) <= FEW_TEXTS else self.numbers(column)
        if 2 * counts[dates.look_like_dates(column.texts)].sum() > filled:
            return Dates(self._spec.dates or dates.order_of(column))
        if len(counts) > FEW_TEXTS and not _ID.search(column.name):
            _refuse_unread_numbers(column, words, filled)
        return Categories.of(column)

    def numbers(self, column: Column) -> Numbers:
        """How the column writes its numbers."""
        return Numbers(self._decimal(column), self._unit(column))

    def _mostly_numbers(self, column: Column) -> bool:
        valid, counts = self.numerals[column].valid, column.counts()
        others = counts[~valid][~no_number(column.texts[~valid])]
        return bool(counts[valid].sum() > others.sum())

    def _own_decimal(self, column: Column) -> str | None:
        return self.numerals[column].decimal(column.counts())

    def _decimal(self, column: Column) -> str:
        if sign := self._spec.decimal or self._own_decimal(column):
            return sign
        if len(self._signs) == 1:
            return min(self._signs)
        ambiguous = self.numerals[column].ambiguous
        # A spreadsheet separates by commas only where its decimal sign is the point.
        if ambiguous.any() and (self._signs or self._separator != ","):
            column.refuse(
                ambiguous,
                "could have a decimal sign or a thousands separator. "
                "Set `decimal: point` or `decimal: comma`, whichever the file writes before a fraction.",
            )
        return "point"

    def _unit(self, column: Column) -> str:
        numerals = self.numerals[column]
        if not (numerals.units != "").any():
            return ""
        uses = Counter(numerals.units[column.codes][numerals.valid[column.codes]])
        return max(uses, key=uses.__getitem__, default="")


def is_identifier(column: Column, values: np.ndarray) -> bool:
    """Whether these numbers only name their rows. In a sorted file, they would give the target away."""
    whole = np.array_equal(values, np.rint(values))
    if not whole or len(column.texts) < len(values):
        return False
    if _ID.search(column.name):
        return True
    if _ROW_NUMBER.fullmatch(column.name):
        return bool(np.ptp(values) < 2 * len(values))
    steps = np.diff(values)
    if (steps > 0).all() and np.mean(steps == 1) > 0.9 and int(values[0]) not in _YEARS:
        if column.name.lower().endswith("id"):
            return True
        column.refuse(
            np.ones(len(column.texts), bool),
            "begins a count of the rows. Name the column under `ignore`, or under `numbers` to train on it.",
        )
    return False


def names_things(column: Column, values: np.ndarray) -> bool:
    """Whether these numbers stand for things, as in a `store_id`, so that their size means nothing."""
    return bool(_ID.search(column.name)) and np.array_equal(values, np.rint(values), equal_nan=True)


def _refuse_unread_numbers(column: Column, words: np.ndarray, filled: int) -> None:
    """Numbers in an unknown notation must not pass for categories. Ranges such as 20-29 recur, and may."""
    counts = column.counts()
    alike = np.array([bool(_NUMBER_LIKE.fullmatch(_ESCAPE.sub(" ", text))) for text in column.texts])
    if counts[alike].sum() > filled / 4 and np.count_nonzero(alike) > max(
        FEW_TEXTS, counts[alike].sum() / 10
    ):
        column.refuse(
            words,
            "is not a number, though many cells of this column look like one. "
            "Write plain numbers, or name the column under `categories` or `ignore`.",
        )
