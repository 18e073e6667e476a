"""Fetching rows into the cache before they are read, where the processor would not do so by itself."""

from typing import Any

from numba import types

from xkmeans._core.device import CACHE_LINE
from xkmeans._kernels.numba.simd import (
    Memory,
    Value,
    Variable,
    constant,
    emitted,
    least,
    most,
    prefetch,
    steps,
    when,
    where,
)
from xkmeans._kernels.numba.target import LANES

_LINE_BITS = CACHE_LINE.bit_length() - 1
_AT_ONCE = 8  # addresses that are noted in one vector
_SPARE = 2 * _AT_ONCE  # places that stay free at the end of the list, for vectors that run past the count

# In bytes.
_SHORT_ROW = 24  # Rows up to here share their lines with so many others that all are prefetched, needed or not.
_LONG_ROW = 256  # Beyond it, a vector of addresses is better spent on one row's lines than on a line of many rows.
_ROWS_AHEAD = 4096  # how far a pass in row order fetches ahead: a page, which the processor's prefetcher does not cross
_COLUMN_AHEAD = 2 * CACHE_LINE  # and how far in each column of a column-major table
_BOUNDS_AHEAD = 2048  # and in the labels and the gaps: a quarter of a chunk

_FEW_COLUMNS = 4  # The processor's prefetcher follows this many columns of a column-major table at once.


def fetch_ahead(X: Memory, row: Value, column: Value, columns: int, rows: int) -> None:
    """Prefetch for a pass in row order that is now reading a piece of `rows` by `columns`.

    The processor's own prefetcher does not follow masked or interleaved loads well.
    """
    if X.layout == "C":
        pitch = X.strides[0]
        first = X + (row * pitch + most(pitch * rows, _ROWS_AHEAD // X.itemsize) + column * rows)
        for line in range(0, rows * columns * X.itemsize, CACHE_LINE):
            prefetch(first.address + line)
    else:
        for offset in range(columns):
            prefetch((X.row_start(row) + (column + offset) * X.strides[1]).address + _COLUMN_AHEAD)


def fetch_beside_bounds(table: Any, bounds: Any, first: Value) -> None:
    """While the gaps of LANES rows are tested, prefetch later gaps, and what is cheap to fetch for all these rows."""
    for by_row in (bounds.labels, bounds.gaps):
        prefetch((by_row + first).address + _BOUNDS_AHEAD)
    with when(table.factors.size > 0):
        for line in range(0, LANES * table.factors.itemsize, CACHE_LINE):
            prefetch((table.factors + first).address + line)
    if table.X.layout == "C":
        pitch_bytes = table.X.strides[0] * table.X.itemsize
        with when(pitch_bytes < _SHORT_ROW + 1):
            for offset in steps(0, pitch_bytes * LANES, CACHE_LINE):
                prefetch(table.X.row_start(first).address + offset)


@emitted(types.int64)
def list_lines(table: Any, rows: Memory, start: Value, stop: Value, lines: Memory) -> Value:
    """Note the addresses of the cache lines that hold `rows[start:stop]`, for prefetching. Returns how many."""
    X = table.X
    count = Variable(constant(0))
    if X.layout == "C":
        row_bytes = X.shape[1] * X.itemsize
        with when(row_bytes > _LONG_ROW):
            for place in steps(start, stop):
                _note_run(X.row_start(rows[place]), X.shape[1], lines, count)
        with when((X.strides[0] * X.itemsize > _SHORT_ROW) & (row_bytes < _LONG_ROW + 1)):
            _note_across_rows(X, row_bytes, rows, start, stop, lines, count)
    else:
        with when((stop > start) & (X.shape[1] > _FEW_COLUMNS) & X.strides[0].equals(1)):
            cells_per_line = CACHE_LINE // X.itemsize
            length = least(rows[stop - 1] - rows[start] + 1, (stop - start) * cells_per_line)
            for column in steps(0, X.shape[1]):
                _note_run(X + (column * X.strides[1] + rows[start]), length, lines, count)
    return count.value


def _note_run(first: Memory, length: Value, lines: Memory, count: Variable) -> None:
    """Note the lines of `length` consecutive cells, as far as there is room."""
    address = first.address & -CACHE_LINE
    wanted = ((first + length).address - address + (CACHE_LINE - 1)) >> _LINE_BITS
    wanted = most(least(wanted, lines.size - _SPARE - count.value), 0)
    offsets = constant([line * CACHE_LINE for line in range(_AT_ONCE)])
    for line in steps(0, wanted, _AT_ONCE):
        lines[count.value + line] = offsets + (address + line * CACHE_LINE)
    count.value += wanted


def _note_across_rows(
    X: Memory, row_bytes: Value, rows: Memory, start: Value, stop: Value, lines: Memory, count: Variable
) -> None:
    """Note the first line of every row, then the second, and so on. A row that is not aligned may touch one more."""
    pitch_bytes = X.strides[0] * X.itemsize
    is_aligned = ((row_bytes | pitch_bytes | X.address) & (CACHE_LINE - 1)).equals(0)
    end = where(is_aligned, row_bytes, row_bytes + (CACHE_LINE - 1))
    for offset in steps(0, end, CACHE_LINE):
        for place in steps(start, stop, _AT_ONCE):
            addresses = rows.load(place, _AT_ONCE) * pitch_bytes + (X.address + least(offset, row_bytes - 1))
            lines[count.value + place - start] = addresses
        count.value += most(stop - start, 0)
