"""From a table's typed columns to a model's inputs, by what the examples that are trained on show."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trimsgd.data.parts import check_size
from trimsgd.data.standardising import Standardiser
from trimsgd.data.tables.csv_file import read_sheet
from trimsgd.data.tables.kinds import Categories, Kind, Numbers
from trimsgd.data.tables.sheet import Column, index_of, tidy
from trimsgd.errors import InputError

MOST_CATEGORIES = 256
"""Only this many of a column's categories, the commonest, get an input of their own."""


@dataclass(frozen=True, eq=False)
class Scaled:
    """A number, standardised. A missing one becomes 0, and with `marks_missing` a second input says so."""

    scale: Standardiser
    marks_missing: bool

    def names(self, column: str) -> list[str]:
        return [column, f"{column} is missing"] if self.marks_missing else [column]

    def apply(self, values: np.ndarray) -> np.ndarray:
        missing = np.isnan(values)
        scaled = np.where(missing, 0, self.scale.apply(values))
        return np.column_stack([scaled, missing] if self.marks_missing else [scaled])


@dataclass(frozen=True, eq=False)
class OneHot:
    """An input for each of these categories. For any other, all are 0."""

    numbers: np.ndarray
    texts: list[str]

    def names(self, column: str) -> list[str]:
        return [f"{column} = {text}" if text else f"{column} is missing" for text in self.texts]

    def apply(self, values: np.ndarray) -> np.ndarray:
        return values[:, None] == self.numbers


@dataclass(frozen=True, eq=False)
class Schema:
    """The names and kinds of the columns that may become inputs, and how their file is written."""

    columns: tuple[str, ...]
    kinds: tuple[Kind, ...]
    header: bool
    encoding: str | None

    def fit(self, cells: np.ndarray) -> "Features":
        """The encoding that these rows call for. It leaves out a column from which nothing can be learnt."""
        encoders: dict[int, Scaled | OneHot] = {}
        for index, kind in enumerate(self.kinds):
            values = cells[:, index]
            if (
                encoder := _fit_categories(values, kind)
                if isinstance(kind, Categories)
                else _fit_numbers(values)
            ):
                encoders[index] = encoder
        if not encoders:
            raise InputError("no column is left to predict from: each is constant, an identifier or ignored.")
        return Features(self, encoders)


@dataclass(frozen=True, eq=False)
class Features:
    """The encoder of each column that is used, by its position in the schema."""

    schema: Schema
    encoders: dict[int, Scaled | OneHot]

    @property
    def names(self) -> list[str]:
        """What each of the model's inputs stands for."""
        columns = self.schema.columns
        return [name for index, encoder in self.encoders.items() for name in encoder.names(columns[index])]

    def of_cells(self, cells: np.ndarray) -> np.ndarray:
        """The float32 inputs for rows that the schema's kinds have read."""
        width = len(self.names)
        check_size(4 * len(cells) * width)
        inputs = np.empty((len(cells), width), np.float32)
        start = 0
        for index, encoder in self.encoders.items():
            block = encoder.apply(cells[:, index])
            inputs[:, start : start + block.shape[1]] = block
            start += block.shape[1]
        return inputs

    def encode(self, rows: Any) -> np.ndarray:
        """The inputs for new rows: the path of a CSV file, or anything that makes a DataFrame."""
        used = {index: (self.schema.columns[index], self.schema.kinds[index]) for index in self.encoders}
        if isinstance(rows, str | Path):
            wanted = [name for name, _ in used.values()]
            sheet, _ = read_sheet(Path(rows), wanted, self.schema.header, self.schema.encoding)
            values = [kind.read(sheet.column(index_of(name, sheet.names))) for name, kind in used.values()]
        else:
            frame = pd.DataFrame(rows)
            names = [tidy(str(name)) for name in frame.columns]
            values = [
                _read_series(frame.iloc[:, index_of(name, names)], kind) for name, kind in used.values()
            ]
        cells = np.zeros((len(values[0]), len(self.schema.columns)))
        cells[:, list(used)] = np.column_stack(values)
        return self.of_cells(cells)


def _fit_numbers(values: np.ndarray) -> Scaled | None:
    known = values[~np.isnan(values)]
    marks_missing = len(known) < len(values)
    if not len(known) or (known.min() == known.max() and not marks_missing):
        return None
    return Scaled(Standardiser.fit(known), marks_missing)


def _fit_categories(values: np.ndarray, kind: Categories) -> OneHot | None:
    """None for a constant, and for names or free text, which mostly occur once.

    Ties go by the first row, so that neither the spelling nor a held-out row affects the order.
    """
    numbers, first_rows, counts = np.unique(values, return_index=True, return_counts=True)
    if len(numbers) == 1 or np.count_nonzero(counts == 1) > len(values) / 2:
        return None
    commonest = np.lexsort((first_rows, -counts))[:MOST_CATEGORIES]
    kept = numbers[commonest[counts[commonest] > 1]]
    return OneHot(kept, [kind.names[int(number)] for number in kept])


def _read_series(series: pd.Series, kind: Kind) -> np.ndarray:
    if isinstance(kind, Numbers) and pd.api.types.is_numeric_dtype(series):
        kind = replace(kind, decimal="point", unit="")
    codes, found = pd.factorize(series, use_na_sentinel=False)
    texts = np.array(["" if pd.isna(value) else tidy(str(value)) for value in found], object)
    return kind.read(Column(str(series.name), texts, codes, np.arange(len(series)) + 1))
