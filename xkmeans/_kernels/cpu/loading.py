"""Putting a tile of rows on the desk as images, one row in each SIMD lane."""

from typing import Any

from xkmeans._base.metrics import Metric
from xkmeans._kernels.cpu.records import INT16, INT16_NORM, MARGIN, NORM, UNIT_STEP, WIDE
from xkmeans._kernels.cpu.rows import WIDTH, for_columns, row_factor, row_factors, row_start, transposed
from xkmeans._kernels.cpu.scoring import packs, slack_of
from xkmeans._kernels.cpu.simd import (
    F32,
    I16,
    I32,
    Memory,
    Value,
    Variable,
    bits,
    constant,
    emitted,
    fma,
    fusing,
    least,
    prefetch,
    shuffle,
    steps,
    vector,
    when,
    where,
)
from xkmeans._kernels.cpu.target import LANES, TILE, append_flagged
from xkmeans._kernels.screen import TINY

_BLOCK = 2 * LANES  # columns that fill a register as int16
_FEW_WORDS = 16  # too few to look for ones that are all zeros
_ROUNDER = 1.5 * 2**23  # Adding it leaves a rounded number in a float32's low bits.


def _image(cells: Value, scale: Value, origin: Value) -> Value:
    return fma(cells.to(scale.kind), scale, 0.0 - origin).to(F32)


def _int16_step(norms: Value) -> Value:
    return norms**0.5 * (1 / INT16_NORM)


def _load_columns(metric: Metric, table: Any, rows: Memory, panel: Any, part: Value, desk: Any) -> None:
    """Put the images of LANES rows into `desk.tile`, a column after another."""
    indices = [rows[part + lane] for lane in range(LANES)]
    scale = row_factors(table.factors, indices, panel.scale.to(table.factors.kind)).to(panel.scale.kind)
    norms = Variable((table.X.shape[1].to(F32) * TINY).splat(LANES))
    for first, [columns] in for_columns((table.X, indices)):
        terms: list[Value] = []
        for offset, column in enumerate(columns):
            image = _image(column, scale, panel.origin[first + offset])
            desk.tile[(first + offset) * TILE + part] = image
            terms.append(fusing(terms[-1], metric.term(image)) if terms else metric.term(image))
        norms.value += terms[-1]
    desk.lanes[NORM + part] = norms.value


def _pack_columns(panel: Any, part: Value, desk: Any) -> None:
    """Round LANES rows of `desk.tile` to int16, into `desk.packed`."""
    inverse = 1.0 / _int16_step(desk.lanes.load(NORM + part, LANES))
    for pair in steps(0, panel.packed.shape[1]):
        images = (desk.tile.load((2 * pair + half) * TILE + part, LANES) for half in (0, 1))
        low, high = (fma(image, inverse, _ROUNDER).view(I32) for image in images)
        desk.packed[pair * TILE + part] = words = (low & 0xFFFF) | (high << 16)
        with when(panel.packed.shape[1] > _FEW_WORDS):
            desk.used[pair] |= (~words.equals(0)).flags().to(I32)


def _load_row(table: Any, row: Value, following: Value, panel: Any, image: Memory) -> Value:
    """Write one row's image, padded with zeros. Returns its squared norm."""
    d, start, ahead = table.X.shape[1], row_start(table.X, row), row_start(table.X, following)
    scale = (row_factor(table.factors, row) * panel.scale.to(table.factors.kind)).to(panel.scale.kind)
    whole, squares = d & -_BLOCK, [Variable(constant(0.0, F32, LANES)) for _ in range(2)]
    for is_last, firsts in enumerate([steps(0, whole, _BLOCK), steps(whole, d, _BLOCK)]):
        for first in firsts:
            for offset in range(0, _BLOCK * bits(start.kind) // 8, 64):
                prefetch((ahead + first).address + offset, level=1)
            for at, total in zip((first, first + LANES), squares, strict=True):
                cells = start.load_first(at, d - at, LANES) if is_last else start.load(at, LANES)
                image[at] = values = _image(cells, scale, panel.origin.load(at, LANES))
                total.value = fma(values, values, total.value)
    return (squares[0].value + squares[1].value).fold(Value.__add__) + d.to(F32) * TINY


def _load_packed(table: Any, rows: Memory, panel: Any, part: Value, desk: Any) -> None:
    """Fill `desk.packed` from LANES wide rows. They are rounded while in the cache, which leaves half to transpose."""
    d = table.X.shape[1]
    width, together = (d + (_BLOCK - 1)) & -_BLOCK, where(d > 256, constant(2), LANES)
    for first_lane in steps(0, LANES, together):
        for place in steps(0, together):
            lane = part + first_lane + place
            following = rows[least(lane + 1, TILE - 1)]
            desk.lanes[NORM + lane] = _load_row(table, rows[lane], following, panel, desk.tile + place * width)
        desk.lanes[UNIT_STEP + part] = 1.0 / _int16_step(desk.lanes.load(NORM + part, LANES))
        for place in steps(0, together):
            lane, image = first_lane + place, desk.tile + place * width
            inverse = desk.lanes[UNIT_STEP + part + lane]
            for first in steps(0, d, _BLOCK):
                low, high = (fma(image.load(at, LANES), inverse, _ROUNDER).view(I16) for at in (first, first + LANES))
                words = shuffle(low, high, range(0, 4 * LANES, 2)).view(I32)
                desk.staged[first * (LANES // 2) + lane * LANES] = words
                desk.used[first >> 1] = desk.used.load(first >> 1, LANES) | words
    for pair in steps(0, panel.packed.shape[1], WIDTH):
        starts = [desk.staged + ((pair & -LANES) + lane) * LANES for lane in range(LANES)]
        for offset, column in enumerate(transposed(starts, pair & (LANES - 1))):
            desk.packed[(pair + offset) * TILE + part] = column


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


def _finish(metric: Metric, form: Value, panel: Any, part: Value, unpacked: Value, desk: Any) -> None:
    slack, norms = slack_of(panel), desk.lanes.load(NORM + part, LANES)
    desk.lanes[MARGIN + part] = fma(metric.root(norms), slack.per_norm, slack.absolute)
    if packs(metric):
        with when(form.equals(INT16)):
            desk.lanes[UNIT_STEP + part] = _int16_step(norms)
            with when(unpacked):
                _pack_columns(panel, part, desk)


@emitted()
def load_tile(metric: Metric, form: Value, table: Any, rows: Memory, panel: Any, desk: Any) -> None:
    """Load TILE rows for scoring in `form`."""
    can_pack_rows = packs(metric) and table.X.layout == "C"
    by_rows = form.equals(INT16 if can_pack_rows else -1) & (table.X.shape[1] > WIDE - 1)
    for part in steps(0, TILE, LANES):
        if can_pack_rows:
            with when(by_rows):
                _load_packed(table, rows, panel, part, desk)
        with when(~by_rows):
            _load_columns(metric, table, rows, panel, part, desk)
        _finish(metric, form, panel, part, ~by_rows, desk)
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
        _finish(metric, form, panel, part, form.equals(INT16), desk)
    _list_words(metric, form, panel, desk)
