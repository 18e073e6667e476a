"""The passes over rows that are not part of an assignment: the extent, costs, runners-up, seeding and the balance."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels import pivots
from xkmeans._kernels.triton.rows import INF, cells, locate, reference_costs, reserve, squared_lengths, term, when
from xkmeans._kernels.triton.scores import (
    View,
    describe,
    direct_costs,
    least_costs,
    lower_distance,
    scores,
    upper_distance,
    view_of,
)

LEFT, RIGHT, SPREAD = constexpr(pivots.LEFT), constexpr(pivots.RIGHT), constexpr(pivots.SPREAD)
LOW, HIGH, PIVOT_ROUNDER = constexpr(pivots.LOW), constexpr(pivots.HIGH), constexpr(pivots.PIVOT_ROUNDER)


@triton.jit
def find_extent(table: tl.tuple, Extents: tensor, Factors: tensor, unit: tensor, TILE: constexpr) -> None:
    """For each program, the largest magnitude that it saw, with NaN as infinity, and the least above zero.

    With `unit`, it also writes what scales each row to length 1, and notes the largest and the least squared length.
    """
    largest = tl.zeros([TILE.rows, TILE.columns], table.X.dtype.element_ty)
    least = tl.full([TILE.rows, TILE.columns], INF, table.X.dtype.element_ty)
    longest, shortest = tl.zeros([TILE.rows], tl.float64), tl.full([TILE.rows], INF, tl.float64)
    for at in range(tl.program_id(0) * TILE.rows, table.n, tl.num_programs(0) * TILE.rows):
        rows = tl.minimum(at + tl.arange(0, TILE.rows), table.n - 1)
        starts = table.X + rows.to(tl.int64) * table.row_step
        for first in range(0, table.d, TILE.columns):
            sizes = tl.abs(cells(starts, table.col_step, first + tl.arange(0, TILE.columns), table.d))
            largest = tl.maximum(largest, tl.where(sizes < INF, sizes, INF))
            least = tl.minimum(least, tl.where(sizes > 0, sizes, INF))
        if unit != 0:
            squares = squared_lengths(starts, table.col_step, table.d)
            longest, shortest = tl.maximum(longest, squares), tl.minimum(shortest, squares)
            tl.store(Factors + rows, 1.0 / tl.sqrt(squares))
    Extents += 4 * tl.program_id(0)
    tl.store(Extents, tl.max(largest))
    tl.store(Extents + 1, tl.min(least))
    tl.store(Extents + 2, tl.max(longest))
    tl.store(Extents + 3, tl.min(shortest))


@triton.jit
def pair_costs(
    table: tl.tuple,
    Centers: tensor,
    Which: tensor,
    picked: tensor,
    Labels: tensor,
    Costs: tensor,
    count: tensor,
    p: tensor,
    P: constexpr,
    TILE: constexpr,
) -> None:
    """The reference cost of each row, or of each in `Which`, at its centre in `Labels`."""
    places = tl.program_id(0).to(tl.int64) * TILE.rows + tl.arange(0, TILE.rows)
    live = places < count
    rows = tl.where(when(live, 1 - picked), places, tl.load(Which + places, when(live, picked), 0))
    tl.store(Costs + places, reference_costs(table, rows, Centers, tl.load(Labels + places, live, 0), p, P), live)


@triton.jit
def all_costs(
    table: tl.tuple, Columns: tensor, k: tensor, Costs: tensor, p: tensor, P: constexpr, TILE: constexpr
) -> None:
    """The reference cost of every row at every centre. A program takes one tile."""
    across = tl.cdiv(k, TILE.centers)
    rows = tl.program_id(0) // across * TILE.rows + tl.arange(0, TILE.rows)
    first = tl.program_id(0) % across * TILE.centers
    owners = first + tl.arange(0, TILE.centers)
    starts, factors = locate(table, tl.minimum(rows, table.n - 1))
    costs = direct_costs(View(starts, factors, table.col_step, table.d, Columns), p, Columns, k, first, k, P, TILE)
    inside = (rows < table.n)[:, None] & (owners < k)[None, :]
    tl.store(Costs + rows.to(tl.int64)[:, None] * k + owners[None, :], tl.trans(costs), inside)


@triton.jit
def flag_closer(
    table: tl.tuple,
    plan: tl.tuple,
    panel: tl.tuple,
    Staged: tensor,
    Reach: tensor,
    Flags: tensor,
    P: constexpr,
    TILE: constexpr,
) -> None:
    """Centres by rows: 1 unless the centre is surely further than the row's `Reach`, in the screen's units."""
    for at in range(tl.program_id(0) * TILE.rows, table.n, tl.num_programs(0) * TILE.rows):
        places = at + tl.arange(0, TILE.rows)
        rows = tl.minimum(places, table.n - 1)
        view = view_of(table, plan, panel, rows)
        norms, known = describe(view, plan, panel, Staged, P, TILE)
        reach = tl.expand_dims(tl.load(Reach + rows).to(tl.float32), TILE.axis)
        norms, along = tl.expand_dims(norms, TILE.axis), tl.expand_dims(places, TILE.axis)
        for first in range(0, panel.k, TILE.centers):
            costs = least_costs(scores(view, known, plan, panel, first, P, TILE), TILE)
            near = ~(lower_distance(costs, norms, table.d, plan, P, TILE) > reach)
            owners = tl.expand_dims(first + tl.arange(0, TILE.centers), 1 - TILE.axis)
            inside = (along < table.n) & (owners < panel.k)
            tl.store(Flags + owners.to(tl.int64) * table.n + along, near.to(tl.int8), inside)


@triton.jit
def screen_runners_up(
    table: tl.tuple,
    plan: tl.tuple,
    panel: tl.tuple,
    Staged: tensor,
    Labels: tensor,
    Discounts: tensor,
    Found: tensor,
    P: constexpr,
    TILE: constexpr,
) -> None:
    """`Kernels.runners_up`, or -1 where the screen leaves it in doubt. A discount shrinks a cost's error with it."""
    for at in range(tl.program_id(0) * TILE.rows, table.n, tl.num_programs(0) * TILE.rows):
        places = at + tl.arange(0, TILE.rows)
        rows = tl.minimum(places, table.n - 1)
        view = view_of(table, plan, panel, rows)
        norms, known = describe(view, plan, panel, Staged, P, TILE)
        barred = tl.expand_dims(tl.load(Labels + rows), TILE.axis)
        best = tl.full([TILE.rows], INF, tl.float32)
        second, labels = best, tl.zeros([TILE.rows], tl.int32)
        for first in range(0, panel.k, TILE.centers):
            owners = tl.expand_dims(first + tl.arange(0, TILE.centers), 1 - TILE.axis)
            costs = least_costs(scores(view, known, plan, panel, first, P, TILE), TILE)
            discounts = tl.load(Discounts + owners, owners < panel.k, 1.0).to(tl.float32)
            costs = tl.where(owners == barred, INF, costs * discounts)
            least = tl.min(costs, TILE.axis)
            owner = tl.min(tl.where(costs == tl.expand_dims(least, TILE.axis), owners, panel.k - 1), TILE.axis)
            next_least = tl.min(tl.where(owners == tl.expand_dims(owner, TILE.axis), INF, costs), TILE.axis)
            second = tl.minimum(tl.minimum(second, next_least), tl.maximum(best, least))
            labels = tl.where(least < best, owner, labels)
            best = tl.minimum(best, least)
        upper = upper_distance(best, labels, norms, table.d, plan, panel, P, TILE)
        is_sure = lower_distance(second, norms, table.d, plan, P, TILE) > upper
        tl.store(Found + places, tl.where(is_sure, labels, -1), places < table.n)


@triton.jit
def _on_grid(values: tensor) -> tensor:
    return (values + PIVOT_ROUNDER) - PIVOT_ROUNDER


@triton.jit
def _stretch(Least: tensor, below: tensor, Most: tensor, above: tensor, values: tensor) -> None:
    """Lower a minimum and raise a maximum. A stale look beforehand can only let through an atomic too many."""
    tl.atomic_min(Least, values, values < tl.load(Least, below, -INF), sem="relaxed")
    tl.atomic_max(Most, values, values > tl.load(Most, above, INF), sem="relaxed")


@triton.jit
def weigh(
    table: tl.tuple,
    Labels: tensor,
    Probes: tensor,
    k: tensor,
    Tables: tensor,
    Totals: tensor,
    copies: tensor,
    Listed: tensor,
    Count: tensor,
    room: tensor,
    p: tensor,
    P: constexpr,
    TILE: constexpr,
) -> None:
    """`Kernels.balance`, into `copies` of its table. `Probes` holds the four arrays of a `Pivots`, end to end."""
    BN: constexpr = TILE.rows
    BD: constexpr = TILE.columns
    n, d = table.n, table.d
    size, copy = tl.cast(k, tl.int64) * d, tl.program_id(0) % copies
    Tables += copy * 5 * size
    for at in range(tl.program_id(0) * BN, n, tl.num_programs(0) * BN):
        rows = at + tl.arange(0, BN)
        labels = tl.load(Labels + rows, rows < n, 0)
        weights = tl.load(table.Weights + rows, when(rows < n, table.weighted), 1.0)
        weights = _on_grid(weights * tl.load(Probes + 3 * size + labels, rows < n, 0.0))
        tl.atomic_add(Totals + copy * k + labels, weights, weights > 0, sem="relaxed")
        starts = table.X + tl.minimum(rows, n - 1).to(tl.int64) * table.row_step
        for first in range(0, d, BD):
            columns = first + tl.arange(0, BD)
            counted = (weights > 0)[:, None] & (columns < d)[None, :]
            spots = labels.to(tl.int64)[:, None] * d + columns[None, :]
            values = cells(starts, table.col_step, columns, d).to(tl.float64)
            offsets = (values - tl.load(Probes + spots, counted, 0.0)) * tl.load(Probes + size + spots, counted, 0.0)
            reach = tl.load(Probes + 2 * size + spots, counted, 0.0)
            terms, planes = tl.zeros_like(offsets) + weights[:, None], Tables + spots
            lows, highs = planes + LOW * size, planes + HIGH * size
            if P == 1:
                tl.atomic_add(planes + SPREAD * size, terms * tl.abs(offsets), counted, sem="relaxed")
                _stretch(highs, counted & (offsets > reach), lows, counted & (offsets < -reach), values)
            else:
                terms = _on_grid(terms * term(offsets, p - 1, P - 1))
                _stretch(lows, counted, highs, counted, values)
            tl.atomic_add(
                planes + tl.where(offsets < 0, LEFT, RIGHT) * size, terms, counted & (offsets != 0), sem="relaxed"
            )
            near = counted & (offsets != 0) & (tl.abs(offsets) <= reach)
            if tl.max(near.to(tl.int32)) > 0:
                places = tl.reshape(reserve(Count, tl.reshape(near, [BN * BD])), [BN, BD])
                near &= places < room
                tl.store(Listed + 3 * places, spots.to(tl.float64), near)
                tl.store(Listed + 3 * places + 1, values, near)
                tl.store(Listed + 3 * places + 2, weights[:, None], near)
