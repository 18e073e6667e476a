"""Which columns say nothing about groups, once all their cells have been seen: empty ones, constants and ids."""

import re
from dataclasses import dataclass

import numpy as np

from xkmeans._tables.encode.ids import is_bell_shaped, why_an_id
from xkmeans._tables.read.column import Column
from xkmeans._tables.read.table import Table

_PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)*")  # what pandas calls an index that it saved and read back
_LEAST_ID_ROWS = 3  # Any two values are "all different".
_LEAST_ROWS_BEYOND_CHANCE = 20  # So many measurements are hardly ever consecutive, or all long and different.
_LARGEST_SUMMED = 1e30  # far beyond any id, and far from overflow
_LARGEST_WHOLE = 2.0**53  # Every float64 above it is whole.
# An id is ten digits or more; or eight or more within a narrow band, where amounts would spread.
_LEAST_LONG_ID = 1e9
_LEAST_BANDED_ID = 1e7
_WIDEST_ID_BAND = 1.1


@dataclass(frozen=True)
class CellSummary:
    """The cells that one column has."""

    count: int
    low: float
    high: float
    distinct_whole: bool  # whether they are whole numbers, no two alike within a block
    total: float  # their sum, if they are
    is_flag: bool  # whether each is 0 or 1


class CellStatistics:
    """What makes a `CellSummary` of each column, gathered block by block."""

    def __init__(self, width: int) -> None:
        self.count = np.zeros(width, np.int64)
        self._low = np.full(width, np.inf)
        self._high = np.full(width, -np.inf)
        self._distinct_whole = np.ones(width, bool)
        self._total = np.zeros(width)
        self._is_flag = np.ones(width, bool)

    def add(self, block: np.ndarray) -> None:
        self.count += block.shape[1] - np.isnan(block).sum(1)
        self._low = np.fmin(self._low, np.fmin.reduce(block, 1))
        self._high = np.fmax(self._high, np.fmax.reduce(block, 1))
        flags = block[self._is_flag]
        self._is_flag[self._is_flag] = ((flags == 0) | (flags == 1) | np.isnan(flags)).all(1)
        for index in np.flatnonzero(self._distinct_whole):
            values = np.sort(block[index][~np.isnan(block[index])])
            whole = (values == np.floor(values)).all() and (np.abs(values) < _LARGEST_SUMMED).all()
            self._distinct_whole[index] = whole and (values[1:] != values[:-1]).all()
            if whole:
                self._total[index] += values.sum()

    def summary(self, index: int) -> CellSummary:
        return CellSummary(
            count=int(self.count[index]),
            low=float(self._low[index]),
            high=float(self._high[index]),
            distinct_whole=bool(self._distinct_whole[index]),
            total=float(self._total[index]),
            is_flag=bool(self._is_flag[index]),
        )


def reason_to_drop(column: Column, cells: CellSummary, sample: np.ndarray, table: Table, n_rows: int) -> str | None:
    """Why a column should be left out, or None if it should be used. `sample` has some of its cells, and no NaN."""
    if not cells.count:
        if column.requested:
            raise ValueError(f"Column {column.name!r} is empty.")
        return "empty"
    if column.requested:
        return None
    if cells.low == cells.high:
        return _about_constant(column, cells, n_rows)
    if column.name_rule and cells.high >= column.name_rule.threshold:
        return column.name_rule.reason
    if column.kind == "category":
        all_different = len(column.levels) == cells.count >= _LEAST_ID_ROWS
        return "an id or name: all different" if all_different else None
    if table.plain_matrix:
        return None
    if cells.distinct_whole and _is_named_as_index(column, table):
        return "a saved index"
    if cells.distinct_whole and _counts_rows(cells):
        return "an id: it counts the rows"
    if cells.distinct_whole and _are_long_ids(cells, sample):
        return "an id: long whole numbers, all different"
    are_whole = cells.high < _LARGEST_WHOLE and (sample == np.floor(sample)).all()
    return why_an_id(column.name, sample) if are_whole else None


def _about_constant(column: Column, cells: CellSummary, n_rows: int) -> str:
    if cells.count == n_rows:
        return "constant"
    if not column.levels:
        return f"only '{cells.low:g}' and missing cells"
    level = next(iter(column.levels.values()))
    return f"only {level!r} and missing cells; name it as categorical to use it"


def _is_named_as_index(column: Column, table: Table) -> bool:
    is_unnamed_first = column.position == 0 and table.header is not None and not table.header[0].strip()
    return is_unnamed_first or bool(_PANDAS_INDEX.fullmatch(column.name))


def _counts_rows(cells: CellSummary) -> bool:
    """Whether distinct whole numbers are consecutive. Their sum shows a repeat that lay in two blocks."""
    if cells.count < _LEAST_ID_ROWS or cells.high - cells.low + 1 != cells.count:
        return False
    if not np.isclose(cells.total, (cells.low + cells.high) / 2 * cells.count, rtol=1e-12):
        return False
    return cells.low in (0, 1) or cells.count >= _LEAST_ROWS_BEYOND_CHANCE


def _are_long_ids(cells: CellSummary, sample: np.ndarray) -> bool:
    """Whether distinct whole numbers are long, and all of one length."""
    if cells.count < _LEAST_ROWS_BEYOND_CHANCE or len(f"{cells.low:.0f}") != len(f"{cells.high:.0f}"):
        return False
    is_banded = cells.low >= _LEAST_BANDED_ID and cells.high < _WIDEST_ID_BAND * cells.low
    return is_banded or (cells.low >= _LEAST_LONG_ID and not (len(sample) and is_bell_shaped(sample)))
