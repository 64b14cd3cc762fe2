"""The three kinds of column, and how each turns its texts into numbers. A missing value becomes NaN."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from trimsgd.data.tables import dates
from trimsgd.data.tables.numerals import Numerals
from trimsgd.data.tables.sheet import Column

LARGEST = float(np.finfo(np.float32).max)
STRAY_SPELLING = 0.25
"""A spelling is stray if it is at most this common, beside the usual one."""

_NO_VALUE = re.compile(r"|\?|na|n/a|nan|nat|null|<na>|\\n|#n/a|#nv|#\w[\w/ ]*[!?]|#[¡¿].+", re.IGNORECASE)
_NO_NUMBER = re.compile(rf"{_NO_VALUE.pattern}|none|missing|unknown|n\.a\.?|[.–—-]{{1,3}}", re.IGNORECASE)
_WHOLE_WITH_POINT = re.compile(r"(-?\d+)[.,]00?")
_OTHERWISE = "Correct or empty the cell, or name the column under `categories` or `ignore`."


def no_value(texts: np.ndarray) -> np.ndarray:
    """Which texts are empty, a usual sign of a missing value, or a spreadsheet's error."""
    return np.array([bool(_NO_VALUE.fullmatch(text)) for text in texts], bool)


def no_number(texts: np.ndarray) -> np.ndarray:
    """As `no_value`, with the texts that mean the same only among numbers and dates."""
    return np.array([not text[:1].isdigit() and bool(_NO_NUMBER.fullmatch(text)) for text in texts], bool)


def category_names(texts: np.ndarray) -> list[str]:
    """One name for all missing values, and one for 3 and 3.0."""
    wholes = map(_WHOLE_WITH_POINT.fullmatch, texts)
    names = [whole[1] if whole else text for text, whole in zip(texts, wholes, strict=True)]
    return ["" if missing else name for name, missing in zip(names, no_value(texts), strict=True)]


@dataclass(frozen=True)
class Numbers:
    """Numbers with one decimal sign. The `unit` may be left out, unless it is the percent sign."""

    decimal: str
    unit: str = ""

    def read(self, column: Column, numerals: Numerals | None = None, advice: str = _OTHERWISE) -> np.ndarray:
        numerals = numerals or Numerals.of(column.texts)
        values = numerals.values(self.decimal)
        unread = np.isnan(values)
        if (other_sign := unread & numerals.valid).any():
            column.refuse(other_sign, f"is no number with a decimal {self.decimal}. Write all numbers alike.")
        unread[unread] = ~no_number(column.texts[unread])
        if unread.any():
            column.refuse(unread, f"is not a number. {advice}")
        fitting = (numerals.units == self.unit) | ((numerals.units == "") & (self.unit != "%"))
        if (other_unit := ~fitting & numerals.valid).any():
            usual = f"are in {self.unit!r}" if self.unit else "have no unit"
            column.refuse(other_unit, f"differs from the other numbers, which {usual}. {advice}")
        if (huge := np.abs(values) > LARGEST).any():
            column.refuse(huge, "is infinite, or too large to train on. Correct or empty the cell.")
        return values[column.codes]


@dataclass(frozen=True)
class Dates:
    """Dates and times, as days. `order` settles dates such as 01/02/2024."""

    order: str | None

    def read(self, column: Column) -> np.ndarray:
        values = dates.days(column.texts, self.order)
        if (unread := np.isnan(values) & ~no_number(column.texts)).any():
            written = f", written {self.order}" if self.order else ""
            column.refuse(unread, f"is not a date like the others{written}. {_OTHERWISE}")
        return values[column.codes]


@dataclass(frozen=True)
class Categories:
    """Texts, as their positions in `names`. Being missing is a category too, and an unknown text is -1."""

    names: tuple[str, ...]

    @classmethod
    def of(cls, column: Column) -> "Categories":
        """A word in a stray letter case is the usual word. In short codes, such as Aa, case has a meaning."""
        uses: Counter[str] = Counter()
        for name, count in zip(category_names(column.texts), column.counts().tolist(), strict=True):
            uses[name] += count
        usual_uses: dict[str, int] = {}
        names = []
        for name, count in uses.most_common():
            usual = usual_uses.setdefault(name.casefold(), count)
            if len(name) <= 2 or count > usual * STRAY_SPELLING:
                names.append(name)
        return cls(tuple(names))

    def read(self, column: Column) -> np.ndarray:
        exact = {name: number for number, name in enumerate(self.names)}
        any_case = {name.casefold(): number for name, number in exact.items()}
        numbers = [
            exact.get(name, any_case.get(name.casefold(), -1)) for name in category_names(column.texts)
        ]
        return np.array(numbers, float)[column.codes]


Kind = Numbers | Dates | Categories
