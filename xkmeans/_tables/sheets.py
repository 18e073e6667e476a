"""Excel workbooks. A sheet has at most about a million rows, so it is held in memory."""

import datetime
import warnings
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from xkmeans._core.device import slices
from xkmeans._tables import arrow
from xkmeans._tables.header import LAYOUT_ROWS, find_layout
from xkmeans._tables.table import Batch, Reading, TypedByHand


class SheetTable(TypedByHand):
    """Its batches hold each cell as text, and then one more column: the row's index in `rows`."""

    def __init__(self, path: Path, reading: Reading) -> None:
        title, rows, formats = _read_sheet(path, reading.sheet)
        left = min(next(at for at, cell in enumerate(row) if cell is not None) for row in rows if row)
        width = max(map(len, rows))
        self.rows = [row[left:] + (None,) * (width - max(len(row), left)) for row in rows]
        self.formats = [row[left:] for row in formats]  # the number format of each cell, up to the last that is filled
        layout = find_layout([list(map(_spelled, row)) for row in self.rows[:LAYOUT_ROWS]], reading.header_row)
        self.header, self.width, self._first = layout.header, layout.width, layout.first_data
        self.notes = [f"sheet {title!r}", *layout.notes]
        self.byte_order_mark = any(isinstance(cell, str) and not cell.isascii() for row in rows for cell in row)
        self.pointed = {at for row in self.rows for at, cell in enumerate(row) if isinstance(cell, float)}
        self._decimal = reading.decimal or "."

    def lines(self) -> Iterator[Batch]:
        for part in slices(len(self.rows) - self._first, 1 << 14):
            start, stop = self._first + part.start, self._first + part.stop
            columns = zip(*map(self._padded, range(start, stop)), strict=True)
            texts = [arrow.from_strings([_spelled(cell, self._decimal) for cell in column]) for column in columns]
            yield [*texts, arrow.from_numpy(np.arange(start, stop))]

    def _padded(self, at: int) -> list[Any]:
        """A row, with the leading zeros that a format such as 00000 shows."""
        return [
            f"{cell:0{len(shown)}}" if type(cell) is int and shown and not shown.strip("0") else cell
            for cell, shown in zip_longest(self.rows[at], self.formats[at])
        ]


def _read_sheet(path: Path, name: str | None) -> tuple[str, list[tuple[Any, ...]], list[tuple[Any, ...]]]:
    """The named sheet, or else the first that holds a table: its title, values and number formats."""
    import openpyxl

    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and features that only matter in saving
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        if name is not None and name not in book.sheetnames:
            raise ValueError(f"{path} has no sheet {name!r}; it has {', '.join(map(repr, book.sheetnames))}.")
        first = None
        for sheet in [book[name]] if name else [each for each in book.worksheets if each.sheet_state == "visible"]:
            sheet.reset_dimensions()
            rows, formats = [], []
            for cells in sheet.iter_rows():
                rows.append(_trimmed(tuple(cell.value for cell in cells)))
                formats.append(tuple(cell.number_format for cell in cells[: len(rows[-1])]))
            if sum(len(row) > 1 for row in rows) > 2:
                return sheet.title, rows, formats
            first = first or ((sheet.title, rows, formats) if any(rows) else None)
    if first is None:
        raise ValueError(f"{path} is empty.")
    return first


def _trimmed(row: tuple[Any, ...]) -> tuple[Any, ...]:
    end = len(row)
    while end and row[end - 1] is None:
        end -= 1
    return tuple(row[:end])


def _spelled(cell: Any, decimal: str = ".") -> str:
    if isinstance(cell, float):
        return repr(cell).replace(".", decimal)
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return cell.date().isoformat()
    return "" if cell is None else str(cell)
