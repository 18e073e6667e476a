"""From whatever a user passes as a table to a `Table`."""

import csv
import errno
import gzip
import lzma
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import array_api_compat as compat
import pyarrow as pa

from xkmeans._core.device import to_host
from xkmeans._core.inputs import collected
from xkmeans._core.sparse import is_sparse
from xkmeans._data.mapped import map_npy
from xkmeans._tables.read.json_files import JsonTable
from xkmeans._tables.read.options import ReadOptions
from xkmeans._tables.read.packed import format_suffix
from xkmeans._tables.read.sheets import SheetTable
from xkmeans._tables.read.table import Table
from xkmeans._tables.read.text import TextTable
from xkmeans._tables.read.typed import ArrayTable, FeatherTable, FrameTable, NpyTable, ParquetFileTable, is_pandas

# What the libraries raise for a file that is not in the format they were told.
_SIGNS_OF_DAMAGE = (
    EOFError,
    KeyError,
    SyntaxError,
    csv.Error,
    gzip.BadGzipFile,
    lzma.LZMAError,
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
)
_WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".parq", ".pq")
_FEATHER = (".feather", ".arrow", ".ipc")
_JSON = (".json", ".jsonl", ".ndjson")
_UNSUPPORTED = (".xls", ".ods", ".pdf", ".pkl")


def open_table(source: Any, options: ReadOptions) -> Table:
    """Open a frame, an array, or a path; "-" is standard input."""
    if isinstance(source, Table):
        return source
    check_sheet(source, options)
    if isinstance(source, str | os.PathLike):
        try:
            return TextTable(None, options) if source == "-" else _open_file(Path(source).expanduser(), options)
        except _SIGNS_OF_DAMAGE as error:
            raise ValueError(f"{source} is damaged, or not what its name says: {error}") from error
        except LookupError as error:
            raise ValueError(f"{source} cannot be read: {error}") from error
    import narwhals

    source = collected(source)
    if is_pandas(source) or isinstance(narwhals.from_native(source, pass_through=True), narwhals.DataFrame):
        return FrameTable(source)
    if is_sparse(source):
        raise TypeError("A sparse matrix has no columns to describe. Pass it to xkmeans.kmeans.")
    if isinstance(source, list) or (compat.is_array_api_obj(source) and not compat.is_dask_array(source)):
        return ArrayTable(to_host(source))
    raise TypeError(
        "A table must be a pandas, Polars or PyArrow frame, an array or a path; "
        f"got {type(source).__name__}. {_advice_for(source)}"
    )


def _advice_for(source: Any) -> str:
    if hasattr(source, "read"):
        return "Pass the file's path, or read it into a frame first."
    if hasattr(source, "collect") or hasattr(source, "compute"):
        return "Collect a lazy frame first, or write it to Parquet and pass the path."
    return "Make a frame of it first, as with pandas.DataFrame(...)."


def check_sheet(source: Any, options: ReadOptions) -> None:
    """Refuse the name of a sheet for anything but a workbook."""
    workbook = isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _WORKBOOKS
    if options.sheet is not None and not workbook:
        raise ValueError(f"The sheet {options.sheet!r} was asked for, but only an xlsx file has sheets.")


def _open_file(path: Path, options: ReadOptions) -> Table:
    """Open a path in the format that its suffix names. An unknown suffix is taken for text."""
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in _PARQUET:
        return ParquetFileTable(path)
    if suffix in _WORKBOOKS:
        return SheetTable(path, options)
    if suffix == ".npy":
        return NpyTable(map_npy(path))
    if suffix in _FEATHER:
        return FeatherTable(path)
    if format_suffix(path) in _JSON:
        return JsonTable(path, options)
    if suffix == ".npz":
        raise ValueError(
            f"{path} is no table. For a sparse matrix, pass scipy.sparse.load_npz(path) to xkmeans.kmeans."
        )
    if suffix in _UNSUPPORTED:
        raise ValueError(f"{suffix} files cannot be read. Save the table as CSV, xlsx, Parquet, Feather, JSON or npy.")
    return TextTable(path, options)
