"""Loading a tile into scratch memory: scaled, with a row in each SIMD lane, and rounded as the form needs."""

from typing import Any

from xkmeans._core.metrics import Metric
from xkmeans._kernels.numba.columns import for_columns
from xkmeans._kernels.numba.records import INT16, INT16_NORM, MARGIN, NORM, UNIT_STEP
from xkmeans._kernels.numba.rows import row_factors
from xkmeans._kernels.numba.scores import has_int16, slack_of
from xkmeans._kernels.numba.simd import (
    F32,
    F64,
    I32,
    Memory,
    Value,
    Variable,
    constant,
    emitted,
    fma,
    fusing,
    least,
    steps,
    vector,
    when,
)
from xkmeans._kernels.numba.target import LANES, TILE, append_flagged
from xkmeans._kernels.screen import TINY

_FEW_WORDS = 16  # too few to look for ones that are all zeros
_ROUNDER = 1.5 * 2**23  # Adding it leaves a rounded number in a float32's low bits.
_NO_FORM = -1


@emitted()
def load_tile(metric: Metric, form: Value, table: Any, rows: Memory, packed: Any, scratch: Any) -> None:
    """Load TILE rows for scoring in `form`."""
    for part in steps(0, TILE, LANES):
        _scale_rows(metric, table, rows, packed, part, scratch)
        _finish_part(metric, form, packed, part, scratch)
    _list_words(metric, form, packed, scratch)


@emitted()
def load_centers(metric: Metric, form: Value, first: Value, packed: Any, scratch: Any) -> None:
    """Like `load_tile`, for the centres from `first` on. The last centre fills the tile up."""
    last = packed.scaled.shape[0] - 2  # The one after it pads lists.
    for part in steps(0, TILE, LANES):
        labels = [least(first + part + lane, last) for lane in range(LANES)]
        for first_column, [columns] in for_columns((packed.scaled, labels)):
            for offset, column in enumerate(columns):
                scratch.tile[(first_column + offset) * TILE + part] = column
        scratch.lanes[NORM + part] = vector([packed.norms[label] for label in labels])
        _finish_part(metric, form, packed, part, scratch)
    _list_words(metric, form, packed, scratch)


def _scale_rows(metric: Metric, table: Any, rows: Memory, packed: Any, part: Value, scratch: Any) -> None:
    """Put LANES scaled rows into `scratch.tile`, a column after another, and note their norms."""
    indices = [rows[part + lane] for lane in range(LANES)]
    origin = packed.origin if table.X.dtype == F64 else packed.narrow_origin
    scales = row_factors(table.factors, indices, packed.scale).to(origin.dtype)
    norms = Variable((table.X.shape[1].to(F32) * TINY).splat(LANES))
    for first, [columns] in for_columns((table.X, indices)):
        subtotal = None  # of these columns, so that few additions wait for the last
        for offset, column in enumerate(columns):
            scaled = fma(column.to(scales.dtype), scales, 0.0 - origin[first + offset]).to(F32)
            scratch.tile[(first + offset) * TILE + part] = scaled
            term = metric.term(scaled)
            subtotal = term if subtotal is None else fusing(subtotal, term)
        norms.value += subtotal
    scratch.lanes[NORM + part] = norms.value


def _finish_part(metric: Metric, form: Value, packed: Any, part: Value, scratch: Any) -> None:
    """Derive from LANES scaled rows and their norms what else the form needs."""
    slack = slack_of(packed)
    norms = scratch.lanes.load(NORM + part, LANES)
    scratch.lanes[MARGIN + part] = fma(metric.root(norms), slack.per_norm, slack.absolute)
    if has_int16(metric):
        with when(form.equals(INT16)):
            _round_to_words(packed, part, scratch)


def _round_to_words(packed: Any, part: Value, scratch: Any) -> None:
    """Round LANES rows of `scratch.tile` to int16, into `scratch.words`, and note the words that are in use."""
    units = scratch.lanes.load(NORM + part, LANES) ** 0.5 * (1 / INT16_NORM)
    scratch.lanes[UNIT_STEP + part] = units
    inverse = 1.0 / units

    def rounded(column: Value) -> Value:
        return fma(scratch.tile.load(column * TILE + part, LANES), inverse, _ROUNDER).view(I32)

    for word in steps(0, packed.words.shape[1]):
        low = rounded(2 * word)
        high = rounded(2 * word + 1)
        both = (low & 0xFFFF) | (high << 16)
        scratch.words[word * TILE + part] = both
        with when(packed.words.shape[1] > _FEW_WORDS):
            scratch.used[word] |= (~both.equals(0)).flags().to(I32)


def _list_words(metric: Metric, form: Value, packed: Any, scratch: Any) -> None:
    """List the words that can add to a dot product. Rows of categories, counts or pixels share many zeros."""
    words = packed.words.shape[1]
    scratch.word_list[0] = words.to(I32)
    form_with_words = INT16 if has_int16(metric) else _NO_FORM
    with when(form.equals(form_with_words) & (words > _FEW_WORDS)):
        count = Variable(constant(0))
        for first in steps(0, words, LANES):
            in_use = (~scratch.used.load(first, LANES).equals(0)).flags()
            scratch.used[first] = constant(0, I32, LANES)
            count.value = append_flagged(in_use, first, scratch.word_list + 1, count.value)
        scratch.word_list[0] = count.value.to(I32)
