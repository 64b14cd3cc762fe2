"""Dates and times as numbers of days, counted as spreadsheets count them."""

import re

import numpy as np
import pandas as pd

from trimsgd.data.tables.sheet import Column

_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?(?: ?(?:Z|UTC|[+-]\d\d:?(?:\d\d)?))?"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_YEAR_LAST = re.compile(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_DAYS = (
    _YEAR_LAST.pattern,
    r"\d{4}[./-]\d\d?[./-]\d\d?",
    r"(?:19|20)\d\d-(?:0\d|1[012])",
    rf"\d\d?[ -]{_MONTH}[ -](?:\d{{4}}|\d\d)",
    rf"{_MONTH} (?:\d\d?,? )?\d{{4}}",
)
_MOMENT = re.compile(rf"(?:{'|'.join(_DAYS)})(?:(?:T|,? ){_TIME})?|{_TIME}", re.IGNORECASE)
_DURATION = re.compile(r"(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_CLOCK = re.compile(_TIME, re.IGNORECASE)
_DAY_ZERO = "1899-12-30"
_CENTURY_TURN = 69
"""A two-digit year below this is after 2000, as in POSIX."""


def look_like_dates(texts: np.ndarray) -> np.ndarray:
    return np.array([bool(_MOMENT.fullmatch(text) or _DURATION.fullmatch(text)) for text in texts], bool)


def order_of(column: Column) -> str | None:
    """Whether the day or the month comes first, if the column has such dates."""
    matches = [_YEAR_LAST.match(text) for text in column.texts]
    dates = [(int(match[1]), int(match[3]), match[2]) for match in matches if match]
    if not dates:
        return None
    if any(first > 12 for first, _, _ in dates):
        return "day-first"
    if any(second > 12 for _, second, _ in dates):
        return "month-first"
    if all(sign == "." or first == second for first, second, sign in dates):
        return "day-first"
    column.refuse(
        np.array([bool(match and int(match[1]) != int(match[3])) for match in matches]),
        "could begin with the day or with the month. Set `dates: day-first` or `dates: month-first`.",
    )


def days(texts: np.ndarray, order: str | None) -> np.ndarray:
    """Each text as days since the end of 1899, or NaN. A time without a zone counts as UTC."""
    values = np.full(len(texts), np.nan)
    moments = {}
    for index in np.flatnonzero(look_like_dates(texts)):
        text = texts[index]
        if duration := _DURATION.fullmatch(text):
            hours, minutes, seconds = (float(part or 0) for part in duration.groups())
            values[index] = (hours + minutes / 60 + seconds / 3600) / 24
        elif _CLOCK.fullmatch(text):
            moments[index] = f"{_DAY_ZERO} {text}"
        elif (written := _year_first(text, order)) is not None:
            moments[index] = written
    parsed = pd.to_datetime(list(moments.values()), format="mixed", utc=True, errors="coerce")
    elapsed = parsed.tz_localize(None).to_numpy("datetime64[us]") - np.datetime64(_DAY_ZERO)
    values[list(moments)] = elapsed / np.timedelta64(1, "D")
    return values


def _year_first(text: str, order: str | None) -> str | None:
    """None for a month beyond 12, which pandas would silently take for the day."""
    match = _YEAR_LAST.match(text)
    if not match:
        return text
    first, second, year = int(match[1]), int(match[3]), int(match[4])
    day, month = (first, second) if order == "day-first" else (second, first)
    if year < 100:
        year += 2000 if year < _CENTURY_TURN else 1900
    if order is None or month > 12:
        return None
    return f"{year}-{month:02}-{day:02}{text[match.end() :]}"
