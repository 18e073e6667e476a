"""Moving rows between the exact sums of their clusters."""

from typing import Any

import numpy as np
from numba import types

from xkmeans._base.metrics import Metric
from xkmeans._kernels.bounds import ROUND_UP
from xkmeans._kernels.contract import SUM_LANES
from xkmeans._kernels.cpu.compiling import Kind, at, inlined, kernel
from xkmeans._kernels.cpu.records import GAIN, GAIN_ERROR, MOVED, RADIUS, TOP, Ledger, Sums, Table
from xkmeans._kernels.cpu.rows import load_part, row_factor
from xkmeans._kernels.cpu.sharing import claim, dismiss, invite, own_copy
from xkmeans._kernels.cpu.simd import F64, Memory, Value, Variable, constant, emitted, most, steps, when


def _transfer(value: Value, grid: Memory, stride: Any, source: Memory, target: Memory, has_source: Value) -> None:
    """Split a value on the grid, as `exact.split` does, and move its parts, which are `stride` apart."""
    rest = Variable(value)
    for limb in steps(0, grid.size):
        part = (rest.value + grid[limb]) - grid[limb]
        rest.value -= part
        target[limb * stride] = target.load(limb * stride, value.lanes) + part
        with when(has_source):
            source[limb * stride] = source.load(limb * stride, value.lanes) - part


@emitted(types.float64)
def _move_sums(
    metric: Metric, table: Any, centers: Memory, sums: Any, tally: Memory, row: Value, old: Value, new: Value
) -> Value:
    """Move a row from the cluster `old`, unless that is -1, to `new`. Returns how much less it costs there."""
    d, width, has_source = table.X.shape[1], sums.table.shape[1], old > -1
    old, stride = most(old, 0), (d + (SUM_LANES - 1)) & -SUM_LANES
    source, target = tally + old * width, tally + new * width
    weight, factor = row_factor(table.weights, row), row_factor(table.factors, row)
    multiplier = weight * row_factor(table.sum_factors, row)
    gain = Variable(constant(0.0, F64, SUM_LANES))
    for first in steps(0, d, SUM_LANES):
        cells = load_part(table.X, row, first, SUM_LANES)
        _transfer(cells * multiplier, sums.grid, stride, source + first, target + first, has_source)
        with when(has_source):
            before, after = (metric.term(cells * factor - load_part(centers, j, first, SUM_LANES)) for j in (old, new))
            gain.value += before - after
    _transfer(weight, sums.weight_grid, 1, source + sums.weights_at, target + sums.weights_at, has_source)
    target[width - 1] += 1.0
    source[width - 1] -= has_source.to(row.kind).to(F64)
    return gain.value.fold(Value.__add__) * weight


@inlined
def move_row(
    kind: Kind,
    table: Table,
    centers: np.ndarray,
    sums: Sums,
    tally: np.ndarray,
    ledger: Ledger,
    row: int,
    old: int,
    new: int,
) -> None:
    gain = _move_sums(kind, table, centers, sums, tally, row, old, new)
    ledger.touched[at(max(old, 0))] = ledger.touched[at(new)] = True
    counts = ledger.counts
    counts[MOVED] += not table.weights.size or table.weights[at(row)] > 0
    if old < 0:
        return
    # The sum keeps its rounding error (Knuth's two-sum), so the order of the rows does not show in it.
    total = counts[GAIN] + gain
    share = total - counts[GAIN]
    counts[GAIN_ERROR] += (counts[GAIN] - (total - share)) + (gain - share)
    counts[GAIN] = total


@kernel
def hand_in(
    kind: Kind, thread: int, board: np.ndarray, ledgers: Ledger, sums: Sums, clusters: np.ndarray, counts: np.ndarray
) -> None:
    """Add what the threads of a pass found to the tally and the clusters, and clear it. An item is a cluster.

    `counts` has a row for each of those threads.
    """
    invite(thread, board)
    labels = claim(thread, board)
    while len(labels):
        for finder in range(len(counts)):
            ledger = own_copy(ledgers, finder)
            for j in labels:
                clusters[j, RADIUS] = max(clusters[j, RADIUS], ledger.radii[j] * ROUND_UP)
                clusters[j, TOP] = max(clusters[j, TOP], ledger.tops[j] * ROUND_UP)
                if finder and ledger.touched[j]:
                    source, target = sums.spares[finder - 1, j], sums.table[j]
                    for place in range(source.size):
                        target[place] += source[place]
                        source[place] = 0.0
                ledger.radii[j], ledger.tops[j], ledger.touched[j] = 0.0, 0.0, False
            for place in range(ledger.counts.size if labels.start == 0 else 0):
                counts[finder, place], ledger.counts[place] = ledger.counts[place], 0.0
        labels = claim(thread, board)
    dismiss(thread, board)
