"""The pass behind medians and Minkowski centres: see `Pivots` and `PivotStats`. A column is in each SIMD lane."""

import math
from typing import Any

import numpy as np
from numba import types

from xkmeans._core.metrics import Metric, power
from xkmeans._kernels.numba.compiling import MetricTag, at, kernel
from xkmeans._kernels.numba.flags import lowest_bit
from xkmeans._kernels.numba.jobs import claim, fork, join
from xkmeans._kernels.numba.prefetching import fetch_ahead
from xkmeans._kernels.numba.records import DenseTable
from xkmeans._kernels.numba.rows import cell_at, load_part
from xkmeans._kernels.numba.simd import Memory, Value, constant, emitted, fma, least, most, where
from xkmeans._kernels.pivots import HIGH, LEFT, LOW, PIVOT_ROUNDER, PLANES, RIGHT, SPREAD
from xkmeans._kernels.records import SUM_LANES

_PIVOT_PLANES = 3  # the values, units and windows of `Pivots`


@emitted(types.int64)
def _weigh_part(
    metric: Metric, table: Any, row: Value, label: Value, first: Value, weight: Value, pivots: Memory, stats: Memory
) -> Value:
    """Add SUM_LANES cells of a row to its cluster's statistics. Returns a bit for each cell that is to be listed."""
    width = pivots.shape[2]
    values, units, windows = (
        pivots.load((label * _PIVOT_PLANES + plane) * width + first, SUM_LANES) for plane in range(_PIVOT_PLANES)
    )
    own = stats + (label * PLANES * width + first)
    left, right, spread, low, high = (own.load(width * plane, SUM_LANES) for plane in (LEFT, RIGHT, SPREAD, LOW, HIGH))
    fetch_ahead(table.X, row, first, SUM_LANES, 1)
    cells = load_part(table.X, row, first, SUM_LANES)
    offsets = cells - values
    if metric.p == 1:
        pulls = weight
        is_outside = abs(offsets) > windows
        own[width * SPREAD] = fma(weight, abs(offsets), spread)
        own[width * LOW] = most(where(is_outside & (offsets < 0.0), cells, -math.inf), low)
        own[width * HIGH] = least(where(is_outside & (offsets > 0.0), cells, math.inf), high)
        to_list = (~is_outside & (abs(offsets) > 0.0)).flags()
    else:
        offsets *= units
        pulls = (weight * power(abs(offsets), metric.p - 1) + PIVOT_ROUNDER) - PIVOT_ROUNDER
        least_cell = least(cells, low)
        greatest_cell = most(cells, high)
        own[width * LOW] = least_cell
        own[width * HIGH] = greatest_cell
        to_list = constant(0)
    own[width * LEFT] = where(offsets < 0.0, left + pulls, left)
    own[width * RIGHT] = where(offsets > 0.0, right + pulls, right)
    return to_list


@kernel
def weigh(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    table: DenseTable,
    labels: np.ndarray,
    pivots: np.ndarray,
    weight_units: np.ndarray,
    all_stats: np.ndarray,
    all_weights: np.ndarray,
    lists: np.ndarray,
    counts: np.ndarray,
) -> None:
    """`Kernels.pivot_stats`, into a table, the clusters' weights, a list and its length for each thread.

    `pivots` and each table are (k, planes, padded d). A thread's count goes on past the end of its list.
    """
    fork(thread, job)
    d = table.X.shape[1]
    stats = all_stats[thread]
    cluster_weights = all_weights[thread]
    listed = lists[thread]
    count = counts[thread]
    items = claim(thread, job)
    while len(items):
        for row in items:
            label = np.int64(labels[at(row)])
            weight = weight_units[at(label)] * (table.weights[at(row)] if table.weights.size else 1.0)
            weight = (weight + PIVOT_ROUNDER) - PIVOT_ROUNDER
            if weight == 0:
                continue
            cluster_weights[at(label)] += weight
            for first in range(0, d, SUM_LANES):
                to_list = _weigh_part(tag, table, row, label, first, weight, pivots, stats)
                while to_list:
                    column = first + lowest_bit(to_list)
                    to_list &= to_list - 1
                    place = at(count[0])
                    count[0] += 1
                    if place < len(listed):
                        listed[place, 0] = label * d + column
                        listed[place, 2] = weight
                        listed[place, 1] = cell_at(table, row, column)
        items = claim(thread, job)
    join(thread, job)
