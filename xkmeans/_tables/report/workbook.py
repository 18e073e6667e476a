"""A labelled table as an Excel workbook, in which no cell changes its meaning."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import IO, Any

from xkmeans._tables.read.sheets import SheetTable
from xkmeans._tables.read.table import Batch, Table

# Excel's limits.
_MOST_ROWS = 1_048_576
_MOST_COLUMNS = 16_384
_MOST_CELL_CHARACTERS = 32_767
_MOST_DIGITS = 15

_PROFILE_WIDTH = 30  # characters, which hold most names
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?", re.ASCII)


def write_workbook(
    table: Table,
    header: list[str],
    batches: Iterable[tuple[Batch, Batch]],
    file: IO[bytes],
    profile: Sequence[list[Any]],
) -> None:
    """Write a sheet of the header and each row of the table with its added cells; and one of any `profile`."""
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("clusters")
    try:
        sheet.append([_cell(sheet, name) for name in header])
        n_rows = 1
        for batch, added in batches:
            n_rows += len(added[0])
            if n_rows > _MOST_ROWS or len(header) > _MOST_COLUMNS:
                raise ValueError("The table is too large for an Excel sheet. Write CSV or Parquet.")
            for row, *cells in zip(_rows(sheet, table, batch), *(each.to_pylist() for each in added), strict=True):
                sheet.append([*row, *cells])
        if profile and len(profile[0]) <= _MOST_COLUMNS:
            _write_profile(book.create_sheet("profile"), profile)
    except BaseException:
        sheet.close()  # It has a temporary file open.
        raise
    book.save(file)


def _write_profile(sheet: Any, rows: Sequence[list[Any]]) -> None:
    """A cell is a value, or a value and its number format."""
    from openpyxl.utils import get_column_letter

    sheet.freeze_panes = "B2"
    for column in range(len(rows[0])):
        sheet.column_dimensions[get_column_letter(column + 1)].width = _PROFILE_WIDTH
    for row in rows:
        sheet.append([_formatted_cell(sheet, *(cell if isinstance(cell, tuple) else (cell, None))) for cell in row])


def _rows(sheet: Any, table: Table, batch: Batch) -> Iterable[list[Any]]:
    """The cells of each row of a batch. Those that came from a sheet are taken as that had them."""
    if isinstance(table, SheetTable):
        rows = (zip_longest(table.rows[index], table.formats[index]) for index in batch[-1].to_pylist())
        return ([_formatted_cell(sheet, value, pattern) for value, pattern in row] for row in rows)
    columns = [column.to_pylist() for column in batch]
    if table.delimiter is not None:
        columns = [[_number_if_plain(text, table.decimal_commas) for text in column] for column in columns]
    return ([_cell(sheet, value) for value in row] for row in zip(*columns, strict=True))


def _number_if_plain(text: str | None, decimal_commas: bool) -> Any:
    """A CSV cell as a number, where a sheet can hold that without changing it: not 007, nor 16 digits."""
    number = (text or "").strip()
    if len(number) > _MOST_DIGITS or not _PLAIN_NUMBER.fullmatch(number):
        return text
    if "." not in number:
        return int(number)
    return text if decimal_commas else float(number)  # Beside decimal commas, the point of 1.234 marks thousands.


def _formatted_cell(sheet: Any, value: Any, number_format: str | None) -> Any:
    from openpyxl.cell import Cell, WriteOnlyCell

    cell = _cell(sheet, value)
    if number_format in (None, "General"):
        return cell
    if not isinstance(cell, Cell):
        cell = WriteOnlyCell(sheet, cell)
    cell.number_format = number_format
    return cell


def _cell(sheet: Any, value: Any) -> Any:
    """A value as openpyxl takes it. Text stays text, though it begins with "="; so does what a sheet cannot hold."""
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, KNOWN_TYPES

    if isinstance(value, KNOWN_TYPES) and not _needs_text(value):
        is_nan = value != value
        return None if is_nan else value
    text = str(value)
    if len(text) > _MOST_CELL_CHARACTERS:
        raise ValueError(f"A cell of {len(text):,} characters is too long for an Excel sheet. Write CSV or Parquet.")
    cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(lambda found: f"_x{ord(found[0]):04X}_", text))
    cell.data_type = "s"
    return cell


def _needs_text(value: Any) -> bool:
    """Whether a value is text already, or a sheet would lose its digits, its infinity or its time zone."""
    if isinstance(value, int):
        return abs(value) >= 10**_MOST_DIGITS
    if isinstance(value, float):
        return math.isinf(value)
    return isinstance(value, str | bytes) or getattr(value, "tzinfo", None) is not None
