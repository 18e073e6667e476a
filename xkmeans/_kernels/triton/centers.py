"""What a pass needs to know of the centres: their packed forms, their shifts, and the drift that those add."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.constants import CLUSTER_FACTS, DRIFT, INF, ROUND_DOWN, ROUND_UP
from xkmeans._kernels.triton.forms import ADDENDS, CENTER_SIDE, FLOOR_SLACK, SHRINK, addends, error_weights, halves
from xkmeans._kernels.triton.records import PAUSED, SHIFT_COST, STAGE_COUNTS
from xkmeans._kernels.triton.rows import cells, only_if, term

_HALF_MAX = constexpr(65504.0)  # the largest float16
_MOST_NORM = constexpr(2.0**120)  # A score at a centre beyond it could overflow float32.


@triton.jit
def pack_centers(
    Positions: tensor,
    Before: tensor,
    Shifts: tensor,
    screen: tl.tuple,
    packed: tl.tuple,
    Counts: tensor,
    Log: tensor,
    step: tensor,
    d: tensor,
    largest: tensor,
    P: constexpr,
    TILE: constexpr,
) -> None:
    """Fill `packed` from `Positions`, note the cost of each centre's shift since `Before`, and empty the stages' lists.

    `largest` is the rows' largest magnitude. An origin within it keeps the shrunk rows within the range of float16.
    """
    labels = tl.program_id(0) * TILE.centers + tl.arange(0, TILE.centers)
    live = labels < packed.k
    is_first = (tl.program_id(0) == 0).to(tl.int32)
    starts = tl.minimum(labels, packed.k - 1).to(tl.int64) * d
    norms = tl.zeros([TILE.centers], tl.float64)
    half_lost = norms  # the squared length of what each form loses
    split_lost = norms
    shift_costs = norms
    if tl.load(Log + PAUSED, step > 0, 0.0) == 0:
        for at in range(0, packed.pitch, TILE.columns):
            columns = at + tl.arange(0, TILE.columns)
            inside = live[:, None] & (columns < d)[None, :]
            origin = _clamp(_ninther(Positions, columns, packed.k, d), largest) * screen.scale
            origin = origin.to(packed.Origin.dtype.element_ty)
            tl.store(packed.Origin + columns, origin, only_if(columns < d, is_first))

            centers = cells(Positions + starts, 1, columns, d)
            differences = (centers - cells(Before + starts, 1, columns, d)) * screen.scale
            shift_costs += tl.sum(term(differences, screen.p, P), 1)

            scaled = tl.where(inside, centers * screen.scale - origin.to(tl.float64)[None, :], 0.0).to(tl.float32)
            transposed = columns.to(tl.int64)[None, :] * packed.column_pitch + labels[:, None]
            tl.store(packed.Centers + starts[:, None] + columns[None, :], centers, inside)
            tl.store(packed.Columns + transposed, centers, inside)
            tl.store(packed.ScaledColumns + transposed, scaled, inside)

            shrunk = scaled * SHRINK
            high, low = _store_halves(packed, labels, columns, shrunk)
            lost = shrunk.to(tl.float64) - high.to(tl.float64)
            norms += _squares(shrunk.to(tl.float64))
            half_lost += _squares(lost)
            split_lost += _squares(lost - low.to(tl.float64))
        _store_floors(packed, labels, norms, half_lost, d, "half")
        _store_floors(packed, labels, norms, split_lost, d, "split")
        tl.store(Shifts + SHIFT_COST * packed.k + labels, shift_costs, live)
        if is_first != 0:
            tl.store(Counts + tl.arange(0, STAGE_COUNTS), 0)


@triton.jit
def _clamp(values: tensor, largest: tensor) -> tensor:
    return tl.minimum(tl.maximum(values, -largest), largest)


@triton.jit
def _squares(values: tensor) -> tensor:
    return tl.sum(values * values, 1)


@triton.jit
def _median(a: tensor, b: tensor, c: tensor) -> tensor:
    return tl.maximum(tl.minimum(a, b), tl.minimum(tl.maximum(a, b), c))


@triton.jit
def _ninther(Positions: tensor, columns: tensor, k: tensor, d: tensor) -> tensor:
    """Tukey's median of medians of nine centres. With it as the origin, a few far ones cost the others no precision."""
    return _median(
        _median_of_three(Positions, columns, k, d, 0),
        _median_of_three(Positions, columns, k, d, 1),
        _median_of_three(Positions, columns, k, d, 2),
    )


@triton.jit
def _median_of_three(Positions: tensor, columns: tensor, k: tensor, d: tensor, NINTHS: constexpr) -> tensor:
    """Of the centres that stand this many NINTHS down the list, and a third and two thirds further."""
    wide_k = k.to(tl.int64)
    a = tl.load(Positions + wide_k * NINTHS // 9 * d + columns, columns < d, 0.0)
    b = tl.load(Positions + wide_k * (NINTHS + 3) // 9 * d + columns, columns < d, 0.0)
    c = tl.load(Positions + wide_k * (NINTHS + 6) // 9 * d + columns, columns < d, 0.0)
    return _median(a, b, c)


@triton.jit
def _store_halves(packed: tl.tuple, labels: tensor, columns: tensor, shrunk: tensor) -> tl.tuple:
    """Store some columns of the centres' float16 parts, and return those."""
    high, low = halves(_clamp(shrunk, _HALF_MAX))
    places = labels.to(tl.int64)[:, None] * packed.pitch + columns[None, :]
    inside = (columns < packed.pitch)[None, :]
    tl.store(packed.High + places, -high, inside)
    tl.store(packed.Low + places, -low, inside)
    return high, low


@triton.jit
def _store_floors(packed: tl.tuple, labels: tensor, norms: tensor, lost: tensor, d: tensor, FORM: constexpr) -> None:
    """Store a form's floors, error weights and addends. A centre too far off for float32 is always in doubt."""
    weights = error_weights(norms, lost, d, FORM)
    is_near = norms < _MOST_NORM
    exists = labels < packed.k
    floors = tl.where(is_near, norms * (1 - FLOOR_SLACK), 0.0)
    floors = tl.where(exists, floors, INF).to(tl.float32)
    weights = tl.where(is_near, weights, INF).to(tl.float32)

    earlier = 0 if FORM == "half" else packed.padded_k  # entries of the form before
    tl.store(packed.Floors + 2 * earlier + labels, floors)
    tl.store(packed.Floors + 2 * earlier + packed.padded_k + labels, weights)
    places = (earlier + labels)[:, None] * ADDENDS + tl.arange(0, ADDENDS)[None, :]
    tl.store(packed.Addends + places, addends(floors, -weights / 2, CENTER_SIDE))


@triton.jit
def add_drift(
    ShiftCosts: tensor,
    Clusters: tensor,
    Limits: tensor,
    Bases: tensor,
    k: tensor,
    stale_ratio: tensor,
    p: tensor,
    underflow: tensor,
    TILE: constexpr,
) -> None:
    """`hamerly.add_drift`, in one program, from the cost of each centre's shift."""
    lanes = tl.arange(0, TILE.centers)
    largest, second = _largest_two(ShiftCosts, k, TILE)
    for at in range(0, k, TILE.centers):
        labels = at + lanes
        live = labels < k
        costs = tl.load(ShiftCosts + labels, live, 0.0)
        own_shift = _shift(costs, p, underflow)
        other_shift = _shift(tl.where(costs == largest, second, largest), p, underflow)
        increase = own_shift + other_shift
        Drifts = Clusters + labels * CLUSTER_FACTS + DRIFT
        drift = tl.load(Drifts, live, 0.0) + increase
        is_stale = drift > stale_ratio * increase
        kept = tl.where(is_stale, 0.0, drift)
        tl.debug_barrier()  # Every copy of a lane has read its drift.
        tl.store(Drifts, kept, live)
        tl.store(Limits + 1 + labels, tl.where(is_stale, INF, drift * ROUND_UP).to(tl.float32), live)
        tl.store(Bases + labels, (kept * ROUND_DOWN).to(tl.float32), live)
    tl.store(Limits, INF)  # for the label -1


@triton.jit
def _largest_two(Values: tensor, k: tensor, TILE: constexpr) -> tl.tuple:
    """Of `k` values that are not negative."""
    lanes = tl.arange(0, TILE.centers)
    firsts = tl.zeros([TILE.centers], tl.float64)
    seconds = tl.zeros([TILE.centers], tl.float64)
    for at in range(0, k, TILE.centers):
        values = tl.load(Values + at + lanes, at + lanes < k, 0.0)
        seconds = tl.maximum(seconds, tl.minimum(firsts, values))
        firsts = tl.maximum(firsts, values)
    largest, lane = tl.max(firsts, 0, return_indices=True)
    return largest, tl.max(tl.where(lanes == lane, seconds, firsts))


@triton.jit
def _shift(costs: tensor, p: tensor, underflow: tensor) -> tensor:
    """A shift from its cost, rounded up. That also covers the error of a general root."""
    return tl.where(p == 2, tl.sqrt(costs), tl.exp2(tl.log2(costs) / p)) * ROUND_UP + underflow
