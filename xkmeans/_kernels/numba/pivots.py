"""The pass behind medians and Minkowski centres: see `Pivots` and `PivotStats`. A column is in each SIMD lane."""

import math
from typing import Any

import numpy as np
from numba import types

from xkmeans._core.metrics import Metric, power
from xkmeans._kernels.numba.compiling import MetricTag, at, kernel
from xkmeans._kernels.numba.jobs import claim, fork, join
from xkmeans._kernels.numba.records import Table
from xkmeans._kernels.numba.rows import fetch_ahead, load_part, lowest_bit
from xkmeans._kernels.numba.simd import Memory, Value, constant, emitted, fma, least, most, where
from xkmeans._kernels.pivots import HIGH, LEFT, LOW, PIVOT_ROUNDER, RIGHT, SPREAD
from xkmeans._kernels.records import SUM_LANES


@emitted(types.int64)
def _weigh_part(
    metric: Metric, table: Any, row: Value, label: Value, first: Value, weight: Value, trial: Memory, sums: Memory
) -> Value:
    """Add SUM_LANES cells of a row to its cluster's sums. Returns a bit for each cell that is to be listed."""
    width = trial.shape[2]
    pivots, units, reach = (trial.load((label * 3 + place) * width + first, SUM_LANES) for place in range(3))
    own = sums + (label * 5 * width + first)
    left, right, spread, low, high = (own.load(width * row, SUM_LANES) for row in (LEFT, RIGHT, SPREAD, LOW, HIGH))
    fetch_ahead(table.X, row, first, SUM_LANES, 1)
    cells = load_part(table.X, row, first, SUM_LANES)
    offsets, listed = cells - pivots, constant(0)
    if metric.p == 1:
        terms, beyond = weight, abs(offsets) > reach
        own[width * SPREAD] = fma(weight, abs(offsets), spread)
        own[width * LOW] = most(where(beyond & (offsets < 0.0), cells, -math.inf), low)
        own[width * HIGH] = least(where(beyond & (offsets > 0.0), cells, math.inf), high)
        listed = (~beyond & (abs(offsets) > 0.0)).flags()
    else:
        offsets *= units
        terms = (weight * power(abs(offsets), metric.p - 1) + PIVOT_ROUNDER) - PIVOT_ROUNDER
        own[width * LOW], own[width * HIGH] = least(cells, low), most(cells, high)
    own[width * LEFT] = where(offsets < 0.0, left + terms, left)
    own[width * RIGHT] = where(offsets > 0.0, right + terms, right)
    return listed


@kernel
def weigh(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    table: Table,
    labels: np.ndarray,
    trial: np.ndarray,
    weight_units: np.ndarray,
    all_sums: np.ndarray,
    all_totals: np.ndarray,
    lists: np.ndarray,
    counts: np.ndarray,
) -> None:
    """`trial` is (k, 3, padded d) and each thread's sums (k, 5, padded d).

    A thread's count goes on past the end of its list.
    """
    fork(thread, job)
    d, sums, totals = table.X.shape[1], all_sums[thread], all_totals[thread]
    listed, count = lists[thread], counts[thread]
    items = claim(thread, job)
    while len(items):
        for row in items:
            label = np.int64(labels[at(row)])
            weight = weight_units[at(label)] * (table.weights[at(row)] if table.weights.size else 1.0)
            weight = (weight + PIVOT_ROUNDER) - PIVOT_ROUNDER
            if weight == 0:
                continue
            totals[at(label)] += weight
            for first in range(0, d, SUM_LANES):
                near = _weigh_part(tag, table, row, label, first, weight, trial, sums)
                while near:
                    column = first + lowest_bit(near)
                    near &= near - 1
                    place = at(count[0])
                    count[0] += 1
                    if place < len(listed):
                        listed[place, 0], listed[place, 2] = label * d + column, weight
                        listed[place, 1] = table.X[at(row), at(column)]
        items = claim(thread, job)
    join(thread, job)
