"""Tables whose columns have types already: data frames, arrays and Parquet."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from xkmeans._core.changes import FileStamps
from xkmeans._core.device import slices
from xkmeans._core.inputs import check_shape
from xkmeans._core.storage import is_bfloat16
from xkmeans._core.vector_columns import FIRST_ROWS, is_vector_type, vector_cells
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

    def first_cells(self) -> Batch:
        return self._columns

    def as_column(self, values: np.ndarray, name: str) -> Any:
        import narwhals

        if is_pandas(self.frame):
            return sys.modules["pandas"].Series(values, self.frame.index, name=name, copy=True)
        backend = narwhals.get_native_namespace(self.frame)
        return narwhals.new_series(name, np.asarray(values), backend=backend).to_native()

    def row_key(self, row: int) -> Any:
        return self.frame.index[row : row + 1].tolist()[0] if is_pandas(self.frame) else row

    def row_name(self, row: int) -> str:
        return f"row {self.row_key(row)!r}"


def _from_pandas(column: Any) -> Any:
    """A pandas column in Arrow. Mixed objects, and the intervals of `cut`, become text as pandas prints them."""
    if (vectors := vector_cells(column)) is not None:
        return vectors
    with suppress(pa.ArrowException, TypeError, OverflowError):
        cells = pa.array(column, from_pandas=True)
        if not (pa.types.is_dictionary(cells.type) and isinstance(cells.type.value_type, pa.BaseExtensionType)):
            return cells
    return pa.array(column.astype(object).astype("string"), from_pandas=True)


class ArrayTable(Table):
    """A NumPy matrix, or a vector as one column."""

    plain_matrix = True

    def __init__(self, values: np.ndarray) -> None:
        if values.dtype.kind not in "biuf" and not is_bfloat16(values):
            raise ValueError(f"An array must hold real numbers, got {values.dtype}.")
        self._values = values[:, None] if values.ndim == 1 else values
        check_shape(self._values.shape, "The array")
        self.width = self._values.shape[1]

    def pieces(self) -> Iterator[Batch]:
        for part in slices(len(self._values), self.batch_rows):
            rows = self._rows(part)
            if is_bfloat16(rows):  # Arrow has no such type.
                rows = rows.astype(np.float32)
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

    def first_cells(self) -> Batch:
        has_lists = any(map(is_vector_type, self._parquet.schema.types))
        return _first_of(batch.columns for batch in self._parquet.batches(FIRST_ROWS)) if has_lists else []


class FeatherTable(Table):
    """A Feather or Arrow file, read one of its own batches at a time."""

    def __init__(self, path: Path) -> None:
        from xkmeans._data.parquet import index_columns

        self._path, self._stamps = path, FileStamps([path])
        with pa.OSFile(str(path)) as file:
            schema = pa.ipc.open_file(file).schema
        self.header = schema.names
        self.width = len(schema)
        self.index_names = index_columns(schema)
        self.metadata = schema.metadata
        self._has_lists = any(map(is_vector_type, schema.types))

    def first_cells(self) -> Batch:
        return _first_of(self.pieces()) if self._has_lists else []

    def pieces(self) -> Iterator[Batch]:
        with pa.OSFile(str(self._path)) as file:
            try:
                reader = pa.ipc.open_file(file)
                for number in range(reader.num_record_batches):
                    batch = reader.get_batch(number)
                    batch.validate(full=True)
                    yield batch.columns
            except (pa.ArrowException, OSError) as error:
                raise ValueError(f"{self._path} is damaged: {error}") from error
            finally:
                self._stamps.check()


def _first_of(batches: Iterator[Batch]) -> Batch:
    return next((batch for batch in batches if len(batch[0])), [])
