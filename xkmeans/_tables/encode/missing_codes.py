"""Numbers that stand for a missing cell, such as -200 or 9999."""

import re

import numpy as np

from xkmeans._core.option_names import option
from xkmeans._tables.wording import listed

# Nines, with the 7 and 8 that surveys add for "refused" and "don't know"; and round negative numbers.
_CONVENTIONAL_CODE = re.compile(r"-?9+[789]|-?99+\.9+|-[189]|-[1-9]00+")
_CODE_DIGITS = 2  # Whole numbers of no more are often true.
_LEAST_OTHER_VALUES = 2  # One has no spread to stand far from.
_LEAST_CELLS = 10  # Among fewer, any value may stand apart by chance.
_LOWEST_PLAUSIBLE = -9  # A small negative number may be a true value, though all the rest are positive.
_OUTERMOST = 6  # distinct values at each end that may be codes: there may be several, and typos beyond them
_MANY_VALUES = 10  # Among fewer, -1 may be a step of a scale.
_TYPOS = 0.01  # the share of the other values, at each end, that may be wild themselves


def missing_codes(values: np.ndarray) -> tuple[float, ...]:
    """The conventional codes among a column's values that stand far from all the rest. There is no NaN."""
    distinct, counts = np.unique(values, return_counts=True)
    is_code = np.zeros(len(distinct), bool)
    for place in {*range(len(distinct))[:_OUTERMOST], *range(len(distinct))[-_OUTERMOST:]}:
        is_code[place] = _is_conventional(distinct[place])
    if not is_code.any():
        return ()
    rest = np.repeat(distinct[~is_code], counts[~is_code])
    if (~is_code).sum() < _LEAST_OTHER_VALUES or _are_prices(distinct[~is_code]):
        return ()
    pairs = zip(distinct[is_code].tolist(), counts[is_code].tolist(), strict=True)
    return tuple(code for code, count in pairs if _stands_apart(code, count, rest))


def _is_conventional(value: float) -> bool:
    return bool(_CONVENTIONAL_CODE.fullmatch(f"{value:.15g}"))


def _are_prices(distinct: np.ndarray) -> bool:
    """Among 199, 299 and 499, there is nothing odd about 999."""
    return bool(np.mean(np.floor(distinct) % 10 == 9) > 0.5)


def _stands_apart(code: float, count: int, rest: np.ndarray) -> bool:
    doubts = [count == 1, abs(code) < 10**_CODE_DIGITS, len(rest) < _LEAST_CELLS]
    if sum(doubts) > 1:
        return False
    low, high = np.quantile(rest, (_TYPOS, 1 - _TYPOS), method="nearest")
    return bool(_is_only_negative(code, rest) or np.abs(rest - code).min() > (high - low) / 2 > 0)


def _is_only_negative(code: float, rest: np.ndarray) -> bool:
    """Among whole numbers that run down to 0, a small negative one is just the next."""
    if not code < 0 <= rest[0]:
        return False
    runs_on = rest[0] == 0 and (rest % 1 == 0).all()
    return code < _LOWEST_PLAUSIBLE or (not runs_on and len(np.unique(rest)) >= _MANY_VALUES)


def about_codes(codes_by_column: dict[str, tuple[float, ...]]) -> list[str]:
    """A sentence for each code."""
    columns_by_code: dict[float, list[str]] = {}
    for name, codes in codes_by_column.items():
        for code in codes:
            columns_by_code.setdefault(code, []).append(repr(name))
    return [
        f"{code:.15g} in {listed(names, 5)} is read as missing: it is a usual code, far from the other values. "
        f"If it is a true value, name the column in {option('as_is')}."
        for code, names in columns_by_code.items()
    ]
