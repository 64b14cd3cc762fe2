"""Numbers as spreadsheets write them: with either decimal sign, separators, currencies and units."""

import re
from dataclasses import dataclass
from math import inf, nan

import numpy as np

_PLAIN = re.compile(r"[+-]?(?:\d+(?P<fraction>\.\d+)?|\.\d+)(?:[eE][+-]?\d+)?")
_CURRENCY = r"[A-Z]{0,2}[$€£¥￥₹₩₽₺₪₫฿]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr\.?|Fr\.|Rs\.?"
_DRESSED = re.compile(
    rf"(?P<before>[(+-]?) ?(?P<currency>{_CURRENCY})? ?(?P<sign>[(+-]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?[.,]?)(?P<exponent>[eE][+-]?\d+)?"
    r" ?(?P<unit>[^\d\s.,:()+\\-]{1,8}[23.]?)? ?(?P<after>[)-]?)"
)
_ACCOUNTING_ZERO = re.compile(rf"({_CURRENCY}) ?-|- ?({_CURRENCY})")
_INFINITY = re.compile(r"[+-]?(inf|infinity|∞)", re.IGNORECASE)
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    """Groups of two digits are India's."""
    separator = f"[{thousands}'’ ]"
    grouped = rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    return re.compile(rf"(?P<whole>\d*|{grouped})(?:[{decimal}](?P<fraction>\d*))?")


_WITH_POINT, _WITH_COMMA = _grammar(".", ","), _grammar(",", ".")


@dataclass(frozen=True, eq=False)
class Numerals:
    """Each text's value with a decimal point and with a decimal comma, or NaN, and the unit beside it."""

    point: np.ndarray
    comma: np.ndarray
    units: np.ndarray

    @classmethod
    def of(cls, texts: np.ndarray) -> "Numerals":
        readings = np.fromiter(map(_read, texts), [("point", float), ("comma", float), ("unit", object)])
        return cls(readings["point"], readings["comma"], readings["unit"])

    @property
    def valid(self) -> np.ndarray:
        """Which texts are numbers in at least one way."""
        return ~(np.isnan(self.point) & np.isnan(self.comma))

    @property
    def ambiguous(self) -> np.ndarray:
        """Which texts are two different numbers, as 1,234 is."""
        return (self.point < self.comma) | (self.point > self.comma)

    def decimal(self, counts: np.ndarray) -> str | None:
        """The decimal sign under which more rows are numbers, if either."""
        points, commas = counts[~np.isnan(self.point)].sum(), counts[~np.isnan(self.comma)].sum()
        if points == commas:
            return None
        return "point" if points > commas else "comma"

    def values(self, decimal: str) -> np.ndarray:
        return self.point if decimal == "point" else self.comma


def _read(text: str) -> tuple[float, float, str]:
    if plain := _PLAIN.fullmatch(text):  # nearly all cells, so it pays to spare them the rest
        if "." not in text:
            return float(text), float(text), ""
        if len(plain["fraction"] or "") != len(".000"):
            return float(text), nan, ""
    if _INFINITY.fullmatch(text):
        return inf, inf, ""
    if _ACCOUNTING_ZERO.fullmatch(text):
        return 0.0, 0.0, text.strip("- ")
    match = _DRESSED.fullmatch(text) if len(text) < 100 else None
    sign = match and _SIGNS.get(match["before"] + match["sign"] + match["after"])
    if not match or not sign:
        return nan, nan, ""
    digits, exponent = match["digits"], match["exponent"] or ""
    point = _value(_WITH_POINT, digits, exponent)
    comma = _value(_WITH_COMMA, digits, exponent)
    return sign * point, sign * comma, (match["currency"] or "") + (match["unit"] or "")


def _value(grammar: re.Pattern[str], digits: str, exponent: str) -> float:
    match = grammar.fullmatch(digits)
    if not match:
        return nan
    whole = re.sub(r"\D", "", match["whole"])
    if exponent and whole != match["whole"]:
        return nan
    return float(f"{whole or 0}.{match['fraction'] or 0}{exponent}")
