"""A table as the rest of the package sees it: names, and batches of Arrow columns that can be read again and again."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from xkmeans._core.guest import cached_property
from xkmeans._core.streams import prefetched, rechunked
from xkmeans._core.vector_columns import FIRST_ROWS, is_vector_type, usual_length
from xkmeans._tables.read.names import distinct_names

Batch = list[pa.Array]  # some rows: one array for each column

_MOST_COLUMNS = 20_000  # Each is examined and described in Python, which wider tables make too slow.
# A batch's rows are a power of two: enough to repay a Python call for each column, and few enough to take little
# memory. Changing these changes how sums round.
_BATCH_CELLS = 1 << 21
_LEAST_BATCH_ROWS = 1 << 8
_MOST_BATCH_ROWS = 1 << 14
_LEAST_ALIKE = 0.75  # of the first lists. Lists that vary more, such as the items of orders, are no vectors.


class VectorShape(NamedTuple):
    """What the first cells of a column of lists of numbers show."""

    width: int
    is_regular: bool
    single_precision: bool


class Table(ABC):
    """A source of named columns. A new file format sets `header` and `width`, and gives its `pieces`."""

    header: Sequence[str] | None = None  # as it is written; None if the table has none
    width: int
    frame: Any = None  # the user's data frame, if the table is one
    delimiter: str | None = None  # of a text file
    byte_order_mark = False  # whether CSV written from it needs one to open in Excel
    decimal_commas = False  # whether its text has them, so that 1.234 is no fraction; a `BlockReader` finds out
    plain_matrix = False  # an array holds measurements only, so no column is taken for an id
    index_names: Collection[str] = ()  # columns that pandas wrote for its index
    metadata: dict[bytes, bytes] | None = None  # of a Parquet schema
    float_columns: Collection[int] = ()  # those whose text was made here from floats, so has a decimal point
    notes: Sequence[str] = ()  # what was assumed
    top_total: Batch | None = None  # a row of sums above the data; known once a pass has begun
    footer: Batch | None = None  # rows below the data that are not clustered; known after a pass

    @abstractmethod
    def pieces(self) -> Iterator[Batch]:
        """The rows in order, in batches of any size."""

    def first_cells(self) -> Batch:
        """Some of the first rows, if a column's type may be a list."""
        return []

    @cached_property
    def vectors(self) -> dict[int, VectorShape]:
        """The columns of lists of numbers, by position."""
        shapes = {}
        for position, cells in enumerate(self.first_cells()):
            if is_vector_type(cells.type):
                width, share = usual_length(cells[:FIRST_ROWS])
                check_width(width)
                is_single = cells.type.value_type in (pa.float32(), pa.float16())
                shapes[position] = VectorShape(width, width > 1 and share >= _LEAST_ALIKE, is_single)
        return shapes

    def as_column(self, values: np.ndarray, name: str) -> Any:
        """One value a row, in the kind of container that goes with the table."""
        return values

    def row_key(self, row: int) -> Any:
        """What the user would look a row up by."""
        return row

    def row_name(self, row: int) -> str:
        """What a message calls a row."""
        return f"data row {row + 1:,}"

    @property
    def names(self) -> list[str]:
        """A different name for each column."""
        check_width(self.width)
        return distinct_names(self.header or [""] * self.width)

    @property
    def batch_rows(self) -> int:
        """The rows in a batch. It depends on the width alone, so sums round alike in any format and memory budget."""
        width = self.width + sum(each.width for each in self.vectors.values() if each.is_regular)
        rows = _BATCH_CELLS >> width.bit_length()
        return max(_LEAST_BATCH_ROWS, min(_MOST_BATCH_ROWS, rows))

    def batches(self) -> Generator[Batch, None, None]:
        """The rows in order, `batch_rows` at a time. A second thread reads one batch ahead."""
        batches = rechunked(self.pieces(), self.batch_rows, join_batches, length=row_count, cut=rows_of)
        with closing(batches):
            yield from prefetched(batches, "xkmeans-reader")


def check_width(width: int) -> None:
    if width > _MOST_COLUMNS:
        raise ValueError(f"The table has {width:,} columns; the limit is {_MOST_COLUMNS:,}. Use kmeans.")


def row_count(batch: Batch) -> int:
    return len(batch[0])


def rows_of(batch: Batch, some: slice) -> Batch:
    return [column[some] for column in batch]


def join_batches(parts: Iterable[Batch]) -> Batch:
    """Batches end to end. A lone one is not copied."""
    batches = list(parts)
    if len(batches) == 1:
        return batches[0]
    return [pa.concat_arrays(column) for column in zip(*batches, strict=True)]
