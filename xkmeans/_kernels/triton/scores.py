"""Scoring a tile of rows at a tile of centres. A score stands for a float32 lower bound on the cost: see `forms`."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.constants import INF
from xkmeans._kernels.triton.forms import ADDENDS
from xkmeans._kernels.triton.loading import Operands, RowView, load_column, staged_highs
from xkmeans._kernels.triton.rows import term


@triton.jit
def score_tile(
    view: RowView, operands: Operands, screen: tl.tuple, packed: tl.tuple, first: tensor, P: constexpr, TILE: constexpr
) -> tensor:
    """The scores at a tile of centres from `first` on, which lie along `Tile.axis`. They are infinite past k."""
    if TILE.form == "direct":
        scores = direct_costs(view, screen.p, packed.ScaledColumns, packed.column_pitch, first, packed.k, P, TILE)
    else:
        center_addends = _center_addends(packed, first, TILE)
        scores = tl.dot(operands.addends, center_addends, _products(operands, packed, first, TILE))
    return scores


@triton.jit
def least_costs(scores: tensor, TILE: constexpr) -> tensor:
    """The bounds on costs that scores stand for: at least 0, and shrunk unless the form is direct."""
    if TILE.form != "direct":
        scores = tl.maximum(2 * scores, 0.0)
    return scores


@triton.jit
def direct_costs(
    view: RowView, p: tensor, Columns: tensor, pitch: tensor, first: tensor, k: tensor, P: constexpr, TILE: constexpr
) -> tensor:
    """The costs of a tile of centres from `first` on, by rows, with their terms added in column order.

    `Columns` holds the centres transposed, then an overhang. With the scaled centres, in float32, this is a screen.
    With the float64 centres it is the reference cost.
    """
    SCALED: constexpr = Columns.dtype.element_ty == tl.float32
    total = tl.zeros([TILE.centers, TILE.rows], Columns.dtype.element_ty)
    lanes = tl.arange(0, TILE.centers)[:, None]
    Column = Columns + first
    for column in tl.range(view.d, loop_unroll_factor=TILE.columns):
        difference = load_column(view, column, SCALED)[None, :] - tl.load(Column + lanes)
        Column += pitch
        if SCALED and P == 2:
            total = tl.fma(difference, difference, total)
        else:
            total += term(difference, p, P)
    return tl.where(lanes < k - first, total, INF)


@triton.jit
def _products(operands: Operands, packed: tl.tuple, first: tensor, TILE: constexpr) -> tensor:
    """-y.c for a tile of centres. Small products go first, so that none is truncated against a large sum."""
    within = tl.arange(0, TILE.centers)[None, :] * packed.pitch + tl.arange(0, TILE.columns)[:, None]
    start = tl.cast(first, tl.int64) * packed.pitch
    CenterHighs = packed.High + start + within
    CenterLows = packed.Low + start + within
    dots = tl.zeros([TILE.rows, TILE.centers], tl.float32)
    if TILE.staged:
        RowHighs = staged_highs(operands.high, packed.pitch, TILE)
        if TILE.form == "split":
            for at in range(0, packed.pitch, TILE.columns):
                dots = tl.dot(tl.load(RowHighs + at), tl.load(CenterLows + at), dots)
                dots = tl.dot(tl.load(RowHighs + TILE.rows * packed.pitch + at), tl.load(CenterHighs + at), dots)
        for at in range(0, packed.pitch, TILE.columns):
            dots = tl.dot(tl.load(RowHighs + at), tl.load(CenterHighs + at), dots)
    else:
        center_highs = tl.load(CenterHighs)
        if TILE.form == "split":
            dots = tl.dot(operands.high, tl.load(CenterLows), dots)
            dots = tl.dot(operands.low, center_highs, dots)
        dots = tl.dot(operands.high, center_highs, dots)
    return dots


@triton.jit
def _center_addends(packed: tl.tuple, first: tensor, TILE: constexpr) -> tensor:
    FORMS_BEFORE: constexpr = 0 if TILE.form == "half" else 1
    Start = packed.Addends + (first + FORMS_BEFORE * packed.padded_k) * ADDENDS
    within = tl.arange(0, TILE.centers)[None, :] * ADDENDS + tl.arange(0, ADDENDS)[:, None]
    return tl.load(Start.to(tl.pointer_type(tl.bfloat16), bitcast=True) + within)
