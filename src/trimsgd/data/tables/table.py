"""A CSV file as a data set: which columns are inputs, and which rows belong to which part."""

import re
from pathlib import Path

import numpy as np

from trimsgd.data import overlap
from trimsgd.data.catalog import TEST_STRIDE, VALIDATION_STRIDE
from trimsgd.data.description import DataSpec
from trimsgd.data.parts import check_size, check_varied, describe_classes, listing
from trimsgd.data.splits import Dataset, scattered
from trimsgd.data.tables import targets
from trimsgd.data.tables.csv_file import read_sheet
from trimsgd.data.tables.features import MOST_CATEGORIES, OneHot, Schema
from trimsgd.data.tables.kinds import Categories, Dates, Kind, Numbers
from trimsgd.data.tables.other_rows import other_rows
from trimsgd.data.tables.recognising import Recogniser, is_identifier, names_things
from trimsgd.data.tables.sheet import Column, Sheet, bare, index_of
from trimsgd.errors import InputError

FEWEST_ROWS = 12


def load_table(path: Path, spec: DataSpec) -> Dataset:
    """The data set in the file. Its inputs are still cells, which each split encodes for itself."""
    task = spec.task_or_default
    sheet, notes, cautions = _rows_with_targets(path, spec)
    outputs = [sheet.column(index_of(name, sheet.names)) for name in spec.target_columns]
    inputs = _input_columns(sheet, spec)
    check_size(8 * len(sheet.lines) * len(inputs))
    recogniser = Recogniser([*inputs, *outputs], sheet.separator, spec)
    class_names: tuple[str, ...] = ()
    if task == "regression":
        y = targets.read_quantities(outputs, recogniser)
        notes.append(f"It predicts {listing(column.name for column in outputs)}, standardised.")
    else:
        y, class_names = targets.read_classes(outputs[0], recogniser, stated=spec.task is not None)
        notes.append(describe_classes(class_names))
        cautions += targets.spelling_cautions(class_names)
    schema, cells = _read_inputs(inputs, recogniser, sheet.names, spec)
    test, cut = _assign_rows(cells, y, has_classes=task == "classification")
    if task == "regression":
        check_varied(y[~test][~cut])
    dataset = Dataset(
        *(cells[~test], y[~test], cells[test], y[test]),
        classes=len(class_names) or len(outputs),
        class_names=class_names,
        task=task,
        cut=cut,
        schema=schema,
    )
    notes.append(f"{len(dataset.test_y):,} of its {len(y):,} rows are the test set.")
    notes += _describe_inputs(dataset, schema, sheet.names, [column.name for column in outputs])
    return dataset.remarking(notes, [*cautions, *overlap.describe(dataset)])


def _rows_with_targets(path: Path, spec: DataSpec) -> tuple[Sheet, list[str], list[str]]:
    """The rows that are examples, and the notes and cautions on those that are not."""
    sheet, skipped = read_sheet(path, spec.target_columns, spec.header, spec.encoding)
    if not spec.target_columns:
        raise InputError(f"set `target` to the column to predict, from 1 to {len(sheet.names)}.")
    not_data = other_rows(sheet)
    skipped = sorted([*skipped, *sheet.lines[not_data].tolist()])
    sheet = sheet.without(not_data)
    lacking = np.zeros(len(sheet.lines), bool)
    for name in spec.target_columns:
        lacking |= targets.lacks_target(sheet.column(index_of(name, sheet.names)), spec.task_or_default)
    cautions = (
        [f"Rows without a target are left out: {_lines(sheet.lines[lacking])}."] if lacking.any() else []
    )
    sheet = sheet.without(lacking)
    if len(sheet.lines) < FEWEST_ROWS:
        raise InputError(f"it has {len(sheet.lines)} rows with a target, and three parts take {FEWEST_ROWS}.")
    notes = [f"Skipped, as remarks, headers, units or totals: {_lines(skipped)}."] if skipped else []
    return sheet, notes, cautions


def _input_columns(sheet: Sheet, spec: DataSpec) -> list[Column]:
    """The named columns that are neither target nor ignored, in the order of their names."""
    unused = {index_of(name, sheet.names) for name in (*spec.target_columns, *spec.ignore)}
    columns = [sheet.column(index) for index, name in enumerate(sheet.names) if name and index not in unused]
    return sorted(columns, key=lambda column: re.sub(r"\d+", lambda run: run[0].zfill(9), bare(column.name)))


def _read_inputs(
    columns: list[Column], recogniser: Recogniser, names: list[str], spec: DataSpec
) -> tuple[Schema, np.ndarray]:
    """The schema and the cells of all columns but identifiers."""
    categories = {names[index_of(name, names)] for name in spec.categories}
    numbers = {names[index_of(name, names)] for name in spec.numbers}
    cells = np.empty((len(columns[0].codes) if columns else 0, len(columns)), order="F")
    kinds: dict[Column, Kind] = {}
    for column in columns:
        if column.name in categories:
            kind: Kind = Categories.of(column)
        else:
            kind = recogniser.numbers(column) if column.name in numbers else recogniser.kind(column)
        values = (
            kind.read(column, recogniser.numerals[column]) if isinstance(kind, Numbers) else kind.read(column)
        )
        if isinstance(kind, Numbers) and column.name not in numbers and len(columns) > 1:
            if is_identifier(column, values):
                continue
            if names_things(column, values):
                kind = Categories.of(column)
                values = kind.read(column)
        cells[:, len(kinds)] = values
        kinds[column] = kind
    if not kinds:
        raise InputError("no column is left to predict from: each is the target, an identifier or ignored.")
    schema = Schema(tuple(column.name for column in kinds), tuple(kinds.values()), spec.header, spec.encoding)
    return schema, cells[:, : len(kinds)]


def _assign_rows(cells: np.ndarray, y: np.ndarray, has_classes: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are the test set, and which of the others are cut for validation.

    Position decides, not content, so that no test value can move another row. But a copy of a row goes where
    the row goes, and a rare class that chance would keep from training stays there.
    """
    originals = overlap.originals(cells, y)
    test = scattered(len(y), TEST_STRIDE)
    cut = np.zeros(len(y), bool)
    cut[~test] = scattered(int((~test).sum()), VALIDATION_STRIDE)
    test, cut = test[originals], cut[originals]
    if has_classes:
        trained = np.isin(y, y[~test & ~cut])
        test, cut = test & trained, cut & trained
    if not test.any() or not cut.any():
        raise InputError("it has too few different rows of each class to hold any out.")
    return test, cut[~test]


def _describe_inputs(dataset: Dataset, schema: Schema, names: list[str], outputs: list[str]) -> list[str]:
    encoders = schema.fit(dataset.train_x).encoders
    notes = []
    for kind, title in ((Numbers, "Numbers"), (Dates, "Dates, as days"), (Categories, "Categories")):
        if used := [schema.columns[index] for index in encoders if isinstance(schema.kinds[index], kind)]:
            notes.append(f"{title}: {listing(used, 20)}.")
    used_names = {*outputs, *(schema.columns[index] for index in encoders)}
    unused = [name or f"column {index + 1}" for index, name in enumerate(names) if name not in used_names]
    if unused:
        notes.append(
            f"Left out, as ignored, unnamed, constant, identifiers or free text: {listing(unused, 20)}."
        )
    for index, encoder in encoders.items():
        if isinstance(encoder, OneHot) and len(encoder.numbers) == MOST_CATEGORIES:
            notes.append(
                f"Only the {MOST_CATEGORIES} commonest values of {schema.columns[index]!r} are told apart."
            )
    if gaps := [schema.columns[index] for index in encoders if np.isnan(dataset.train_x[:, index]).any()]:
        notes.append(f"Missing values become the mean, and are marked, in {listing(gaps, 20)}.")
    return notes


def _lines(lines: list[int] | np.ndarray) -> str:
    shown = ", ".join(map(str, lines[:8])) + (f" and {len(lines) - 8:,} more" if len(lines) > 8 else "")
    return f"line {shown}" if len(lines) == 1 else f"lines {shown}"
