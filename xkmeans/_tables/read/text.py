"""CSV and its relatives."""

import codecs
import csv
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from xkmeans._core.changes import FileStamps
from xkmeans._core.option_names import option
from xkmeans._tables.read import arrow
from xkmeans._tables.read.dialect import SEPARATORS, delimiter_of, encoding_of, has_stray_tabs, is_one_column, is_padded
from xkmeans._tables.read.footer import FOOTNOTE
from xkmeans._tables.read.header import LAYOUT_ROWS, Layout, find_layout
from xkmeans._tables.read.options import ReadOptions
from xkmeans._tables.read.packed import UNPACKERS
from xkmeans._tables.read.table import Batch
from xkmeans._tables.read.untyped import UntypedTable
from xkmeans._tables.wording import counted

_LAYOUT_LINES = 5 * LAYOUT_ROWS  # more than the rows, since a quoted cell may span lines
_UTF8: dict[str, Any] = {"encoding": "utf-8", "newline": ""}  # Line breaks stay as they are, on every system.
_OPEN_FILES = Path("/proc/self/fd")  # where a file that has no name can be opened again
_BYTE_ORDER_MARK = "\ufeff"
# Arrow parses so many bytes at a time, and a row must fit within them.
_LEAST_PARSED_BYTES = 1 << 20
_PARSED_BYTES_PER_COLUMN = 256
_QUOTED_CHARACTERS = 60  # of a bad row: enough to search the file for


class TextTable(UntypedTable):
    """A delimited text file, or standard input for the path None.

    Every pass reads a plain UTF-8 file. Any other input is converted to a temporary one, once.
    """

    delimiter: str

    def __init__(self, path: Path | None, options: ReadOptions) -> None:
        self.finds_totals = options.totals
        self._stamps = FileStamps([path] if path is not None and path.is_file() else [])
        self._path = self._unpacked(path)
        encoding = codecs.lookup(options.encoding or encoding_of(self._path)).name
        is_utf8 = encoding in ("utf-8", "ascii")
        try:
            if not is_utf8:
                self._convert_from(encoding)
            lines = self._first_lines()
        except UnicodeError as error:
            raise ValueError(
                f"The file is not {encoding} text. Name its encoding with {option('encoding')}."
            ) from error
        if lines and "\0" in lines[0]:
            raise ValueError(
                f"The file is not {encoding} text. Name its encoding, such as utf-16-le, with {option('encoding')}."
            )

        self.delimiter = options.delimiter or _assumed_delimiter(lines[:LAYOUT_ROWS], path, options)
        if is_padded(lines[:LAYOUT_ROWS], self.delimiter):
            self._rewrite_rows(lambda row: row)
            lines = self._first_lines()
        if self.delimiter == "\t" and has_stray_tabs(lines):
            self._rewrite_rows(lambda row: [cell for cell in row if cell])
            lines = self._first_lines()
        layout, self._data_offset = _locate_data(lines, self.delimiter, options.header_row)
        self.header = layout.header
        self.width = layout.width
        self.byte_order_mark = not is_utf8 or lines[0].startswith(_BYTE_ORDER_MARK)

        notes = [] if is_utf8 else [f"{encoding} text"]
        if self.width > 1:
            notes.append(f"separated by {SEPARATORS.get(self.delimiter, repr(self.delimiter))}")
        self.notes = notes + layout.notes

    def _first_lines(self) -> list[str]:
        with self._path.open(**_UTF8) as text:
            return list(islice(text, _LAYOUT_LINES))

    def _unpacked(self, path: Path | None) -> Path:
        """A file of the input's plain bytes, which can be read more than once."""
        if path is None:
            return self._temporary_copy(sys.stdin.buffer, mode="wb")
        unpack = UNPACKERS.get(path.suffix.lower())
        if unpack is None and path.is_file():
            return path
        with unpack(path) if unpack else path.open("rb") as stream:
            return self._temporary_copy(stream, mode="wb")

    def _convert_from(self, encoding: str) -> None:
        with self._path.open(encoding=encoding, newline="") as text:
            self._path = self._temporary_copy(text, mode="w", **_UTF8)

    def _rewrite_rows(self, mend: Callable[[list[str]], list[str]]) -> None:
        """Convert the file to one whose rows are mended, and have no spaces after their separators."""
        written = self._path
        self._path = self._temporary_path()
        with written.open(encoding="utf-8-sig", newline="") as text, self._path.open("w", **_UTF8) as copy:
            rows = csv.reader(text, delimiter=self.delimiter, skipinitialspace=True)
            csv.writer(copy, delimiter=self.delimiter).writerows(map(mend, rows))

    def _temporary_path(self) -> Path:
        """A name for a file that lasts as long as this table. On Linux it goes even if the process is killed."""
        if _OPEN_FILES.is_dir():
            file = tempfile.TemporaryFile(prefix="xkmeans-")  # noqa: SIM115
            weakref.finalize(self, file.close)
            return _OPEN_FILES / str(file.fileno())
        folder = tempfile.mkdtemp(prefix="xkmeans-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder, "table")

    def _temporary_copy(self, stream: Any, **open_options: Any) -> Path:
        path = self._temporary_path()
        with path.open(**open_options) as copy:
            shutil.copyfileobj(stream, copy)
        return path

    def body(self) -> Iterator[Batch]:
        self._stamps.check()
        ragged = _RaggedRows(self.delimiter, self.width)
        with pa.OSFile(str(self._path)) as file:
            stream = file.get_stream(self._data_offset, file.size() - self._data_offset)
            try:
                with self._open_csv(stream, ragged) as batches:
                    for batch in batches:
                        self._stamps.check()
                        ragged.parsed_rows += batch.num_rows
                        yield batch.columns
            except pa.ArrowInvalid as error:
                self._stamps.check()
                raise ValueError(ragged.explain(error)) from error
        self._stamps.check()
        if ragged.footnotes:
            yield ragged.footnote_batch()

    def _open_csv(self, stream: pa.NativeFile, ragged: "_RaggedRows") -> Any:
        """Arrow's reader, set to give every cell as text."""
        names = [str(position) for position in range(self.width)]
        block_size = max(_LEAST_PARSED_BYTES, self.width * _PARSED_BYTES_PER_COLUMN)
        return pa.csv.open_csv(
            stream,
            read_options=pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=block_size),
            parse_options=pa.csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=ragged.handle
            ),
            convert_options=pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )


def _assumed_delimiter(lines: list[str], path: Path | None, options: ReadOptions) -> str:
    if options.header_row in (None, 1) and is_one_column(lines):
        return ";"  # the separator that goes with decimal commas
    return delimiter_of(
        lines, may_be_spaces=path is not None and not {".csv", ".tsv"} & set(map(str.lower, path.suffixes))
    )


def _locate_data(lines: list[str], delimiter: str, header_row: int | None) -> tuple[Layout, int]:
    """The layout of a file that begins with `lines`, and the byte at which its data starts."""
    reader = csv.reader((line.removeprefix(_BYTE_ORDER_MARK) for line in lines), delimiter=delimiter)
    rows = []
    lines_before_row = [0]
    for row in islice(reader, LAYOUT_ROWS):
        rows.append(row)
        lines_before_row.append(reader.line_num)
    layout = find_layout(rows, header_row)
    skipped = "".join(lines[: lines_before_row[layout.first_data]])
    if not skipped and lines[0].startswith(_BYTE_ORDER_MARK):
        skipped = _BYTE_ORDER_MARK
    return layout, len(skipped.encode())


class _RaggedRows:
    """The rows of one pass that have too few or too many cells: blanks, comments, footnotes and mistakes."""

    def __init__(self, delimiter: str, width: int) -> None:
        self.footnotes: list[Any] = []
        self.parsed_rows = 0  # those that were not ragged; the pass counts them
        self._delimiter = delimiter
        self._width = width
        self._skipped_above_footnotes = 0
        self._mistakes: list[Any] = []

    def handle(self, row: Any) -> str:
        """Tell Arrow what to do with a row."""
        is_blank = not row.text.replace(self._delimiter, "").strip()
        is_comment = row.actual_columns == 1 and row.text.startswith("#")
        if is_blank or is_comment:
            if not self.footnotes:
                self._skipped_above_footnotes += 1
            return "skip"
        if row.actual_columns < self._width and FOOTNOTE.fullmatch(row.text.strip('" ')):
            self.footnotes.append(row)
            return "skip"
        self._mistakes.append(row)
        return "error"

    def footnote_batch(self) -> Batch:
        """The footnotes as rows of full width, once the pass is over."""
        first = self.footnotes[0]
        if first.number <= self.parsed_rows + self._skipped_above_footnotes:  # Data follows, so it is a short row.
            raise ValueError(self._describe(first))
        notes = [self._unquoted(row.text) for row in self.footnotes]
        blanks = pa.nulls(len(notes), pa.string())
        return [arrow.from_strings(notes), *[blanks] * (self._width - 1)]

    def explain(self, error: pa.ArrowInvalid) -> str:
        """Why Arrow gave up, for the user."""
        if self._mistakes:
            return self._describe(self._mistakes[0])
        if "UTF8" in str(error):
            return f"The file is not UTF-8 text throughout. Name its encoding with {option('encoding')}."
        return f"The file cannot be read as a table; look for a quote that is never closed. {error}"

    def _unquoted(self, line: str) -> str:
        [cells] = csv.reader([line], delimiter=self._delimiter)
        return self._delimiter.join(cells)

    def _describe(self, row: Any) -> str:
        cure = (
            "delete it if it is a note" if row.actual_columns == 1 else f"check the separator ({option('delimiter')})"
        )
        return (
            f"Data row {row.number:,} has {counted(row.actual_columns, 'cell')} where the others have "
            f"{self._width}: {row.text[:_QUOTED_CHARACTERS]!r}. Mend it, or {cure}."
        )
