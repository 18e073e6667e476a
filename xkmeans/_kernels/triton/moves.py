"""Carrying rows from one cluster's sums to another's. The parts lie on a grid, so atomic additions are exact."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.records import MOVE_GAIN, MOVED
from xkmeans._kernels.triton.rows import cells, locate, term, when


@triton.jit
def _transfer(to: tensor, back: tensor, parts: tensor, live: tensor, placed: tensor) -> None:
    tl.atomic_add(to, parts, live & (parts != 0), sem="relaxed")
    tl.atomic_add(back, -parts, placed & (parts != 0), sem="relaxed")


@triton.jit
def move_rows(
    table: tl.tuple,
    plan: tl.tuple,
    panel: tl.tuple,
    Labels: tensor,
    sums: tl.tuple,
    movers: tl.tuple,
    Entry: tensor,
    P: constexpr,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> None:
    """Relabel the rows of a list, move their parts, and add to the log's entry what that saved and how many moved."""
    Rows, Sources, Targets, count = movers
    Copy = sums.Copies + (tl.program_id(0) % sums.copies).to(tl.int64) * panel.k * sums.width
    gains, moved, d = tl.zeros([ROWS, COLUMNS], tl.float64), tl.zeros([ROWS], tl.int32), table.d
    for at in range(0, count, ROWS):
        live = at + tl.arange(0, ROWS) < count
        places = tl.minimum(at + tl.arange(0, ROWS), count - 1)
        rows, old, new = tl.load(Rows + places), tl.load(Sources + places), tl.load(Targets + places)
        tl.store(Labels + rows, new, live)
        placed = live & (old >= 0)
        old, new = tl.maximum(old, 0).to(tl.int64), new.to(tl.int64)
        to, back = Copy + new * sums.width, Copy + old * sums.width
        starts, factors = locate(table, rows)
        weights = tl.load(table.Weights + rows, when(live, table.weighted), 1.0)
        scales = tl.where(sums.unit_sums != 0, weights * factors, weights)
        for first in range(0, d, COLUMNS):
            columns = first + tl.arange(0, COLUMNS)
            values = cells(starts, table.col_step, columns, d).to(tl.float64)
            compared = values * factors[:, None]
            before = term(compared - cells(panel.Centers + old * d, 1, columns, d), plan.p, P)
            after = term(compared - cells(panel.Centers + new * d, 1, columns, d), plan.p, P)
            gains += tl.where(placed[:, None], (before - after) * weights[:, None], 0.0)
            rest = values * scales[:, None]  # Past the last column it is 0, and so not added.
            for limb in range(sums.limbs):
                rounder, spots = tl.load(sums.Grid + limb), (limb * sums.stride + columns)[None, :]
                parts = (rest + rounder) - rounder
                _transfer(to[:, None] + spots, back[:, None] + spots, parts, live[:, None], placed[:, None])
                rest -= parts
        moved += (live & (weights != 0)).to(tl.int32)
        for limb in range(sums.weight_limbs):
            rounder, spot = tl.load(sums.Grid + sums.limbs + limb), sums.limbs * sums.stride + limb
            part = (weights + rounder) - rounder
            _transfer(to + spot, back + spot, part, live, placed)
            weights -= part
        _transfer(to + sums.width - 1, back + sums.width - 1, tl.full([ROWS], 1.0, tl.float64), live, placed)
    tl.atomic_add(Entry + MOVE_GAIN, tl.sum(gains), sem="relaxed")
    tl.atomic_add(Entry + MOVED, tl.sum(moved).to(tl.float64), sem="relaxed")


@triton.jit
def fold_copies(sums: tl.tuple, size: tensor, TILE: constexpr) -> None:
    """Add the copies, of `size` cells each, to the totals, and empty them. A tile has a row for each copy."""
    places = tl.program_id(0) * TILE.columns + tl.arange(0, TILE.columns)
    copies = tl.arange(0, TILE.rows)[:, None]
    spots, inside = sums.Copies + copies * size + places[None, :], (copies < sums.copies) & (places < size)[None, :]
    changes = tl.sum(tl.load(spots, inside, 0.0), 0)
    tl.debug_barrier()
    tl.store(spots, 0.0, inside)
    tl.atomic_add(sums.Totals + places, changes, changes != 0, sem="relaxed")
