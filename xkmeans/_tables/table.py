"""A table as the rest of the package sees it: names, and batches of Arrow columns that can be read again and again."""

import codecs
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xkmeans._core.checks import check_choice, check_count
from xkmeans._core.device import slices
from xkmeans._tables import arrow
from xkmeans._tables.closing import cells_of, ends_in_sums, is_called_total, is_footnote

Batch = list[pa.Array]
MOST_COLUMNS = 20_000


@dataclass(frozen=True)
class Reading:
    """What a user says about a file, in place of what would be assumed."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    na: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (None, ".", ","))
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'):
            raise ValueError(f"delimiter must be one ASCII character, and no quote; got {self.delimiter!r}.")
        if self.header_row is not None:
            check_count("header_row", self.header_row, least=0)
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError as error:
            raise ValueError(str(error)) from None
        codes = [self.na] if isinstance(self.na, str | int | float) else self.na
        object.__setattr__(self, "na", tuple(str(code).strip().lower() for code in codes))

    @classmethod
    def among(cls, options: dict[str, Any]) -> tuple["Reading", dict[str, Any]]:
        """Split keyword options into these and the rest."""
        names = {each.name for each in fields(cls)}
        own = {name: value for name, value in options.items() if name in names}
        return cls(**own), {name: value for name, value in options.items() if name not in names}


class Table(ABC):
    header: Sequence[str] | None = None  # as it is written; None if the table has none
    width: int
    delimiter: str | None = None
    byte_order_mark = False  # whether CSV written from it needs one to open in Excel
    decimal_commas = False  # whether its text has them, so that 1.234 is no fraction; a `Reader` finds out
    plain_matrix = False  # an array holds measurements only, so no column is taken for an id
    index_names: Collection[str] = ()  # columns that pandas wrote for its index
    metadata: dict[bytes, bytes] | None = None  # of a Parquet schema
    pointed: Collection[int] = ()  # columns with text that was made here from numbers, so has a decimal point
    notes: Sequence[str] = ()  # what was assumed
    closing: Batch | None = None  # rows below the data that are not clustered; known after a pass

    @abstractmethod
    def pieces(self) -> Iterator[Batch]:
        """The rows in order, in batches of any size."""

    def as_labels(self, labels: np.ndarray) -> Any:
        """One label a row, in the kind of container that goes with the table."""
        return labels

    def row_key(self, row: int) -> Any:
        """What the user would look a row up by."""
        return row

    def place(self, row: int) -> str:
        """A row's name in messages."""
        return f"data row {row + 1:,}"

    @property
    def names(self) -> list[str]:
        """A different name for each column."""
        if self.width > MOST_COLUMNS:
            raise ValueError(f"The table has {self.width:,} columns; the limit is {MOST_COLUMNS:,}. Use kmeans.")
        written = [" ".join(name.split()) for name in self.header or [""] * self.width]
        taken, names = set(written), dict[str, None]()
        for at, name in enumerate(written):
            if not name or name in names:
                name = unused_name(name or f"column_{at + 1}", taken)
            taken.add(name)
            names[name] = None
        return list(names)

    @property
    def batch_rows(self) -> int:
        """It depends on the width alone, so sums over batches round alike in any file format and memory budget."""
        return 1 << max(8, min(14, 21 - self.width.bit_length()))

    def batches(self) -> Iterator[Batch]:
        """The rows in order, `batch_rows` at a time. A second thread reads one batch ahead."""
        with closing(self._recut()) as batches, ThreadPoolExecutor(1, "xkmeans-reader") as thread:
            coming = thread.submit(next, batches, None)
            while (batch := coming.result()) is not None:
                coming = thread.submit(next, batches, None)
                yield batch

    def _recut(self) -> Generator[Any, None, None]:
        size = self.batch_rows
        held: list[Batch] = []
        count = 0
        for piece in self.pieces():
            start, length = 0, len(piece[0])
            while start < length:
                taken = min(size - count, length - start)
                held.append([column.slice(start, taken) for column in piece])
                start, count = start + taken, count + taken
                if count == size:
                    yield _joined(held)
                    held, count = [], 0
        if held:
            yield _joined(held)


def _joined(pieces: list[Batch]) -> Batch:
    return pieces[0] if len(pieces) == 1 else [pa.concat_arrays(parts) for parts in zip(*pieces, strict=True)]


def transposed(matrix: np.ndarray) -> np.ndarray:
    """A C-contiguous copy of `matrix.T`, made in tiles of the longer side, each of which turns within the cache."""
    out = np.empty(matrix.shape[::-1], matrix.dtype)
    target, source = (out.T, matrix) if len(matrix) > len(out) else (out, matrix.T)
    for tile in slices(len(source), 256):
        target[tile] = source[tile]
    return out


def unused_name(name: str, taken: set[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


class TypedByHand(Table):
    """A text file or a sheet, where blank rows, and a closing total and footnotes, are layout and not data."""

    _summed: bool | None = None

    @abstractmethod
    def lines(self) -> Iterator[Batch]:
        """Every row below the header. The first columns hold text, and any others are carried along."""

    def pieces(self) -> Iterator[Batch]:
        held: list[Batch] = []
        for piece in map(self._without_blanks, self.lines()):
            held += [piece] * bool(len(piece[0]))
            if len(held) > 2:
                yield held.pop(0)
        if held:
            yield self._without_closing(_joined(held))

    def _without_blanks(self, piece: Batch) -> Batch:
        filled = np.zeros(len(piece[0]), bool)
        for column in piece[: self.width]:
            filled |= arrow.to_floats(pc.binary_length(pc.ascii_trim_whitespace(column))) > 0
            if filled.all():
                return piece
        return [column.filter(arrow.from_numpy(filled)) for column in piece]

    def _without_closing(self, piece: Batch) -> Batch:
        text, end = piece[: self.width], len(piece[0])
        while end > 1 and is_footnote(text, end - 1):
            end -= 1
        notes = [f"footnote {cells_of(text, end)[0][:40]!r} is not clustered"] if end < len(piece[0]) else []
        text = [column[:end] for column in text]
        if self._summed is None:
            self._summed = ends_in_sums(text, map(self._without_blanks, self.lines()), len(piece[0]) - end)
        if self._summed:
            end -= 1
            notes.append("the last row is a total, and is not clustered")
        elif is_called_total(text):
            notes.append("the last row is called a total but is not the column sums, so it is clustered")
        self.notes = list(dict.fromkeys([*self.notes, *notes]))
        self.closing = [column[end:] for column in piece] if end < len(piece[0]) else None
        return [column[:end] for column in piece]
