"""Moving rows between the exact sums of their clusters. Their parts lie on a grid, so atomic additions are exact."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.lists import MOVER, NEW_LABEL, OLD_LABEL, ListScratch, ints
from xkmeans._kernels.triton.records import MOVE_GAIN, MOVED
from xkmeans._kernels.triton.rows import cells, locate, only_if, term


@triton.jit
def move_rows(
    table: tl.tuple,
    screen: tl.tuple,
    packed: tl.tuple,
    Labels: tensor,
    sums: tl.tuple,
    scratch: ListScratch,
    count: tensor,
    Entry: tensor,
    P: constexpr,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> None:
    """Relabel a program's `count` movers and move their parts. Log what that saved, and how many moved."""
    Movers = ints(scratch, MOVER)
    OldLabels = ints(scratch, OLD_LABEL)
    NewLabels = ints(scratch, NEW_LABEL)
    Copy = sums.Copies + (tl.program_id(0) % sums.copies).to(tl.int64) * packed.k * sums.width
    gains = tl.zeros([ROWS, COLUMNS], tl.float64)
    moved = tl.zeros([ROWS], tl.int32)
    d = table.d
    for at in range(0, count, ROWS):
        live = at + tl.arange(0, ROWS) < count
        places = tl.minimum(at + tl.arange(0, ROWS), count - 1)
        rows = tl.load(Movers + places)
        old = tl.load(OldLabels + places)
        new = tl.load(NewLabels + places)
        tl.store(Labels + rows, new, live)

        has_source = live & (old >= 0)
        old = tl.maximum(old, 0).to(tl.int64)
        new = new.to(tl.int64)
        Target = Copy + new * sums.width
        Source = Copy + old * sums.width
        Starts, factors = locate(table, rows)
        weights = tl.load(table.Weights + rows, only_if(live, table.has_weights), 1.0)
        multipliers = tl.where(sums.unit_rows != 0, weights * factors, weights)
        for first in range(0, d, COLUMNS):
            columns = first + tl.arange(0, COLUMNS)
            values = cells(Starts, table.column_stride, columns, d).to(tl.float64)
            compared = values * factors[:, None]
            before = term(compared - cells(packed.Centers + old * d, 1, columns, d), screen.p, P)
            after = term(compared - cells(packed.Centers + new * d, 1, columns, d), screen.p, P)
            gains += tl.where(has_source[:, None], (before - after) * weights[:, None], 0.0)
            _move_cells(sums, Target, Source, values * multipliers[:, None], columns, live, has_source)
        moved += (live & (weights != 0)).to(tl.int32)
        _move_weights(sums, Target, Source, weights, live, has_source)
    tl.atomic_add(Entry + MOVE_GAIN, tl.sum(gains), sem="relaxed")
    tl.atomic_add(Entry + MOVED, tl.sum(moved).to(tl.float64), sem="relaxed")


@triton.jit
def _transfer(Target: tensor, Source: tensor, parts: tensor, live: tensor, has_source: tensor) -> None:
    tl.atomic_add(Target, parts, live & (parts != 0), sem="relaxed")
    tl.atomic_add(Source, -parts, has_source & (parts != 0), sem="relaxed")


@triton.jit
def _move_cells(
    sums: tl.tuple, Target: tensor, Source: tensor, values: tensor, columns: tensor, live: tensor, has_source: tensor
) -> None:
    """Split values on the grid, as `exact_sums.split` does, and move the parts. Past the last column they are 0."""
    rest = values
    for limb in range(sums.limbs):
        rounder = tl.load(sums.Grid + limb)
        places = (limb * sums.stride + columns)[None, :]
        parts = (rest + rounder) - rounder
        _transfer(Target[:, None] + places, Source[:, None] + places, parts, live[:, None], has_source[:, None])
        rest -= parts


@triton.jit
def _move_weights(
    sums: tl.tuple, Target: tensor, Source: tensor, weights: tensor, live: tensor, has_source: tensor
) -> None:
    """Move the parts of each row's weight, and its count in the cluster's size."""
    rest = weights
    for limb in range(sums.weight_limbs):
        rounder = tl.load(sums.Grid + sums.limbs + limb)
        place = sums.limbs * sums.stride + limb
        parts = (rest + rounder) - rounder
        _transfer(Target + place, Source + place, parts, live, has_source)
        rest -= parts
    ones = tl.full(weights.shape, 1.0, tl.float64)
    _transfer(Target + sums.width - 1, Source + sums.width - 1, ones, live, has_source)


@triton.jit
def fold_copies(sums: tl.tuple, size: tensor, TILE: constexpr) -> None:
    """Add the copies, of `size` cells each, to the totals, and empty them. A tile has a row for each copy."""
    places = tl.program_id(0) * TILE.columns + tl.arange(0, TILE.columns)
    copies = tl.arange(0, TILE.rows)[:, None]
    Cells = sums.Copies + copies * size + places[None, :]
    inside = (copies < sums.copies) & (places < size)[None, :]
    changes = tl.sum(tl.load(Cells, inside, 0.0), 0)
    tl.debug_barrier()
    tl.store(Cells, 0.0, inside)
    tl.atomic_add(sums.Totals + places, changes, changes != 0, sem="relaxed")
