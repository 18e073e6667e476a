"""The first pass over a table, which settles the columns to use. Later passes take their blocks from here."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xkmeans._core.device import HOST
from xkmeans._core.inputs import as_weights
from xkmeans._core.option_names import option
from xkmeans._data.budget import Store
from xkmeans._tables.encode.missing_codes import missing_codes
from xkmeans._tables.encode.selection import MOSTLY_EMPTY, Selection
from xkmeans._tables.encode.thinning import Thinner
from xkmeans._tables.encode.usefulness import CellStatistics, reason_to_drop
from xkmeans._tables.progress import with_progress
from xkmeans._tables.read.column import Column, coordinates_of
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
        missing_codes: The numbers that were taken for missing cells, by column.
        cells: A summary of each of those.
        sample: A block of some of their rows, or of all if they are few; and `sample_rows`, which those are.
        reader: Reads `columns`, and after them the column of weights if there is one.
    """

    def __init__(self, table: Table, selection: Selection, options: ReadOptions, store: Store, progress: bool) -> None:
        self.table = table
        self.store = store
        self.n = 0
        self.shows_progress = progress
        self._cached_blocks: list[np.ndarray] | None = []
        self._given_weights: np.ndarray | None = None

        records = selection.records(table)
        candidates = list(records)
        if selection.columns is not None:  # in the order that they were asked for
            candidates = [records[position] for position in locate(selection.columns, table.names)]
        if selection.to_describe is None:
            candidates = [each for column in candidates for each in _spread_out(column, table)]
        self._weight_column = None
        if selection.weight is not None:
            self._weight_column = _weight_column(selection.weight, records)
            candidates.append(self._weight_column)
        self.reader = BlockReader(table, candidates, options)

        statistics, thinner = self._first_pass()
        if self._find_missing_codes(statistics, thinner.values):
            statistics = self._count_again(thinner.values)
        self._judge_columns(statistics, thinner.values, selection.drops_sparse)
        self.dropped = {column.name: column.drop_reason for column in records if column.drop_reason}
        self.missing_codes = {
            column.name: column.missing_codes
            for column in self.reader.columns
            if column.missing_codes and column.drop_reason in (None, MOSTLY_EMPTY)
        }
        remaining = self._stop_reading_dropped()
        self.columns = [column for column in self.reader.columns if column is not self._weight_column]
        if not self.columns and selection.to_describe is None:
            raise ValueError(_about_no_columns(self.dropped))
        self.cells = [statistics.summary(index) for index in remaining[: len(self.columns)]]
        self.gaps = self.n - np.array([each.count for each in self.cells], np.int64)
        self.sample, self.sample_rows = thinner.values[remaining], thinner.indices
        self._trim_cached_blocks(remaining)
        self._fix_levels()

    def _first_pass(self) -> tuple[CellStatistics, Thinner]:
        found = None
        for block in self._read_blocks("reading"):
            if found is None:  # Most columns of no use show it at once, and need not be read further.
                block = block[self._stop_reading_dropped()]
                found = CellStatistics(len(block)), Thinner(len(block))
            statistics, thinner = found
            statistics.add(block)
            thinner.add(block, self.n)
            self.n += block.shape[1]
            if self._cached_blocks is not None and block.nbytes <= self.store.left:
                self._cached_blocks.append(self._stored(block))
            else:
                self._cached_blocks = None
        if found is None:
            raise ValueError("The table has no rows.")
        return found

    def _read_blocks(self, task: str) -> Iterator[np.ndarray]:
        start = 0
        for batch in with_progress(self.table.batches(), task, self.shows_progress):
            block = self.reader.read(batch, start)
            start += block.shape[1]
            yield block

    def _stop_reading_dropped(self) -> list[int]:
        """Take the dropped columns from the reader. Returns where the others stood."""
        columns = self.reader.columns
        remaining = [index for index, column in enumerate(columns) if not column.drop_reason]
        self.reader.columns = [columns[index] for index in remaining]
        return remaining

    def _find_missing_codes(self, statistics: CellStatistics, sample: np.ndarray) -> bool:
        """Note them in their columns, so that later passes read them as missing. Returns whether there are any."""
        for index, column in enumerate(self.reader.columns):
            cells = statistics.summary(index)
            if column.kind == "number" and cells.count and not column.as_is and not column.role:
                values = _present(sample[index])
                unsampled_ends = [end for end in (cells.low, cells.high) if end not in values]
                column.missing_codes = missing_codes(np.append(values, unsampled_ends))
        return any(column.missing_codes for column in self.reader.columns)

    def _count_again(self, sample: np.ndarray) -> CellStatistics:
        """Take the codes out of what has been kept, and sum up the cells that are left."""
        for block in [sample, *(self._cached_blocks or [])]:
            for column, values in zip(self.reader.columns, block, strict=True):
                values[np.isin(values, column.missing_codes)] = np.nan
        statistics = CellStatistics(len(sample))
        for block in self._cached_blocks or self._read_blocks("reading"):
            statistics.add(block)
        return statistics

    def _stored(self, block: np.ndarray) -> np.ndarray:
        """A copy that counts against the budget."""
        copy = self.store.empty(block.shape, block.dtype)
        copy[...] = block
        return copy

    def _judge_columns(self, statistics: CellStatistics, sample: np.ndarray, drops_sparse: bool) -> None:
        useful = {}
        for index, column in enumerate(self.reader.columns):
            if column is not self._weight_column and not column.drop_reason:
                cells = statistics.summary(index)
                column.drop_reason = reason_to_drop(column, cells, _present(sample[index]), self.table, self.n)
                if not column.drop_reason:
                    useful[index] = column
        sparse = [each for index, each in useful.items() if 2 * statistics.count[index] < self.n and not each.requested]
        if drops_sparse and len(sparse) < len(useful):  # If all are sparse, they are all that there is.
            for column in sparse:
                column.drop_reason = MOSTLY_EMPTY

    def _trim_cached_blocks(self, remaining: list[int]) -> None:
        blocks = self._cached_blocks or []
        for index, block in enumerate(blocks):
            if len(remaining) < len(block):
                blocks[index] = self._stored(block[remaining])

    def _fix_levels(self) -> None:
        for index, column in enumerate(self.columns):
            if column.kind == "category":
                new_codes = fix_levels(column)
                for block in [self.sample, *(self._cached_blocks or [])]:
                    block[index] = recoded(block[index], new_codes)

    def set_weights(self, weights: Any) -> None:
        """Give the rows weights from outside the table."""
        self._given_weights = as_weights(weights, self.table.frame, self.n, HOST)

    def sample_with_weight(self) -> np.ndarray:
        """The block of `columns` in those rows of `sample` whose weight is above zero."""
        if self._weight_column is not None:
            return self.sample[:-1, self.sample[-1] > 0]
        return self.sample if self._given_weights is None else self.sample[:, self._given_weights[self.sample_rows] > 0]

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


def _spread_out(column: Column, table: Table) -> list[Column]:
    """The coordinates of a column of vectors that is to be used, and any other column as it is."""
    shape = table.vectors.get(column.position)
    if not shape or column.drop_reason or column.kind or not (shape.is_regular or (column.requested and shape.width)):
        return [column]
    return coordinates_of(column, shape.width, shape.single_precision, table.names)


def _present(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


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
