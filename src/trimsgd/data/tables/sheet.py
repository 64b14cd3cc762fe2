"""A table whose cells are still text, and the names of its columns."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import pandas as pd

from trimsgd.data.parts import listing
from trimsgd.errors import InputError

_PLAIN_SIGNS = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)} | {ord("−"): ord("-"), 0: None}
_UNDECODED = re.compile(r"\\x[89a-f][0-9a-f]")


@dataclass(frozen=True, eq=False)
class Column:
    """A column's distinct `texts`, and for each row the index of its text and its line in the file."""

    name: str
    texts: np.ndarray
    codes: np.ndarray
    lines: np.ndarray

    def counts(self) -> np.ndarray:
        """How many rows have each text."""
        return np.bincount(self.codes, minlength=len(self.texts))

    def refuse(self, faulty: np.ndarray, problem: str) -> NoReturn:
        """Raise the error that points at the first row whose text is marked in `faulty`."""
        row = faulty[self.codes].argmax()
        text = self.texts[self.codes[row]]
        place = f"line {self.lines[row]}, column {listing([self.name])}"
        raise InputError(f"{place}: {listing([text])} {problem}{encoding_advice(text)}")


@dataclass(frozen=True, eq=False)
class Sheet:
    """`cells` has, for each row and column, an index into `texts`. The empty text is the first."""

    names: list[str]
    texts: np.ndarray
    cells: np.ndarray
    lines: np.ndarray
    separator: str

    def column(self, index: int) -> Column:
        codes, used = pd.factorize(self.cells[:, index])
        return Column(self.names[index], self.texts[used], codes.astype(np.int32), self.lines)

    def without(self, rows: np.ndarray) -> "Sheet":
        return replace(self, cells=self.cells[~rows], lines=self.lines[~rows]) if rows.any() else self


def tidy(text: str) -> str:
    """A cell's text without the differences that nobody sees."""
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFC", text).translate(_PLAIN_SIGNS).lstrip("\ufeff")
    return " ".join(text.split())


def bare(name: str) -> str:
    """A column's name without letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", tidy(name).casefold())


def index_of(name: str, names: Sequence[str]) -> int:
    """Where the column `name` is. Its exact spelling counts only if several would fit."""
    fitting = [index for index, other in enumerate(names) if other == name]
    fitting = fitting or [index for index, other in enumerate(names) if bare(other) == bare(name)]
    if not fitting:
        raise InputError(f"there is no column {listing([name])}. The columns are {listing(names, 40)}.")
    if len(fitting) > 1:
        raise InputError(f"{len(fitting)} columns are called {listing([name])}. Give each its own name.")
    return fitting[0]


def encoding_advice(text: str) -> str:
    """A sentence to add to a message, if `text` has bytes that could not be decoded."""
    if not _UNDECODED.search(text):
        return ""
    return " The file is not in UTF-8: save it as CSV UTF-8, or set `encoding`, such as cp1252."
