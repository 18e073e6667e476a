"""The kernel that writes the centres in every form that a screen reads."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.records import PAUSED
from xkmeans._kernels.triton.rows import INF, cells, term, when
from xkmeans._kernels.triton.scores import ADDENDS, OFFSET_SLACK, SHRINK, UNIT, addends, halves, lost_share

HALF_MAX = constexpr(65504.0)
HALF_LEAST_NORMAL = constexpr(2.0**-14)
COUNTS = constexpr(64)  # the lengths of all lists of a pass


@triton.jit
def draw_centers(
    Positions: tensor,
    Before: tensor,
    Drifts: tensor,
    plan: tl.tuple,
    panel: tl.tuple,
    Counts: tensor,
    Log: tensor,
    step: tensor,
    d: tensor,
    largest: tensor,
    P: constexpr,
    TILE: constexpr,
) -> None:
    """Fill the panel from `Positions`, note the cost of each centre's move since `Before`, and empty the lists.

    `largest` is the rows' largest magnitude. An origin within it keeps their images within the range of float16.
    """
    owners = tl.program_id(0) * TILE.centers + tl.arange(0, TILE.centers)
    live, is_first = owners < panel.k, (tl.program_id(0) == 0).to(tl.int32)
    starts = tl.minimum(owners, panel.k - 1).to(tl.int64) * d
    norms, half_lost = tl.zeros([TILE.centers], tl.float64), tl.zeros([TILE.centers], tl.float64)
    split_lost, drifts = norms, norms
    if tl.load(Log + PAUSED, step > 0, 0.0) == 0:
        for at in range(0, panel.pitch, TILE.columns):
            columns = at + tl.arange(0, TILE.columns)
            inside = live[:, None] & (columns < d)[None, :]
            origin = tl.minimum(tl.maximum(_middle(Positions, columns, panel.k, d), -largest), largest) * plan.scale
            origin = origin.to(panel.Origin.dtype.element_ty)
            tl.store(panel.Origin + columns, origin, when(columns < d, is_first))

            centers = cells(Positions + starts, 1, columns, d)
            drifts += tl.sum(term((centers - cells(Before + starts, 1, columns, d)) * plan.scale, plan.p, P), 1)
            images = tl.where(inside, centers * plan.scale - origin.to(tl.float64)[None, :], 0.0).to(tl.float32)
            across = columns.to(tl.int64)[None, :] * panel.column_pitch + owners[:, None]
            tl.store(panel.Centers + starts[:, None] + columns[None, :], centers, inside)
            tl.store(panel.Columns + across, centers, inside)
            tl.store(panel.Images + across, images, inside)

            shrunk = images * SHRINK
            high, low = halves(tl.minimum(tl.maximum(shrunk, -HALF_MAX), HALF_MAX))
            along = owners.to(tl.int64)[:, None] * panel.pitch + columns[None, :]
            tl.store(panel.High + along, -high, (columns < panel.pitch)[None, :])
            tl.store(panel.Low + along, -low, (columns < panel.pitch)[None, :])
            lost = shrunk.to(tl.float64) - high.to(tl.float64)
            norms += _squares(shrunk.to(tl.float64))
            half_lost += _squares(lost)
            split_lost += _squares(lost - low.to(tl.float64))
        _store_offsets(panel, owners, norms, half_lost, d, "half")
        _store_offsets(panel, owners, norms, split_lost, d, "split")
        tl.store(Drifts + owners, drifts, live)
        if is_first != 0:
            tl.store(Counts + tl.arange(0, COUNTS), 0)


@triton.jit
def _squares(values: tensor) -> tensor:
    return tl.sum(values * values, 1)


@triton.jit
def _median(a: tensor, b: tensor, c: tensor) -> tensor:
    return tl.maximum(tl.minimum(a, b), tl.minimum(tl.maximum(a, b), c))


@triton.jit
def _middle(Positions: tensor, columns: tensor, k: tensor, d: tensor) -> tensor:
    """Tukey's ninther of centres from all over the list, so that a few far ones cost the others no precision."""
    return _median(
        _median_of_three(Positions, columns, k, d, 0),
        _median_of_three(Positions, columns, k, d, 1),
        _median_of_three(Positions, columns, k, d, 2),
    )


@triton.jit
def _median_of_three(Positions: tensor, columns: tensor, k: tensor, d: tensor, FIRST: constexpr) -> tensor:
    """Of the centres that stand FIRST ninths down the list, and a third and two thirds further."""
    wide_k = k.to(tl.int64)
    a = tl.load(Positions + wide_k * FIRST // 9 * d + columns, columns < d, 0.0)
    b = tl.load(Positions + wide_k * (FIRST + 3) // 9 * d + columns, columns < d, 0.0)
    c = tl.load(Positions + wide_k * (FIRST + 6) // 9 * d + columns, columns < d, 0.0)
    return _median(a, b, c)


@triton.jit
def _store_offsets(panel: tl.tuple, owners: tensor, norms: tensor, lost: tensor, d: tensor, FORM: constexpr) -> None:
    """Offsets and error weights, as `scores` derives them. A centre too far off for float32 is always in doubt."""
    length, lost = tl.sqrt(norms), tl.sqrt(lost)
    kappa = (3 * d + 32).to(tl.float64) * UNIT
    weights = 2 * (lost_share(FORM) * length + lost + kappa * (length + lost + HALF_LEAST_NORMAL))
    is_near = norms < 2.0**120
    offsets = tl.where(owners < panel.k, tl.where(is_near, norms * (1 - OFFSET_SLACK), 0.0), INF).to(tl.float32)
    weights = tl.where(is_near, weights, INF).to(tl.float32)
    earlier = 0 if FORM == "half" else panel.padded_k
    tl.store(panel.Offsets + 2 * earlier + owners, offsets)
    tl.store(panel.Offsets + 2 * earlier + panel.padded_k + owners, weights)
    places = (earlier + owners)[:, None] * ADDENDS + tl.arange(0, ADDENDS)[None, :]
    tl.store(panel.Addends + places, addends(offsets, -weights / 2, 1))
