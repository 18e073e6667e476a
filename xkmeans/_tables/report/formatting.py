"""Numbers, cells and small tables as text."""

import math
from collections.abc import Collection, Sequence

from xkmeans._tables.encode.encoder import Feature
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


def format_value(value: Cell, feature: Feature) -> str:
    """A cell of a column, or its mean. That of a yes/no column is the rate of yes."""
    if value is None or isinstance(value, str):
        return value or ""
    if feature.levels:
        return f"{value:.1%} yes"
    return f"{value:.0f}" if feature.is_year else format_number(value)


def format_center(cluster: ClusterProfile, feature: Feature) -> str:
    """A cluster's centre in one column, clustered or not. A category's commonest level comes with its share."""
    name, value = feature.name, cluster.value_of(feature.name)
    return f"{value} {cluster.shares[name]:.0%}" if isinstance(value, str) else format_value(value, feature)


def aligned(rows: Sequence[Sequence[str]], left: Collection[int]) -> list[str]:
    """Rows as lines whose cells stand in columns. Only the columns numbered in `left` are aligned on the left."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [cell.ljust(widths[at]) if at in left else cell.rjust(widths[at]) for at, cell in enumerate(row)]
        lines.append("  ".join(cells).rstrip())
    return lines
