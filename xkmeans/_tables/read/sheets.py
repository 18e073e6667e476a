"""Excel workbooks. A sheet has at most about a million rows, so it is held in memory."""

import datetime
import warnings
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xkmeans._core.device import slices
from xkmeans._tables.read import arrow
from xkmeans._tables.read.header import LAYOUT_ROWS, find_layout
from xkmeans._tables.read.options import ReadOptions
from xkmeans._tables.read.table import Batch
from xkmeans._tables.read.untyped import UntypedTable

_PIECE_ROWS = 1 << 14  # turned into text at a time, so that the sheet is not held twice
_LEAST_TABLE_ROWS = 3  # of several cells each. A sheet with fewer is a cover page, if another has more.


class _Sheet(NamedTuple):
    """A sheet's cells. Each row ends at its last filled one."""

    title: str
    rows: list[tuple[Any, ...]]
    formats: list[tuple[str | None, ...]]


class SheetTable(UntypedTable):
    """One sheet. Its batches hold each cell as text, and then one more column: the row's index in `rows`.

    Attributes:
        rows: The values as the sheet has them, from its first filled column on.
        formats: The number format of each cell, up to the last that is filled.
    """

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.finds_totals = options.totals
        sheet = _choose_sheet(path, options.sheet)
        margin = min(_leading_blanks(row) for row in sheet.rows if row)
        end = max(map(len, sheet.rows))
        self.rows = [(row + (None,) * (end - len(row)))[margin:] for row in sheet.rows]
        self.formats = [row[margin:] for row in sheet.formats]

        layout = find_layout([list(map(_as_text, row)) for row in self.rows[:LAYOUT_ROWS]], options.header_row)
        self.header = layout.header
        self.width = layout.width
        self.notes = [f"sheet {sheet.title!r}", *layout.notes]
        self.byte_order_mark = any(isinstance(cell, str) and not cell.isascii() for row in self.rows for cell in row)
        self.float_columns = {at for row in self.rows for at, cell in enumerate(row) if isinstance(cell, float)}
        self._first_data = layout.first_data
        self._decimal = options.decimal or "."

    def body(self) -> Iterator[Batch]:
        indices = np.arange(self._first_data, len(self.rows))
        for some in slices(len(indices), _PIECE_ROWS):
            rows = [self._with_leading_zeros(index) for index in indices[some].tolist()]
            columns = zip(*rows, strict=True)
            texts = [arrow.from_strings([_as_text(cell, self._decimal) for cell in column]) for column in columns]
            yield [*texts, arrow.from_numpy(indices[some])]

    def _with_leading_zeros(self, index: int) -> list[Any]:
        """A row, in which a whole number has the zeros that a format such as 00000 shows."""
        return [
            f"{cell:0{len(pattern)}}" if type(cell) is int and pattern and not pattern.strip("0") else cell
            for cell, pattern in zip_longest(self.rows[index], self.formats[index])
        ]


def _choose_sheet(path: Path, name: str | None) -> _Sheet:
    """The named sheet; or else the first visible one that holds a table, or failing that anything."""
    import openpyxl

    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and features that only matter in saving
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        if name is not None and name not in book.sheetnames:
            raise ValueError(f"{path} has no sheet {name!r}; it has {', '.join(map(repr, book.sheetnames))}.")
        candidates = [book[name]] if name else [each for each in book.worksheets if each.sheet_state == "visible"]
        first_filled = None
        for sheet in map(_read_sheet, candidates):
            if sum(len(row) > 1 for row in sheet.rows) >= _LEAST_TABLE_ROWS:
                return sheet
            if first_filled is None and any(sheet.rows):
                first_filled = sheet
    if first_filled is None:
        raise ValueError(f"{path} is empty.")
    return first_filled


def _read_sheet(worksheet: Any) -> _Sheet:
    worksheet.reset_dimensions()  # Some programs record them wrongly.
    sheet = _Sheet(worksheet.title, [], [])
    for cells in worksheet.iter_rows():
        end = len(cells)
        while end and cells[end - 1].value is None:
            end -= 1
        sheet.rows.append(tuple(cell.value for cell in cells[:end]))
        sheet.formats.append(tuple(cell.number_format for cell in cells[:end]))
    return sheet


def _leading_blanks(row: tuple[Any, ...]) -> int:
    return next(position for position, cell in enumerate(row) if cell is not None)


def _as_text(cell: Any, decimal: str = ".") -> str:
    if isinstance(cell, float):
        return repr(cell).replace(".", decimal)
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return cell.date().isoformat()
    return "" if cell is None else str(cell)
