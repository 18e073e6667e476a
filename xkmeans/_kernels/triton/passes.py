"""The passes that keep no state: a table's extent, reference costs, the rows that a seed would win, runners-up."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.bounds import lower_distance, upper_distance
from xkmeans._kernels.triton.constants import INF
from xkmeans._kernels.triton.loading import RowView, load_tile, view_of
from xkmeans._kernels.triton.rows import cells, locate, only_if, reference_costs, squared_lengths
from xkmeans._kernels.triton.scores import direct_costs, least_costs, score_tile

# What each program of `find_extent` has seen.
LARGEST = constexpr(0)  # magnitude, with NaN as infinity
SMALLEST = constexpr(1)  # magnitude above zero
LONGEST = constexpr(2)  # squared length of a row
SHORTEST = constexpr(3)
EXTENT_FACTS = constexpr(4)


@triton.jit
def find_extent(table: tl.tuple, Extents: tensor, Factors: tensor, unit_rows: tensor, TILE: constexpr) -> None:
    """Fill a row of `Extents` for each program. Only with `unit_rows` does it find lengths, and write `Factors`."""
    FLOAT: constexpr = tl.float64 if table.X.dtype.element_ty == tl.float64 else tl.float32
    largest = tl.zeros([TILE.rows, TILE.columns], FLOAT)
    smallest = tl.full([TILE.rows, TILE.columns], INF, FLOAT)
    longest = tl.zeros([TILE.rows], tl.float64)
    shortest = tl.full([TILE.rows], INF, tl.float64)
    for at in range(tl.program_id(0) * TILE.rows, table.n, tl.num_programs(0) * TILE.rows):
        rows = tl.minimum(at + tl.arange(0, TILE.rows), table.n - 1)
        Starts = table.X + rows.to(tl.int64) * table.row_stride
        for first in range(0, table.d, TILE.columns):
            magnitudes = tl.abs(cells(Starts, table.column_stride, first + tl.arange(0, TILE.columns), table.d))
            largest = tl.maximum(largest, tl.where(magnitudes < INF, magnitudes, INF))
            smallest = tl.minimum(smallest, tl.where(magnitudes > 0, magnitudes, INF))
        if unit_rows != 0:
            squares = squared_lengths(Starts, table.column_stride, table.d)
            longest = tl.maximum(longest, squares)
            shortest = tl.minimum(shortest, squares)
            tl.store(Factors + rows, 1.0 / tl.sqrt(squares))
    Own = Extents + tl.program_id(0) * EXTENT_FACTS
    tl.store(Own + LARGEST, tl.max(largest))
    tl.store(Own + SMALLEST, tl.min(smallest))
    tl.store(Own + LONGEST, tl.max(longest))
    tl.store(Own + SHORTEST, tl.min(shortest))


@triton.jit
def find_costs(
    table: tl.tuple,
    Centers: tensor,
    Rows: tensor,
    has_rows: tensor,
    Labels: tensor,
    Costs: tensor,
    count: tensor,
    p: tensor,
    P: constexpr,
    TILE: constexpr,
) -> None:
    """The reference cost of each of `Rows`, or if there are none of every row, at its centre in `Labels`."""
    places = tl.program_id(0).to(tl.int64) * TILE.rows + tl.arange(0, TILE.rows)
    live = places < count
    in_order = only_if(live, 1 - has_rows)
    rows = tl.where(in_order, places, tl.load(Rows + places, only_if(live, has_rows), 0))
    tl.store(Costs + places, reference_costs(table, rows, Centers, tl.load(Labels + places, live, 0), p, P), live)


@triton.jit
def all_costs(
    table: tl.tuple, Columns: tensor, k: tensor, Costs: tensor, p: tensor, P: constexpr, TILE: constexpr
) -> None:
    """The reference cost of every row at every centre. A program takes one tile."""
    tiles_across = tl.cdiv(k, TILE.centers)
    rows = tl.program_id(0) // tiles_across * TILE.rows + tl.arange(0, TILE.rows)
    first = tl.program_id(0) % tiles_across * TILE.centers
    labels = first + tl.arange(0, TILE.centers)
    Starts, factors = locate(table, tl.minimum(rows, table.n - 1))
    view = RowView(Starts, factors, table.column_stride, table.d, Columns)  # Its origin is never read.
    costs = direct_costs(view, p, Columns, k, first, k, P, TILE)
    inside = (rows < table.n)[:, None] & (labels < k)[None, :]
    tl.store(Costs + rows.to(tl.int64)[:, None] * k + labels[None, :], tl.trans(costs), inside)


@triton.jit
def flag_closer(
    table: tl.tuple,
    screen: tl.tuple,
    packed: tl.tuple,
    Staged: tensor,
    Distances: tensor,
    Flags: tensor,
    P: constexpr,
    TILE: constexpr,
) -> None:
    """Fill `Flags`, centres by rows: 1 unless the centre is surely further than the row's scaled distance."""
    for at in range(tl.program_id(0) * TILE.rows, table.n, tl.num_programs(0) * TILE.rows):
        places = at + tl.arange(0, TILE.rows)
        rows = tl.minimum(places, table.n - 1)
        view = view_of(table, screen, packed, rows)
        norms, operands = load_tile(view, screen, packed, Staged, P, TILE)
        to_beat = tl.expand_dims(tl.load(Distances + rows).to(tl.float32), TILE.axis)
        norms = tl.expand_dims(norms, TILE.axis)
        places = tl.expand_dims(places, TILE.axis)
        for first in range(0, packed.k, TILE.centers):
            costs = least_costs(score_tile(view, operands, screen, packed, first, P, TILE), TILE)
            may_be_closer = ~(lower_distance(costs, norms, table.d, screen, P, TILE) > to_beat)
            labels = tl.expand_dims(first + tl.arange(0, TILE.centers), 1 - TILE.axis)
            inside = (places < table.n) & (labels < packed.k)
            tl.store(Flags + labels.to(tl.int64) * table.n + places, may_be_closer.to(tl.int8), inside)


@triton.jit
def screen_runners_up(
    table: tl.tuple,
    screen: tl.tuple,
    packed: tl.tuple,
    Staged: tensor,
    Excluded: tensor,
    Discounts: tensor,
    Found: tensor,
    P: constexpr,
    TILE: constexpr,
) -> None:
    """`Kernels.nearest` for a query with an excluded centre for each row, or -1 where the screen leaves a doubt.

    A discount shrinks a cost's error with it.
    """
    for at in range(tl.program_id(0) * TILE.rows, table.n, tl.num_programs(0) * TILE.rows):
        places = at + tl.arange(0, TILE.rows)
        rows = tl.minimum(places, table.n - 1)
        view = view_of(table, screen, packed, rows)
        norms, operands = load_tile(view, screen, packed, Staged, P, TILE)
        excluded = tl.expand_dims(tl.load(Excluded + rows), TILE.axis)
        best = tl.full([TILE.rows], INF, tl.float32)
        second = best
        winners = tl.zeros([TILE.rows], tl.int32)
        for first in range(0, packed.k, TILE.centers):
            labels = tl.expand_dims(first + tl.arange(0, TILE.centers), 1 - TILE.axis)
            costs = least_costs(score_tile(view, operands, screen, packed, first, P, TILE), TILE)
            discounts = tl.load(Discounts + labels, labels < packed.k, 1.0).to(tl.float32)
            costs = tl.where(labels == excluded, INF, costs * discounts)
            new_best, new_second, new_winners = _least_two(costs, labels, packed.k, TILE.axis)
            second = tl.minimum(tl.minimum(second, new_second), tl.maximum(best, new_best))
            winners = tl.where(new_best < best, new_winners, winners)
            best = tl.minimum(best, new_best)
        upper = upper_distance(best, winners, norms, table.d, screen, packed, P, TILE)
        is_sure = lower_distance(second, norms, table.d, screen, P, TILE) > upper
        tl.store(Found + places, tl.where(is_sure, winners, -1), places < table.n)


@triton.jit
def _least_two(costs: tensor, labels: tensor, k: tensor, AXIS: constexpr) -> tl.tuple:
    """Each row's two least costs in a tile, and the label of the first."""
    best = tl.min(costs, AXIS)
    winners = tl.min(tl.where(costs == tl.expand_dims(best, AXIS), labels, k - 1), AXIS)
    second = tl.min(tl.where(labels == tl.expand_dims(winners, AXIS), INF, costs), AXIS)
    return best, second, winners
