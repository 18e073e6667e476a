"""The columns that a user named, for one purpose or another."""

import re
from dataclasses import dataclass
from typing import Any

from xkmeans._tables.read.column import Column
from xkmeans._tables.read.names import locate
from xkmeans._tables.read.table import Table

_LABEL_COLUMN = re.compile(r"cluster(_\d+)?", re.IGNORECASE)  # as a labelled file names it


@dataclass(frozen=True)
class Selection:
    """The `columns`, `exclude` and `categorical` of `cluster_table`, and the name of its column of weights."""

    columns: Any = None
    exclude: Any = ()
    categorical: Any = ()
    weight: str | None = None

    def records(self, table: Table) -> list[Column]:
        """A record for each column of a table, with all that can be said before a cell is read."""
        names = table.names
        columns = [Column(name, position) for position, name in enumerate(names)]
        if self.columns is not None:
            for position in locate(self.columns, names):
                columns[position].requested = True
            for column in columns:
                if not column.requested:
                    column.drop_reason = "not among the columns asked for"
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
        for position in locate(self.exclude, names):
            columns[position].drop_reason = "excluded"
        return columns
