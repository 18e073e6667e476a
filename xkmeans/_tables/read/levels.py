"""The cells of a category as codes: 0 for its first level, 1 for the next, and NaN for a missing cell."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from xkmeans._tables.read import arrow
from xkmeans._tables.read.column import Column
from xkmeans._tables.read.names import name_key
from xkmeans._tables.read.notation import MISSING_WORDS

UNSEEN = -1  # the code of a value that a fit never saw
TRUTH_VALUES = {"true": 1, "yes": 1, "1": 1, "false": 0, "no": 0, "0": 0}

# Each level is a column of the matrix. Text with more is seldom a grouping that a user would want used unasked.
_MOST_LEVELS = 20
_MOST_REQUESTED_LEVELS = 1000
_EXAMINED_SPELLINGS = 1000  # enough to tell sentences from names
_MOST_WORDS_IN_NAME = 2


def level_key(spelling: str) -> str:
    """What the spellings of one level have in common."""
    return _without_point_zero(name_key(spelling))


def read_codes(column: Column, cells: pa.Array, na_keys: Collection[str]) -> np.ndarray:
    """The code of each cell. New levels are added to the column, and if they are too many it is left out."""
    encoded = arrow.as_text(cells).dictionary_encode()
    spellings = encoded.dictionary.to_pylist()
    codes = known_codes(column)
    missing_words = MISSING_WORDS - {"na"} if column.keeps_na or "na" in codes else MISSING_WORDS
    most_levels = _MOST_REQUESTED_LEVELS if column.requested else _MOST_LEVELS

    code_of_spelling = np.full(len(spellings), np.nan)
    for index, spelling in enumerate(spellings):
        key = level_key(spelling)
        if key in missing_words or key in na_keys:
            continue
        if key not in codes and not column.levels_fixed:
            if len(codes) == most_levels:
                column.leave_out(_why_too_varied(spellings, len(cells) - cells.null_count, most_levels))
                return np.full(len(cells), np.nan)
            codes[key] = len(codes)
            column.levels[key] = _without_point_zero(spelling.strip())
        code_of_spelling[index] = codes.get(key, UNSEEN)
    return recoded(arrow.to_floats(encoded.indices), code_of_spelling)


def recoded(codes: np.ndarray, new_codes: np.ndarray) -> np.ndarray:
    """`new_codes[codes]`, where NaN stays NaN."""
    return np.append(new_codes, np.nan)[np.nan_to_num(codes, nan=-1).astype(np.intp)]


def fix_levels(column: Column) -> np.ndarray:
    """Number the levels alphabetically, whatever the order of the rows, and for good. Returns each old code's new."""
    ranks = {key: rank for rank, key in enumerate(sorted(column.levels))}
    new_codes = np.array([ranks[key] for key in column.levels], np.float64)
    column.levels = dict(sorted(column.levels.items()))
    column.levels_fixed = True
    return new_codes


def known_codes(column: Column) -> dict[str, int]:
    """The code of each level's key. A fixed pair such as yes and no also answers to true and false, 1 and 0."""
    codes = {key: code for code, key in enumerate(column.levels)}
    if column.levels_fixed and sorted(TRUTH_VALUES.get(key, -1) for key in codes) == [0, 1]:
        code_of_truth = {TRUTH_VALUES[key]: code for key, code in codes.items()}
        return {word: code_of_truth[truth] for word, truth in TRUTH_VALUES.items()}
    return codes


def _without_point_zero(text: str) -> str:
    """A level 3 is written 3.0 once its column has a gap."""
    whole = text.removesuffix(".0")
    return whole if whole.lstrip("-").isdecimal() else text


def _why_too_varied(spellings: Sequence[str], n_cells: int, most_levels: int) -> str:
    examined = spellings[:_EXAMINED_SPELLINGS]
    n_sentences = sum(len(spelling.split()) > _MOST_WORDS_IN_NAME for spelling in examined)
    if 2 * n_sentences > len(examined):
        return "free text"
    if len(spellings) == n_cells:
        return "an id or name: all different"
    return f"text with more than {most_levels} values"
