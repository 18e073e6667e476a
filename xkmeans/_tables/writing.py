"""A table written out again, cell for cell, with a column of labels. Rows are written as they come."""

import bz2
import gzip
import io
import lzma
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, zip_longest
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xkmeans._api.model_file import whole_file
from xkmeans._tables import arrow
from xkmeans._tables.sheets import SheetTable
from xkmeans._tables.table import Batch, Table, unused_name

Labelled = Iterable[tuple[Batch, np.ndarray]]

_PACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file, 0),
    ".bz2": lambda file: bz2.open(file, "wb"),  # noqa: SIM115
    ".xz": lambda file: lzma.open(file, "wb"),  # noqa: SIM115
}
_TEXT = (".csv", ".tsv", ".txt", "")
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL = 1_048_576, 16_384, 32_767


def output_format(path: str) -> str:
    """The suffix that says what to write."""
    name = Path(path.lower())
    packed = name.suffix in _PACKERS
    suffix = name.with_suffix("").suffix if packed else name.suffix
    if suffix not in _TEXT and (packed or suffix not in (".parquet", ".xlsx", ".npy")):
        raise ValueError(
            f"{path} must end in .csv or .tsv (with .gz, .bz2 or .xz if you like), .parquet, .xlsx or .npy."
        )
    return suffix


def label_column(table: Table) -> str:
    return unused_name("cluster", {name.lower() for name in table.names})


def with_labels(table: Table, labels: np.ndarray) -> Iterator[tuple[Batch, np.ndarray]]:
    start = 0
    for batch in table.batches():
        yield batch, labels[start : start + len(batch[0])]
        start += len(batch[0])
    if start != len(labels):
        raise ValueError("The table changed while it was being read.")


def _with_closing(table: Table, batches: Labelled) -> Iterator[tuple[Batch, pa.Array]]:
    """Every row to write. A total or a footnote has an empty label."""
    yield from ((batch, arrow.from_numpy(labels)) for batch, labels in batches)
    if table.closing:
        yield table.closing, pa.nulls(len(table.closing[0]), pa.int32())


def write_labelled(table: Table, batches: Labelled, path: str) -> None:
    """Write to a path, whole or not at all; "-" is standard output."""
    suffix = output_format(path)
    with ExitStack() as stack:
        file = sys.stdout.buffer if path == "-" else stack.enter_context(whole_file(path))
        if packer := _PACKERS.get(Path(path).suffix.lower()):
            file = stack.enter_context(packer(file))
        if suffix in _TEXT:
            own = table.delimiter if table.delimiter and (suffix != ".csv" or table.delimiter in ",;|") else ","
            file.write(b"\xef\xbb\xbf" * (table.byte_order_mark and path != "-"))
            _write_text(table, batches, file, "\t" if suffix == ".tsv" else own)
        else:
            {".parquet": _write_parquet, ".xlsx": _write_sheet, ".npy": _write_labels}[suffix](table, batches, file)


def _write_text(table: Table, batches: Labelled, file: IO[bytes], delimiter: str) -> None:
    if table.header is not None or table.delimiter is None:  # A text file without a header stays so.
        header = [*(table.header or table.names), label_column(table)]
        file.write(_lines([arrow.from_strings([name]) for name in header], delimiter))
    for batch, labels in _with_closing(table, batches):
        file.write(_lines([*map(arrow.as_text, [*batch[: table.width], labels])], delimiter))


def _lines(columns: Batch, delimiter: str) -> bytes:
    """Arrow's CSV writer would quote every string, and all cells of a CSV are held as strings."""
    cells = [_quoted(column, delimiter) for column in columns]
    cells[-1] = pc.binary_join_element_wise(cells[-1], arrow.string("\n"), arrow.string(""), null_handling="replace")
    return arrow.text_bytes(pc.binary_join_element_wise(*cells, arrow.string(delimiter), null_handling="replace"))


def _quoted(cells: pa.Array, delimiter: str) -> pa.Array:
    text, marks = arrow.text_bytes(cells), f'{delimiter}"\r\n'
    if not any(mark in text for mark in marks.encode()):
        return cells
    quote, needed = arrow.string('"'), "[" + "".join(f"\\x{ord(mark):02x}" for mark in marks) + "]"
    quoted = pc.binary_join_element_wise(quote, pc.replace_substring(cells, '"', '""'), quote, arrow.string(""))
    return pc.if_else(pc.match_substring_regex(cells, needed), quoted, cells)


def _write_parquet(table: Table, batches: Labelled, file: IO[bytes]) -> None:
    from pyarrow.parquet import ParquetWriter

    header = list(table.header or ())
    names = [*(header if all(header) and len(set(header)) == table.width else table.names), label_column(table)]
    parts = (
        pa.RecordBatch.from_arrays([*batch[: table.width], own], names) for batch, own in _with_closing(table, batches)
    )
    first = next(parts, None)
    if first is None:
        raise ValueError("The table has no rows.")
    with ParquetWriter(file, first.schema.with_metadata(table.metadata or {}), use_dictionary=names[-1:]) as writer:
        for part in chain([first], parts):
            writer.write_batch(part)


def _write_labels(table: Table, batches: Labelled, file: IO[bytes]) -> None:
    """The labels alone. The header is written last, when their count is known; NumPy pads it to a fixed length."""

    def header(count: int) -> bytes:
        text = io.BytesIO()
        np.lib.format.write_array_header_1_0(text, {"descr": "<i4", "fortran_order": False, "shape": (count,)})
        return text.getvalue()

    file.write(header(0))
    size = sum(file.write(labels.astype("<i4").tobytes()) for _, labels in batches)
    file.seek(0)
    file.write(header(size // 4))


def _write_sheet(table: Table, batches: Labelled, file: IO[bytes]) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet, count = book.create_sheet("clusters"), 1
    try:
        sheet.append([_sheet_cell(sheet, name) for name in (*(table.header or table.names), label_column(table))])
        for batch, labels in _with_closing(table, batches):
            count += len(labels)
            if count > _SHEET_ROWS or table.width >= _SHEET_COLUMNS:
                raise ValueError("The table is too large for an Excel sheet. Write CSV or Parquet.")
            for row, label in zip(_sheet_rows(sheet, table, batch), labels.to_pylist(), strict=True):
                sheet.append([*row, label])
    except BaseException:
        sheet.close()
        raise
    book.save(file)


def _sheet_rows(sheet: Any, table: Table, batch: Batch) -> Iterable[Iterable[Any]]:
    if isinstance(table, SheetTable):
        pairs = (zip_longest(table.rows[at], table.formats[at]) for at in batch[-1].to_pylist())
        return ([_formatted(sheet, *pair) for pair in row] for row in pairs)
    columns = [column.to_pylist() for column in batch]
    if table.delimiter is not None:
        columns = [[_typed(text, table.decimal_commas) for text in column] for column in columns]
    return ([_sheet_cell(sheet, cell) for cell in row] for row in zip(*columns, strict=True))


def _formatted(sheet: Any, value: Any, number_format: str | None) -> Any:
    from openpyxl.cell import Cell, WriteOnlyCell

    made = _sheet_cell(sheet, value)
    if number_format not in (None, "General"):
        made = made if isinstance(made, Cell) else WriteOnlyCell(sheet, made)
        made.number_format = number_format
    return made


def _typed(text: str | None, decimal_commas: bool) -> Any:
    """A CSV cell as a number, where a sheet can hold that without changing it: not 007, nor 16 digits."""
    if not text or len(text) > 15 or not re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", text, re.ASCII):
        return text
    if "." not in text:
        return int(text)
    return text if decimal_commas else float(text)  # Beside decimal commas, the point of 1.234 marks thousands.


def _sheet_cell(sheet: Any, value: Any) -> Any:
    """Text stays text, though it begins with "="; so does what a sheet cannot hold exactly."""
    from openpyxl.cell import WriteOnlyCell, cell

    inexact = (isinstance(value, int) and abs(value) >= 10**15) or (isinstance(value, float) and np.isinf(value))
    if isinstance(value, cell.KNOWN_TYPES) and not (
        isinstance(value, str | bytes) or getattr(value, "tzinfo", None) or inexact
    ):
        return None if value != value else value
    if len(text := str(value)) > _SHEET_CELL:
        raise ValueError(f"A cell of {len(text):,} characters is too long for an Excel sheet. Write CSV or Parquet.")
    made = WriteOnlyCell(sheet, cell.ILLEGAL_CHARACTERS_RE.sub(lambda found: f"_x{ord(found[0]):04X}_", text))
    made.data_type = "s"
    return made
