"""What each column of a table is, and its cells as float64: a number, a category's code, or NaN where missing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xkmeans._tables import arrow
from xkmeans._tables.notation import DATE, MISSING_WORDS, Evidence, Notation, decimal_mark
from xkmeans._tables.table import Batch, Reading, Table

MOST_LEVELS = 20  # of a category that is used unasked
MOST_NAMED_LEVELS = 1000
UNSEEN = -1  # the code of a category that a fit never saw
_JUDGED_CELLS = 1000  # cells that decide a column's kind

# By a name's last word: what a column is, if it has whole numbers as large as this. Minutes are no phone number.
_BY_NAME = {
    **dict.fromkeys(("id", "uuid", "guid"), ("an id or code, by its name", 2)),
    **dict.fromkeys(("zip", "zipcode", "postcode"), ("an id or code, by its name", 500)),
    **dict.fromkeys(("phone", "telephone", "ssn"), ("an id or code, by its name", 10**6)),
    **dict.fromkeys(("date", "datetime", "timestamp"), ("dates or times, by its name", 1000)),
}
_TRUTHS = {"true": 1, "yes": 1, "1": 1, "false": 0, "no": 0, "0": 0}


def level_key(text: str) -> str:
    """Spellings of a category that differ only in case, padding or a full stop are one."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


@dataclass
class Column:
    name: str
    position: int
    named: bool = False  # by the user, so it is used or else refused
    kind: str | None = None  # "number" or "category"; None until a cell shows which
    dropped: str | None = None  # why it is left out
    levels: dict[str, str] = field(default_factory=dict)  # key: spelling, in the order of their codes
    closed: bool = False  # to new levels; a number column is closed only if it is a fitted model's
    notation: Notation | None = None
    marked: bool = False  # whether a cell with a point or comma has settled the notation
    narrow: bool = False  # whether its type is float32 or a shorter float
    role: str | None = None  # if it is read for another purpose than to be clustered
    keeps_na: bool = False  # whether NA is one of its levels
    suspect: tuple[str, int] | None = None  # why it is to be left out if it has a value this large


class Reader:
    """Turns batches of a table into blocks of float64, with one row for each of `columns`."""

    def __init__(
        self,
        table: Table,
        columns: list[Column],
        reading: Reading,
        fitted: tuple[str | None, str | None] = (None, None),
    ) -> None:
        """`fitted` is the separator and the decimal mark of the file that a model came from."""
        self.table, self.columns, self.reading = table, columns, reading
        self.decimal = reading.decimal  # of the table as a whole, once some cell has shown it
        self.notes: list[str] = []
        table.decimal_commas = reading.decimal == ","
        self._fitted_delimiter, self._fitted_decimal = fitted
        self._na_levels = {_whole(level_key(code)) for code in reading.na}
        self._na_numbers = {decimal: _numbers_among(reading.na, decimal) for decimal in ".,"}

    def assumptions(self) -> list[str]:
        """A sentence on how the table was read, if there is anything to say."""
        notes = [*self.table.notes, *self.notes]
        return [f"Read as: {'; '.join(notes)}."] if notes else []

    def inspect(self, batch: Batch) -> None:
        """Settle the kind of each column at its first cells, and its decimal mark at the first that have one."""
        marked = []
        for column in self.columns:
            cells = batch[column.position]
            if column.dropped or column.kind == "category" or column.marked or cells.null_count == len(cells):
                continue
            if not arrow.is_text(cells.type):
                if column.kind is None:
                    self._judge_typed(column, cells)
                continue
            text = arrow.as_text(cells).drop_null()
            if column.notation is None and (found := self._evidence(text)):
                self._judge_text(column, found)
                column.notation = Notation(unit=found.unit)
            if column.kind == "number" and any(mark in arrow.text_bytes(text) for mark in b".,"):
                found = self._evidence(text.filter(pc.match_substring_regex(text, "[.,]")))
                marked += [(column, found)] if found else []
        self.decimal = self.decimal or decimal_mark([found for _, found in marked])
        for column, found in marked:
            decimal = self.reading.decimal or ("." if column.position in self.table.pointed else decimal_mark([found]))
            decimal = decimal or self.decimal or self._assume(column, found)
            column.notation, column.marked = replace(column.notation or Notation(), decimal=decimal), True
            if decimal == "," and "decimal commas" not in self.notes:
                self.notes.append("decimal commas")
                self.table.decimal_commas = True

    def _evidence(self, text: pa.Array) -> Evidence | None:
        """That of some cells, or if those are all missing, of the different ones among the rest."""
        found = Evidence.of(_evenly_spaced(text), self.reading.na)
        if not (found.numbers or found.others) and len(text) > _JUDGED_CELLS:
            found = Evidence.of(_evenly_spaced(text.unique()), self.reading.na)
        return found if found.numbers or found.others else None

    def _judge_typed(self, column: Column, cells: pa.Array) -> None:
        if arrow.is_number(cells.type):
            column.kind, column.narrow = "number", cells.type in (pa.float32(), pa.float16())
            if not self.table.plain_matrix:
                values = arrow.to_floats(cells)
                if not (values - np.floor(np.nan_to_num(values)) > 0).any():
                    self._judge_name(column, np.fmax.reduce(values))
        elif pa.types.is_boolean(cells.type) or pa.types.is_dictionary(cells.type):
            column.kind = "category"
        else:
            self._leave_out(column, "dates or times" if pa.types.is_temporal(cells.type) else f"of type {cells.type}")

    def _judge_text(self, column: Column, found: Evidence) -> None:
        if column.kind == "number":
            return
        if 2 * sum(bool(DATE.fullmatch(cell)) for cell in found.others) > len(found.others) + len(found.numbers):
            self._leave_out(column, "dates or times")
        elif not found.numeric:
            column.kind = "category"
            if 4 * len(found.numbers) > len(found.others):
                self.notes.append(f"{column.name!r} is text, because of cells such as {found.others[0]!r}")
        else:
            column.kind = "number"
            if column.named or not all(re.fullmatch(r"[-+]?\d+([.,]0*)?", cell) for cell in found.numbers):
                return
            if code := _padded_code(found.numbers):
                self._leave_out(column, f"an id or code: digits with leading zeros, such as {code!r}")
            else:
                self._judge_name(column, max(float(cell.replace(",", ".")) for cell in found.numbers))

    def _judge_name(self, column: Column, greatest: float) -> None:
        """For a column of whole numbers."""
        words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", column.name)] or [""]
        words = words[:-1] if words[-1] in ("code", "number", "no") and len(words) > 1 else words
        if not column.named and words[-2:] != ["to", "date"]:
            column.suspect = _BY_NAME.get("id" if words[0] == "id" else words[-1])
        if column.suspect and greatest >= column.suspect[1]:
            self._leave_out(column, column.suspect[0])

    def _leave_out(self, column: Column, reason: str) -> None:
        if column.named:
            raise ValueError(f"Column {column.name!r} cannot be used ({reason}).")
        column.kind, column.dropped = None, reason

    def _assume(self, column: Column, found: Evidence) -> str:
        """The decimal mark of a column where no cell of the table tells."""
        if self._fitted_decimal and self._fitted_delimiter == self.table.delimiter:
            return self._fitted_decimal
        if found.doubtful is None:
            return "."
        comma, delimiter = "," in found.doubtful, self.table.delimiter
        if delimiter == ";" or (comma and delimiter not in (",", None)) or self._fitted_decimal == ",":
            raise ValueError(
                f"Column {column.name!r} has {found.doubtful!r}, whose mark may be for decimals or for thousands. "
                "Name the decimal mark: --decimal . or --decimal ,"
            )
        self.notes += [f"commas in {column.name!r} mark thousands"] * comma
        return "."

    def read(self, batch: Batch, start: int) -> np.ndarray:
        self.inspect(batch)
        block = np.empty((len(self.columns), len(batch[0])))
        for column, row in zip(self.columns, block, strict=True):
            cells = batch[column.position]
            if column.kind == "number":
                row[:] = self._numbers(column, cells, start)
            else:
                row[:] = self._codes(column, cells) if column.kind else np.nan
        return block

    def _numbers(self, column: Column, cells: pa.Array, start: int) -> np.ndarray:
        if arrow.is_number(cells.type) or pa.types.is_boolean(cells.type):
            values, strays = arrow.to_floats(cells), np.empty(0, np.intp)
        else:
            values, strays = (column.notation or Notation()).read(arrow.as_text(cells), self.reading.na)
        if len(strays) and column.closed and np.isnan(values).all():  # A fit's 0 and 1 may arrive as words.
            words = arrow.as_text(cells).take(arrow.from_numpy(strays)).to_pylist()
            values = values.copy()
            values[strays] = [_TRUTHS.get(word.strip().lower(), np.nan) for word in words]
            strays = strays[np.isnan(values[strays])]
        if codes := self._na_numbers[column.notation.decimal if column.notation else "."]:
            values = np.where(np.isin(values, codes), np.nan, values)
        if len(strays) or np.isinf(values).any():
            at = int(strays[0] if len(strays) else np.isinf(values).argmax())
            cell = str(cells[at].as_py())[:40]
            if column.role:
                raise ValueError(
                    f"Column {column.name!r} cannot be {column.role}, which must be numbers: "
                    f"{self.table.place(start + at)} has {cell!r}."
                )
            advice = "Mend the cell or call it missing (--na)."
            if not column.closed:
                advice += " Or set the column aside (--exclude), or treat it as a category (--categorical)."
            if re.search(r"\d[.,]\d", cell):
                advice += " If it is a number, name the decimal mark (--decimal)."
            raise ValueError(
                f"Column {column.name!r} holds numbers, but {self.table.place(start + at)} has {cell!r}. {advice}"
            )
        return values

    def _codes(self, column: Column, cells: pa.Array) -> np.ndarray | float:
        coded = arrow.as_text(cells).dictionary_encode()
        spellings = coded.dictionary.to_pylist()
        codes = {key: code for code, key in enumerate(column.levels)}
        if column.closed and sorted(_TRUTHS.get(key, -1) for key in codes) == [0, 1]:
            by_truth = {_TRUTHS[key]: code for key, code in codes.items()}
            codes = {word: by_truth[truth] for word, truth in _TRUTHS.items()}
        missing = MISSING_WORDS - {"na"} if column.keeps_na or "na" in codes else MISSING_WORDS
        lookup = np.full(len(spellings) + 1, np.nan)
        for at, spelling in enumerate(spellings):
            key = _whole(level_key(spelling))
            if key in missing or key in self._na_levels:
                continue
            if key not in codes and not column.closed:
                if len(codes) == (MOST_NAMED_LEVELS if column.named else MOST_LEVELS):
                    self._leave_out(column, _too_varied(spellings, len(cells) - cells.null_count, len(codes)))
                    return np.nan
                codes[key], column.levels[key] = len(codes), _whole(spelling.strip())
            lookup[at] = codes.get(key, UNSEEN)
        return lookup[np.nan_to_num(arrow.to_floats(coded.indices), nan=-1).astype(np.intp)]


def _numbers_among(codes: Sequence[str], decimal: str) -> list[float]:
    """Codes for missing match by value too, so that -99,9 finds -99,90. A point is always a decimal mark here."""
    numbers = []
    for code in codes:
        with suppress(ValueError):
            numbers.append(float(code.replace(decimal, ".")))
    return numbers


def _padded_code(numbers: list[str]) -> str | None:
    """A cell such as 007, if most are like it, or some are and all have its length. 07 is an hour or a slip."""
    padded = [cell for cell in numbers if re.fullmatch(r"0\d{2,}", cell)]
    share = len(padded) / len(numbers)
    return padded[0] if share > 0.5 or (share >= 0.05 and len(set(map(len, numbers))) == 1) else None


def _whole(text: str) -> str:
    """A category 3 is written 3.0 once its column has a gap."""
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdecimal() else text


def _evenly_spaced(cells: pa.Array) -> pa.Array:
    if len(cells) <= _JUDGED_CELLS:
        return cells
    return cells.take(arrow.from_numpy(np.linspace(0, len(cells) - 1, _JUDGED_CELLS).astype(np.int64)))


def _too_varied(spellings: Sequence[str], count: int, limit: int) -> str:
    words = Counter(len(spelling.split()) > 2 for spelling in spellings[:_JUDGED_CELLS])
    if words[True] > words[False]:
        return "free text"
    return "an id or name: all different" if len(spellings) == count else f"text with more than {limit} values"
