"""The columns that a user named, for one purpose or another."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from xkmeans._tables.read.column import Column
from xkmeans._tables.read.names import locate
from xkmeans._tables.read.table import Table

# Reasons for leaving out a column that is still worth describing.
NOT_ASKED_FOR, EXCLUDED, MOSTLY_EMPTY = "not among the columns asked for", "excluded", "mostly empty"

_LABEL_COLUMN = re.compile(r"cluster(_\d+)?", re.IGNORECASE)  # as a labelled file names it


@dataclass(frozen=True)
class Selection:
    """What `cluster_table` was told of the columns."""

    columns: Any = None
    exclude: Any = ()
    categorical: Any = ()
    as_is: Any = ()
    earlier_categories: Any = ()  # of a result that this fit starts from
    weight: str | None = None
    name: str | None = None
    drops_sparse: bool = False  # whether a column that is mostly empty is left out
    to_describe: Collection[str] | None = None  # If given, these alone are read, and none can fail the fit.

    def records(self, table: Table) -> list[Column]:
        """A record for each column of a table, with all that can be said before a cell is read."""
        names = table.names
        columns = [Column(name, position) for position, name in enumerate(names)]
        if self.to_describe is not None:
            for column in columns:
                column.is_optional = True
                column.drop_reason = None if column.name in self.to_describe else NOT_ASKED_FOR
        for position in locate(self.as_is, names):
            columns[position].as_is = True
            columns[position].requested = self.columns is None and self.to_describe is None
        if self.columns is not None:
            for position in locate(self.columns, names):
                columns[position].requested = True
            for column in columns:
                if not column.requested:
                    column.drop_reason = NOT_ASKED_FOR
        for position in locate(self.earlier_categories, names):
            columns[position].kind = "category"
        for position in locate(self.categorical, names):
            columns[position].kind = "category"
            columns[position].requested = True
            columns[position].keeps_na = True
        for column in columns:
            if column.requested:
                continue
            if _LABEL_COLUMN.fullmatch(column.name):
                column.drop_reason = column.drop_reason or "labels from an earlier clustering"
            elif column.name in table.index_names:
                column.drop_reason = "the index"
        for position in locate(() if self.name is None else self.name, names):
            if not columns[position].requested:
                columns[position].drop_reason = "the names"
        for position in locate(self.exclude, names):
            columns[position].drop_reason = EXCLUDED
        return columns
