"""JSON and JSON Lines, in the shapes that pandas, Polars and web services write. Such a file is held in memory."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from xkmeans._tables.read.dialect import encoding_of_bytes
from xkmeans._tables.read.names import distinct_names
from xkmeans._tables.read.options import ReadOptions
from xkmeans._tables.read.packed import UNPACKERS
from xkmeans._tables.read.table import Batch, Table, check_width

Cells = dict[str, list[Any]]  # of each column, by name

_SPACE = re.compile(r"\s*")
_SHAPES = "a list of records, one record a line, or an object of columns"


class JsonTable(Table):
    """Nested objects become columns with dotted names."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        with UNPACKERS.get(path.suffix.lower(), io.FileIO)(path) as file:
            content = file.read()
        try:
            text = content.decode(options.encoding or encoding_of_bytes(content)).removeprefix("\ufeff")
            cells = _cells_of(list(_documents(text)))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} cannot be read as JSON: {error}") from error
        if not cells:
            raise ValueError(f"{path} holds no table. It should be {_SHAPES}.")
        self.header = list(cells)
        self.width = len(cells)
        self.float_columns = {at for at, column in enumerate(cells.values()) if float in set(map(type, column))}
        self._columns = [_typed(column) for column in cells.values()]

    def pieces(self) -> Iterator[Batch]:
        yield self._columns


def _documents(text: str) -> Iterator[Any]:
    """The values in a text, one after another: one for JSON, and one a line for JSON Lines."""
    decoder, end = json.JSONDecoder(), 0
    while (start := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        document, end = decoder.raw_decode(text, start)
        yield document


def _cells_of(documents: list[Any]) -> Cells:
    if len(documents) != 1:
        return _from_rows(documents)
    [document] = documents
    if not isinstance(document, dict):
        return _from_rows(document) if isinstance(document, list) else {}
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):  # pandas' "split"
        return _from_rows(document["data"], distinct_names(list(map(str, document["columns"]))))
    members = list(document.values())
    record_lists = [each for each in members if isinstance(each, list) and each and isinstance(each[0], dict)]
    if len(record_lists) == 1:  # The rows come wrapped, as in {"count": 2, "results": [...]}.
        return _from_rows(record_lists[0])
    if members and all(isinstance(each, list) for each in members):
        if len(set(map(len, members))) > 1:
            raise ValueError("its columns differ in length.")
        return document
    if members and all(isinstance(each, dict) for each in members):
        return _from_nested(document)
    return _from_rows([document])


def _from_nested(document: dict[str, dict[str, Any]]) -> Cells:
    """Cells by column and row, as pandas writes them unasked, or by row and column. A table has more rows."""
    inner = list(dict.fromkeys(key for each in document.values() for key in each))
    inner_count, outer_count = (all(key.isdecimal() for key in keys) for keys in (inner, document))
    is_by_column = inner_count if inner_count != outer_count else len(inner) >= len(document)
    if is_by_column:
        keys, cells = inner, {name: [column.get(key) for key in inner] for name, column in document.items()}
    else:
        keys, cells = list(document), _from_rows(list(document.values()))
    return cells if all(key.isdecimal() for key in keys) else {"": keys} | cells


def _from_rows(rows: list[Any], names: list[str] | None = None) -> Cells:
    cells: Cells = {}
    for number, row in enumerate(rows):
        if isinstance(row, list):
            names = names or [f"column_{position + 1}" for position in range(len(row))]
            if len(row) != len(names):
                raise ValueError(f"row {number + 1:,} has {len(row)} cells where the others have {len(names)}.")
            row = dict(zip(names, row, strict=True))
        if not isinstance(row, dict):
            raise ValueError(f"row {number + 1:,} is no record. The file should be {_SHAPES}.")
        for name, cell in _flattened(row):
            column = cells.setdefault(name, [])
            if len(column) != number:
                column[number:] = []  # "a.b" stood beside {"a": {"b": ...}}; as in any JSON object, the last counts.
                column += [None] * (number - len(column))
            column.append(cell)
        check_width(len(cells))
    return {name: column + [None] * (len(rows) - len(column)) for name, column in cells.items()}


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, cell in record.items():
        if isinstance(cell, dict):
            yield from _flattened(cell, f"{prefix}{name}.")
        else:
            yield prefix + name, cell


def _typed(column: list[Any]) -> pa.Array:
    """A column of mixed types becomes text, and is then read as one of a CSV file is."""
    with suppress(pa.ArrowException, OverflowError):
        return pa.array(column, from_pandas=True)
    return pa.array([cell if cell is None or isinstance(cell, str) else json.dumps(cell) for cell in column])
