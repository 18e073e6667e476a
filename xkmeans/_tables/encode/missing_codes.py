"""Numbers that probably stand for a missing cell, such as -200 or 9999."""

import re

import numpy as np

from xkmeans._core.option_names import for_caller
from xkmeans._tables.wording import counted

_CONVENTIONAL_CODE = re.compile(r"-?9{3,}|-9+|-[1-9]00+")
_LEAST_REPEATS = 2  # One extreme is an outlier.
_LEAST_OTHER_VALUES = 3  # Fewer have no spread to stand far from.
_LOWEST_PLAUSIBLE = -9  # A small negative number may be a true value, though all the rest are positive.


def likely_missing_code(values: np.ndarray) -> float | None:
    """A conventional code that is a column's least or greatest value, is repeated, and stands apart from the rest."""
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    for extreme in (values.min(), values.max()):
        is_conventional = extreme == np.floor(extreme) and _CONVENTIONAL_CODE.fullmatch(f"{extreme:.0f}")
        if is_conventional and _stands_apart(extreme, values):
            return float(extreme)
    return None


def _stands_apart(code: float, values: np.ndarray) -> bool:
    rest = values[values != code]
    if len(values) - len(rest) < _LEAST_REPEATS or len(np.unique(rest)) < _LEAST_OTHER_VALUES:
        return False
    is_only_negative = code < _LOWEST_PLAUSIBLE and rest.min() >= 0
    return bool(is_only_negative or np.abs(rest - code).min() > np.ptp(rest) / 2)


def hints_at(codes: dict[str, float | None]) -> list[str]:
    """A sentence for each likely code, given that of each column."""
    columns_by_code: dict[float, list[str]] = {}
    for name, code in codes.items():
        if code is not None:
            columns_by_code.setdefault(code, []).append(name)
    hints = []
    for code, names in columns_by_code.items():
        where = repr(names[0])
        if len(names) > 1:
            where += f" and {counted(len(names) - 1, 'more column')}"
        setting = for_caller(python=f"na=[{code:.0f}]", command_line=f"--na={code:.0f}")
        hints.append(f"{code:.0f} in {where} looks like a code for missing. If so, pass {setting}.")
    return hints
