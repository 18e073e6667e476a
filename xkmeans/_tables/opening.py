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
from xkmeans._data.sources import map_npy
from xkmeans._tables.sheets import SheetTable
from xkmeans._tables.table import Reading, Table
from xkmeans._tables.text import TextTable
from xkmeans._tables.typed import ArrayTable, FrameTable, StoredTable, is_pandas

_DAMAGE = (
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
_OTHER_FORMATS = (".xls", ".ods", ".json", ".jsonl", ".npz", ".pdf", ".feather", ".pkl")


def open_table(source: Any, reading: Reading) -> Table:
    """Open a frame, an array, or a path; "-" is standard input."""
    if isinstance(source, Table):
        return source
    check_sheet(source, reading)
    if isinstance(source, str | os.PathLike):
        try:
            return TextTable(None, reading) if source == "-" else _open_file(Path(source).expanduser(), reading)
        except _DAMAGE as error:
            raise ValueError(f"{source} is damaged, or not what its name says: {error}") from error
        except LookupError as error:
            raise ValueError(f"{source} cannot be read: {error}") from error
    import narwhals

    if is_pandas(source) or isinstance(narwhals.from_native(source, pass_through=True), narwhals.DataFrame):
        return FrameTable(source)
    if isinstance(source, list) or (compat.is_array_api_obj(source) and not compat.is_dask_array(source)):
        return ArrayTable(to_host(source))
    advice = "Make a frame of it first, as with pandas.DataFrame(...)."
    if hasattr(source, "read"):
        advice = "Pass the file's path, or read it into a frame first."
    elif hasattr(source, "collect") or hasattr(source, "compute"):
        advice = "Collect a lazy frame first, or write it to Parquet and pass the path."
    raise TypeError(
        f"A table must be a pandas, Polars or PyArrow frame, an array or a path; got {type(source).__name__}. {advice}"
    )


def check_sheet(source: Any, reading: Reading) -> None:
    workbook = isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _WORKBOOKS
    if reading.sheet is not None and not workbook:
        raise ValueError(f"The sheet {reading.sheet!r} was asked for, but only an xlsx file has sheets.")


def _open_file(path: Path, reading: Reading) -> Table:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in (".parquet", ".parq", ".pq"):
        return StoredTable(path)
    if suffix in _WORKBOOKS:
        return SheetTable(path, reading)
    if suffix == ".npy":
        return ArrayTable(map_npy(path))
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"{suffix} files cannot be read. Save the table as CSV, xlsx, Parquet or npy.")
    return TextTable(path, reading)
