"""What text files and sheets share: they are laid out for people, so not every row is data."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow.compute as pc

from xkmeans._tables.read import arrow
from xkmeans._tables.read.footer import EXAMINED_ROWS, ends_in_total, filled_cells, is_called_total, is_footnote
from xkmeans._tables.read.table import Batch, Table, join_batches, row_count, rows_of

_HELD_PIECES = 2  # The last piece may hold nothing but footnotes, and the total then lies in the one before.
_QUOTED_CHARACTERS = 40  # of a footnote: enough to recognise it


class UntypedTable(Table):
    """A table whose cells are all text. Blank rows, totals and footnotes are left out of its data."""

    finds_totals = True
    _has_total: bool | None = None  # at the end; None until the first pass has ended
    _has_top_total: bool | None = None

    @abstractmethod
    def body(self) -> Iterator[Batch]:
        """Every row below the header. The first `width` columns hold text, and any others are carried along."""

    def pieces(self) -> Iterator[Batch]:
        held: list[Batch] = []
        for piece in self._below_top_total():
            if row_count(piece):
                held.append(piece)
            if len(held) > _HELD_PIECES:
                yield held.pop(0)
        if held:
            yield self._without_footer(join_batches(held))

    def _below_top_total(self) -> Iterator[Batch]:
        pieces = (piece for piece in self._filled_rows() if row_count(piece))
        for first in islice(pieces, 1):
            if self._has_top_total is None:
                upturned = [column[::-1] for column in rows_of(first[: self.width], slice(EXAMINED_ROWS))]
                self._has_top_total = self.finds_totals and ends_in_total(upturned, self._filled_rows(), n_footnotes=0)
            if self._has_top_total:
                self._note("the first row is a total, and is not clustered")
                self.top_total = rows_of(first, slice(1))
            yield rows_of(first, slice(int(self._has_top_total), None))
        yield from pieces

    def _filled_rows(self) -> Iterator[Batch]:
        for piece in self.body():
            yield self._without_blanks(piece)

    def _without_blanks(self, piece: Batch) -> Batch:
        filled = np.zeros(row_count(piece), bool)
        for column in piece[: self.width]:
            filled |= arrow.to_floats(pc.binary_length(pc.ascii_trim_whitespace(column))) > 0
            if filled.all():
                return piece
        return [column.filter(arrow.from_numpy(filled)) for column in piece]

    def _without_footer(self, tail: Batch) -> Batch:
        """The data among the table's last rows. The rest go to `footer`, with a note."""
        text = tail[: self.width]
        end = row_count(tail)
        while end > 1 and is_footnote(text, end - 1):
            end -= 1
        n_footnotes = row_count(tail) - end
        if n_footnotes:
            self._note(f"footnote {filled_cells(text, end)[0][:_QUOTED_CHARACTERS]!r} is not clustered")

        text = rows_of(text, slice(end))
        if self._has_total is None:
            self._has_total = self.finds_totals and ends_in_total(text, self._below_top_total(), n_footnotes)
        if self._has_total:
            end -= 1
            self._note("the last row is a total, and is not clustered")
        elif self.finds_totals and is_called_total(text):
            self._note("the last row is called a total but is not the column sums, so it is clustered")

        self.footer = rows_of(tail, slice(end, None)) if end < row_count(tail) else None
        return rows_of(tail, slice(end))

    def _note(self, note: str) -> None:
        if note not in self.notes:  # Every pass finds it again.
            self.notes = [*self.notes, note]
