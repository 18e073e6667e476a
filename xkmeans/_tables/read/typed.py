"""Tables whose columns have types already: data frames, arrays and Parquet."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from xkmeans._core.device import slices
from xkmeans._core.inputs import check_shape
from xkmeans._data.mapped import MappedFile
from xkmeans._tables.read import arrow
from xkmeans._tables.read.table import Batch, Table
from xkmeans._tables.read.transpose import transposed


def is_pandas(frame: object) -> bool:
    """Whether this is a pandas frame, told without importing pandas."""
    return "pandas" in sys.modules and isinstance(frame, sys.modules["pandas"].DataFrame)


class FrameTable(Table):
    """A pandas, Polars or PyArrow frame."""

    def __init__(self, frame: Any) -> None:
        import narwhals

        self.frame = frame
        if is_pandas(frame):  # Column by column, for it allows repeated names and mixed types.
            self.header = [str(name) for name in frame.columns]
            self._columns = [_from_pandas(column) for _, column in frame.items()]
        else:
            table = narwhals.from_native(frame, eager_only=True).to_arrow()
            self.header = table.column_names
            self._columns = table.columns
        self.width = len(self._columns)

    def pieces(self) -> Iterator[Batch]:
        table = pa.Table.from_arrays(self._columns, self.names)
        return (batch.columns for batch in table.to_batches())

    def as_labels(self, labels: np.ndarray) -> Any:
        import narwhals

        if is_pandas(self.frame):
            return sys.modules["pandas"].Series(labels, self.frame.index, name="cluster", copy=True)
        backend = narwhals.get_native_namespace(self.frame)
        return narwhals.new_series("cluster", np.asarray(labels), narwhals.Int32, backend=backend).to_native()

    def row_key(self, row: int) -> Any:
        return self.frame.index[row : row + 1].tolist()[0] if is_pandas(self.frame) else row

    def row_name(self, row: int) -> str:
        return f"row {self.row_key(row)!r}"


def _from_pandas(column: Any) -> Any:
    """A pandas column in Arrow. Mixed objects, and the intervals of `cut`, become text as pandas prints them."""
    with suppress(pa.ArrowException, TypeError, OverflowError):
        cells = pa.array(column, from_pandas=True)
        if not (pa.types.is_dictionary(cells.type) and isinstance(cells.type.value_type, pa.BaseExtensionType)):
            return cells
    return pa.array(column.astype(object).astype("string"), from_pandas=True)


class ArrayTable(Table):
    """A NumPy matrix, or a vector as one column."""

    plain_matrix = True

    def __init__(self, values: np.ndarray) -> None:
        if values.dtype.kind not in "biuf":
            raise ValueError(f"An array must hold real numbers, got {values.dtype}.")
        self._values = values[:, None] if values.ndim == 1 else values
        check_shape(self._values.shape, "The array")
        self.width = self._values.shape[1]

    def pieces(self) -> Iterator[Batch]:
        for part in slices(len(self._values), self.batch_rows):
            rows = self._rows(part)
            if np.ma.isMaskedArray(rows):
                rows = np.ma.filled(rows.astype(np.float64), np.nan)
            yield list(map(arrow.from_numpy, transposed(rows)))

    def row_name(self, row: int) -> str:
        return f"row {row}"

    def _rows(self, part: slice) -> np.ndarray:
        return self._values[part]


class NpyTable(ArrayTable):
    """An `.npy` file. Its rows are read, and not mapped, in case it is cut short meanwhile."""

    def __init__(self, values: np.memmap) -> None:
        super().__init__(values)
        self._file = MappedFile(values)

    def _rows(self, part: slice) -> np.ndarray:
        return self._file.read(part).reshape(-1, self.width)


class ParquetFileTable(Table):
    """A Parquet file or folder."""

    def __init__(self, path: Path) -> None:
        from xkmeans._data.parquet import ParquetTable

        self._parquet = ParquetTable(path)
        self.header = self._parquet.schema.names
        self.width = len(self._parquet.schema)
        self.index_names = self._parquet.index_columns
        self.metadata = self._parquet.schema.metadata

    def pieces(self) -> Iterator[Batch]:
        return (batch.columns for batch in self._parquet.batches(self.batch_rows))
