"""Telling ids from whole-number measures, by how their values lie. An id's name only lowers the bar."""

import math
import re

import numpy as np

from xkmeans._tables.read.names import words_in

_LEAST_VALUES = 20  # Fewer show no pattern.
_LEAST_DIGITS = 4
_MOSTLY = 0.9  # of the values are different, in an id. A few rows may be repeats.
_BEYOND_CHANCE = 7  # Chance would give what is seen about once in e^7, or a thousand, tables.
_UNEVEN = 1.95  # over the root of n: Kolmogorov's distance from an even spread that chance passes as seldom
_UNUSED_ENDS = 0.02  # of the range of so many digits, that a scheme of ids may hold back
_BELL = 0.25, 0.43  # the middle half's share of the middle 95%: 0.34 for normal values, and 0.53 for even ones

# In a name's last word, which may be a compound such as "customerid" or "Kundennummer"; but not "paid" or "bid".
_ID_WORD = re.compile(r"(.*(?<!a)(?<!^b)id|.*(key|code|number|nummer|numero)|no|nr|num|sku|ref|ean|upc|isbn)")
_HOLDER = re.compile(r"cust|customer|client|member|user|account|patient|employee|order|invoice")  # as a whole name
_AMOUNT_WORD = re.compile(r"salar|income|wage|price|amount|revenue|sales|cost|spend|balance|population")


def why_an_id(name: str, values: np.ndarray) -> str | None:
    """Why a column of whole numbers is an id, if it is. `values` is a sample of them, without NaN."""
    distinct = np.unique(values)
    if len(values) < _LEAST_VALUES or distinct[0] < 0 or np.gcd.reduce(distinct.astype(np.int64)) > 1:
        return None  # Amounts are often rounded, and ids never.
    digits = len(f"{distinct[-1]:.0f}")
    has_one_length = digits >= _LEAST_DIGITS and len(f"{distinct[0]:.0f}") == digits
    are_different = len(distinct) >= _MOSTLY * len(values)
    words = words_in(name)
    if words and _ID_WORD.fullmatch(words[-1]) and (are_different or has_one_length):
        return "an id or code, by its name and its values"
    if _HOLDER.fullmatch(" ".join(words)) and are_different and has_one_length:
        return "an id or code, by its name and its values"
    if _AMOUNT_WORD.search(name.lower()):
        return None
    if len(distinct) == len(values) and _expected_repeats(distinct) > _BEYOND_CHANCE:
        return "an id: no two are alike, where measurements would repeat"
    if are_different and has_one_length and _fills(distinct, 10 ** (digits - 1), 10**digits):
        return f"an id: spread evenly over all numbers of {digits} digits"
    return None


def _expected_repeats(distinct: np.ndarray) -> float:
    """Among so many independent draws from this range. An even spread gives the fewest."""
    return float(len(distinct) ** 2 / (2 * (distinct[-1] - distinct[0] + 1)))


def _fills(distinct: np.ndarray, start: int, stop: int) -> bool:
    """Whether sorted values are spread evenly from `start` to `stop`, and reach both."""
    n, shares = len(distinct), (distinct - start) / (stop - start)
    reaches_ends = max(shares[0], 1 - shares[-1]) <= max(_BEYOND_CHANCE / n, _UNUSED_ENDS)
    distance = np.abs(shares - (np.arange(n) + 0.5) / n).max()
    return bool(reaches_ends and distance <= _UNUSED_ENDS + _UNEVEN / math.sqrt(n))


def is_bell_shaped(values: np.ndarray) -> bool:
    """Whether a sample thins out toward both ends, as measurements do. Ids spread evenly, or come in clumps."""
    low, lower, upper, high = np.quantile(values, (0.025, 0.25, 0.75, 0.975))
    return bool(_BELL[0] * (high - low) < upper - lower < _BELL[1] * (high - low))
