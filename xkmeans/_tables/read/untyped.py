"""What text files and sheets share: they are laid out for people, so not every row is data."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from xkmeans._tables.read import arrow
from xkmeans._tables.read.footer import ends_in_total, filled_cells, is_called_total, is_footnote
from xkmeans._tables.read.table import Batch, Table, join_batches, row_count, rows_of

_HELD_PIECES = 2  # The last piece may hold nothing but footnotes, and the total then lies in the one before.
_QUOTED_CHARACTERS = 40  # of a footnote: enough to recognise it


class UntypedTable(Table):
    """A table whose cells are all text. Blank rows, and a closing total and footnotes, are left out of its data."""

    _has_total: bool | None = None  # None until the first pass has ended

    @abstractmethod
    def body(self) -> Iterator[Batch]:
        """Every row below the header. The first `width` columns hold text, and any others are carried along."""

    def pieces(self) -> Iterator[Batch]:
        held: list[Batch] = []
        for piece in self._filled_rows():
            if row_count(piece):
                held.append(piece)
            if len(held) > _HELD_PIECES:
                yield held.pop(0)
        if held:
            yield self._without_footer(join_batches(held))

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
            self._has_total = ends_in_total(text, self._filled_rows(), n_footnotes)
        if self._has_total:
            end -= 1
            self._note("the last row is a total, and is not clustered")
        elif is_called_total(text):
            self._note("the last row is called a total but is not the column sums, so it is clustered")

        self.footer = rows_of(tail, slice(end, None)) if end < row_count(tail) else None
        return rows_of(tail, slice(end))

    def _note(self, note: str) -> None:
        if note not in self.notes:  # Every pass finds it again.
            self.notes = [*self.notes, note]
