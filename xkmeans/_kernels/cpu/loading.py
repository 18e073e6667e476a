"""Putting a tile of rows on the desk as images, one row in each SIMD lane."""

from typing import Any

from xkmeans._base.metrics import Metric
from xkmeans._kernels.cpu.records import INT16, INT16_NORM, MARGIN, NORM, UNIT_STEP
from xkmeans._kernels.cpu.rows import for_columns, row_factors
from xkmeans._kernels.cpu.scoring import packs, slack_of
from xkmeans._kernels.cpu.simd import (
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
from xkmeans._kernels.cpu.target import LANES, TILE, append_flagged
from xkmeans._kernels.screen import TINY

_FEW_WORDS = 16  # too few to look for ones that are all zeros
_ROUNDER = 1.5 * 2**23  # Adding it leaves a rounded number in a float32's low bits.


def _load_columns(metric: Metric, table: Any, rows: Memory, panel: Any, part: Value, desk: Any) -> None:
    """Put the images of LANES rows into `desk.tile`, a column after another."""
    indices = [rows[part + lane] for lane in range(LANES)]
    scale = row_factors(table.factors, indices, panel.scale.to(table.factors.kind)).to(panel.scale.kind)
    norms = Variable((table.X.shape[1].to(F32) * TINY).splat(LANES))
    for first, [columns] in for_columns((table.X, indices)):
        terms: list[Value] = []
        for offset, column in enumerate(columns):
            image = fma(column.to(scale.kind), scale, 0.0 - panel.origin[first + offset]).to(F32)
            desk.tile[(first + offset) * TILE + part] = image
            terms.append(fusing(terms[-1], metric.term(image)) if terms else metric.term(image))
        norms.value += terms[-1]
    desk.lanes[NORM + part] = norms.value


def _pack(panel: Any, part: Value, desk: Any) -> None:
    """Round LANES rows of `desk.tile` to int16, into `desk.packed`."""
    desk.lanes[UNIT_STEP + part] = step = desk.lanes.load(NORM + part, LANES) ** 0.5 * (1 / INT16_NORM)
    inverse = 1.0 / step
    for pair in steps(0, panel.packed.shape[1]):
        images = (desk.tile.load((2 * pair + half) * TILE + part, LANES) for half in (0, 1))
        low, high = (fma(image, inverse, _ROUNDER).view(I32) for image in images)
        desk.packed[pair * TILE + part] = words = (low & 0xFFFF) | (high << 16)
        with when(panel.packed.shape[1] > _FEW_WORDS):
            desk.used[pair] |= (~words.equals(0)).flags().to(I32)


def _list_words(metric: Metric, form: Value, panel: Any, desk: Any) -> None:
    """List the words that can add to a dot product. Rows of categories, counts or pixels share many zeros."""
    pairs = panel.packed.shape[1]
    desk.words[0] = pairs.to(I32)
    with when(form.equals(INT16 if packs(metric) else -1) & (pairs > _FEW_WORDS)):
        count = Variable(constant(0))
        for first in steps(0, pairs, LANES):
            flags = (~desk.used.load(first, LANES).equals(0)).flags()
            desk.used[first] = constant(0, I32, LANES)
            count.value = append_flagged(flags, first, desk.words + 1, count.value)
        desk.words[0] = count.value.to(I32)


def _finish(metric: Metric, form: Value, panel: Any, part: Value, desk: Any) -> None:
    slack, norms = slack_of(panel), desk.lanes.load(NORM + part, LANES)
    desk.lanes[MARGIN + part] = fma(metric.root(norms), slack.per_norm, slack.absolute)
    if packs(metric):
        with when(form.equals(INT16)):
            _pack(panel, part, desk)


@emitted()
def load_tile(metric: Metric, form: Value, table: Any, rows: Memory, panel: Any, desk: Any) -> None:
    """Load TILE rows for scoring in `form`."""
    for part in steps(0, TILE, LANES):
        _load_columns(metric, table, rows, panel, part, desk)
        _finish(metric, form, panel, part, desk)
    _list_words(metric, form, panel, desk)


@emitted()
def load_centers(metric: Metric, form: Value, first: Value, panel: Any, desk: Any) -> None:
    """Like `load_tile`, for the centres from `first` on."""
    last = panel.images.shape[0] - 2
    for part in steps(0, TILE, LANES):
        labels = [least(first + part + lane, last) for lane in range(LANES)]
        for column, [images] in for_columns((panel.images, labels)):
            for offset, image in enumerate(images):
                desk.tile[(column + offset) * TILE + part] = image
        desk.lanes[NORM + part] = vector([panel.norms[label] for label in labels])
        _finish(metric, form, panel, part, desk)
    _list_words(metric, form, panel, desk)
