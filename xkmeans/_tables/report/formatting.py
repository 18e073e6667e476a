"""Numbers, cells and small tables as text."""

import math
from collections.abc import Sequence

from xkmeans._tables.report.profile import Cell, ClusterProfile

_DIGITS = 4  # tell centres apart, and are still read at a glance
# Amounts between these are written out, with no exponent.
_SMALLEST_PLAIN = 1e-3
_LARGEST_PLAIN = 1e15


def printable(text: str) -> str:
    """A user's text without the control characters that a terminal would obey."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def format_number(value: float) -> str:
    """A number to about four digits, with no exponent if it is an everyday amount."""
    if not _SMALLEST_PLAIN <= abs(value) < _LARGEST_PLAIN:
        return f"{value:.{_DIGITS}g}"
    whole_digits = math.floor(math.log10(abs(value))) + 1
    decimals = 0 if value == round(value) else max(0, _DIGITS - whole_digits)
    return f"{value:,.{decimals}f}"


def format_cell(value: Cell) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else format_number(value)


def format_center(cluster: ClusterProfile, column: str) -> str:
    """A cluster's centre in one column. A category's commonest level comes with its share."""
    value = cluster.center[column]
    if isinstance(value, str):
        return f"{value} {cluster.shares[column]:.0%}"
    return format_cell(value)


def aligned(rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """Rows as lines whose cells stand in columns. Only column number `left` is aligned on the left."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [cell.ljust(widths[at]) if at == left else cell.rjust(widths[at]) for at, cell in enumerate(row)]
        lines.append("  ".join(cells).rstrip())
    return lines
