"""CSV and its relatives."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import math
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from xkmeans._tables import arrow
from xkmeans._tables.closing import FOOTNOTE
from xkmeans._tables.header import LAYOUT_ROWS, find_layout
from xkmeans._tables.notation import MISSING_WORDS
from xkmeans._tables.table import Batch, Reading, TypedByHand
from xkmeans._tables.wording import counted

_ENCODING_BYTES = 1 << 22
_MOST_CHAOS = 0.2  # charset-normalizer's own default
_LAYOUT_LINES = 1000  # more than the rows, since a quoted cell may span lines
_UTF8: dict[str, Any] = {"encoding": "utf-8", "newline": ""}
_DIALECT_CHARACTERS = 1 << 14
_COMMA_NUMBER = re.compile(r"[-+]?(\d+|\d{1,3}(\.\d{3})+)(,\d+)?")
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise ValueError(f"{path} holds {len(names)} files. Unpack it and name one.")
        return archive.open(names[0])


_UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(str(path), compression="zstd"),
    ".zip": _only_member,
}


class TextTable(TypedByHand):
    """Every cell is read as text. Standard input, and files that are packed or not UTF-8, are converted once."""

    def __init__(self, path: Path | None, reading: Reading) -> None:
        self._path = self._unpacked(path)
        encoding = codecs.lookup(reading.encoding or _encoding_of(self._path)).name
        self.byte_order_mark = encoding not in ("utf-8", "ascii")
        try:
            if self.byte_order_mark:
                with self._path.open(encoding=encoding, newline="") as text:
                    self._path = self._copy(text, mode="w", **_UTF8)
            with self._path.open(**_UTF8) as text:
                lines = list(islice(text, _LAYOUT_LINES))
        except UnicodeError as error:
            raise ValueError(f"The file is not {encoding} text. Name its encoding with --encoding.") from error
        if lines and "\0" in lines[0]:
            raise ValueError(f"The file is not {encoding} text. Name its encoding, such as utf-16-le, with --encoding.")
        spaces = path is not None and path.suffix.lower() in (".txt", ".dat")
        top = lines[:LAYOUT_ROWS]
        one_column = reading.header_row in (None, 1) and _is_one_column(top)  # Its commas are decimal marks.
        self.delimiter: str = reading.delimiter or (";" if one_column else _delimiter_of(top, spaces))
        if _pads_quotes(top, self.delimiter):
            lines = self._unpad()
        self._find_layout(lines, reading)
        self.notes = [f"{encoding} text"] * self.byte_order_mark + list(self.notes)
        self.byte_order_mark |= lines[0].startswith("\ufeff")

    def _unpacked(self, path: Path | None) -> Path:
        if path is None:
            return self._copy(sys.stdin.buffer, mode="wb")
        if path.is_file() and path.suffix.lower() not in _UNPACKERS:
            return path
        with _UNPACKERS.get(path.suffix.lower(), lambda pipe: pipe.open("rb"))(path) as stream:
            return self._copy(stream, mode="wb")

    def _scratch(self) -> Path:
        folder = tempfile.mkdtemp(prefix="xkmeans-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder, "table")

    def _copy(self, stream: Any, **opening: Any) -> Path:
        with (path := self._scratch()).open(**opening) as copy:
            shutil.copyfileobj(stream, copy)
        return path

    def _unpad(self) -> list[str]:
        """Convert the file to one without spaces after separators, and return its first lines."""
        padded, self._path = self._path, self._scratch()
        with padded.open(encoding="utf-8-sig", newline="") as text, self._path.open("w+", **_UTF8) as copy:
            rows = csv.reader(text, delimiter=self.delimiter, skipinitialspace=True)
            csv.writer(copy, delimiter=self.delimiter).writerows(rows)
            copy.seek(0)
            return list(islice(copy, _LAYOUT_LINES))

    def _find_layout(self, lines: list[str], reading: Reading) -> None:
        bare = [line.removeprefix("\ufeff") for line in lines]
        reader = csv.reader(bare, delimiter=self.delimiter)
        rows, starts = [], [0]
        for row in islice(reader, LAYOUT_ROWS):
            rows.append(row)
            starts.append(reader.line_num)
        layout = find_layout(rows, reading.header_row)
        self.header, self.width = layout.header, layout.width
        self._offset = len("".join(lines[: starts[layout.first_data]]).encode())
        if not self._offset and lines[0].startswith("\ufeff"):
            self._offset = len(codecs.BOM_UTF8)
        separator = _SEPARATORS.get(self.delimiter, repr(self.delimiter))
        self.notes = [f"separated by {separator}"] * (self.width > 1) + layout.notes

    def lines(self) -> Iterator[Batch]:
        names = [str(at) for at in range(self.width)]
        ragged: list[Any] = []
        footnotes: list[Any] = []
        count = 0  # of the rows that are no footnotes, but for skipped ones below the first footnote

        def on_ragged(row: Any) -> str:
            nonlocal count
            if not row.text.replace(self.delimiter, "").strip() or (row.actual_columns == 1 and row.text[0] == "#"):
                count += not footnotes
                return "skip"
            is_note = row.actual_columns < self.width and FOOTNOTE.fullmatch(row.text.strip('" '))
            (footnotes if is_note else ragged).append(row)
            return "skip" if is_note else "error"

        reading = pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=max(1 << 20, self.width << 8))
        parsing = pa.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged)
        converting = pa.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
        )
        with pa.OSFile(str(self._path)) as file:
            stream = file.get_stream(self._offset, file.size() - self._offset)
            try:
                with pa.csv.open_csv(
                    stream, read_options=reading, parse_options=parsing, convert_options=converting
                ) as batches:
                    for batch in batches:
                        count += batch.num_rows
                        yield batch.columns
            except pa.ArrowInvalid as error:
                raise ValueError(self._about_ragged(ragged[0]) if ragged else _about_unreadable(error)) from error
        if footnotes:
            if footnotes[0].number <= count:  # Data follows it, so it is a short row.
                raise ValueError(self._about_ragged(footnotes[0]))
            notes = [self.delimiter.join(*csv.reader([row.text], delimiter=self.delimiter)) for row in footnotes]
            yield [arrow.from_strings(notes), *[pa.nulls(len(notes), pa.string())] * (self.width - 1)]

    def _about_ragged(self, row: Any) -> str:
        return (
            f"Data row {row.number:,} has {counted(row.actual_columns, 'cell')} where the others have "
            f"{self.width}: {row.text[:60]!r}. Mend it, or "
            + ("delete it if it is a note." if row.actual_columns == 1 else "check the separator (--delimiter).")
        )


def _about_unreadable(error: Exception) -> str:
    if "UTF8" in str(error):
        return "The file is not UTF-8 text throughout. Name its encoding with --encoding."
    return f"The file cannot be read as a table; look for a quote that is never closed. {error}"


def _encoding_of(path: Path) -> str:
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        sample = file.read(_ENCODING_BYTES)
    if len(sample) == _ENCODING_BYTES:  # End between two characters.
        end = sample.rfind(b"\n", 0, -1) + 1
        sample = sample[: end + (sample[end] == 0 and end % 2)]
    # The library scores text as prose, and by that a UTF-8 table full of signs would lose to its cp1252 misreading.
    found = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=math.inf)
    best = min(found, key=lambda match: match.encoding == "cp1252", default=None)
    if best is None or (best.encoding == "cp1252" and best.chaos > _MOST_CHAOS):
        raise ValueError("The file's encoding is not clear. Name it with --encoding, as in cp1252 or cp949.")
    return best.encoding


def _pads_quotes(lines: list[str], delimiter: str) -> bool:
    """Whether spaces stand before opening quotes, or align the columns. Arrow reads neither."""
    plain, unpadded = (csv.reader(lines, delimiter=delimiter, skipinitialspace=skip) for skip in (False, True))
    return [[cell.lstrip(" ") for cell in row] for row in plain] != [[c.lstrip(" ") for c in row] for row in unpadded]


def _is_one_column(lines: list[str]) -> bool:
    """Whether one name stands right above numbers such as 15000,5."""
    name, *cells = [line.strip() for line in lines] or [""]
    named = any(map(str.isalpha, name)) and not any(mark in name for mark in ",;\t|")
    numbers = [cell for cell in cells if cell.lower() not in MISSING_WORDS]
    return named and "," in "".join(numbers) and bool(cells[0]) and all(map(_COMMA_NUMBER.fullmatch, numbers))


def _delimiter_of(lines: list[str], spaces: bool) -> str:
    text = io.StringIO("".join(lines), newline=None)
    sample = text.read(_DIALECT_CHARACTERS) + text.readline()
    candidates = [mark for mark in _SEPARATORS if mark in sample and (spaces or mark != " ")]
    if len(candidates) < 2:
        return candidates[0] if candidates else ","
    from clevercsv import Detector

    dialect = Detector().detect(sample, delimiters=candidates)
    return (dialect and dialect.delimiter) or ","
