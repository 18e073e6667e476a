"""A table written out again, cell for cell, with a column of labels. Rows are written as they come."""

import bz2
import codecs
import gzip
import io
import lzma
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xkmeans._core.files import whole_file
from xkmeans._tables.read import arrow
from xkmeans._tables.read.names import unused_name
from xkmeans._tables.read.table import Batch, Table, row_count
from xkmeans._tables.report.workbook import write_workbook

LabelledBatches = Iterable[tuple[Batch, list[np.ndarray]]]  # each with the columns to add, the labels first

_PACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    # The gzip program's own level; and no name or time, so that a rerun gives the same bytes.
    ".gz": lambda file: gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0),
    ".bz2": lambda file: bz2.BZ2File(file, "wb"),
    ".xz": lambda file: lzma.LZMAFile(file, "wb"),  # noqa: SIM115
}
_TEXT_FORMATS = (".csv", ".tsv", ".txt", "")
_BINARY_FORMATS = (".parquet", ".xlsx", ".npy")
_NPY_LABEL = np.dtype("<i4")


def output_format(path: str) -> str:
    """The suffix that says what to write. Only text may have that of a packer after it."""
    name = Path(path.lower())
    is_packed = name.suffix in _PACKERS
    suffix = name.with_suffix("").suffix if is_packed else name.suffix
    if suffix in _TEXT_FORMATS or (suffix in _BINARY_FORMATS and not is_packed):
        return suffix
    raise ValueError(f"{path} must end in .csv or .tsv (with .gz, .bz2 or .xz if you like), .parquet, .xlsx or .npy.")


def added_names(table: Table, with_distances: bool = False) -> list[str]:
    """The names of the columns that are added."""
    taken = {name.lower() for name in table.names}
    return [unused_name(name, taken) for name in ("cluster", "distance")[: 1 + with_distances]]


def with_labels(table: Table, labels: np.ndarray) -> Iterator[tuple[Batch, list[np.ndarray]]]:
    """A pass over a table that gives each batch with its part of `labels`."""
    start = 0
    for batch in table.batches():
        stop = start + row_count(batch)
        yield batch, [labels[start:stop]]
        start = stop
    if start != len(labels):
        raise ValueError("The table changed while it was being read.")


def write_labelled(
    table: Table, batches: LabelledBatches, path: str, added: list[str], profile: Sequence[list[Any]] = ()
) -> None:
    """Write to a path, whole or not at all; "-" is standard output. A workbook gets the `profile` as a second sheet."""
    suffix, header = output_format(path), [*(table.header or table.names), *added]
    with ExitStack() as stack:
        file = sys.stdout.buffer if path == "-" else stack.enter_context(whole_file(path))
        packer = _PACKERS.get(Path(path).suffix.lower())
        if packer:
            file = stack.enter_context(packer(file))
        if suffix == ".npy":
            _write_npy(batches, file)
        elif suffix == ".parquet":
            _write_parquet(table, batches, file, added)
        elif suffix == ".xlsx":
            write_workbook(table, header, _all_rows(table, batches), file, profile)
        else:
            if table.byte_order_mark and path != "-":
                file.write(codecs.BOM_UTF8)
            _write_text(table, header, batches, file, _output_delimiter(table, suffix))


def _all_rows(table: Table, batches: LabelledBatches) -> Iterator[tuple[Batch, Batch]]:
    """Every row to write, with the cells to add. Those of a total or a footnote are empty, as is a missing distance."""

    def blank(rows: Batch) -> tuple[Batch, Batch]:
        return rows, [pa.nulls(row_count(rows), each.type) for each in added]

    added: Batch = []
    for batch, columns in batches:
        is_first, added = not added, [arrow.from_numpy(column) for column in columns]
        added[1:] = [pc.if_else(pc.is_nan(each), pa.nulls(len(each), each.type), each) for each in added[1:]]
        if is_first and table.top_total:
            yield blank(table.top_total)
        yield batch, added
    if added and table.footer:
        yield blank(table.footer)


def _output_delimiter(table: Table, suffix: str) -> str:
    """The input's own separator, unless the output's name promises another."""
    if suffix == ".tsv":
        return "\t"
    if table.delimiter is None or (suffix == ".csv" and table.delimiter not in ",;|"):
        return ","
    return table.delimiter


def _write_text(table: Table, header: list[str], batches: LabelledBatches, file: IO[bytes], delimiter: str) -> None:
    is_text_without_header = table.delimiter is not None and table.header is None
    if not is_text_without_header:
        file.write(_csv_lines([arrow.from_strings([name]) for name in header], delimiter))
    for batch, added in _all_rows(table, batches):
        columns = [arrow.as_text(column) for column in (*batch[: table.width], *added)]
        file.write(_csv_lines(columns, delimiter))


def _csv_lines(columns: Batch, delimiter: str) -> bytes:
    """Columns of text as CSV. Arrow's own writer would quote every string, and so every cell."""
    *cells, last = [_quoted(column, delimiter) for column in columns]
    last = pc.binary_join_element_wise(last, arrow.string("\n"), arrow.string(""), null_handling="replace")
    lines = pc.binary_join_element_wise(*cells, last, arrow.string(delimiter), null_handling="replace")
    return arrow.text_bytes(lines)


def _quoted(cells: pa.Array, delimiter: str) -> pa.Array:
    """Cells in quotes where they need them."""
    special = f'{delimiter}"\r\n'.encode()
    text = arrow.text_bytes(cells)
    if not any(byte in text for byte in special):
        return cells
    any_special = "[" + "".join(f"\\x{byte:02x}" for byte in special) + "]"
    quote = arrow.string('"')
    quoted = pc.binary_join_element_wise(quote, pc.replace_substring(cells, '"', '""'), quote, arrow.string(""))
    return pc.if_else(pc.match_substring_regex(cells, any_special), quoted, cells)


def _write_parquet(table: Table, batches: LabelledBatches, file: IO[bytes], added_names: list[str]) -> None:
    from pyarrow.parquet import ParquetWriter

    header = list(table.header or ())
    is_valid_header = all(header) and len(set(header)) == table.width
    names = [*(header if is_valid_header else table.names), *added_names]
    parts = (
        pa.RecordBatch.from_arrays([*batch[: table.width], *added], names) for batch, added in _all_rows(table, batches)
    )
    first = next(parts, None)
    if first is None:
        raise ValueError("The table has no rows.")
    with ParquetWriter(
        file, first.schema.with_metadata(table.metadata or {}), use_dictionary=added_names[:1]
    ) as writer:
        for part in chain([first], parts):
            writer.write_batch(part)


def _write_npy(batches: LabelledBatches, file: IO[bytes]) -> None:
    """Write the labels alone. The header is mended last, when their count is known; NumPy pads it to a fixed length."""
    file.write(_npy_header(0))
    count = 0
    for _, (labels, *_) in batches:
        file.write(labels.astype(_NPY_LABEL).tobytes())
        count += len(labels)
    file.seek(0)
    file.write(_npy_header(count))


def _npy_header(count: int) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": _NPY_LABEL.str, "fortran_order": False, "shape": (count,)})
    return header.getvalue()
