"""Parquet files and folders, read in batches whatever the size of their row groups."""

import os
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow.fs import FileSelector, LocalFileSystem

from xkmeans._core.changes import FileStamps
from xkmeans._core.frames import Columns, match_columns
from xkmeans._core.inputs import check_shape
from xkmeans._core.vector_columns import (
    FIRST_ROWS,
    as_vectors,
    columns_behind,
    coordinate_names,
    is_vector_type,
    usual_length,
)
from xkmeans._data.sources import Source, batch_rows

_READ_BUFFER = 1 << 16  # bytes for each column; without one, a whole row group is read at once
_NUMBER_TESTS = (is_vector_type, pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)


class ParquetTable:
    """A file, or a folder of them in natural order (part-2 before part-10), as one table.

    Attributes:
        n: The number of rows.
        schema: Every column, in a type that holds all files' values. Those of `key=value` folders come last.
        index_columns: Those that pandas wrote for its index.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not Path(path).exists():
            raise FileNotFoundError(f"There is no file or folder {os.fspath(path)}.")
        with _naming_in_errors(path):
            self._keys_by_file, key_schema = _find_files(Path(path).absolute())
        if not self._keys_by_file:
            raise ValueError(f"{os.fspath(path)} holds no Parquet files.")
        self._stamps = FileStamps(self._keys_by_file)
        self.n = 0
        schemas = {}
        for file in self._keys_by_file:
            with _naming_in_errors(file), pq.ParquetFile(file) as reader:
                self.n += reader.metadata.num_rows
                schemas[file] = reader.schema_arrow
        self.index_columns = {name for schema in schemas.values() for name in index_columns(schema)}
        _check_same_columns(schemas, self.index_columns)
        stored = next(iter(schemas.values())).names
        keys = pa.schema([_widened(key, self._keys_by_file) for key in key_schema if key.name not in stored])
        with _naming_in_errors(path):
            self.schema: pa.Schema = pa.unify_schemas([*schemas.values(), keys], promote_options="permissive")

    def batches(self, rows: int, columns: Sequence[str] | None = None) -> Generator[pa.RecordBatch, None, None]:
        """All rows in order, at most `rows` at a time, with the named columns in the types of `schema`."""
        schema = self.schema if columns is None else pa.schema([self.schema.field(name) for name in columns])
        self._stamps.check()
        try:
            yield from self._batches(rows, schema)
        except (ValueError, OSError):
            self._stamps.check()  # A change is the likely cause.
            raise
        self._stamps.check()

    def _batches(self, rows: int, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for file, keys in self._keys_by_file.items():
            with _naming_in_errors(file), pq.ParquetFile(file, buffer_size=_READ_BUFFER, pre_buffer=False) as reader:
                stored = set(reader.schema_arrow.names)
                for batch in reader.iter_batches(rows, columns=[name for name in schema.names if name in stored]):
                    arrays = [
                        batch[field.name].cast(field.type, safe=False)
                        if field.name in stored
                        else pa.repeat(pa.scalar(keys.get(field.name)).cast(field.type), len(batch))
                        for field in schema
                    ]
                    yield pa.RecordBatch.from_arrays(arrays, schema=schema)


class ParquetSource(Source):
    """The columns of a Parquet table, which must be numbers or vectors. `columns` picks and orders them by name."""

    def __init__(self, path: str | os.PathLike[str], columns: Columns | None = None) -> None:
        self.table = ParquetTable(path)
        schema = self.table.schema
        present = tuple(name for name in schema.names if name not in self.table.index_columns)
        wanted = None if columns is None else tuple(map(str, columns))  # Parquet stores every name as text.
        needed = present if wanted is None else columns_behind(wanted, present)
        self._path, self.n = os.fspath(path), self.table.n
        self._names = [present[place] for place in match_columns(present, needed, self._path)]
        types = [schema.field(name).type for name in self._names]
        for name, kind in zip(self._names, types, strict=True):
            if not any(test(kind) for test in _NUMBER_TESTS):
                raise ValueError(f"{self._path} must hold real numbers, but column {name!r} is {kind}.")
        self._widths = self._vector_widths([name for name in self._names if is_vector_type(schema.field(name).type)])
        spread = (
            coordinate_names(name, self._widths[name], present) if name in self._widths else [name]
            for name in self._names
        )
        self.columns = tuple(chain.from_iterable(spread))
        self.d = len(self.columns)
        check_shape((self.n, self.d), self._path)
        if wanted not in (None, self.columns):
            raise ValueError(f"The vectors of {self._path} give it {self.d:,} columns, which are not the fit's.")
        cell_types = {kind.value_type if is_vector_type(kind) else kind for kind in types}
        self.dtype = np.float32 if cell_types <= {pa.float32(), pa.float16()} else np.float64

    def _vector_widths(self, names: list[str]) -> dict[str, int]:
        if not names or not self.n:
            return {}
        with closing(self.table.batches(FIRST_ROWS, names)) as batches:
            first = next(batch for batch in batches if len(batch))
        widths = {name: usual_length(first[name])[0] for name in names}
        for name, width in widths.items():
            self._vectors(first, name, 0, width)  # If all are null, this says so.
        return widths

    def blocks(self, rows: int) -> Iterator[np.ndarray]:
        start = 0
        for batch in self.table.batches(min(rows, batch_rows(self.d)), self._names):
            if self._widths:
                parts = [
                    self._vectors(batch, name, start, self._widths[name])
                    if name in self._widths
                    else self._numbers(batch.select([name]))
                    for name in self._names
                ]
                yield np.concatenate(parts, axis=1, dtype=self.dtype)
            else:
                yield self._numbers(batch)
            start += len(batch)

    def _numbers(self, batch: pa.RecordBatch) -> np.ndarray:
        floats = pa.schema([(name, pa.from_numpy_dtype(self.dtype)) for name in batch.schema.names])
        return np.asarray(batch.cast(floats, safe=False).to_tensor(null_to_nan=True))

    def _vectors(self, batch: pa.RecordBatch, name: str, start: int, width: int) -> np.ndarray:
        return as_vectors(batch[name], f"Column {name!r} of {self._path}", lambda row: f"row {start + row}", width)


def _find_files(root: Path) -> tuple[dict[str, dict[str, Any]], pa.Schema]:
    """The files at `root` in natural order, each with the values of its `key=value` folders; and those keys' types.

    `ds.dataset` would merge the keys into a file's columns, and fail where the file stores a key in another type.
    """
    where = FileSelector(root.as_posix(), recursive=True) if root.is_dir() else [root.as_posix()]
    options = ds.FileSystemFactoryOptions(root.as_posix(), ds.HivePartitioning.discover())
    factory = ds.FileSystemDatasetFactory(LocalFileSystem(), where, ds.ParquetFileFormat(), options)
    key_schema = factory.inspect_schemas()[-1]
    files = sorted(factory.finish(key_schema).get_fragments(), key=lambda file: _natural_order(file.path))
    return {file.path: ds.get_partition_keys(file.partition_expression) for file in files}, key_schema


def _widened(key: pa.Field, keys_by_file: dict[str, dict[str, Any]]) -> pa.Field:
    """Whole numbers as int64, which pandas and Polars will have had. Arrow reads them as int32, and longer as text."""
    try:
        pa.array([keys.get(key.name) for keys in keys_by_file.values()], key.type).cast(pa.int64())
    except pa.ArrowInvalid:
        return key
    return key.with_type(pa.int64())


def _natural_order(path: str) -> list[str | int]:
    """A sort key that compares runs of digits as numbers."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", path))]


def index_columns(schema: pa.Schema) -> list[str]:
    """The columns that hold a pandas index. A plain range is described in the metadata, and has no column."""
    described = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in described if isinstance(name, str)]


def _check_same_columns(schemas: dict[str, pa.Schema], ignored: set[str]) -> None:
    first = next(iter(schemas))
    for file, schema in schemas.items():
        unshared = (set(schema.names) ^ set(schemas[first].names)) - ignored
        if unshared:
            raise ValueError(f"{first} and {file} do not both have the columns {sorted(unshared)}.")


@contextmanager
def _naming_in_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise ValueError(f"{os.fspath(path)} cannot be read as one Parquet table: {error}") from error
