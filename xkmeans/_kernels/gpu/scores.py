"""The screens' scores: float32 lower bounds on the cost of each row of a tile at each of some centres.

The form "direct" adds the metric's terms, and `screen.Slack` covers its error. The other two serve p = 2 on tensor
cores, as |y|^2 + |c|^2 - 2 y.c. "half" rounds each image v to float16, h; "split" also keeps l, the float16 of v - h.

With r the part of v that is lost, the product 2 y.c is off by at most 2 |r_y| |c| + 2 |y| |r_c| + 2 |r_y| |r_c|. For
any t, 2ab <= a^2 / t + t b^2, so that is at most the sum, over y and c, of (1 / t + 1) |r|^2 + t |v|^2. It is tightest
where t is near |r| / |v|. As r is measured, the bound also holds where float16 underflows or is clamped.

To that comes kappa |v|^2. Tensor cores multiply exactly but truncate as they add, at worst 2u of the largest term for
each of d terms and d / 4 partial sums: 2.5 d u (|y|^2 + |c|^2). The float32 norms add d u, "split" leaves out
2 l_y.l_c <= 16u (|y|^2 + |c|^2), and a few more roundings follow. Kappa is (4d + 48) u.

A vector's `allowance` is its share of all that. A score is the estimate less both allowances.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels import screen
from xkmeans._kernels.gpu.rows import cells, root, term

UNIT = constexpr(screen.UNIT)
TINY = constexpr(screen.TINY)
SHRINK = constexpr(2.0**-14)  # Images reach 2^29, and float16 ends below 2^16.
GROW = constexpr(2.0**28)  # undoes that in a cost
HALF_MAX = constexpr(65504.0)
INF = constexpr(float("inf"))

# The places in `Plan`, a float64 vector: p, a `Screen`'s scale and slack, then its origin.
POWER, SCALE, RELATIVE, PER_NORM, ABSOLUTE, ORIGIN = map(constexpr, range(6))


@triton.jit
def images(view: tl.tuple, Plan: tensor, columns: tensor) -> tensor:
    """Some columns of the rows' images. A view is the rows' starts, their scales, the column step and d."""
    starts, scales, col_step, d = view
    origin = tl.load(Plan + ORIGIN + columns, columns < d, 0.0).to(scales.dtype)
    return (cells(starts, col_step, columns, d) * scales[:, None] - origin[None, :]).to(tl.float32)


@triton.jit
def halves(image: tensor) -> tl.tuple:
    """The float16 parts h and l of shrunk images."""
    clamped = tl.minimum(tl.maximum(image * SHRINK, -HALF_MAX), HALF_MAX)
    high = clamped.to(tl.float16)
    return high, (clamped - high.to(tl.float32)).to(tl.float16)


@triton.jit
def squares(image: tensor, FORM: constexpr) -> tl.tuple:
    """|v|^2 and |r|^2 of shrunk images, over these columns."""
    high, low = halves(image)
    shrunk = image * SHRINK
    lost = shrunk - high.to(tl.float32)
    if FORM == "split":
        lost -= low.to(tl.float32)
    return tl.sum(shrunk * shrunk, 1), tl.sum(lost * lost, 1)


@triton.jit
def allowance(norms: tensor, lost: tensor, d: tensor, FORM: constexpr) -> tensor:
    t: constexpr = 2.0**-12 if FORM == "half" else 2.0**-23
    kappa = (4 * d + 48).to(tl.float32) * UNIT
    return lost * (1 / t + 1) * (1 + kappa) + norms * (t + kappa) + d.to(tl.float32) * TINY


@triton.jit
def describe(view: tl.tuple, Plan: tensor, P: constexpr, FORM: constexpr, BD: constexpr, WHOLE: constexpr) -> tl.tuple:
    """What `scores` needs of the rows (their offsets, and the parts of their first BD columns), then their
    allowances and their margins, as `screen` defines those. WHOLE says that BD columns hold a row."""
    p = tl.load(Plan + POWER)
    norms = tl.zeros([view[0].shape[0]], tl.float32)
    if FORM == "direct":
        for column in range(view[3]):
            norms += term(column_of(view, Plan, column, True), p, P)
        known, spare = (norms, norms, norms), tl.zeros_like(norms)
    else:
        first = images(view, Plan, tl.arange(0, BD))
        norms, lost = squares(first, FORM)
        if not WHOLE:
            for at in range(BD, view[3], BD):
                more, more_lost = squares(images(view, Plan, at + tl.arange(0, BD)), FORM)
                norms, lost = norms + more, lost + more_lost
        spare = allowance(norms, lost, view[3], FORM)
        high, low = halves(first)
        known, norms = (norms - spare, high, low), (norms + spare) * GROW
    margins = root(norms, p, P) * tl.load(Plan + PER_NORM).to(tl.float32) + tl.load(Plan + ABSOLUTE).to(tl.float32)
    return known, spare, margins


@triton.jit
def column_of(view: tl.tuple, Plan: tensor, column: tensor, IMAGE: constexpr) -> tensor:
    """One column of the rows: of their float32 images, or in float64 as they are compared."""
    starts, scales, col_step, _ = view
    values = tl.load(starts + tl.cast(column, tl.int64) * col_step).to(scales.dtype) * scales
    if IMAGE:
        values = (values - tl.load(Plan + ORIGIN + column).to(scales.dtype)).to(tl.float32)
    return values


@triton.jit
def direct_costs(
    view: tl.tuple, Plan: tensor, Columns: tensor, first: tensor, k: tensor, P: constexpr, BK: constexpr
) -> tensor:
    """BK centres from `first` on, by rows: terms added in column order.

    `Columns` holds the centres transposed, then an overhang. With their float32 images this is a screen, and with
    the float64 centres it is the reference cost.
    """
    IMAGE: constexpr = Columns.dtype.element_ty == tl.float32
    p = tl.load(Plan + POWER)
    total = tl.zeros([BK, view[0].shape[0]], Columns.dtype.element_ty)
    lanes, place = tl.arange(0, BK)[:, None], Columns + first
    for column in range(view[3]):
        centers = tl.load(place + lanes)
        place += k
        difference = column_of(view, Plan, column, IMAGE)[None, :] - centers
        if IMAGE and P == 2:
            total = tl.fma(difference, difference, total)
        else:
            total += term(difference, p, P)
    return tl.where(lanes < k - first, total, INF)


@triton.jit
def _parts(Parts: tensor, owners: tensor, k: tensor, d: tensor, at: tensor, BD: constexpr) -> tensor:
    """BD columns by `owners`, from float16 centres whose rows are padded with zeros to a multiple of 16."""
    columns, pitch = at + tl.arange(0, BD), tl.cdiv(d, 16) * 16
    places = Parts + owners.to(tl.int64)[None, :] * pitch + columns[:, None]
    return tl.load(places, (owners < k)[None, :] & (columns < pitch)[:, None], 0.0)


@triton.jit
def scores(
    view: tl.tuple,
    known: tl.tuple,
    Plan: tensor,
    panel: tl.tuple,
    first: tensor,
    P: constexpr,
    FORM: constexpr,
    BK: constexpr,
    BD: constexpr,
    WHOLE: constexpr,
) -> tensor:
    """For BK centres from `first` on, along `Tile.AXIS`: at least 0, infinite past k, and shrunk unless direct."""
    Images, High, Low, Offsets, k = panel
    if FORM == "direct":
        result = direct_costs(view, Plan, Images, first, k, P, BK)
    else:
        offsets, high, low = known
        d, owners = view[3], first + tl.arange(0, BK)
        dots = tl.zeros([offsets.shape[0], BK], tl.float32)
        if FORM == "split":  # The small products go first, so that none is truncated against a large sum.
            if WHOLE:
                dots = tl.dot(high, _parts(Low, owners, k, d, 0, BD), dots)
                dots = tl.dot(low, _parts(High, owners, k, d, 0, BD), dots)
            else:
                for at in range(0, d, BD):
                    some_high, some_low = halves(images(view, Plan, at + tl.arange(0, BD)))
                    dots = tl.dot(some_high, _parts(Low, owners, k, d, at, BD), dots)
                    dots = tl.dot(some_low, _parts(High, owners, k, d, at, BD), dots)
        if WHOLE:
            dots = tl.dot(high, _parts(High, owners, k, d, 0, BD), dots)
        else:
            for at in range(0, d, BD):
                some = halves(images(view, Plan, at + tl.arange(0, BD)))[0]
                dots = tl.dot(some, _parts(High, owners, k, d, at, BD), dots)
        sums = offsets[:, None] + tl.load(Offsets + owners, owners < k, INF)[None, :]
        result = tl.maximum(tl.fma(dots, tl.full(dots.shape, -2.0, tl.float32), sums), 0.0)
    return result


@triton.jit
def least_distance(score: tensor, margins: tensor, Plan: tensor, P: constexpr, FORM: constexpr) -> tensor:
    """`screen.lower_distance` for a score. A score that overflowed proves only that the cost is large."""
    cost = tl.minimum(score if FORM == "direct" else score * GROW, 2.0**126)
    return root(cost, tl.load(Plan + POWER), P) * (1 - tl.load(Plan + RELATIVE).to(tl.float32)) - margins


@triton.jit
def draw_centers(
    Centers: tensor,
    Plan: tensor,
    Columns: tensor,
    Images: tensor,
    High: tensor,
    Low: tensor,
    Offsets: tensor,
    k: tensor,
    d: tensor,
    BK: constexpr,
    BD: constexpr,
) -> None:
    """Write the centres in every form. `Offsets` has four rows: offsets and allowances for "half", then "split"."""
    owners = tl.program_id(0) * BK + tl.arange(0, BK)
    live, pitch = owners < k, tl.cdiv(d, 16) * 16
    starts = Centers + tl.minimum(owners, k - 1).to(tl.int64) * d
    view = starts, tl.zeros([BK], tl.float64) + tl.load(Plan + SCALE), 1, d
    norms, half_lost, split_lost = tl.zeros([BK], tl.float32), tl.zeros([BK], tl.float32), tl.zeros([BK], tl.float32)
    for at in range(0, d, BD):
        columns = at + tl.arange(0, BD)
        image = images(view, Plan, columns)
        across, inside = columns.to(tl.int64)[None, :] * k + owners[:, None], live[:, None] & (columns < d)[None, :]
        tl.store(Columns + across, cells(starts, 1, columns, d), inside)
        tl.store(Images + across, image, inside)
        high, low = halves(image)
        along = owners.to(tl.int64)[:, None] * pitch + columns[None, :]
        padded = live[:, None] & (columns < pitch)[None, :]
        tl.store(High + along, high, padded)
        tl.store(Low + along, low, padded)
        more, more_lost = squares(image, "half")
        norms, half_lost, split_lost = norms + more, half_lost + more_lost, split_lost + squares(image, "split")[1]
    _store_offsets(Offsets + owners, live, k, norms, allowance(norms, half_lost, d, "half"))
    _store_offsets(Offsets + 2 * k + owners, live, k, norms, allowance(norms, split_lost, d, "split"))


@triton.jit
def _store_offsets(places: tensor, live: tensor, k: tensor, norms: tensor, spare: tensor) -> None:
    """A centre so far off that its allowance overflows gets the score 0, and so is always in doubt."""
    tl.store(places, tl.where(spare < INF, norms - spare, -INF), live)
    tl.store(places + k, spare, live)
