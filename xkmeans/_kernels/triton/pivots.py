"""The pass behind medians and Minkowski centres: see `Pivots` and `PivotStats`."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.constants import HIGH, INF, LEFT, LOW, PIVOT_ROUNDER, PLANES, RIGHT, SPREAD
from xkmeans._kernels.triton.lists import reserve
from xkmeans._kernels.triton.rows import cells, only_if, term

# The arrays of a `Pivots` lie end to end. These follow the values, and each starts at this many times k * d.
_UNITS = constexpr(1)
_WINDOWS = constexpr(2)
_WEIGHT_UNITS = constexpr(3)

LISTED_WIDTH = constexpr(3)  # of a row of `PivotStats.listed`


@triton.jit
def weigh(
    table: tl.tuple,
    Labels: tensor,
    Pivots: tensor,
    k: tensor,
    Tables: tensor,
    ClusterWeights: tensor,
    copies: tensor,
    Listed: tensor,
    Count: tensor,
    room: tensor,
    p: tensor,
    P: constexpr,
    TILE: constexpr,
) -> None:
    """`Kernels.pivot_stats`, into several `copies` of its table and weights. `Count` goes on past the list's `room`."""
    n, d = table.n, table.d
    plane = tl.cast(k, tl.int64) * d
    copy = tl.program_id(0) % copies
    Tables += copy * PLANES * plane
    for at in range(tl.program_id(0) * TILE.rows, n, tl.num_programs(0) * TILE.rows):
        rows = at + tl.arange(0, TILE.rows)
        live = rows < n
        labels = tl.load(Labels + rows, live, 0)
        weights = tl.load(table.Weights + rows, only_if(live, table.has_weights), 1.0)
        weights = _on_grid(weights * tl.load(Pivots + _WEIGHT_UNITS * plane + labels, live, 0.0))
        tl.atomic_add(ClusterWeights + copy * k + labels, weights, weights > 0, sem="relaxed")

        Starts = table.X + tl.minimum(rows, n - 1).to(tl.int64) * table.row_stride
        for first in range(0, d, TILE.columns):
            columns = first + tl.arange(0, TILE.columns)
            counted = (weights > 0)[:, None] & (columns < d)[None, :]
            places = labels.to(tl.int64)[:, None] * d + columns[None, :]  # in a plane
            values = cells(Starts, table.column_stride, columns, d).to(tl.float64)
            offsets = values - tl.load(Pivots + places, counted, 0.0)
            offsets *= tl.load(Pivots + _UNITS * plane + places, counted, 0.0)
            windows = tl.load(Pivots + _WINDOWS * plane + places, counted, 0.0)
            _add_cells(Tables, places, plane, values, offsets, windows, weights, counted, p, P)

            in_window = counted & (offsets != 0) & (tl.abs(offsets) <= windows)
            if tl.max(in_window.to(tl.int32)) > 0:
                _list_cells(Listed, Count, room, places, values, weights, in_window, TILE)


@triton.jit
def _on_grid(values: tensor) -> tensor:
    return (values + PIVOT_ROUNDER) - PIVOT_ROUNDER


@triton.jit
def _add_cells(
    GpuTable: tensor,
    places: tensor,
    plane: tensor,
    values: tensor,
    offsets: tensor,
    windows: tensor,
    weights: tensor,
    counted: tensor,
    p: tensor,
    P: constexpr,
) -> None:
    """Add a tile of cells to their `places` in each plane of a table."""
    pulls = tl.zeros_like(offsets) + weights[:, None]
    Entries = GpuTable + places
    Lows = Entries + LOW * plane
    Highs = Entries + HIGH * plane
    if P == 1:
        tl.atomic_add(Entries + SPREAD * plane, pulls * tl.abs(offsets), counted, sem="relaxed")
        _stretch(Highs, counted & (offsets > windows), Lows, counted & (offsets < -windows), values)
    else:
        pulls = _on_grid(pulls * term(offsets, p - 1, P - 1))
        _stretch(Lows, counted, Highs, counted, values)
    sides = tl.where(offsets < 0, LEFT, RIGHT)
    tl.atomic_add(Entries + sides * plane, pulls, counted & (offsets != 0), sem="relaxed")


@triton.jit
def _stretch(Least: tensor, may_lower: tensor, Most: tensor, may_raise: tensor, values: tensor) -> None:
    """Lower a minimum and raise a maximum. A stale look beforehand can only let through an atomic too many."""
    tl.atomic_min(Least, values, values < tl.load(Least, may_lower, -INF), sem="relaxed")
    tl.atomic_max(Most, values, values > tl.load(Most, may_raise, INF), sem="relaxed")


@triton.jit
def _list_cells(
    Listed: tensor,
    Count: tensor,
    room: tensor,
    places: tensor,
    values: tensor,
    weights: tensor,
    chosen: tensor,
    TILE: constexpr,
) -> None:
    """Append the chosen cells of a tile to the list, as far as there is room."""
    entries = reserve(Count, tl.reshape(chosen, [TILE.rows * TILE.columns]))
    entries = tl.reshape(entries, [TILE.rows, TILE.columns])
    fits = chosen & (entries < room)
    Entries = Listed + entries * LISTED_WIDTH
    tl.store(Entries, places.to(tl.float64), fits)
    tl.store(Entries + 1, values, fits)
    tl.store(Entries + 2, weights[:, None], fits)
