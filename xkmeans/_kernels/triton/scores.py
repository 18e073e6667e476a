"""The screens' scores: float32 lower bounds on the cost of each row of a tile at each of some centres.

The form "direct" adds the metric's terms, and `screen.Slack` covers its error. The other two serve p = 2 on tensor
cores, as |y|^2 + |c|^2 - 2 y.c. "half" rounds each image v to float16, h; "split" also keeps l, the float16 of v - h.

Let r be the part of v that is lost, and t be 2^-11 for "half" and 2^-22 for "split". A row's *size*, a, is a little
more than |y| + sqrt(d) 2^-25 / t, so that |r_y| <= t a even where float16 underflows. A centre's r is measured, as it
may be clamped too. With u = 2^-24, the product y.c is then off by at most

    a (t |c| + |r_c| + kappa (|c| + |r_c| + 2^-14)),    kappa = (3d + 32) u.

Kappa is there because tensor cores multiply exactly but truncate as they add: at worst by 2u of the largest term, for
each of d terms and d / 4 partial sums, where a subnormal counts as 2^-14. Besides, "split" leaves out l_y.l_c, which is
16u |y| |c| at most, and a few roundings follow. Twice the bracket is the centre's *error weight*, w, and its *offset*
is |c|^2, rounded down. So |y|^2 + offset - a w - 2 y.c is a lower bound on the cost, and a score is half of that.

The first three of those terms, the *addends*, come from one more product, in bfloat16, which has the range of float32.
Three of its numbers hold a float32 exactly, and a and w are rounded up. Its truncations lose under 32u (|y|^2 + |c|^2),
by which the two are rounded down as well.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels import screen
from xkmeans._kernels.triton.rows import INF, locate, root, term

UNIT = constexpr(screen.UNIT)
TINY = constexpr(screen.TINY)
SHRINK = constexpr(2.0**-14)  # The images of rows reach 2^29, and float16 ends below 2^16.
GROW = constexpr(2.0**28)  # undoes that in a cost
HALF_UNDERFLOW = constexpr(2.0**-25)  # the most that float16 loses of a subnormal
OFFSET_SLACK = constexpr(40 * screen.UNIT)  # the share by which an offset is rounded down
BFLOAT_STEP = constexpr(2.0**-7)  # the most that cutting a number to bfloat16 loses of it
STRIP = constexpr(16)  # columns that four threads load together: two whole sectors of memory
ADDENDS = constexpr(16)  # the fewest columns that tensor cores multiply


class View(NamedTuple):
    """A tile of rows, whose images are cell * scale - origin."""

    starts: tensor
    scales: tensor
    col_step: tensor
    d: tensor
    Origin: tensor


@triton.jit
def view_of(table: tl.tuple, plan: tl.tuple, panel: tl.tuple, rows: tensor) -> View:
    starts, factors = locate(table, rows)
    return View(starts, (factors * plan.scale).to(table.X.dtype.element_ty), table.col_step, table.d, panel.Origin)


@triton.jit
def _fma(a: tensor, b: tensor, c: tensor) -> tensor:
    """a * b + c in one instruction, with broadcasting."""
    a, b = tl.broadcast(a, b)
    b, c = tl.broadcast(b, c)
    return tl.fma(a, b, c)


@triton.jit
def _strips(first: tensor, TILE: constexpr) -> tensor:
    """A tile's columns from `first` on, in the shape of rows by strips by columns.

    In that shape, fewer threads share a row, and so fewer repeat the work that is done once a row.
    """
    return first + tl.arange(0, TILE.columns // STRIP)[None, :, None] * STRIP + tl.arange(0, STRIP)[None, None, :]


@triton.jit
def load_strips(view: View, first: tensor, TILE: constexpr) -> tensor:
    columns = _strips(first, TILE)
    return tl.load(view.starts[:, None, None] + columns.to(tl.int64) * view.col_step, columns < view.d, 0.0)


@triton.jit
def _shrunk_images(view: View, values: tensor, first: tensor, TILE: constexpr) -> tl.tuple:
    """Of loaded cells, as rows by columns, and the sum of each row's squares."""
    columns, _ = tl.broadcast(_strips(first, TILE), values)  # so that the origin loads in the layout of the cells
    shifts = tl.load(view.Origin + columns, columns < view.d, 0.0) * -SHRINK
    scales = view.scales[:, None, None] * SHRINK
    shrunk = _fma(values, scales, shifts) if values.dtype == tl.float32 else (values * scales + shifts).to(tl.float32)
    squares = tl.sum(tl.sum(shrunk * shrunk, 1), 1)
    return tl.reshape(shrunk, [TILE.rows, TILE.columns]), squares


@triton.jit
def halves(shrunk: tensor) -> tl.tuple:
    """The float16 parts h and l."""
    high = shrunk.to(tl.float16)
    return high, (shrunk - high.to(tl.float32)).to(tl.float16)


@triton.constexpr_function
def lost_share(form: str) -> float:
    """The t of a form."""
    return 2.0**-11 if form == "half" else 2.0**-22


@triton.jit
def norm_error(d: tensor, TILE: constexpr) -> tensor:
    """The share by which |y|^2 may be off, in a score."""
    return (TILE.columns + 36 + d // TILE.columns).to(tl.float32) * UNIT


@triton.jit
def size_of(norms: tensor, d: tensor, TILE: constexpr) -> tensor:
    floor = tl.sqrt(d.to(tl.float32)) * (HALF_UNDERFLOW / lost_share(TILE.form))
    return (tl.sqrt(norms) + floor) * (1 + 2.0**-9 + norm_error(d, TILE))


@triton.jit
def addends(squares: tensor, factors: tensor, SIDE: constexpr) -> tensor:
    """The rows' (`SIDE` 0) or the centres' factor of the addends, as the bits of bfloat16 numbers.

    Column 2i + SIDE holds part i of a square, and meets a half on the other side. Column 6 holds a or -w / 2.
    """
    columns = tl.arange(0, ADDENDS)[None, :]
    first = _cut(squares)
    rest = tl.where(squares < INF, squares - first, 0.0)
    parts = tl.where(
        columns < 2, first[:, None], tl.where(columns < 4, _cut(rest)[:, None], (rest - _cut(rest))[:, None])
    )
    last = tl.where(columns == 6, factors[:, None] * (1 + BFLOAT_STEP), 0.0)
    values = tl.where(columns < 6, tl.where(columns % 2 == SIDE, parts, 0.5), last)
    return (values.to(tl.int32, bitcast=True) >> 16).to(tl.int16)


@triton.jit
def _cut(values: tensor) -> tensor:
    """Rounded towards zero, to bfloat16."""
    return (values.to(tl.int32, bitcast=True) & -0x10000).to(tl.float32, bitcast=True)


@triton.jit
def _row_addends(norms: tensor, d: tensor, TILE: constexpr) -> tensor:
    return addends(norms * (1 - norm_error(d, TILE)), size_of(norms, d, TILE), 0).to(tl.bfloat16, bitcast=True)


@triton.jit
def _staged(Staged: tensor, pitch: tensor, TILE: constexpr) -> tensor:
    """Where the first columns of each row's h are staged. Those of l follow the last row's."""
    parts: constexpr = 1 if TILE.form == "half" else 2
    first = Staged + tl.program_id(0).to(tl.int64) * pitch * (parts * TILE.rows)
    return first + tl.arange(0, TILE.rows)[:, None] * pitch + tl.arange(0, TILE.columns)[None, :]


@triton.jit
def describe(view: View, plan: tl.tuple, panel: tl.tuple, Staged: tensor, P: constexpr, TILE: constexpr) -> tl.tuple:
    """The cost of each row's image at zero, and what `scores` needs of the rows: their addends, and their parts or
    where those are staged."""
    norms = tl.zeros([TILE.rows], tl.float32)
    if TILE.form == "direct":
        for column in tl.range(view.d, loop_unroll_factor=TILE.columns):
            norms += term(column_of(view, column, True), plan.p, P)
        known = norms, norms, norms
    elif TILE.staged:
        places = _staged(Staged, panel.pitch, TILE)
        tl.debug_barrier()  # Every warp is through with the last tile.
        for at in tl.range(0, panel.pitch, TILE.columns):
            shrunk, squares = _shrunk_images(view, load_strips(view, at, TILE), at, TILE)
            norms += squares
            high, low = halves(shrunk)
            tl.store(places + at, high)
            if TILE.form == "split":
                tl.store(places + TILE.rows * panel.pitch + at, low)
        tl.debug_barrier()
        known = _row_addends(norms, view.d, TILE), Staged, Staged
    else:
        norms, known = describe_loaded(view, load_strips(view, 0, TILE), TILE)
    return norms, known


@triton.jit
def describe_loaded(view: View, values: tensor, TILE: constexpr) -> tl.tuple:
    """`describe`, of whole rows from `load_strips`."""
    shrunk, norms = _shrunk_images(view, values, 0, TILE)
    high, low = halves(shrunk)
    return norms, (_row_addends(norms, view.d, TILE), high, low)


@triton.jit
def column_of(view: View, column: tensor, IMAGE: constexpr) -> tensor:
    """One column of the rows: of their float32 images, or in float64 as they are compared."""
    values = tl.load(view.starts + tl.cast(column, tl.int64) * view.col_step).to(view.scales.dtype) * view.scales
    if IMAGE:
        values = (values - tl.load(view.Origin + column)).to(tl.float32)
    return values


@triton.jit
def direct_costs(
    view: View, p: tensor, Columns: tensor, pitch: tensor, first: tensor, k: tensor, P: constexpr, TILE: constexpr
) -> tensor:
    """A tile of centres from `first` on, by rows: terms added in column order.

    `Columns` holds the centres transposed, then an overhang. With their float32 images this is a screen, and with
    the float64 centres it is the reference cost.
    """
    IMAGE: constexpr = Columns.dtype.element_ty == tl.float32
    total = tl.zeros([TILE.centers, TILE.rows], Columns.dtype.element_ty)
    lanes, place = tl.arange(0, TILE.centers)[:, None], Columns + first
    for column in tl.range(view.d, loop_unroll_factor=TILE.columns):
        difference = column_of(view, column, IMAGE)[None, :] - tl.load(place + lanes)
        place += pitch
        if IMAGE and P == 2:
            total = tl.fma(difference, difference, total)
        else:
            total += term(difference, p, P)
    return tl.where(lanes < k - first, total, INF)


@triton.jit
def _products(known: tl.tuple, panel: tl.tuple, first: tensor, TILE: constexpr) -> tensor:
    """-y.c for a tile of centres. Small products go first, so that none is truncated against a large sum."""
    _, high, low = known
    within = tl.arange(0, TILE.centers)[None, :] * panel.pitch + tl.arange(0, TILE.columns)[:, None]
    start = tl.cast(first, tl.int64) * panel.pitch
    highs, lows = panel.High + start + within, panel.Low + start + within
    dots = tl.zeros([TILE.rows, TILE.centers], tl.float32)
    if TILE.staged:
        places = _staged(high, panel.pitch, TILE)
        if TILE.form == "split":
            for at in range(0, panel.pitch, TILE.columns):
                dots = tl.dot(tl.load(places + at), tl.load(lows + at), dots)
                dots = tl.dot(tl.load(places + TILE.rows * panel.pitch + at), tl.load(highs + at), dots)
        for at in range(0, panel.pitch, TILE.columns):
            dots = tl.dot(tl.load(places + at), tl.load(highs + at), dots)
    else:
        centers = tl.load(highs)
        if TILE.form == "split":
            dots = tl.dot(low, centers, tl.dot(high, tl.load(lows), dots))
        dots = tl.dot(high, centers, dots)
    return dots


@triton.jit
def _center_addends(panel: tl.tuple, first: tensor, TILE: constexpr) -> tensor:
    start = panel.Addends + (first + (0 if TILE.form == "half" else panel.padded_k)) * ADDENDS
    within = tl.arange(0, TILE.centers)[None, :] * ADDENDS + tl.arange(0, ADDENDS)[:, None]
    return tl.load(start.to(tl.pointer_type(tl.bfloat16), bitcast=True) + within)


@triton.jit
def scores(
    view: View, known: tl.tuple, plan: tl.tuple, panel: tl.tuple, first: tensor, P: constexpr, TILE: constexpr
) -> tensor:
    """For a tile of centres from `first` on, along `Tile.axis`. They are infinite past k."""
    if TILE.form == "direct":
        result = direct_costs(view, plan.p, panel.Images, panel.column_pitch, first, panel.k, P, TILE)
    else:
        of_centers = _center_addends(panel, first, TILE)
        result = tl.dot(known[0], of_centers, _products(known, panel, first, TILE))
    return result


@triton.jit
def least_costs(found: tensor, TILE: constexpr) -> tensor:
    """The bounds on costs that scores stand for: at least 0, and shrunk unless the form is direct."""
    if TILE.form != "direct":
        found = tl.maximum(2 * found, 0.0)
    return found


@triton.jit
def _slack(norms: tensor, d: tensor, plan: tl.tuple, P: constexpr, TILE: constexpr) -> tl.tuple:
    """The relative slack and the margins of `screen`. Where no terms were added directly, few roundings are left."""
    if TILE.form == "direct":
        relative = plan.relative.to(tl.float32)
    else:
        relative = 32 * UNIT
        norms = (norms + d.to(tl.float32) * TINY) * GROW
    return relative, root(norms, plan.p, P) * plan.per_norm.to(tl.float32) + plan.absolute.to(tl.float32)


@triton.jit
def lower_distance(costs: tensor, norms: tensor, d: tensor, plan: tl.tuple, P: constexpr, TILE: constexpr) -> tensor:
    """`screen.lower_distance`, of `least_costs`. One that overflowed proves only that the cost is large."""
    relative, margins = _slack(norms, d, plan, P, TILE)
    if TILE.form != "direct":
        costs *= GROW
    return root(tl.minimum(costs, 2.0**126), plan.p, P) * (1 - relative) - margins


@triton.jit
def upper_distance(
    costs: tensor,
    labels: tensor,
    norms: tensor,
    d: tensor,
    plan: tl.tuple,
    panel: tl.tuple,
    P: constexpr,
    TILE: constexpr,
) -> tensor:
    """`screen.upper_distance`, of the `least_costs` at these labels, as `ranking` returns them."""
    relative, margins = _slack(norms, d, plan, P, TILE)
    costs *= 1 + TILE.centers * 2.0**-22  # for the bits that held the lane
    if TILE.form != "direct":
        places = panel.Offsets + (0 if TILE.form == "half" else 2) * panel.padded_k + labels
        offsets, weights = tl.load(places), tl.load(places + panel.padded_k) * (1 + 2 * BFLOAT_STEP)
        of_row = norms * norm_error(d, TILE) + d.to(tl.float32) * TINY
        costs = (costs + 2 * (size_of(norms, d, TILE) * weights + offsets * OFFSET_SLACK + of_row)) * GROW
    return root(costs, plan.p, P) * (1 + relative) + margins
