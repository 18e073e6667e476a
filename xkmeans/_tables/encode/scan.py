"""The first pass over a table, which settles the columns to use. Later passes take their blocks from here."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xkmeans._core.device import HOST
from xkmeans._core.inputs import as_weights
from xkmeans._core.option_names import option
from xkmeans._data.budget import Store
from xkmeans._tables.encode.missing_codes import hints_at, likely_missing_code
from xkmeans._tables.encode.selection import Selection
from xkmeans._tables.encode.usefulness import CellStatistics, reason_to_drop
from xkmeans._tables.progress import with_progress
from xkmeans._tables.read.column import Column
from xkmeans._tables.read.levels import fix_levels, recoded
from xkmeans._tables.read.names import locate
from xkmeans._tables.read.options import ReadOptions
from xkmeans._tables.read.reader import BlockReader
from xkmeans._tables.read.table import Table

_MOST_LISTED = 8  # columns, with their reasons, in the message that none is left


class ScannedTable:
    """A table that has been read once. Its blocks are kept while they fit the budget, and otherwise read again.

    Attributes:
        n: The number of rows.
        columns: The columns that are clustered.
        gaps: The number of missing cells in each of those.
        dropped: For each other column, why it is left out.
        hints: Sentences on what the user may want to change.
        reader: Reads `columns`, and after them the column of weights if there is one.
    """

    def __init__(self, table: Table, selection: Selection, options: ReadOptions, store: Store, progress: bool) -> None:
        self.table = table
        self.store = store
        self.n = 0
        self._progress = progress
        self._cached_blocks: list[np.ndarray] | None = []
        self._given_weights: np.ndarray | None = None
        self._missing_codes: dict[str, float | None] = {}  # by column, as the first batch suggests

        records = selection.records(table)
        candidates = list(records)
        if selection.columns is not None:  # in the order that they were asked for
            candidates = [records[position] for position in locate(selection.columns, table.names)]
        self._weight_column = None
        if selection.weight is not None:
            self._weight_column = _weight_column(selection.weight, records)
            candidates.append(self._weight_column)
        self.reader = BlockReader(table, candidates, options)

        statistics = self._first_pass()
        self._judge_columns(statistics)
        self.dropped = {column.name: column.drop_reason for column in records if column.drop_reason}
        remaining = self._stop_reading_dropped()
        self.columns = [column for column in self.reader.columns if column is not self._weight_column]
        if not self.columns:
            raise ValueError(_about_no_columns(self.dropped))
        self.gaps = self.n - statistics.count[remaining][: len(self.columns)]
        self._trim_cached_blocks(remaining)
        self._fix_levels()
        self.hints = hints_at({column.name: self._missing_codes.get(column.name) for column in self.columns})

    def _first_pass(self) -> CellStatistics:
        statistics = None
        for block in self._read_blocks("reading"):
            if statistics is None:  # Most columns of no use show it at once, and need not be read further.
                block = block[self._stop_reading_dropped()]
                statistics = CellStatistics(len(block))
                self._look_for_missing_codes(block)
            statistics.add(block)
            self.n += block.shape[1]
            if self._cached_blocks is not None and block.nbytes <= self.store.left:
                self._cached_blocks.append(self._stored(block))
            else:
                self._cached_blocks = None
        if statistics is None:
            raise ValueError("The table has no rows.")
        return statistics

    def _read_blocks(self, task: str) -> Iterator[np.ndarray]:
        start = 0
        for batch in with_progress(self.table.batches(), task, self._progress):
            block = self.reader.read(batch, start)
            start += block.shape[1]
            yield block

    def _stop_reading_dropped(self) -> list[int]:
        """Take the dropped columns from the reader. Returns where the others stood."""
        columns = self.reader.columns
        remaining = [index for index, column in enumerate(columns) if not column.drop_reason]
        self.reader.columns = [columns[index] for index in remaining]
        return remaining

    def _look_for_missing_codes(self, block: np.ndarray) -> None:
        for column, values in zip(self.reader.columns, block, strict=True):
            if column.kind == "number":
                self._missing_codes[column.name] = likely_missing_code(values)

    def _stored(self, block: np.ndarray) -> np.ndarray:
        """A copy that counts against the budget."""
        copy = self.store.empty(block.shape, block.dtype)
        copy[...] = block
        return copy

    def _judge_columns(self, statistics: CellStatistics) -> None:
        for index, column in enumerate(self.reader.columns):
            if column is not self._weight_column and not column.drop_reason:
                column.drop_reason = reason_to_drop(column, statistics.summary(index), self.table, self.n)

    def _trim_cached_blocks(self, remaining: list[int]) -> None:
        blocks = self._cached_blocks or []
        for index, block in enumerate(blocks):
            if len(remaining) < len(block):
                blocks[index] = self._stored(block[remaining])

    def _fix_levels(self) -> None:
        for index, column in enumerate(self.columns):
            if column.kind == "category":
                new_codes = fix_levels(column)
                for block in self._cached_blocks or []:
                    block[index] = recoded(block[index], new_codes)

    def set_weights(self, weights: Any) -> None:
        """Give the rows weights from outside the table."""
        self._given_weights = as_weights(weights, self.table.frame, self.n, HOST)

    @property
    def is_weighted(self) -> bool:
        return self._weight_column is not None or self._given_weights is not None

    def blocks(self, task: str) -> Iterator[tuple[int, np.ndarray, np.ndarray | None]]:
        """One more pass. For each batch: its first row's index, its block of `columns`, and any weights."""
        start = 0
        for block in self._read_blocks(task) if self._cached_blocks is None else self._cached_blocks:
            stop = start + block.shape[1]
            if stop > self.n:
                raise ValueError("The table changed while it was being read.")
            weights = None if self._given_weights is None else self._given_weights[start:stop]
            if self._weight_column is not None:
                weights = block[-1]
                block = block[:-1]
            if weights is not None:
                self._check_weights(weights, start)
            yield start, block, weights
            start = stop
        if start != self.n:
            raise ValueError("The table changed while it was being read.")

    def _check_weights(self, weights: np.ndarray, start: int) -> None:
        valid = (weights >= 0) & (weights < np.inf)
        if not valid.all():
            row = int(valid.argmin())
            raise ValueError(
                f"The weight of {self.table.row_name(start + row)} is {weights[row]:g}; "
                "it cannot be negative or missing."
            )


def _weight_column(name: str, records: list[Column]) -> Column:
    """A record of its own for the column of weights, which is not clustered unless it was also asked for."""
    [position] = locate(name, [record.name for record in records])
    if not records[position].requested:
        records[position].drop_reason = "the weights"
    return Column(records[position].name, position, kind="number", requested=True, role="the weights")


def _about_no_columns(dropped: dict[str, str]) -> str:
    reasons = [f"{name!r} ({reason})" for name, reason in dropped.items()]
    listed = ", ".join(reasons[:_MOST_LISTED])
    return f"No column can be clustered: {listed}. Name the columns to use ({option('columns')})."
