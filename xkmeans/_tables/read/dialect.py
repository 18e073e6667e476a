"""How a text file is written: its encoding, its separator and its padding."""

import csv
import io
import math
import re
from pathlib import Path

from xkmeans._core.option_names import option
from xkmeans._tables.read.notation import MISSING_WORDS

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # The last is the least likely, for almost any bytes are valid in it.
_ENCODING_BYTES = 1 << 22  # The first accent may lie far down, and so many take only milliseconds.
_MOST_CHAOS = 0.2  # charset-normalizer's own limit for text that makes sense
_DIALECT_CHARACTERS = 1 << 14  # CleverCSV parses its sample once for each dialect, in Python.
_COMMA_NUMBER = re.compile(r"[-+]?(\d+|\d{1,3}(\.\d{3})+)(,\d+)?")


def encoding_of(path: Path) -> str:
    """The encoding of a file, if it is one of those that spreadsheets write."""
    return encoding_of_bytes(_first_lines(path))


def encoding_of_bytes(content: bytes) -> str:
    from charset_normalizer import from_bytes

    # The library's own ranking is for prose. By that, UTF-8 cells such as "€12" lose to their cp1252 misreading.
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    best = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if best is None or (best.encoding == "cp1252" and best.chaos > _MOST_CHAOS):
        raise ValueError(f"The file's encoding is not clear. Name it with {option('encoding')}, as in cp1252 or cp949.")
    return best.encoding


def _first_lines(path: Path) -> bytes:
    """The start of a file, cut after a line break so that no character is split."""
    with path.open("rb") as file:
        sample = file.read(_ENCODING_BYTES)
    if len(sample) < _ENCODING_BYTES:
        return sample
    end = sample.rfind(b"\n", 0, -1) + 1
    if end % 2 and sample[end] == 0:  # the second byte of a line break in UTF-16
        end += 1
    return sample[:end]


def delimiter_of(lines: list[str], may_be_spaces: bool) -> str:
    """The separator of a file that begins with `lines`; a comma if nothing tells."""
    text = io.StringIO("".join(lines), newline=None)
    sample = text.read(_DIALECT_CHARACTERS) + text.readline()
    candidates = [mark for mark in SEPARATORS if mark in sample and (may_be_spaces or mark != " ")]
    if len(candidates) < 2:
        return candidates[0] if candidates else ","
    from clevercsv import Detector

    dialect = Detector().detect(sample, delimiters=candidates)
    return dialect.delimiter if dialect and dialect.delimiter else ","


def is_one_column(lines: list[str]) -> bool:
    """Whether one name stands right above numbers such as 15000,5, whose commas are then no separators."""
    if len(lines) < 2:
        return False
    name, *cells = [line.strip() for line in lines]
    is_one_name = any(map(str.isalpha, name)) and not any(mark in name for mark in ",;\t|")
    numbers = [cell for cell in cells if cell.lower() not in MISSING_WORDS]
    has_commas = any("," in number for number in numbers)
    return is_one_name and has_commas and bool(cells[0]) and all(map(_COMMA_NUMBER.fullmatch, numbers))


def is_padded(lines: list[str], delimiter: str) -> bool:
    """Whether spaces stand before opening quotes, or align the columns. Arrow reads neither."""

    def cells(skip_spaces: bool) -> list[list[str]]:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=skip_spaces)
        return [[cell.lstrip(" ") for cell in row] for row in rows]

    return cells(skip_spaces=False) != cells(skip_spaces=True)


def has_stray_tabs(lines: list[str]) -> bool:
    """Whether tabs were doubled to align the columns: rows differ in length, but not in their filled cells."""
    rows = [row for row in csv.reader(lines, delimiter="\t") if any(row)]
    return len(set(map(len, rows))) > 1 and len({sum(map(bool, row)) for row in rows}) == 1
