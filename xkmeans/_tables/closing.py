"""The rows that close a text file or sheet and are not data: a row of sums, and footnotes."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from xkmeans._tables.notation import Evidence, Notation, decimal_mark

FOOTNOTE = re.compile(r"[*†©].+|[^\W\d][^:,;\t|]{0,30}:\s.+", re.DOTALL)
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_COLUMNS, _ROWS = 50, 200  # that are looked at before a pass is spent on sums


def cells_of(piece: list[pa.Array], row: int) -> list[str]:
    """The filled cells of a row."""
    return [cell for column in piece if (cell := (column[row].as_py() or "").strip())]


def is_footnote(piece: list[pa.Array], row: int) -> bool:
    first = (piece[0][row].as_py() or "").strip()
    return len(piece) > 1 and bool(FOOTNOTE.fullmatch(first)) and len(cells_of(piece, row)) == 1


def is_called_total(piece: list[pa.Array]) -> bool:
    return any(map(_TOTAL.fullmatch, cells_of(piece[:_COLUMNS], -1)))


def ends_in_sums(tail: list[pa.Array], pieces: Iterable[list[pa.Array]], footnotes: int) -> bool:
    """Whether the last row of `tail` holds the sums of the rows above it. `pieces` is read only if that is likely."""
    called, notations, totals, outsized = is_called_total(tail), {}, [], 0
    for at, column in enumerate(tail[:_COLUMNS]):
        found = Evidence.of(cells := column[-_ROWS:])
        notation = Notation(decimal_mark([found]) or ".", found.unit)
        values = notation.read(cells)[0]
        if np.isfinite(values[-1]):
            notations[at] = notation
            totals.append(values[-1])
            outsized += not (np.abs(values[:-1]) >= abs(values[-1])).any()
    if called and len(cells_of(tail, -1)) == 1 < len(tail):  # Formulas that were never calculated are blank.
        return True
    if not totals or not (called or 2 * outsized > len(totals)):
        return False
    sums, above = -np.array(totals), -1 - footnotes
    with np.errstate(over="ignore", invalid="ignore"):
        for piece in pieces:
            sums += [np.nansum(notation.read(piece[at])[0]) for at, notation in notations.items()]
            above += len(piece[0])
    if called:  # Its cells may be rounded, and some may be averages.
        return above > 1 and 2 * np.isclose(sums, totals, 1e-3, 0).sum() >= len(totals) and any(totals)
    # A few small numbers can add up by chance.
    return above >= (3 if len(totals) > 1 else 10) and bool(np.isclose(sums, totals, 1e-6, 0).all())
