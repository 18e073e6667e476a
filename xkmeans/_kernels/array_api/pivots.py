"""The portable pass behind medians and Minkowski centres: see `Pivots` and `PivotStats`."""

import numpy as np

from xkmeans._core.device import Array, to_host
from xkmeans._core.exact_sums import split
from xkmeans._core.metrics import power
from xkmeans._kernels.contract import (
    HIGH,
    LEFT,
    LOW,
    PIVOT_ROUNDER,
    RIGHT,
    SPREAD,
    Block,
    Pivots,
    PivotStats,
    blank_pivot_table,
    most_listed,
)


def _rounded(values: Array) -> Array:
    return split(values, (PIVOT_ROUNDER,))[0]


def weigh_block(block: Block, probe: Pivots, p: float) -> PivotStats:
    """The standard cannot take a minimum by label, so this goes a cluster at a time."""
    work, (k, d) = block.device.compute_device, probe.pivots.shape
    xp = work.xp
    table, totals = work.put(blank_pivot_table(k, d, p)), work.zeros(k, xp.float64)
    pivots, units, reach = (work.put(each) for each in probe[:3])
    far = work.full(1, xp.inf, xp.float64)
    order = xp.argsort(block.marked.labels, stable=False)
    names = xp.astype(work.arange(0, k + 1), xp.int32)
    edges = to_host(xp.searchsorted(xp.take(block.marked.labels, order), names)).tolist()
    lists, room = [np.empty((0, 3))], most_listed(block)
    for j in np.flatnonzero(probe.weight_units).tolist():
        for slab in work.slabs(edges[j + 1] - edges[j], d):
            rows = order[edges[j] + slab.start : edges[j] + slab.stop]
            weights = xp.ones_like(rows, dtype=xp.float64) if block.weights is None else xp.take(block.weights, rows)
            weights = _rounded(weights * float(probe.weight_units[j]))
            totals[j] += xp.sum(weights)
            cells, weights = block.stored(rows), weights[:, None]
            offsets = (cells - pivots[j, :]) * units[j, :]
            counted = xp.broadcast_to(weights > 0, cells.shape)
            if p == 1:
                terms = weights
                table[SPREAD, j, :] += xp.sum(weights * xp.abs(offsets), axis=0)
                low = xp.max(xp.where(counted & (offsets < -reach[j, :]), cells, -far), axis=0)
                high = xp.min(xp.where(counted & (offsets > reach[j, :]), cells, far), axis=0)
                table[LOW, j, :] = xp.maximum(table[LOW, j, :], low)
                table[HIGH, j, :] = xp.minimum(table[HIGH, j, :], high)
            else:
                offsets = xp.where(counted, offsets, xp.zeros_like(far))
                terms = _rounded(weights * power(xp.abs(offsets), p - 1))
                table[LOW, j, :] = xp.minimum(table[LOW, j, :], xp.min(xp.where(counted, cells, far), axis=0))
                table[HIGH, j, :] = xp.maximum(table[HIGH, j, :], xp.max(xp.where(counted, cells, -far), axis=0))
            table[LEFT, j, :] += xp.sum(xp.where(offsets < 0, terms, xp.zeros_like(far)), axis=0)
            table[RIGHT, j, :] += xp.sum(xp.where(offsets > 0, terms, xp.zeros_like(far)), axis=0)
            if room >= 0 and probe.reach[j].any():
                near = counted & (offsets != 0) & (xp.abs(offsets) <= reach[j, :])
                places, columns = xp.nonzero(near)
                found = xp.astype(columns, xp.float64) + j * d, cells[near], xp.take(weights[:, 0], places)
                lists.append(to_host(xp.stack(found, axis=1)))
                room -= len(lists[-1])
    return PivotStats(to_host(table), to_host(totals), np.concatenate(lists) if room >= 0 else None)
