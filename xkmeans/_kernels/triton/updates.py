"""The update half of `lloyd_step`, and `Metric.positions`. The centres and their positions get the bits of those."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.constants import INF
from xkmeans._kernels.triton.records import CENTERS, PAUSED, POSITIONS, SHIFT_GAIN, SQUARED_SHIFT, UPDATE
from xkmeans._kernels.triton.rows import cells, inverse_roots, squared_lengths


@triton.jit
def find_positions(
    Centers: tensor, Positions: tensor, k: tensor, d: tensor, unit_rows: tensor, TILE: constexpr
) -> None:
    """`Metric.positions`, of centres of either float type."""
    labels = tl.program_id(0) * TILE.centers + tl.arange(0, TILE.centers)
    starts = tl.minimum(labels, k - 1).to(tl.int64) * d
    factors = tl.full([TILE.centers], 1.0, tl.float64)
    if unit_rows != 0:
        factors = inverse_roots(squared_lengths(Centers + starts, 1, d))
    _store_positions(Centers + starts, Positions + starts, factors, labels < k, d, TILE)


@triton.jit
def update_centers(
    sums: tl.tuple,
    Old: tensor,
    New: tensor,
    Shifts: tensor,
    Log: tensor,
    step: tensor,
    momentum: tensor,
    k: tensor,
    d: tensor,
    TILE: constexpr,
) -> None:
    """Write the `New` planes of a descent's centres from the sums and the `Old` ones. Note each shift and its gain."""
    labels = tl.program_id(0) * TILE.centers + tl.arange(0, TILE.centers)
    live = labels < k
    plane = k.to(tl.int64) * d
    unit_rows = sums.unit_rows != 0
    clusters = tl.minimum(labels, k - 1).to(tl.int64)
    Totals = sums.Totals + clusters * sums.width
    OldStarts = Old + clusters * d
    NewStarts = New + clusters * d
    Updates = NewStarts + UPDATE * plane
    factors = tl.full([TILE.centers], 1.0, tl.float64)  # from a centre to its position
    if tl.load(Log + PAUSED, step > 0, 0.0) == 0:
        weights = _add_limbs(Totals + sums.limbs * sums.stride, 1, sums.weight_limbs, live)
        is_empty = weights == 0
        _store_means(sums, Totals, weights, Updates, live, d, TILE)
        if unit_rows:
            squares = _squares_once_written(Updates, d)
            weights *= tl.sqrt(squares)  # See `lloyd_step.shift_weights`.
            _turn(Updates, OldStarts + CENTERS * plane, inverse_roots(squares), live, d, TILE)
            factors = inverse_roots(_squares_once_written(Updates, d))
        tl.debug_barrier()

        shifts = _take_update(Updates, OldStarts, NewStarts, plane, factors, momentum, live, d, TILE)
        tl.store(Shifts + SQUARED_SHIFT * k + labels, tl.where(is_empty, -INF, shifts), live)
        tl.store(Shifts + SHIFT_GAIN * k + labels, shifts * weights, live)
        if unit_rows & (momentum != 0):
            factors = inverse_roots(_squares_once_written(NewStarts + CENTERS * plane, d))
        tl.debug_barrier()
        _store_positions(NewStarts + CENTERS * plane, NewStarts + POSITIONS * plane, factors, live, d, TILE)


@triton.jit
def _add_limbs(Coarsest: tensor, stride: tensor, limbs: tensor, mask: tensor) -> tensor:
    """Finest first, as `ClusterSums` does."""
    total = tl.load(Coarsest + (limbs - 1) * stride, mask, 0.0)
    for limb in range(1, limbs):
        total += tl.load(Coarsest + (limbs - 1 - limb) * stride, mask, 0.0)
    return total


@triton.jit
def _store_means(
    sums: tl.tuple, Totals: tensor, weights: tensor, Means: tensor, live: tensor, d: tensor, TILE: constexpr
) -> None:
    for at in range(0, d, TILE.columns):
        columns = (at + tl.arange(0, TILE.columns))[None, :]
        inside = live[:, None] & (columns < d)
        means = _add_limbs(Totals[:, None] + columns, sums.stride, sums.limbs, inside) / weights[:, None]
        tl.store(Means[:, None] + columns, means, inside)


@triton.jit
def _squares_once_written(Starts: tensor, d: tensor) -> tensor:
    """The squared lengths of centres that this program has just stored."""
    tl.debug_barrier()
    squares = squared_lengths(Starts, 1, d)
    tl.debug_barrier()
    return squares


@triton.jit
def _turn(Means: tensor, OldCenters: tensor, factors: tensor, live: tensor, d: tensor, TILE: constexpr) -> None:
    """Scale means to length 1, in place. Where the rows cancel, any direction is as good, so the centre stays."""
    for at in range(0, d, TILE.columns):
        columns = at + tl.arange(0, TILE.columns)
        turned = cells(Means, 1, columns, d) * factors[:, None]
        centers = tl.where(factors[:, None] > 0, turned, cells(OldCenters, 1, columns, d))
        tl.debug_barrier()
        tl.store(Means[:, None] + columns[None, :], centers, live[:, None] & (columns < d)[None, :])


@triton.jit
def _take_update(
    Updates: tensor,
    OldStarts: tensor,
    NewStarts: tensor,
    plane: tensor,
    factors: tensor,
    momentum: tensor,
    live: tensor,
    d: tensor,
    TILE: constexpr,
) -> tensor:
    """Store the updates as centres, carried on by `momentum`. Returns the squared shift of each update alone."""
    shifts = tl.zeros([TILE.centers], tl.float64)
    for at in range(0, d, TILE.columns):
        columns = at + tl.arange(0, TILE.columns)
        centers = cells(Updates, 1, columns, d)
        differences = centers * factors[:, None] - cells(OldStarts + POSITIONS * plane, 1, columns, d)
        shifts += tl.sum(differences * differences, 1)
        if momentum != 0:
            centers += (centers - cells(OldStarts + UPDATE * plane, 1, columns, d)) * momentum
        Cells = NewStarts[:, None] + CENTERS * plane + columns[None, :]
        tl.store(Cells, centers, live[:, None] & (columns < d)[None, :])
    return shifts


@triton.jit
def _store_positions(
    Centers: tensor, Positions: tensor, factors: tensor, live: tensor, d: tensor, TILE: constexpr
) -> None:
    """Store each centre times its factor."""
    for at in range(0, d, TILE.columns):
        columns = at + tl.arange(0, TILE.columns)
        positions = cells(Centers, 1, columns, d).to(tl.float64) * factors[:, None]
        tl.store(Positions[:, None] + columns[None, :], positions, live[:, None] & (columns < d)[None, :])
