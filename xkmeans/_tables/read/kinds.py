"""Judging a column by its first cells and its name: numbers, a category, or of no use."""

import re

import numpy as np
import pyarrow as pa

from xkmeans._tables.read import arrow
from xkmeans._tables.read.column import Column, NameRule
from xkmeans._tables.read.names import words_in
from xkmeans._tables.read.notation import DATE, Evidence

_CODE = "an id or code, by its name"
# By a name's last word. The thresholds spare measures: a "phone" of minutes, a 0/1 "id", a "date" that is a day.
_NAME_RULES = {
    **dict.fromkeys(("id", "uuid", "guid"), NameRule(_CODE, 2)),
    **dict.fromkeys(("zip", "zipcode", "postcode", "postal"), NameRule(_CODE, 500)),
    **dict.fromkeys(("phone", "telephone", "ssn"), NameRule(_CODE, 10**6)),
    **dict.fromkeys(("date", "datetime", "timestamp"), NameRule("dates or times, by its name", 1000)),
}
_WHOLE_NUMBER = re.compile(r"[-+]?\d+([.,]0*)?")
_ZERO_PADDED = re.compile(r"0\d{2,}")  # not 07, which is an hour or a slip
_LEAST_PADDED_SHARE = 0.05  # of codes of one length. A tenth of all such codes begin with a zero.


def judge_typed(column: Column, cells: pa.Array, may_be_id: bool) -> None:
    """Settle a column whose cells have a type other than text."""
    if arrow.is_number(cells.type):
        column.kind = "number"
        column.single_precision = cells.type in (pa.float32(), pa.float16())
        if may_be_id:
            values = arrow.to_floats(cells)
            has_fractions = (values - np.floor(np.nan_to_num(values)) > 0).any()
            if not has_fractions:
                _judge_name(column, np.fmax.reduce(values))
    elif pa.types.is_boolean(cells.type) or pa.types.is_dictionary(cells.type):
        column.kind = "category"
    elif pa.types.is_temporal(cells.type):
        column.leave_out("dates or times")
    else:
        column.leave_out(f"of type {cells.type}")


def judge_text(column: Column, evidence: Evidence) -> None:
    """Settle a column of text."""
    n_dates = sum(bool(DATE.fullmatch(cell)) for cell in evidence.others)
    if 2 * n_dates > len(evidence.others) + len(evidence.numbers):
        column.leave_out("dates or times")
        return
    if not evidence.is_numeric:
        column.kind = "category"
        return
    column.kind = "number"
    if column.requested or not all(map(_WHOLE_NUMBER.fullmatch, evidence.numbers)):
        return
    code = _padded_code(evidence.numbers)
    if code:
        column.leave_out(f"an id or code: digits with leading zeros, such as {code!r}")
    else:
        _judge_name(column, max(float(cell.replace(",", ".")) for cell in evidence.numbers))


def _judge_name(column: Column, greatest: float) -> None:
    """Leave out a column of whole numbers if its name and its greatest value so far say that it is no measure."""
    if column.requested:
        return
    column.name_rule = _rule_for(column.name)
    if column.name_rule and greatest >= column.name_rule.threshold:
        column.leave_out(column.name_rule.reason)


def _rule_for(name: str) -> NameRule | None:
    words = words_in(name)
    if len(words) > 1 and words[-1] in ("code", "number", "no"):  # "zip code" is judged as "zip".
        words.pop()
    if not words or words[-2:] == ["to", "date"]:  # "Sales to date" is an amount.
        return None
    return _NAME_RULES.get("id" if words[0] == "id" else words[-1])


def _padded_code(numbers: list[str]) -> str | None:
    """A cell such as 007, if most are like it, or some are and all have its length."""
    padded = [cell for cell in numbers if _ZERO_PADDED.fullmatch(cell)]
    share = len(padded) / len(numbers)
    one_length = len(set(map(len, numbers))) == 1
    if share > 0.5 or (share >= _LEAST_PADDED_SHARE and one_length):
        return padded[0]
    return None
