"""Putting a tile of rows on the desk as images, one row in each SIMD lane."""

from typing import Any

from xkmeans._core.metrics import Metric
from xkmeans._kernels.numba.records import INT16, INT16_NORM, MARGIN, NORM, UNIT_STEP
from xkmeans._kernels.numba.rows import for_columns, row_factors
from xkmeans._kernels.numba.scores import packs, slack_of
from xkmeans._kernels.numba.simd import (
    F32,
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


def _load_columns(metric: Metric, table: Any, rows: Memory, packed: Any, part: Value, scratch: Any) -> None:
    """Put the images of LANES rows into `scratch.tile`, a column after another."""
    indices = [rows[part + lane] for lane in range(LANES)]
    scale = row_factors(table.factors, indices, packed.scale.to(table.factors.kind)).to(packed.scale.kind)
    norms = Variable((table.X.shape[1].to(F32) * TINY).splat(LANES))
    for first, [columns] in for_columns((table.X, indices)):
        terms: list[Value] = []
        for offset, column in enumerate(columns):
            scaled_row = fma(column.to(scale.kind), scale, 0.0 - packed.origin[first + offset]).to(F32)
            scratch.tile[(first + offset) * TILE + part] = scaled_row
            terms.append(fusing(terms[-1], metric.term(scaled_row)) if terms else metric.term(scaled_row))
        norms.value += terms[-1]
    scratch.lanes[NORM + part] = norms.value


def _pack(packed: Any, part: Value, scratch: Any) -> None:
    """Round LANES rows of `scratch.tile` to int16, into `scratch.words`."""
    scratch.lanes[UNIT_STEP + part] = step = scratch.lanes.load(NORM + part, LANES) ** 0.5 * (1 / INT16_NORM)
    inverse = 1.0 / step
    for pair in steps(0, packed.words.shape[1]):
        scaled = (scratch.tile.load((2 * pair + half) * TILE + part, LANES) for half in (0, 1))
        low, high = (fma(scaled_row, inverse, _ROUNDER).view(I32) for scaled_row in scaled)
        scratch.words[pair * TILE + part] = word_list = (low & 0xFFFF) | (high << 16)
        with when(packed.words.shape[1] > _FEW_WORDS):
            scratch.used[pair] |= (~word_list.equals(0)).flags().to(I32)


def _list_words(metric: Metric, form: Value, packed: Any, scratch: Any) -> None:
    """List the words that can add to a dot product. Rows of categories, counts or pixels share many zeros."""
    pairs = packed.words.shape[1]
    scratch.word_list[0] = pairs.to(I32)
    with when(form.equals(INT16 if packs(metric) else -1) & (pairs > _FEW_WORDS)):
        count = Variable(constant(0))
        for first in steps(0, pairs, LANES):
            flags = (~scratch.used.load(first, LANES).equals(0)).flags()
            scratch.used[first] = constant(0, I32, LANES)
            count.value = append_flagged(flags, first, scratch.word_list + 1, count.value)
        scratch.word_list[0] = count.value.to(I32)


def _finish(metric: Metric, form: Value, packed: Any, part: Value, scratch: Any) -> None:
    slack, norms = slack_of(packed), scratch.lanes.load(NORM + part, LANES)
    scratch.lanes[MARGIN + part] = fma(metric.root(norms), slack.per_norm, slack.absolute)
    if packs(metric):
        with when(form.equals(INT16)):
            _pack(packed, part, scratch)


@emitted()
def load_tile(metric: Metric, form: Value, table: Any, rows: Memory, packed: Any, scratch: Any) -> None:
    """Load TILE rows for scoring in `form`."""
    for part in steps(0, TILE, LANES):
        _load_columns(metric, table, rows, packed, part, scratch)
        _finish(metric, form, packed, part, scratch)
    _list_words(metric, form, packed, scratch)


@emitted()
def load_centers(metric: Metric, form: Value, first: Value, packed: Any, scratch: Any) -> None:
    """Like `load_tile`, for the centres from `first` on."""
    last = packed.scaled.shape[0] - 2
    for part in steps(0, TILE, LANES):
        labels = [least(first + part + lane, last) for lane in range(LANES)]
        for column, [scaled] in for_columns((packed.scaled, labels)):
            for offset, scaled_row in enumerate(scaled):
                scratch.tile[(column + offset) * TILE + part] = scaled_row
        scratch.lanes[NORM + part] = vector([packed.norms[label] for label in labels])
        _finish(metric, form, packed, part, scratch)
    _list_words(metric, form, packed, scratch)
