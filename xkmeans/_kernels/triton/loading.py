"""Loading a tile of rows for a screen: scaling them, and rounding them as its form needs. See `forms`."""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.forms import ROW_SIDE, SHRINK, addends, halves, length_bounds, norm_error
from xkmeans._kernels.triton.rows import locate, term, widened

_STRIP = constexpr(16)  # columns that four threads load together: two whole sectors of memory


class RowView(NamedTuple):
    """A tile of rows in their table. A scaled row is row * scale - origin."""

    Starts: tensor
    scales: tensor
    column_stride: tensor
    d: tensor
    Origin: tensor


class Operands(NamedTuple):
    """What tensor cores multiply of a tile of rows. The form "direct" reads the rows itself, and uses none of this."""

    addends: tensor
    high: tensor  # h; for a tile that is staged, the scratch memory that holds h and l
    low: tensor


@triton.jit
def view_of(table: tl.tuple, screen: tl.tuple, packed: tl.tuple, rows: tensor) -> RowView:
    Starts, factors = locate(table, rows)
    scales = (factors * screen.scale).to(packed.Origin.dtype.element_ty)
    return RowView(Starts, scales, table.column_stride, table.d, packed.Origin)


@triton.jit
def load_tile(
    view: RowView, screen: tl.tuple, packed: tl.tuple, Staged: tensor, P: constexpr, TILE: constexpr
) -> tl.tuple:
    """Returns each row's *norm*, which is its cost at the origin, and the rows' `Operands`."""
    if TILE.form == "direct":
        norms = tl.zeros([TILE.rows], tl.float32)
        for column in tl.range(view.d, loop_unroll_factor=TILE.columns):
            norms += term(load_column(view, column, True), screen.p, P)
        operands = Operands(norms, norms, norms)
    elif TILE.staged:
        norms = _stage(view, Staged, packed.pitch, TILE)
        operands = Operands(_row_addends(norms, view.d, TILE), Staged, Staged)
    else:
        norms, operands = from_strips(view, load_strips(view, 0, TILE), TILE)
    return norms, operands


@triton.jit
def load_column(view: RowView, column: tensor, SCALED: constexpr) -> tensor:
    """One column of the rows: `SCALED`, in float32, or else times the view's scales alone."""
    Cells = view.Starts + tl.cast(column, tl.int64) * view.column_stride
    values = tl.load(Cells).to(view.scales.dtype) * view.scales
    if SCALED:
        values = (values - tl.load(view.Origin + column)).to(tl.float32)
    return values


@triton.jit
def _strips(first: tensor, TILE: constexpr) -> tensor:
    """A tile's columns from `first` on, in the shape of rows by strips by columns.

    In that shape, fewer threads share a row, and so fewer repeat the work that is done once a row.
    """
    return first + tl.arange(0, TILE.columns // _STRIP)[None, :, None] * _STRIP + tl.arange(0, _STRIP)[None, None, :]


@triton.jit
def load_strips(view: RowView, first: tensor, TILE: constexpr) -> tensor:
    """The cells of a tile's columns from `first` on, as they are in the table, or `widened`."""
    columns = _strips(first, TILE)
    Cells = view.Starts[:, None, None] + columns.to(tl.int64) * view.column_stride
    return widened(tl.load(Cells, columns < view.d, 0.0))


@triton.jit
def from_strips(view: RowView, values: tensor, TILE: constexpr) -> tl.tuple:
    """`load_tile`, for whole rows that `load_strips` has given."""
    shrunk, norms = _shrink(view, values, 0, TILE)
    high, low = halves(shrunk)
    return norms, Operands(_row_addends(norms, view.d, TILE), high, low)


@triton.jit
def _shrink(view: RowView, values: tensor, first: tensor, TILE: constexpr) -> tl.tuple:
    """Scale and shrink strips of cells. Returns them as rows by columns, and the sum of each row's squares."""
    columns, _ = tl.broadcast(_strips(first, TILE), values)  # so that the origin loads in the layout of the cells
    minus_origin = tl.load(view.Origin + columns, columns < view.d, 0.0) * -SHRINK
    scales = view.scales[:, None, None] * SHRINK
    if values.dtype == tl.float32:
        shrunk = _fma(values, scales, minus_origin)
    else:
        shrunk = (values * scales + minus_origin).to(tl.float32)
    squares = tl.sum(tl.sum(shrunk * shrunk, 1), 1)
    return tl.reshape(shrunk, [TILE.rows, TILE.columns]), squares


@triton.jit
def _fma(a: tensor, b: tensor, c: tensor) -> tensor:
    """a * b + c in one instruction, with broadcasting."""
    a, b = tl.broadcast(a, b)
    b, c = tl.broadcast(b, c)
    return tl.fma(a, b, c)


@triton.jit
def _row_addends(norms: tensor, d: tensor, TILE: constexpr) -> tensor:
    lowered = norms * (1 - norm_error(d, TILE))
    return addends(lowered, length_bounds(norms, d, TILE), ROW_SIDE).to(tl.bfloat16, bitcast=True)


@triton.jit
def staged_highs(Staged: tensor, pitch: tensor, TILE: constexpr) -> tensor:
    """Where the first columns of each row's h are staged. Those of l follow the last row's."""
    PARTS: constexpr = 1 if TILE.form == "half" else 2
    Start = Staged + tl.program_id(0).to(tl.int64) * pitch * (PARTS * TILE.rows)
    return Start + tl.arange(0, TILE.rows)[:, None] * pitch + tl.arange(0, TILE.columns)[None, :]


@triton.jit
def _stage(view: RowView, Staged: tensor, pitch: tensor, TILE: constexpr) -> tensor:
    """Write the float16 parts of rows that are too wide for registers to scratch memory. Returns their norms."""
    norms = tl.zeros([TILE.rows], tl.float32)
    Highs = staged_highs(Staged, pitch, TILE)
    tl.debug_barrier()  # Every warp is through with the last tile.
    for at in tl.range(0, pitch, TILE.columns):
        shrunk, squares = _shrink(view, load_strips(view, at, TILE), at, TILE)
        norms += squares
        high, low = halves(shrunk)
        tl.store(Highs + at, high)
        if TILE.form == "split":
            tl.store(Highs + TILE.rows * pitch + at, low)
    tl.debug_barrier()
    return norms
