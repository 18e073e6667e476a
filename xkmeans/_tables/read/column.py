"""What is known about one column of a table."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from xkmeans._core.vector_columns import coordinate_names
from xkmeans._tables.read.notation import Notation


class NameRule(NamedTuple):
    """A name's hint that whole numbers are no measure. It holds if one of them is as large as `threshold`."""

    reason: str
    threshold: int


class Coordinate(NamedTuple):
    """One place in the vectors of a column."""

    vector: str  # the column's name
    place: int
    width: int


@dataclass
class Column:
    """A column's record, which the user's choices begin and the first pass completes."""

    name: str
    position: int
    kind: Literal["number", "category"] | None = None  # None until a cell shows which
    drop_reason: str | None = None  # why it is left out
    requested: bool = False  # by name, so it is used or else refused
    role: str | None = None  # if it is read for another purpose than to be clustered
    is_optional: bool = False  # if it is only described, and so must not fail the fit
    as_is: bool = False  # if the user wants no guess made about it
    from_model: bool = False  # whether a fitted model says what it is

    # Of a number:
    notation: Notation | None = None
    decimal_settled: bool = False  # whether a cell with a point or comma has been seen
    single_precision: bool = False  # whether its type is float32 or a shorter float
    name_rule: NameRule | None = None
    missing_codes: tuple[float, ...] = ()  # that its own values showed, beside those that the user named
    percent_cell: str | None = None  # the first that had a per cent sign
    coordinate: Coordinate | None = None

    # Of a category:
    levels: dict[str, str] = field(default_factory=dict)  # key: spelling, in the order of their codes
    levels_fixed: bool = False  # whether any further value counts as unseen
    keeps_na: bool = False  # whether NA is one of its levels

    def leave_out(self, reason: str) -> None:
        """Drop the column, or refuse it if the user asked for it."""
        if self.requested:
            raise ValueError(f"Column {self.name!r} cannot be used ({reason}).")
        self.kind = None
        self.drop_reason = reason

    @contextmanager
    def left_out_on_error(self) -> Iterator[None]:
        try:
            yield
        except ValueError:
            if not self.is_optional:
                raise
            self.leave_out("unreadable")


def coordinates_of(column: Column, width: int, single_precision: bool, present: list[str]) -> list[Column]:
    """A record for each place in a column of vectors. No guess is made about any."""
    common = replace(column, kind="number", requested=True, as_is=True, single_precision=single_precision)
    names = enumerate(coordinate_names(column.name, width, present))
    return [replace(common, name=name, coordinate=Coordinate(column.name, place, width)) for place, name in names]
