"""Finding the header among the first rows of a sheet or text file: under a title, over a row of units, or absent."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high

from xkmeans._core.option_names import for_caller, option
from xkmeans._tables.read.notation import MISSING_WORDS

Row = Sequence[str]
LAYOUT_ROWS = 200  # among which the header is sought: more than any title, and enough data to show its shape

# A loose test for a number in any notation. It only has to tell data from names.
_NUMBER = re.compile(r"[-+(\u2212$€£¥₹₩\s]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[-)%$€£¥₹₩\s]*")
_UNIT_OR_RULING = re.compile(r"\[.*\]|\(\D*\)|[-=:_]*")
_FIRST_YEAR = 1900
_LAST_YEAR = 2100
_YEAR_DIGITS = 4
_LONGEST_CHANCE_RUN = 3  # A row of whole-number data may well be 0, 1, 2.


@dataclass(frozen=True)
class Layout:
    """Where a table lies in its file."""

    header: list[str] | None  # as wide as the data
    width: int
    first_data: int  # the index of the first row of data
    notes: list[str]


def find_layout(rows: Sequence[Row], header_row: int | None) -> Layout:
    """The layout of a file that begins with `rows`.

    `header_row` counts from 1; 0 says that there is no header, and None to look for it.
    """
    if not any(map(_count_filled, rows)):
        raise ValueError("The file is empty.")
    if header_row == 0:
        return _layout_without_header(rows)
    if header_row is not None:
        if header_row > len(rows):
            raise ValueError(f"The header cannot be row {header_row}: only {len(rows)} rows were searched.")
        return _layout_under_header(rows, header_row - 1)
    header_index = _find_header(rows)
    if header_index is not None:
        return _layout_under_header(rows, header_index)
    layout = _layout_without_header(rows)
    if layout.first_data and _count_filled(rows[layout.first_data - 1]):  # A title would be set off by a blank row.
        no_header = for_caller(python="header_row=0", command_line="--no-header")
        raise ValueError(
            f"Row {layout.first_data} is too short for the header of the {layout.width} columns below it. "
            f"Name the separator ({option('delimiter')}) or the header's row ({option('header_row')}), "
            f"or pass {no_header}."
        )
    return layout


def _layout_without_header(rows: Sequence[Row]) -> Layout:
    filled = [index for index, row in enumerate(rows) if _count_filled(row)]
    first_data = next((index for index in filled if not _is_title(rows[index], rows)), 0)
    notes = ["no header row"]
    if first_data > filled[0]:
        notes.append(f"data from row {first_data + 1}")
    return Layout(None, _usual_width(rows[first_data:]), first_data, notes)


def _layout_under_header(rows: Sequence[Row], header_index: int) -> Layout:
    notes = [f"header in row {header_index + 1}"] if header_index else []
    first_data = header_index + 1
    while first_data < len(rows) and all(_UNIT_OR_RULING.fullmatch(cell.strip()) for cell in rows[first_data]):
        if _count_filled(rows[first_data]):
            notes.append(f"row {first_data + 1} skipped as units or ruling")
        first_data += 1
    if first_data == len(rows):
        raise ValueError("The file has a header but no rows.")
    header = _fitted_header(rows[header_index], rows[first_data:])
    return Layout(header, len(header), first_data, notes)


def _fitted_header(written: Row, data: Sequence[Row]) -> list[str]:
    """The header, made as wide as the data. Only blank cells may be added to it or cut off."""
    header = list(written)
    width = _usual_width(data)
    usual_rows = [row for row in data if len(row) == width]
    if len(header) == width - 1 > 1 and all(row[-1].strip() for row in usual_rows):
        header.insert(0, "")  # R writes no name over its row names.
    names_without_data = _count_filled(header[width:])
    data_without_names = any(_count_filled(row[len(header) :]) for row in usual_rows)
    if names_without_data or data_without_names:
        raise ValueError(
            f"The header has {len(header)} cells, but most rows have {width}. "
            f"Check the separator ({option('delimiter')}) and the header's row ({option('header_row')})."
        )
    return header[:width] + [""] * (width - len(header))


def _find_header(rows: Sequence[Row]) -> int | None:
    """The index of the fullest row above the data. That starts at the first row with numbers where the rest have."""
    full = _full_rows(rows)
    body = [rows[index] for index in full[len(full) // 2 :]]  # The later half is surely data.
    width = _usual_width(body)
    numeric = [position for position in range(width) if _is_numeric_column(body, position)]
    if not numeric:
        return max(full, key=lambda index: _count_filled(rows[index]))

    data = (index for index in full if len(rows[index]) >= width - 1 and _is_data(rows[index], numeric))
    first_data = next(data, full[-1])
    candidates = [index for index in full if index < first_data]
    is_fullest = all(_count_filled(rows[first_data]) > _count_filled(rows[index]) for index in candidates)
    if is_fullest and _numbers_are_names(rows[first_data], body):
        return first_data
    if not candidates:
        candidates = [index for index in range(first_data) if _is_sparse_header(rows[index], numeric)]
    return max(candidates, key=lambda index: _header_likeness(rows, index, width), default=None)


def _header_likeness(rows: Sequence[Row], index: int, width: int) -> tuple[int, ...]:
    """A sort key. Of rows that are otherwise alike, the header is the one that opens the last paragraph."""
    row = rows[index]
    opens_paragraph = index == 0 or not _count_filled(rows[index - 1])
    return _count_filled(row), len(row) >= width, not _has_number(row), index if opens_paragraph else -index


def _count_filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _usual_width(rows: Sequence[Row]) -> int:
    [(width, _)] = Counter(len(row) for row in rows if _count_filled(row)).most_common(1)
    return width


def _full_rows(rows: Sequence[Row]) -> list[int]:
    """The indices of the rows that are full enough to be a header or data, and so are no title."""
    counts = list(map(_count_filled, rows))
    usual = median_high(count for count in counts if count)
    return [index for index, count in enumerate(counts) if 2 * count > usual]


def _has_number(row: Row) -> bool:
    return any(_NUMBER.fullmatch(cell) for cell in row)


def _is_numeric_column(body: Sequence[Row], position: int) -> bool:
    """Whether most rows have a number there."""
    return 2 * sum(_has_number(row[position : position + 1]) for row in body) > len(body)


def _is_title(row: Row, rows: Sequence[Row]) -> bool:
    """Whether a row has words alone, in at most half of its cells. A sparse row of numbers is data."""
    return 2 * _count_filled(row) <= _usual_width(rows) and not _has_number(row)


def _is_sparse_header(row: Row, numeric: list[int]) -> bool:
    """Whether a row has words alone and, unlike a title, reaches the last numbers. pandas writes such over an index."""
    return _count_filled(row[max(1, numeric[-1]) :]) > 0 and not _has_number(row)


def _is_data(row: Row, numeric: list[int]) -> bool:
    """Whether most of the cells that a row has in the `numeric` columns are numbers."""
    cells = [row[position] for position in numeric if position < len(row)]
    present = [cell for cell in cells if cell.strip().lower() not in MISSING_WORDS]
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in present) > len(present)


def _numbers_are_names(row: Row, body: Sequence[Row]) -> bool:
    """Whether a row's numbers are a run of years, or the 0, 1, 2 that pandas writes over unnamed columns."""
    cells = [cell.strip() for cell in row if _NUMBER.fullmatch(cell)]
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) <= _YEAR_DIGITS for cell in cells):
        return False
    run = [int(cell) for cell in cells]
    counts_from_zero = run == list(range(len(run)))
    counts_from_one = len(row) > len(run) > 2 and run == list(range(1, len(run) + 1))  # beside a named column
    if counts_from_zero or counts_from_one:
        body_is_whole = all(cell.strip().lstrip("-").isdecimal() for each in body for cell in each)
        return len(run) > _LONGEST_CHANCE_RUN or not body_is_whole
    step = run[1] - run[0] or 1
    return _FIRST_YEAR <= run[0] < run[-1] <= _LAST_YEAR and run == list(range(run[0], run[-1] + 1, step))
