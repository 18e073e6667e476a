"""From batches of a table to blocks of float64: a number, a category's code, or NaN where a cell is missing."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xkmeans._core.option_names import option, option_set_to
from xkmeans._core.vector_columns import as_vectors, is_vector_type
from xkmeans._tables.read import arrow
from xkmeans._tables.read.column import Column, Coordinate
from xkmeans._tables.read.kinds import judge_text, judge_typed
from xkmeans._tables.read.levels import TRUTH_VALUES, level_key, read_codes
from xkmeans._tables.read.notation import Evidence, Notation, decimal_mark
from xkmeans._tables.read.options import ReadOptions
from xkmeans._tables.read.table import Batch, Table, row_count
from xkmeans._tables.read.transpose import transposed

_JUDGED_CELLS = 1000  # decide a column's kind; they are examined one by one in Python
_QUOTED_CHARACTERS = 40  # of a bad cell: enough to recognise it
_MOST_WORDS_PER_NUMBER = 4  # With fewer, a user may have meant a column as numbers, and is told that it is text.


class BlockReader:
    """Turns batches of a table into blocks, which have one row for each of `columns`.

    The columns' records are completed as their cells come. For a table that a model is applied to,
    `fitted_delimiter` and `fitted_decimal` are those of the file that the model came from.
    """

    def __init__(
        self,
        table: Table,
        columns: list[Column],
        options: ReadOptions,
        fitted_delimiter: str | None = None,
        fitted_decimal: str | None = None,
    ) -> None:
        self.table = table
        self.columns = columns
        self.decimal = options.decimal  # of the table as a whole, once some cell has shown it
        self._options = options
        self._fitted_delimiter = fitted_delimiter
        self._fitted_decimal = fitted_decimal
        self._na_keys = {level_key(code) for code in options.na}
        self._na_numbers = {decimal: _numbers_among(options.na, decimal) for decimal in ".,"}
        self._notes: list[str] = []
        table.decimal_commas = options.decimal == ","

    def assumptions(self) -> list[str]:
        """A sentence on how the table was read, if there is anything to say."""
        notes = [*self.table.notes, *self._notes]
        return [f"Read as: {'; '.join(notes)}."] if notes else []

    def read(self, batch: Batch, start: int) -> np.ndarray:
        """The block of a batch, whose first row is number `start` of the table."""
        self._learn_from(batch)
        block = np.empty((len(self.columns), row_count(batch)))
        vectors: dict[int, np.ndarray] = {}
        for column, values in zip(self.columns, block, strict=True):
            cells = batch[column.position]
            if column.coordinate:
                if column.position not in vectors:
                    vectors[column.position] = self._read_vectors(column.coordinate, cells, start)
                values[:] = vectors[column.position][column.coordinate.place]
                continue
            with column.left_out_on_error():
                if column.kind == "number":
                    values[:] = self._read_numbers(column, cells, start)
                elif column.kind == "category":
                    values[:] = read_codes(column, cells, self._na_keys)
            if column.kind is None:
                values[:] = np.nan
        return block

    def _learn_from(self, batch: Batch) -> None:
        """Settle the kind of each column at its first cells, and its decimal mark at the first that have one."""
        with_marks = []
        for column in self.columns:
            cells = batch[column.position]
            is_settled = column.drop_reason or column.kind == "category" or column.decimal_settled or column.coordinate
            if is_settled or cells.null_count == len(cells):
                continue
            if not arrow.is_text(cells.type):
                if column.kind is None:
                    judge_typed(column, cells, may_be_id=not self.table.plain_matrix)
                continue
            text = arrow.as_text(cells).drop_null()
            if column.notation is None:
                self._settle_kind(column, text)
            evidence = self._evidence_of_marks(text) if column.kind == "number" else None
            if evidence:
                with_marks.append((column, evidence))

        # A column whose own cells do not tell takes the mark of the others.
        self.decimal = self.decimal or decimal_mark([evidence for _, evidence in with_marks])
        for column, evidence in with_marks:
            with column.left_out_on_error():
                self._settle_decimal(column, evidence)

    def _settle_kind(self, column: Column, text: pa.Array) -> None:
        evidence = self._evidence(text)
        if evidence is None:
            return
        column.notation = Notation(unit=evidence.unit)
        if column.kind is None:
            judge_text(column, evidence)
        if column.kind == "category" and len(evidence.others) < _MOST_WORDS_PER_NUMBER * len(evidence.numbers):
            self._notes.append(f"{column.name!r} is text, because of cells such as {evidence.others[0]!r}")

    def _evidence(self, text: pa.Array) -> Evidence | None:
        """What a sample of the cells shows, or None if all cells are missing."""
        evidence = Evidence.of(_evenly_spaced(text), self._options.na)
        if evidence.is_empty and len(text) > _JUDGED_CELLS:  # The sample may have passed over a few filled cells.
            evidence = Evidence.of(_evenly_spaced(text.unique()), self._options.na)
        return None if evidence.is_empty else evidence

    def _evidence_of_marks(self, text: pa.Array) -> Evidence | None:
        """What the cells that have a point or a comma show."""
        if not any(mark in arrow.text_bytes(text) for mark in b".,"):
            return None
        return self._evidence(text.filter(pc.match_substring_regex(text, "[.,]")))

    def _settle_decimal(self, column: Column, evidence: Evidence) -> None:
        own = "." if column.position in self.table.float_columns else decimal_mark([evidence])
        decimal = self._options.decimal or own or self.decimal or self._assumed_decimal(column, evidence)
        column.notation = replace(column.notation or Notation(), decimal=decimal)
        column.decimal_settled = True
        if decimal == "," and "decimal commas" not in self._notes:
            self._notes.append("decimal commas")
            self.table.decimal_commas = True

    def _assumed_decimal(self, column: Column, evidence: Evidence) -> str:
        """The decimal mark of a column where no cell of the table tells. A real doubt is an error."""
        delimiter = self.table.delimiter
        if self._fitted_decimal and self._fitted_delimiter == delimiter:
            return self._fitted_decimal
        if evidence.ambiguous is None:
            return "."
        has_comma = "," in evidence.ambiguous
        if delimiter == ";" or (has_comma and delimiter not in (",", None)) or self._fitted_decimal == ",":
            raise ValueError(
                f"Column {column.name!r} has {evidence.ambiguous!r}, whose mark may be for decimals or for thousands. "
                f"Name the decimal mark: {option_set_to('decimal', '.')} or {option_set_to('decimal', ',')}"
            )
        if has_comma:
            self._notes.append(f"commas in {column.name!r} mark thousands")
        return "."

    def _read_numbers(self, column: Column, cells: pa.Array, start: int) -> np.ndarray:
        """Each cell's value, and NaN for a missing one. Any other cell is an error."""
        notation = column.notation or Notation()
        if arrow.is_number(cells.type) or pa.types.is_boolean(cells.type):
            values = arrow.to_floats(cells)
            strays = np.empty(0, np.intp)
        else:
            values, strays = notation.read(arrow.as_text(cells), self._options.na)
        if len(strays) and column.from_model and np.isnan(values).all():  # A fit's 0 and 1 may arrive as words.
            values, strays = _read_truth_values(cells, strays)
        if notation.unit == "%" and arrow.is_text(cells.type):
            self._check_one_scale(column, arrow.as_text(cells), values, start)
        na_numbers = [*self._na_numbers[notation.decimal], *column.missing_codes]
        if na_numbers:
            values = np.where(np.isin(values, na_numbers), np.nan, values)
        if len(strays) or np.isinf(values).any():
            row = int(strays[0] if len(strays) else np.isinf(values).argmax())
            raise ValueError(_about_stray(column, self.table.row_name(start + row), cells[row].as_py()))
        return values

    def _read_vectors(self, coordinate: Coordinate, cells: pa.Array, start: int) -> np.ndarray:
        """Coordinates by rows."""
        what = f"Column {coordinate.vector!r}"
        if not is_vector_type(cells.type):
            raise ValueError(
                f"{what} must hold vectors of {coordinate.width:,} numbers, but it is of type {cells.type}."
            )
        vectors = as_vectors(cells, what, lambda row: self.table.row_name(start + row), coordinate.width)
        for row in np.flatnonzero(np.isinf(vectors).any(axis=1))[:1].tolist():
            raise ValueError(f"{what} has an infinite number in {self.table.row_name(start + row)}.")
        return transposed(vectors)

    def _check_one_scale(self, column: Column, text: pa.Array, values: np.ndarray, start: int) -> None:
        """Beside 40%, a bare 35 is 35%. A bare 0.35 may be that, or 0.35%."""
        has_sign = arrow.to_mask(pc.match_substring(text, "%"))
        bare = np.where(has_sign | np.isnan(values), 0, np.abs(values))
        if has_sign.any():
            column.percent_cell = column.percent_cell or text[int(has_sign.argmax())].as_py()
        if column.percent_cell and 0 < bare.max() <= 1:
            row = int((bare > 0).argmax())
            raise ValueError(
                f"Column {column.name!r} has percentages such as {column.percent_cell!r}, but "
                f"{self.table.row_name(start + row)} has {text[row].as_py()!r}, which may be a fraction. "
                "Write them all one way."
            )


def _read_truth_values(cells: pa.Array, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Words such as yes and no at `rows` as 1 and 0, with NaN elsewhere; and the rows that hold other words."""
    words = arrow.as_text(cells).take(arrow.from_numpy(rows)).to_pylist()
    values = np.full(len(cells), np.nan)
    values[rows] = [TRUTH_VALUES.get(word.strip().lower(), np.nan) for word in words]
    return values, rows[np.isnan(values[rows])]


def _about_stray(column: Column, row_name: str, cell: object) -> str:
    """The message for a cell that is no number, in a column of numbers."""
    text = str(cell)[:_QUOTED_CHARACTERS]
    if column.role:
        return f"Column {column.name!r} cannot be {column.role}, which must be numbers: {row_name} has {text!r}."
    advice = f"Mend the cell or call it missing ({option('na')})."
    if not column.from_model:
        advice += (
            f" Or set the column aside ({option('exclude')}), or treat it as a category ({option('categorical')})."
        )
    if re.search(r"\d[.,]\d", text):
        advice += f" If it is a number, name the decimal mark ({option('decimal')})."
    return f"Column {column.name!r} holds numbers, but {row_name} has {text!r}. {advice}"


def _numbers_among(codes: Sequence[str], decimal: str) -> list[float]:
    """The values of codes for missing, so that -99,9 finds -99,90. In a code, a point is always a decimal mark."""
    numbers = []
    for code in codes:
        with suppress(ValueError):
            numbers.append(float(code.replace(decimal, ".")))
    return numbers


def _evenly_spaced(cells: pa.Array) -> pa.Array:
    if len(cells) <= _JUDGED_CELLS:
        return cells
    return cells.take(arrow.from_numpy(np.linspace(0, len(cells) - 1, _JUDGED_CELLS).astype(np.int64)))
