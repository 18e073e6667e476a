"""Finding the header among the first rows of a sheet or text file: under a title, over a row of units, or absent."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high

from xkmeans._tables.notation import MISSING_WORDS

Row = Sequence[str]
LAYOUT_ROWS = 200  # among which the header is sought

_NUMBER = re.compile(r"[-+(\u2212$€£¥₹₩\s]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[-)%$€£¥₹₩\s]*")
_DECORATION = re.compile(r"\[.*\]|\(\D*\)|[-=:_]*")


@dataclass(frozen=True)
class Layout:
    header: list[str] | None  # as wide as the data
    width: int
    first_data: int  # index of a row
    notes: list[str]


def find_layout(rows: Sequence[Row], header_row: int | None) -> Layout:
    """`header_row` counts from 1; 0 says that there is no header, and None to look for it."""
    filled = [at for at, row in enumerate(rows) if _count(row)]
    if not filled:
        raise ValueError("The file is empty.")
    if header_row is not None and header_row > len(rows):
        raise ValueError(f"The header cannot be row {header_row}: only {len(rows)} rows were searched.")
    at = _find_header(rows) if header_row is None else header_row - 1 if header_row else None
    if at is None:
        first = next((at for at in filled if not _is_title(rows[at], rows)), 0)
        if header_row is None and first and _count(rows[first - 1]):
            raise ValueError(
                f"Row {first} is too short for the header of the {_usual_width(rows[first:])} columns below it. "
                "Name the separator (--delimiter) or the header's row (--header-row), or pass --no-header."
            )
        notes = ["no header row"] + [f"data from row {first + 1}"] * (first > filled[0])
        return Layout(None, _usual_width(rows[first:]), first, notes)
    first, notes = at + 1, [f"header in row {at + 1}"] * (at > 0)
    while first < len(rows) and all(_DECORATION.fullmatch(cell.strip()) for cell in rows[first]):
        notes += [f"row {first + 1} skipped as units or ruling"] * bool(_count(rows[first]))
        first += 1
    if first == len(rows):
        raise ValueError("The file has a header but no rows.")
    header, width = list(rows[at]), _usual_width(rows[first:])
    if len(header) == width - 1 > 1 and all(row[-1].strip() for row in rows[first:] if len(row) == width):
        header.insert(0, "")  # R writes no name over its row names.
    if _count(header[width:]) or any(_count(row[len(header) :]) for row in rows[first:] if len(row) == width):
        raise ValueError(
            f"The header has {len(header)} cells, but most rows have {width}. "
            "Check the separator (--delimiter) and the header's row (--header-row)."
        )
    return Layout(header[:width] + [""] * (width - len(header)), width, first, notes)


def _count(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _usual_width(rows: Sequence[Row]) -> int:
    return Counter(len(row) for row in rows if _count(row)).most_common(1)[0][0]


def _is_title(row: Row, rows: Sequence[Row]) -> bool:
    """Over data without a header: words alone, in less than half of the row. A sparse row of numbers is data."""
    return 2 * _count(row) <= _usual_width(rows) and not _has_number(row)


def _wide_rows(rows: Sequence[Row]) -> list[int]:
    """The rows that are full enough to be a header or data, and so are no title."""
    counts = list(map(_count, rows))
    usual = median_high(filter(None, counts))
    return [at for at, count in enumerate(counts) if 2 * count > usual]


def _find_header(rows: Sequence[Row]) -> int | None:
    """The fullest row above the first that has numbers where the body has them."""
    wide = _wide_rows(rows)
    body = [rows[at] for at in wide[len(wide) // 2 :]]
    width = _usual_width(body)
    numeric = [
        column
        for column in range(width)
        if 2 * sum(column < len(row) and bool(_NUMBER.fullmatch(row[column])) for row in body) > len(body)
    ]
    if not numeric:
        return max(wide, key=lambda at: _count(rows[at]))
    first = next((at for at in wide if len(rows[at]) >= width - 1 and _is_data(rows[at], numeric)), wide[-1])
    above = [at for at in wide if at < first]
    if (not above or _count(rows[first]) > max(_count(rows[at]) for at in above)) and _names_periods(rows[first], body):
        return first
    # A sparse header, as pandas writes over an index, differs from a title by reaching the last column.
    above = above or [
        at for at in range(first) if _count(rows[at][max(1, numeric[-1]) :]) and not _has_number(rows[at])
    ]

    def likeness(at: int) -> tuple[int, ...]:
        opens_block = at == 0 or not _count(rows[at - 1])
        return _count(rows[at]), len(rows[at]) >= width, not _has_number(rows[at]), at if opens_block else -at

    return max(above, key=likeness, default=None)


def _has_number(row: Row) -> bool:
    return any(_NUMBER.fullmatch(cell) for cell in row)


def _is_data(row: Row, numeric: list[int]) -> bool:
    cells = [row[at] for at in numeric if at < len(row) and row[at].strip().lower() not in MISSING_WORDS]
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)


def _names_periods(row: Row, body: Sequence[Row]) -> bool:
    """Whether a row's numbers are names: a run of years, or the 0, 1, 2 that pandas writes over unnamed columns."""
    cells = [cell.strip() for cell in row if _NUMBER.fullmatch(cell)]
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 5 for cell in cells):
        return False
    run = [int(cell) for cell in cells]
    if run == list(range(len(run))) or (len(row) > len(run) > 2 and run == list(range(1, len(run) + 1))):
        return len(run) > 3 or not all(cell.strip().lstrip("-").isdecimal() for each in body for cell in each)
    return 1900 <= run[0] < run[-1] <= 2100 and run == list(range(run[0], run[-1] + 1, run[1] - run[0] or 1))
