"""Numbers as people write them: 1,234.5 or 1.234,5, $12, 40%, (300) for a loss, NA for none."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xkmeans._tables.read import arrow

# In lower case. "none" is missing among numbers, but a fair name for a category.
MISSING_WORDS = frozenset(("", "na", "n/a", "n.a.", "n.a", "#n/a", "<na>", "nan", "null", "\\n", "?", ".", "-", "--"))
MISSING_WORDS |= {"..", "...", ":"}  # as the World Bank, the United Nations and Eurostat write it
_MISSING_NUMBERS = MISSING_WORDS | {"none", "nil", "\N{EN DASH}", "\N{EM DASH}"}

# Letters before a number, or joined to it, more often make a code (SKU 12, 4B) than an amount. Not so these.
_CURRENCY = (
    r"[a-z]{0,2}[$€£¥₹₩]|usd|eur|gbp|chf|jpy|cny|rmb|inr|cad|aud|nzd|brl|mxn|sek|nok|dkk|pln|czk|huf|rub|zar|krw|sgd"
    r"|hkd|aed|kr\.?|rs\.?|rp|zł"
)
_MEASURE = r"[km]g|lbs?|oz|[kcm]?m|mi|ft|m?l|h|hrs?|mins?|ms|sec|yrs?|[kmgt]b|kwh?|mph|km/h"
# A number with a currency before it, or a unit after it. The last group that matches is the unit.
_UNIT = re.compile(
    rf"[-+(]*\s*({_CURRENCY})\s*[-+(]?[\d.,].*"
    rf"|[-+(]*[\d.,'\s]*\d(?:\s*({_CURRENCY}|{_MEASURE}|%|°[cf]?)|\s+([^\d\s()]+))\)?"
)
# Statistical offices mark a number as provisional or estimated by letters after it, as in "512 p" or ": c".
_FLAG = r"[bcdepru]{1,3}"  # Other letters may be a unit or a multiplier, as in "5 m" or "12 k".
_FLAGGED = rf"^(.*[\d:]) +(?:{_FLAG}|\({_FLAG}\))$"
_NEGATIVE = r"^(?:\((.+)\)|(.+)-|\x{2212}(.+))$"  # (300), 300-, or a true minus sign; in Arrow's syntax
# 2024-05, 1/5/2024, 12:30 or 1 May 2024, each with anything after it.
DATE = re.compile(
    r"(\d{4}-\d\d|\d{1,4}([-/.])\d{1,2}\2\d{1,4}|\d{1,2}:\d\d(:\d\d)?(\.\d+)?"
    r"|(\d{1,2}[-. ]+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-., ]+(\d{1,2},? )?\d{2,4})([t ,].*)?",
    re.IGNORECASE,
)

# Stray cells among numbers are a few words over and over. Many different ones suggest codes, as on tickets, unless
# the numbers far outnumber them.
_MOST_STRAY_SPELLINGS = 5
_LEAST_NUMBERS_PER_STRAY = 4


@dataclass(frozen=True)
class Notation:
    """How the numbers of one column are written."""

    decimal: str = "."
    unit: str = ""  # a currency sign or other unit that cells may carry

    def read(self, text: pa.Array, na: Collection[str] = ()) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's value, NaN where it has none, and the places of cells that are neither numbers nor missing."""
        with suppress(pa.ArrowInvalid):  # Plain numbers need nothing more, and are most of all data.
            if self.decimal == ".":
                return _parsed(text), np.empty(0, np.intp)
            if b"." not in arrow.text_bytes(text) and not any("," in code for code in na):
                return _parsed(pc.replace_substring(text, ",", ".")), np.empty(0, np.intp)
        text = _folded(text)
        missing_words = _folded(arrow.from_strings([*_MISSING_NUMBERS, *na]))
        present = arrow.to_mask(pc.invert(pc.is_in(text, missing_words))) & arrow.to_mask(text.is_valid())
        text = self._without_unit(text)
        if b" " in arrow.text_bytes(text):
            text = pc.replace_substring_regex(text, _FLAGGED, r"\1")
            present &= ~arrow.to_mask(pc.equal(text, arrow.string(":")))
        text = pc.replace_substring_regex(text, _NEGATIVE, r"-\1\2\3")
        legible = present & arrow.to_mask(pc.match_substring_regex(text, self._number_pattern))
        ungrouped = pc.replace_substring_regex(text.filter(arrow.from_numpy(legible)), self._thousands_pattern, "")
        values = np.full(len(text), np.nan)
        values[legible] = _parsed(pc.replace_substring(ungrouped, ",", "."))
        return values, np.flatnonzero(present & ~legible)

    @property
    def _thousands_pattern(self) -> str:
        other_mark = "," if self.decimal == "." else "."
        return f"[{other_mark} '\N{RIGHT SINGLE QUOTATION MARK}]"

    @property
    def _number_pattern(self) -> str:
        thousands = self._thousands_pattern
        whole = rf"(\d+|[1-9]\d{{0,2}}({thousands}\d{{2,3}})*{thousands}\d{{3}})"  # India groups by two: 12,34,567.
        return rf"^[-+]?(({whole}([{self.decimal}]\d*)?|[{self.decimal}]\d+)(e[-+]?\d+)?|inf|infinity)$"

    def _without_unit(self, text: pa.Array) -> pa.Array:
        if not self.unit:
            return text
        plural = "s?" if len(self.unit) > 1 else ""
        return pc.replace_substring_regex(text, rf"\s*\Q{self.unit}\E{plural}\s*", "", max_replacements=1)


def _parsed(text: pa.Array) -> np.ndarray:
    return arrow.to_floats(text.cast(pa.float64()))


def _folded(text: pa.Array) -> pa.Array:
    """Cells in lower case, without padding, and with plain characters for their look-alikes."""
    if not arrow.text_bytes(text).isascii():
        text = pc.utf8_normalize(text, "NFKC")
    return pc.utf8_lower(pc.utf8_trim_whitespace(text))


@dataclass(frozen=True)
class Evidence:
    """What some cells of a text column show about its notation."""

    unit: str
    for_point: int  # cells that are numbers only if the decimal mark is a point
    for_comma: int  # likewise, a comma
    ambiguous: str | None  # a cell such as 1,234, which is one number or another
    numbers: list[str]
    others: list[str]  # cells that are neither numbers nor missing

    @classmethod
    def of(cls, text: pa.Array, na: Collection[str] = ()) -> "Evidence":
        """Read the cells with either decimal mark, and compare."""
        cells = text.to_pylist()
        point_values, point_strays = Notation(".").read(text, na)
        unit = _common_unit(text, point_strays)
        if unit:
            point_values, point_strays = Notation(".", unit).read(text, na)
        comma_values, comma_strays = Notation(",", unit).read(text, na)
        with_point = ~np.isnan(point_values)
        with_comma = ~np.isnan(comma_values)
        ambiguous = np.flatnonzero(with_point & with_comma & (point_values != comma_values))
        strays = sorted(set(point_strays.tolist()) & set(comma_strays.tolist()))
        return cls(
            unit=unit,
            for_point=int((with_point & ~with_comma).sum()),
            for_comma=int((with_comma & ~with_point).sum()),
            ambiguous=cells[ambiguous[0]] if len(ambiguous) else None,
            numbers=[cells[row].strip() for row in np.flatnonzero(with_point | with_comma)],
            others=[cells[row].strip() for row in strays],
        )

    @property
    def is_empty(self) -> bool:
        """Whether every cell was missing."""
        return not self.numbers and not self.others

    @property
    def is_numeric(self) -> bool:
        """Whether these are numbers, if with stray cells, and not codes of which some happen to be digits."""
        stray_spellings = len(set(self.others))
        if stray_spellings > _MOST_STRAY_SPELLINGS:
            return len(self.numbers) >= _LEAST_NUMBERS_PER_STRAY * len(self.others)
        mostly_numbers = len(self.numbers) >= max(len(self.others), 1)
        return mostly_numbers or len(set(self.numbers)) > 2 * stray_spellings


def _common_unit(text: pa.Array, strays: np.ndarray) -> str:
    """The unit that the cells at `strays` most often carry, or "" if the column has none."""
    if not len(strays):
        return ""
    matches = map(_UNIT.fullmatch, _folded(text.take(arrow.from_numpy(strays))).to_pylist())
    units = Counter(_singular(match[match.lastindex or 0]) for match in matches if match)
    if not units:
        return ""
    [(unit, count)] = units.most_common(1)
    if "\\" in unit:  # It could not be quoted in a pattern.
        return ""
    if unit.isalpha() and 2 * count <= len(text):  # A word after a few numbers, as in "12 approx", is no unit.
        return ""
    return unit


def _singular(unit: str) -> str:
    """A unit without its plural s. That of a short one, such as ms, is part of it."""
    return unit.removesuffix("s") if len(unit) > 2 else unit


def decimal_mark(evidence: Collection[Evidence]) -> str | None:
    """The decimal mark that most of the telling cells use, if any cell tells."""
    for_point = sum(each.for_point for each in evidence)
    for_comma = sum(each.for_comma for each in evidence)
    if for_point == for_comma == 0:
        return None
    return "," if for_comma > for_point else "."
