"""The kernels between two assignments of a descent: the new centres, the test for a pause, and the wear of the leads.

They give the bits of `_algorithms.centers.best_centers` and `Metric.positions`. Whether a descent ends is not decided here:
it only pauses wherever it might.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels import hamerly
from xkmeans._kernels.triton.records import BATCH, ENTRIES, ENTRY, MOVED, PAUSED, SCANNED, STEPS, UPDATE_GAIN
from xkmeans._kernels.triton.rows import INF, cells, inverse_roots, squared_lengths

ROUND_UP, ROUND_DOWN = constexpr(hamerly.ROUND_UP), constexpr(hamerly.ROUND_DOWN)
NEARLY_ALL, STALE_SOON, STALE_LATE = map(constexpr, (hamerly.NEARLY_ALL, hamerly.STALE_SOON, hamerly.STALE_LATE))

# The planes of a descent's state, each (k, d): the centres, their positions, and the update before momentum.
CENTERS, POSITIONS, UPDATE, PLANES = map(constexpr, range(4))
# The rows of `Terms`, each k long: the cost of a centre's move in the screen's units, its squared shift, and its gain.
DRIFT, SHIFT, GAIN, TERMS = map(constexpr, range(4))


@triton.jit
def _joined(first: tensor, apart: tensor, limbs: tensor, mask: tensor) -> tensor:
    """Add limbs, finest first, as `ClusterSums` does."""
    total = tl.load(first + (limbs - 1) * apart, mask, 0.0)
    for limb in range(1, limbs):
        total += tl.load(first + (limbs - 1 - limb) * apart, mask, 0.0)
    return total


@triton.jit
def _lengths_once_written(starts: tensor, d: tensor) -> tensor:
    """The squared lengths of centres that this program has just stored."""
    tl.debug_barrier()
    squares = squared_lengths(starts, 1, d)
    tl.debug_barrier()
    return squares


@triton.jit
def _store_scaled(starts: tensor, targets: tensor, factors: tensor, live: tensor, d: tensor, TILE: constexpr) -> None:
    for at in range(0, d, TILE.columns):
        columns = at + tl.arange(0, TILE.columns)
        scaled = cells(starts, 1, columns, d).to(tl.float64) * factors[:, None]
        tl.store(targets[:, None] + columns[None, :], scaled, live[:, None] & (columns < d)[None, :])


@triton.jit
def find_positions(Centers: tensor, Positions: tensor, k: tensor, d: tensor, unit: tensor, TILE: constexpr) -> None:
    """`Metric.positions`, of centres of either float type."""
    owners = tl.program_id(0) * TILE.centers + tl.arange(0, TILE.centers)
    starts = tl.minimum(owners, k - 1).to(tl.int64) * d
    factors = tl.full([TILE.centers], 1.0, tl.float64)
    if unit != 0:
        factors = inverse_roots(squared_lengths(Centers + starts, 1, d))
    _store_scaled(Centers + starts, Positions + starts, factors, owners < k, d, TILE)


@triton.jit
def update_centers(
    sums: tl.tuple,
    Old: tensor,
    New: tensor,
    Terms: tensor,
    Log: tensor,
    step: tensor,
    momentum: tensor,
    k: tensor,
    d: tensor,
    TILE: constexpr,
) -> None:
    """Write the next state of a descent, and each centre's shift and gain. An empty cluster's shift is -infinity."""
    owners = tl.program_id(0) * TILE.centers + tl.arange(0, TILE.centers)
    live, plane, is_unit = owners < k, k.to(tl.int64) * d, sums.unit_sums != 0
    clusters = tl.minimum(owners, k - 1).to(tl.int64)
    totals, old, new = sums.Totals + clusters * sums.width, Old + clusters * d, New + clusters * d
    updates, factors = new + UPDATE * plane, tl.full([TILE.centers], 1.0, tl.float64)
    if tl.load(Log + PAUSED, step > 0, 0.0) == 0:
        weights = _joined(totals + sums.limbs * sums.stride, 1, sums.weight_limbs, live)
        is_empty = weights == 0
        for at in range(0, d, TILE.columns):
            columns = (at + tl.arange(0, TILE.columns))[None, :]
            inside = live[:, None] & (columns < d)
            means = _joined(totals[:, None] + columns, sums.stride, sums.limbs, inside) / weights[:, None]
            tl.store(updates[:, None] + columns, means, inside)
        if is_unit:
            squares = _lengths_once_written(updates, d)
            weights *= tl.sqrt(squares)  # A centre's turn saves in proportion to the length of its mean.
            _turn(updates, old + CENTERS * plane, inverse_roots(squares), live, d, TILE)
            factors = inverse_roots(_lengths_once_written(updates, d))
        tl.debug_barrier()

        shifts = tl.zeros([TILE.centers], tl.float64)
        for at in range(0, d, TILE.columns):
            columns = at + tl.arange(0, TILE.columns)
            centers = cells(updates, 1, columns, d)
            moves = centers * factors[:, None] - cells(old + POSITIONS * plane, 1, columns, d)
            shifts += tl.sum(moves * moves, 1)
            if momentum != 0:
                centers += (centers - cells(old + UPDATE * plane, 1, columns, d)) * momentum
            tl.store(new[:, None] + CENTERS * plane + columns[None, :], centers, live[:, None] & (columns < d)[None, :])
        tl.store(Terms + SHIFT * k + owners, tl.where(is_empty, -INF, shifts), live)
        tl.store(Terms + GAIN * k + owners, shifts * weights, live)
        if is_unit & (momentum != 0):
            factors = inverse_roots(_lengths_once_written(new + CENTERS * plane, d))
        tl.debug_barrier()
        _store_scaled(new + CENTERS * plane, new + POSITIONS * plane, factors, live, d, TILE)


@triton.jit
def _turn(means: tensor, old: tensor, factors: tensor, live: tensor, d: tensor, TILE: constexpr) -> None:
    """Scale means to length 1, in place. Where the rows cancel, any direction is as good, so the old one stays."""
    for at in range(0, d, TILE.columns):
        columns = at + tl.arange(0, TILE.columns)
        scaled = cells(means, 1, columns, d) * factors[:, None]
        centers = tl.where(factors[:, None] > 0, scaled, cells(old, 1, columns, d))
        tl.debug_barrier()
        tl.store(means[:, None] + columns[None, :], centers, live[:, None] & (columns < d)[None, :])


@triton.jit
def open_step(
    Terms: tensor,
    Clusters: tensor,
    Limits: tensor,
    Bases: tensor,
    Log: tensor,
    step: tensor,
    k: tensor,
    n: tensor,
    share: tensor,
    may_pause: tensor,
    least_shift: tensor,
    least_gain: tensor,
    p: tensor,
    underflow: tensor,
    TILE: constexpr,
) -> None:
    """For one program: pause, or open the step's entry in the log and wear the leads down.

    `share` is that of the rows that were scanned before step 0, and `underflow` is a drift's allowance for it.
    """
    Last = Log + ENTRIES + (step + BATCH - 1) % BATCH * ENTRY
    goes_on = (tl.load(Log + PAUSED, step > 0, 0.0) == 0) & (tl.load(Last + MOVED, step > 0, 1.0) > 0)
    share = tl.where(step > 0, tl.load(Last + SCANNED, step > 0, 0.0) / n, share)
    gain = tl.zeros([], tl.float64)
    if goes_on & (may_pause != 0):
        gain = _sum(Terms + GAIN * k, k, TILE)
        goes_on = (_sum(Terms + SHIFT * k, k, TILE) > least_shift) & (gain > least_gain)
    tl.debug_barrier()
    tl.store(Log + PAUSED, tl.where(goes_on, 0.0, 1.0))
    tl.store(Log + STEPS, (step + goes_on.to(tl.int32)).to(tl.float64), goes_on | (step == 0))
    if goes_on:
        places = tl.arange(0, ENTRY)
        tl.store(Log + ENTRIES + step % BATCH * ENTRY + places, tl.where(places == UPDATE_GAIN, gain, 0.0))
        stale_ratio = tl.where(
            share > NEARLY_ALL, tl.full([], STALE_SOON, tl.float64), tl.full([], STALE_LATE, tl.float64)
        )
        _wear_down(Terms + DRIFT * k, Clusters, Limits, Bases, k, stale_ratio, p, underflow, TILE)


@triton.jit
def _sum(Values: tensor, k: tensor, TILE: constexpr) -> tensor:
    total = tl.zeros([TILE.centers], tl.float64)
    for at in range(0, k, TILE.centers):
        owners = at + tl.arange(0, TILE.centers)
        total += tl.load(Values + owners, owners < k, 0.0)
    return tl.sum(total)


@triton.jit
def _drift(costs: tensor, p: tensor, underflow: tensor) -> tensor:
    """The length of a move, rounded up. That also covers the error of a general root."""
    return tl.where(p == 2, tl.sqrt(costs), tl.exp2(tl.log2(costs) / p)) * ROUND_UP + underflow


@triton.jit
def _wear_down(
    Costs: tensor,
    Clusters: tensor,
    Limits: tensor,
    Bases: tensor,
    k: tensor,
    stale_ratio: tensor,
    p: tensor,
    underflow: tensor,
    TILE: constexpr,
) -> None:
    """`bounds.advance`, from the cost of each centre's move."""
    lanes = tl.arange(0, TILE.centers)
    firsts, seconds = tl.zeros([TILE.centers], tl.float64), tl.zeros([TILE.centers], tl.float64)
    for at in range(0, k, TILE.centers):
        costs = tl.load(Costs + at + lanes, at + lanes < k, 0.0)
        seconds = tl.maximum(seconds, tl.minimum(firsts, costs))
        firsts = tl.maximum(firsts, costs)
    largest, lane = tl.max(firsts, 0, return_indices=True)
    second = tl.max(tl.where(lanes == lane, seconds, firsts))
    for at in range(0, k, TILE.centers):
        owners = at + lanes
        costs = tl.load(Costs + owners, owners < k, 0.0)
        worn = _drift(costs, p, underflow) + _drift(tl.where(costs == largest, second, largest), p, underflow)
        wear = tl.load(Clusters + 3 * owners, owners < k, 0.0) + worn
        stale = wear > stale_ratio * worn
        kept = tl.where(stale, 0.0, wear)
        tl.debug_barrier()
        tl.store(Clusters + 3 * owners, kept, owners < k)
        tl.store(Limits + 1 + owners, tl.where(stale, INF, wear * ROUND_UP).to(tl.float32), owners < k)
        tl.store(Bases + owners, (kept * ROUND_DOWN).to(tl.float32), owners < k)
    tl.store(Limits, INF)
