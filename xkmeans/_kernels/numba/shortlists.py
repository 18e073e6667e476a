"""`Kernels.shortlists`: each row's nearest few centres, from one screen of a tile."""

import math
from typing import Any

import numpy as np

from xkmeans._core.metrics import Metric
from xkmeans._kernels.numba.bounds import aim_past, under_ceiling
from xkmeans._kernels.numba.compiling import MetricTag, at, inlined, kernel
from xkmeans._kernels.numba.flags import lowest_bit
from xkmeans._kernels.numba.jobs import claim, fork, join, own_copy
from xkmeans._kernels.numba.loading import load_tile
from xkmeans._kernels.numba.records import BATCH, BEST, DenseTable, PackedCenters, TileScratch
from xkmeans._kernels.numba.rows import reference_costs
from xkmeans._kernels.numba.scores import score_tile
from xkmeans._kernels.numba.simd import F32, Value, Variable, constant, emitted, least, most, steps
from xkmeans._kernels.numba.target import TILE

LONGEST = 256  # Lists are sorted by insertion.
_RUNS_PER_PLACE = 8  # With so many runs of centres, two of a row's nearest seldom share one.


@emitted()
def _bound_last_score(metric: Metric, k: Value, m: Value, scratch: Any) -> None:
    """Put in BEST a score that m centres reach: the m-th least of the least scores of some runs of them.

    The least so far are kept in order after the last score.
    """
    ranked = scratch.scores + (k + TILE) * TILE
    for place in steps(0, m):
        ranked[place * TILE] = constant(math.inf, F32, TILE)
    run = most(k / (m * _RUNS_PER_PLACE), 1)
    for first in steps(0, k, run):
        score = Variable(constant(math.inf, F32, TILE))
        for center in steps(first, least(first + run, k)):
            score.value = least(scratch.scores.load(center * TILE, TILE), score.value)
        for place in steps(0, m):
            held = ranked.load(place * TILE, TILE)
            ranked[place * TILE] = least(held, score.value)
            score.value = most(held, score.value)
    scratch.lanes[BEST] = ranked.load((m - 1) * TILE, TILE)


@inlined
def _insert_pairs(count: int, scratch: TileScratch, labels: np.ndarray, costs: np.ndarray) -> None:
    """A row's pairs come in the order of their labels, so the lower wins a tie."""
    for pair in range(count):
        row, cost = at(scratch.pair_rows[pair]), scratch.pair_costs[pair]
        place = labels.shape[1] - 1
        if cost < costs[row, at(place)]:
            while place and cost < costs[row, at(place - 1)]:
                labels[row, at(place)], costs[row, at(place)] = labels[row, at(place - 1)], costs[row, at(place - 1)]
                place -= 1
            labels[row, at(place)], costs[row, at(place)] = scratch.pair_labels[pair], cost


@kernel
def fill_shortlists(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    form: int,
    table: DenseTable,
    centers: np.ndarray,
    packed: PackedCenters,
    scratches: TileScratch,
    labels: np.ndarray,
    costs: np.ndarray,
) -> None:
    """`costs` comes as infinities. An item is a tile."""
    fork(thread, job)
    (k, d), (n, m) = centers.shape, labels.shape
    scratch = own_copy(scratches, thread)
    tiles = claim(thread, job)
    while len(tiles):
        for first in range(tiles.start * TILE, tiles.stop * TILE, TILE):
            for lane in range(TILE):
                scratch.pair_rows[lane] = min(first + lane, n - 1)
            load_tile(tag, form, table, scratch.pair_rows, packed, scratch)
            score_tile(tag, form, packed, d, k, scratch)
            _bound_last_score(tag, k, m, scratch)
            aim_past(tag, form, packed, d, scratch)
            in_table, count = (1 << min(TILE, n - first)) - 1, 0
            for center in range(k):
                lanes = under_ceiling(center, scratch) & in_table
                while lanes:
                    scratch.pair_rows[at(count)], scratch.pair_labels[at(count)] = first + lowest_bit(lanes), center
                    lanes &= lanes - 1
                    count += 1
                if count > BATCH - TILE or center == k - 1:
                    reference_costs(tag, table, centers, count, scratch)
                    _insert_pairs(count, scratch, labels, costs)
                    count = 0
        tiles = claim(thread, job)
    join(thread, job)
