"""Numbers as people write them: 1,234.5 or 1.234,5, $12, 40%, (300) for a loss, NA for none."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xkmeans._tables import arrow

# In lower case. "none" is missing among numbers, but a fair name for a category.
MISSING_WORDS = frozenset(("", "na", "n/a", "n.a.", "n.a", "#n/a", "<na>", "nan", "null", "\\n", "?", ".", "-", "--"))
_MISSING_NUMBERS = MISSING_WORDS | {"none", "nil", "\N{EN DASH}", "\N{EM DASH}"}

# Letters before a number, or joined to it, more often make a code (SKU 12, 4B) than an amount. Not so these.
_CURRENCY = (
    r"[a-z]{0,2}[$€£¥₹₩]|usd|eur|gbp|chf|jpy|cny|rmb|inr|cad|aud|nzd|brl|mxn|sek|nok|dkk|pln|czk|huf|rub|zar|krw|sgd"
    r"|hkd|aed|kr\.?|rs\.?|rp|zł"
)
_MEASURE = r"[km]g|lbs?|oz|[kcm]?m|mi|ft|m?l|h|hrs?|mins?|ms|sec|yrs?|[kmgt]b|kwh?|mph|km/h"
_UNIT = re.compile(
    rf"[-+(]*\s*({_CURRENCY})\s*[-+(]?[\d.,].*"
    rf"|[-+(]*[\d.,'\s]*\d(?:\s*({_CURRENCY}|{_MEASURE}|%|°[cf]?)|\s+([^\d\s()]+))\)?"
)
DATE = re.compile(
    r"(\d{4}-\d\d|\d{1,4}([-/.])\d{1,2}\2\d{1,4}|\d{1,2}:\d\d(:\d\d)?(\.\d+)?"
    r"|(\d{1,2}[-. ]+)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-., ]+(\d{1,2},? )?\d{2,4})([t ,].*)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Notation:
    """How the numbers of one column are written."""

    decimal: str = "."
    unit: str = ""  # a currency sign or other unit that cells may carry

    def read(self, text: pa.Array, na: Collection[str] = ()) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's value, NaN where it has none, and the places of cells that are neither numbers nor missing."""
        with suppress(pa.ArrowInvalid):  # Plain numbers need nothing more, and are most of all data.
            if self.decimal == ".":
                return arrow.to_floats(text.cast(pa.float64())), np.empty(0, np.intp)
            if b"." not in arrow.text_bytes(text) and not any("," in code for code in na):
                return arrow.to_floats(pc.replace_substring(text, ",", ".").cast(pa.float64())), np.empty(0, np.intp)
        text = _folded(text)
        words = _folded(arrow.from_strings([*_MISSING_NUMBERS, *na]))
        present = arrow.to_mask(pc.invert(pc.is_in(text, words))) & arrow.to_mask(text.is_valid())
        text = self._bare(text)
        legible = present & arrow.to_mask(pc.match_substring_regex(text, self._pattern))
        digits = pc.replace_substring_regex(text.filter(arrow.from_numpy(legible)), self._grouping, "")
        values = np.full(len(text), np.nan)
        values[legible] = arrow.to_floats(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
        return values, np.flatnonzero(present & ~legible)

    @property
    def _grouping(self) -> str:
        other = "," if self.decimal == "." else "."
        return f"[{other} '\N{RIGHT SINGLE QUOTATION MARK}]"

    @property
    def _pattern(self) -> str:
        whole = rf"(\d+|[1-9]\d{{0,2}}({self._grouping}\d{{2,3}})*{self._grouping}\d{{3}})"
        return rf"^[-+]?(({whole}([{self.decimal}]\d*)?|[{self.decimal}]\d+)(e[-+]?\d+)?|inf|infinity)$"

    def _bare(self, text: pa.Array) -> pa.Array:
        """Cells without their unit, and with the sign in front."""
        if self.unit:
            plural = "s?" * (len(self.unit) > 1)
            text = pc.replace_substring_regex(text, rf"\s*\Q{self.unit}\E{plural}\s*", "", max_replacements=1)
        return pc.replace_substring_regex(text, r"^(?:\((.+)\)|(.+)-|\x{2212}(.+))$", r"-\1\2\3")


def _singular(unit: str) -> str:
    return unit.removesuffix("s") if len(unit) > 2 else unit


def _folded(text: pa.Array) -> pa.Array:
    if not arrow.text_bytes(text).isascii():
        text = pc.utf8_normalize(text, "NFKC")
    return pc.utf8_lower(pc.utf8_trim_whitespace(text))


@dataclass(frozen=True)
class Evidence:
    """What some cells of a text column show about its notation."""

    unit: str
    point: int  # cells that are numbers only if the decimal mark is a point
    comma: int  # likewise, a comma
    doubtful: str | None  # a cell such as 1,234, which is one number or another
    numbers: list[str]
    others: list[str]  # cells that are neither numbers nor missing

    @classmethod
    def of(cls, text: pa.Array, na: Collection[str] = ()) -> "Evidence":
        cells, unit = text.to_pylist(), ""
        by_point, not_point = Notation(".").read(text, na)
        if len(not_point):
            found = (_UNIT.fullmatch(cell) for cell in _folded(text.take(arrow.from_numpy(not_point))).to_pylist())
            units = Counter(_singular(match[match.lastindex or 0]) for match in found if match).most_common(1)
            # A word after one number alone, as in "12 approx", makes a stray cell and not a unit.
            if units and "\\" not in units[0][0] and (not units[0][0].isalpha() or 2 * units[0][1] > len(cells)):
                unit = units[0][0]
                by_point, not_point = Notation(".", unit).read(text, na)
        by_comma, not_comma = Notation(",", unit).read(text, na)
        point, comma = ~np.isnan(by_point), ~np.isnan(by_comma)
        doubtful = np.flatnonzero(point & comma & (by_point != by_comma))
        return cls(
            unit,
            int((point & ~comma).sum()),
            int((comma & ~point).sum()),
            cells[doubtful[0]] if len(doubtful) else None,
            [cells[at].strip() for at in np.flatnonzero(point | comma)],
            [cells[at].strip() for at in sorted(set(not_point.tolist()) & set(not_comma.tolist()))],
        )

    @property
    def numeric(self) -> bool:
        """Whether these are numbers, if with stray cells, and not codes of which some happen to be digits."""
        kinds = len(set(self.others))
        if kinds > 5:
            return len(self.numbers) >= 4 * len(self.others)
        return len(self.numbers) >= max(len(self.others), 1) or len(set(self.numbers)) > 2 * kinds


def decimal_mark(evidence: Collection[Evidence]) -> str | None:
    """The decimal mark that most of the telling cells use, if any cell tells."""
    point, comma = sum(each.point for each in evidence), sum(each.comma for each in evidence)
    return None if point == comma == 0 else "," if comma > point else "."
