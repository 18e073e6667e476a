"""The rows of a text file or sheet that are not data: a first or last row of sums, and footnotes."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from xkmeans._tables.read.notation import Evidence, Notation, decimal_mark
from xkmeans._tables.read.table import Batch, row_count

# A line that opens with a reference mark, or with a short label and a colon, as "Source: ..." does.
FOOTNOTE = re.compile(r"[*†©].+|[^\W\d][^:,;\t|]{0,30}:\s.+", re.DOTALL)
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)

# How much of the table's end is looked at before a whole pass is spent on sums.
_EXAMINED_COLUMNS = 50
EXAMINED_ROWS = 200
_ROUNDED_TOLERANCE = 1e-3  # for a row that is called a total, whose cells may be rounded
_EXACT_TOLERANCE = 1e-6  # for any other, which has only its sums to show for it
# A few small numbers can add up by chance, so a total without a name needs this many rows above it.
_LEAST_ROWS_FOR_ONE_SUM = 10
_LEAST_ROWS_FOR_SEVERAL_SUMS = 3


class _LastNumber(NamedTuple):
    """A number in the last row, which may be the sum of its column."""

    position: int
    notation: Notation
    value: float
    is_largest: bool  # in magnitude, among the examined rows


def filled_cells(piece: Batch, row: int) -> list[str]:
    """The cells of a row that are not blank."""
    cells = ((column[row].as_py() or "").strip() for column in piece)
    return [cell for cell in cells if cell]


def is_footnote(piece: Batch, row: int) -> bool:
    """Whether a row of several columns has only its first cell, and that reads as a note."""
    first = (piece[0][row].as_py() or "").strip()
    return len(piece) > 1 and bool(FOOTNOTE.fullmatch(first)) and len(filled_cells(piece, row)) == 1


def is_called_total(piece: Batch) -> bool:
    """Whether the last row has a cell such as "Total"."""
    return any(_TOTAL.fullmatch(cell) for cell in filled_cells(piece[:_EXAMINED_COLUMNS], -1))


def ends_in_total(tail: Batch, pieces: Iterable[Batch], n_footnotes: int) -> bool:
    """Whether the last row of `tail` holds the sums of the rows above it.

    `pieces` has the whole table, with that row and the footnotes below it. It is read only if a total is likely.
    For a total that comes first, `tail` is the table's first rows in reverse.
    """
    called_total = is_called_total(tail)
    if called_total and len(tail) > 1 and len(filled_cells(tail, -1)) == 1:
        return True  # Formulas that were never calculated are blank.
    numbers = _last_numbers(tail)
    mostly_largest = 2 * sum(number.is_largest for number in numbers) > len(numbers)
    if not numbers or not (called_total or mostly_largest):
        return False

    claimed = [number.value for number in numbers]
    sums, n_rows = _sums_above(numbers, pieces)
    rows_above = n_rows - n_footnotes - 1
    if called_total:  # Half of its cells will do, for some may be averages.
        matches = np.isclose(sums, claimed, rtol=_ROUNDED_TOLERANCE, atol=0)
        return rows_above > 1 and 2 * matches.sum() >= len(claimed) and any(claimed)
    least_rows = _LEAST_ROWS_FOR_SEVERAL_SUMS if len(claimed) > 1 else _LEAST_ROWS_FOR_ONE_SUM
    return rows_above >= least_rows and np.allclose(sums, claimed, rtol=_EXACT_TOLERANCE, atol=0)


def _last_numbers(tail: Batch) -> list[_LastNumber]:
    numbers = []
    for position, column in enumerate(tail[:_EXAMINED_COLUMNS]):
        cells = column[-EXAMINED_ROWS:]
        evidence = Evidence.of(cells)
        notation = Notation(decimal_mark([evidence]) or ".", evidence.unit)
        values, _ = notation.read(cells)
        if np.isfinite(values[-1]):
            is_largest = not (np.abs(values[:-1]) >= abs(values[-1])).any()
            numbers.append(_LastNumber(position, notation, values[-1], is_largest))
    return numbers


def _sums_above(numbers: list[_LastNumber], pieces: Iterable[Batch]) -> tuple[np.ndarray, int]:
    """The sum of the cells above each number, and the count of all rows."""
    sums = -np.array([number.value for number in numbers])  # The pass adds the last row back.
    n_rows = 0
    with np.errstate(over="ignore", invalid="ignore"):
        for piece in pieces:
            sums += [np.nansum(number.notation.read(piece[number.position])[0]) for number in numbers]
            n_rows += row_count(piece)
    return sums, n_rows
