"""Moving rows between the exact sums of their clusters."""

from typing import Any

import numpy as np
from numba import types

from xkmeans._core.metrics import Metric
from xkmeans._kernels.hamerly import ROUND_UP
from xkmeans._kernels.numba.compiling import MetricTag, at, inlined, kernel
from xkmeans._kernels.numba.jobs import claim, fork, join, own_copy
from xkmeans._kernels.numba.records import GAIN, GAIN_ERROR, MOVED, DenseTable, Sums, ThreadLocals
from xkmeans._kernels.numba.rows import load_part, row_factor
from xkmeans._kernels.numba.simd import F64, Memory, Value, Variable, constant, emitted, most, steps, when, where
from xkmeans._kernels.records import RADIUS, SUM_LANES, TOP


def _transfer(value: Value, grid: Memory, stride: Any, source: Memory, target: Memory, has_source: Value) -> None:
    """Split a value on the grid, as `exact_sums.split` does, and move its parts, which are `stride` apart."""
    rest = Variable(value)
    for limb in steps(0, grid.size):
        part = (rest.value + grid[limb]) - grid[limb]
        rest.value -= part
        target[limb * stride] = target.load(limb * stride, value.lanes) + part
        with when(has_source):
            source[limb * stride] = source.load(limb * stride, value.lanes) - part


@emitted(types.float64)
def _move_sums(
    metric: Metric, table: Any, centers: Memory, sums: Any, own_sums: Memory, row: Value, old: Value, new: Value
) -> Value:
    """Move a row from the cluster `old`, unless that is -1, to `new`. Returns how much less it costs there."""
    d, width = table.X.shape[1], sums.table.shape[1]
    stride = (d + (SUM_LANES - 1)) & -SUM_LANES
    has_source = old > -1
    old = most(old, 0)
    source, target = own_sums + old * width, own_sums + new * width
    weight, factor = row_factor(table.weights, row), row_factor(table.factors, row)
    multiplier = where(sums.unit_rows, weight * factor, weight)
    gain = Variable(constant(0.0, F64, SUM_LANES))
    for first in steps(0, d, SUM_LANES):
        cells = load_part(table.X, row, first, SUM_LANES)
        present = cells.filled_with(0.0) if metric.gaps else cells
        _transfer(present * multiplier, sums.grid, stride, source + first, target + first, has_source)
        if metric.gaps:
            weights = where(cells.equals(cells), weight.splat(SUM_LANES), 0.0)
            place = sums.grid.size * stride + first
            _transfer(weights, sums.weight_grid, stride, source + place, target + place, has_source)
        with when(has_source):
            before = metric.term(cells * factor - load_part(centers, old, first, SUM_LANES))
            after = metric.term(cells * factor - load_part(centers, new, first, SUM_LANES))
            gain.value += before - after
    _transfer(weight, sums.weight_grid, 1, source + sums.weights_at, target + sums.weights_at, has_source)
    target[width - 1] += 1.0
    source[width - 1] -= has_source.to(row.dtype).to(F64)
    return gain.value.fold(Value.__add__) * weight


@inlined
def add_gain(counts: np.ndarray, gain: float) -> None:
    """The sum keeps its rounding error (Knuth's two-sum), so the order of the rows does not show in it."""
    total = counts[GAIN] + gain
    share = total - counts[GAIN]
    counts[GAIN_ERROR] += (counts[GAIN] - (total - share)) + (gain - share)
    counts[GAIN] = total


@inlined
def move_row(
    tag: MetricTag,
    table: DenseTable,
    centers: np.ndarray,
    sums: Sums,
    own_sums: np.ndarray,
    local: ThreadLocals,
    row: int,
    old: int,
    new: int,
) -> None:
    """Move a row in a thread's own table of sums, and count what that changes."""
    gain = _move_sums(tag, table, centers, sums, own_sums, row, old, new)
    local.touched[at(new)] = True
    if not table.weights.size or table.weights[at(row)] > 0:
        local.counts[MOVED] += 1
    if old >= 0:
        local.touched[at(old)] = True
        add_gain(local.counts, gain)


@kernel
def gather(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    threads: int,
    thread_locals: ThreadLocals,
    sums: Sums,
    clusters: np.ndarray,
) -> None:
    """Add what the `threads` of a sweep found to the sums and the clusters, and clear it. An item is a cluster."""
    fork(thread, job)
    labels = claim(thread, job)
    while len(labels):
        for finder in range(threads):
            local = own_copy(thread_locals, finder)
            for j in labels:
                clusters[j, RADIUS] = max(clusters[j, RADIUS], local.radii[j] * ROUND_UP)
                clusters[j, TOP] = max(clusters[j, TOP], local.tops[j] * ROUND_UP)
                if finder > 0 and local.touched[j]:
                    spare, total = sums.spares[finder - 1, j], sums.table[j]
                    for place in range(spare.size):
                        total[place] += spare[place]
                        spare[place] = 0.0
                local.radii[j] = local.tops[j] = 0.0
                local.touched[j] = False
        labels = claim(thread, job)
    join(thread, job)
