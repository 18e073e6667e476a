"""The passes that keep no state: the extent of a table, reference costs, and the rows that a seed would win."""

from typing import Any

import numpy as np
from numba import types

from xkmeans._core.metrics import Metric
from xkmeans._kernels.hamerly import ROUND_UP
from xkmeans._kernels.numba.bounds import aim_below, under_ceiling
from xkmeans._kernels.numba.compiling import MetricTag, at, kernel
from xkmeans._kernels.numba.flags import lowest_bit
from xkmeans._kernels.numba.jobs import claim, fork, join, own_copy
from xkmeans._kernels.numba.loading import load_tile
from xkmeans._kernels.numba.records import BATCH, UPPER, DenseTable, PackedCenters, TileScratch
from xkmeans._kernels.numba.rows import reference_costs
from xkmeans._kernels.numba.scores import score_tile
from xkmeans._kernels.numba.simd import Value, emitted
from xkmeans._kernels.numba.target import TILE
from xkmeans._kernels.numba.vectors import add_run


@kernel
def find_extent(
    tag: MetricTag, thread: int, job: np.ndarray, cells: np.ndarray, magnitude_bits: Any, found: np.ndarray
) -> None:
    """Keep in a thread's row of `found` the largest magnitude, and the smallest less one, of cells viewed as integers.

    `magnitude_bits` masks out the sign. Magnitudes order as their bits do, with NaN on top. Taking one off wraps zero
    round to the largest integer.
    """
    fork(thread, job)
    word = cells.dtype.type
    items = claim(thread, job)
    while len(items):
        largest, smallest = found[thread, 0], found[thread, 1]
        for place in range(at(items.start), at(items.stop)):
            magnitude = word(cells[place] & magnitude_bits)
            less_one = word(magnitude - word(1))
            largest = max(largest, magnitude)
            smallest = min(smallest, less_one)
        found[thread, 0], found[thread, 1] = largest, smallest
        items = claim(thread, job)
    join(thread, job)


@kernel
def find_costs(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    table: DenseTable,
    rows: Any,
    centers: np.ndarray,
    labels: np.ndarray,
    scratches: TileScratch,
    costs: np.ndarray,
    digits: np.ndarray,
) -> None:
    """`Kernels.costs` or, given a row of `digits` for each thread in place of `costs`, `Kernels.total_cost`.

    `rows` is a list of rows and 0, or an empty list and the first row of a run.
    """
    fork(thread, job)
    listed, first_row = rows
    scratch = own_copy(scratches, thread)
    items = claim(thread, job)
    while len(items):
        for first in range(items.start, items.stop, BATCH):
            count = min(BATCH, items.stop - first)
            for pair in range(count):
                scratch.pair_rows[pair] = listed[at(first + pair)] if listed.size else first_row + first + pair
                scratch.pair_labels[pair] = labels[at(first + pair)]
            reference_costs(tag, table, centers, count, scratch)
            if digits.size:
                add_run(scratch.pair_costs, table.weights[first:], 0, count, digits[thread])
                continue
            for pair in range(count):
                costs[at(first + pair)] = scratch.pair_costs[pair]
        items = claim(thread, job)
    join(thread, job)


@emitted(types.float64)
def _root(metric: Metric, cost: Value) -> Value:
    return metric.root(cost)


@kernel
def flag_closer(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    form: int,
    table: DenseTable,
    costs: np.ndarray,
    packed: PackedCenters,
    scratches: TileScratch,
    flags: np.ndarray,
) -> None:
    """For each centre and tile of rows, a bit for each row that may cost less there. An item is a tile."""
    fork(thread, job)
    n, d = table.X.shape
    k = flags.shape[0]
    scratch = own_copy(scratches, thread)
    rows = scratch.pair_rows
    items = claim(thread, job)
    while len(items):
        for tile in items:
            for lane in range(TILE):
                rows[lane] = min(tile * TILE + lane, n - 1)
                scratch.lanes[UPPER + lane] = _root(tag, costs[at(rows[lane])]) * packed.scale * ROUND_UP
            load_tile(tag, form, table, rows, packed, scratch)
            score_tile(tag, form, packed, d, k, scratch)
            aim_below(tag, form, packed, d, scratch)
            in_table = (1 << min(TILE, n - tile * TILE)) - 1
            for j in range(k):
                flags[j, tile] = under_ceiling(j, scratch) & in_table
        items = claim(thread, job)
    join(thread, job)


@kernel
def list_flags(tag: MetricTag, flags: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> None:
    """Turn the flags of `flag_closer` into sorted pairs of a label and a row."""
    count = 0
    for j in range(flags.shape[0]):
        for tile in range(flags.shape[1]):
            rest = np.int64(flags[j, tile])
            while rest:
                labels[at(count)] = j
                rows[at(count)] = tile * TILE + lowest_bit(rest)
                count += 1
                rest &= rest - 1
