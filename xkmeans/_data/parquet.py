"""Parquet files and folders, read in batches whatever the size of their row groups."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from xkmeans._core.inputs import Columns, check_shape, match_columns
from xkmeans._data.sources import Source, batch_rows

_READ_BUFFER = 1 << 16  # bytes for each column; without one, a whole row group is read at once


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
        root = Path(path).absolute()
        with _naming(path):
            files = sorted(ds.dataset(root, format="parquet", schema=pa.schema([])).files, key=_natural)
        if not files:
            raise ValueError(f"{os.fspath(path)} holds no Parquet files.")
        self._files = {file: _folder_keys(Path(file).relative_to(root)) for file in files}
        self.n, schemas = 0, []
        for file in self._files:
            with _naming(file), pq.ParquetFile(file) as reader:
                self.n += reader.metadata.num_rows
                schemas.append(reader.schema_arrow)
        indexes = (name for each in schemas for name in (each.pandas_metadata or {}).get("index_columns", []))
        self.index_columns = {name for name in indexes if isinstance(name, str)}
        for file, schema in zip(self._files, schemas, strict=True):
            if odd := sorted((set(schema.names) ^ set(schemas[0].names)) - self.index_columns):
                raise ValueError(f"{files[0]} and {file} do not both have the columns {odd}.")
        names = dict.fromkeys(name for keys in self._files.values() for name in keys if name not in schemas[0].names)
        keys = pa.schema([(name, _key_type([each.get(name) for each in self._files.values()])) for name in names])
        with _naming(path):
            self.schema: pa.Schema = pa.unify_schemas([*schemas, keys], promote_options="permissive")

    def batches(self, rows: int, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """All rows in order, at most `rows` at a time, with the named columns in the types of `schema`."""
        schema = self.schema if columns is None else pa.schema([self.schema.field(name) for name in columns])
        for file, keys in self._files.items():
            with _naming(file), pq.ParquetFile(file, buffer_size=_READ_BUFFER, pre_buffer=False) as reader:
                stored = set(reader.schema_arrow.names)
                for batch in reader.iter_batches(rows, columns=[name for name in schema.names if name in stored]):
                    arrays = [
                        batch[field.name].cast(field.type, safe=False)
                        if field.name in stored
                        else pa.repeat(pa.scalar(keys.get(field.name), pa.string()).cast(field.type), len(batch))
                        for field in schema
                    ]
                    yield pa.RecordBatch.from_arrays(arrays, schema=schema)


class ParquetSource(Source):
    """The columns of a Parquet table, which must be numbers. `columns` picks and orders them by name."""

    def __init__(self, path: str | os.PathLike[str], columns: Columns | None = None) -> None:
        self.table = table = ParquetTable(path)
        present = tuple(name for name in table.schema.names if name not in table.index_columns)
        wanted = present if columns is None else tuple(map(str, columns))  # Parquet stores every name as text.
        self._names = [present[place] for place in match_columns(present, wanted, os.fspath(path))]
        self.n, self.d, self.columns = table.n, len(wanted), wanted
        check_shape((self.n, self.d), os.fspath(path))
        types = [table.schema.field(name).type for name in self._names]
        numeric = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
        for name, kind in zip(self._names, types, strict=True):
            if not any(test(kind) for test in numeric):
                raise ValueError(f"{os.fspath(path)} must hold real numbers, but column {name!r} is {kind}.")
        self.dtype = np.float32 if set(types) == {pa.float32()} else np.float64

    def blocks(self, rows: int) -> Iterator[np.ndarray]:
        floats = pa.schema([(name, pa.from_numpy_dtype(self.dtype)) for name in self._names])
        for batch in self.table.batches(min(rows, batch_rows(self.d)), self._names):
            yield np.asarray(batch.cast(floats, safe=False).to_tensor(null_to_nan=True))


def _folder_keys(file: Path) -> dict[str, str]:
    """The values that `key=value` folders give a file's rows, but for missing ones."""
    pairs = (map(unquote, folder.split("=", 1)) for folder in file.parent.parts if "=" in folder)
    return {name: value for name, value in pairs if value != "__HIVE_DEFAULT_PARTITION__"}


def _key_type(values: list[str | None]) -> pa.DataType:
    whole = all(value is None or re.fullmatch(r"-?[0-9]{1,18}", value) for value in values)
    return pa.int64() if whole else pa.string()


def _natural(path: str) -> list[str | int]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", path))]


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise ValueError(f"{os.fspath(path)} cannot be read as one Parquet table: {error}") from error
