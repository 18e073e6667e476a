"""The start of a fit of sparse rows: too many random seeds, Hartigan's moves, and then breathing.

The constants trade time against cost, and none is derived: `python -m bench sparse` shows what a change does to both.
"""

import math
from collections.abc import Callable

import numpy as np

from xkmeans._algorithms.passes import nearest_labels, positions_for
from xkmeans._algorithms.sampling import weights_of
from xkmeans._algorithms.sketch_search import Grown
from xkmeans._algorithms.sparse_partition import SparsePartition
from xkmeans._data.memory import MemoryRows

_DEPTH = 0.25  # the share of k that a breath adds
_BREATHS = 1
_CROWDS = 2.0, 1.4, 1.0  # times k: the clusters at the start, and after each thinning
_PASSES = 2  # after clusters are added
_RICH = 0.005  # A breath that saves this share of the cost is still parting whole groups, and does not count.
_MOST_ROUNDS = 30  # of breaths that do not count, and of passes until there are k clusters
_RESTING_PASSES, _AT_REST = 3, 0.01  # They end sooner, once no more than this share of the rows moves.


def search_sparse(
    rows: MemoryRows, seeds: np.ndarray, k: int, effort: float, rng: np.random.Generator, done: Callable[[float], None]
) -> Grown | None:
    """`k` centres, from `seeds` if they are as many; None if rounding would blur the rows. `done` hears of progress."""
    depth = max(2, math.ceil(_DEPTH * k))
    crowds = [k] if len(seeds) == k else [math.ceil(times * k) for times in _CROWDS]
    slots = max(crowds[0], k + depth)
    if np.count_nonzero(weights_of(rows)) <= slots:
        return None
    partition = SparsePartition(rows, slots, rng)
    if len(seeds) == k:
        partition.assign(nearest_labels(rows.kernels, rows.block, positions_for(rows, seeds)))
    partition.add(crowds[0] - partition.k)
    for _ in range(_PASSES):
        partition.take_pass()
    for crowd in crowds[1:]:
        partition.drop(partition.k - crowd)
        partition.take_pass()
        partition.keep_slots(max(crowd, k + depth))
    partition.take_pass()

    breaths = left = math.ceil(_BREATHS * effort)
    for _ in range(breaths + _MOST_ROUNDS):
        before = partition.cost()
        partition.add(k + depth - partition.k)
        for _ in range(_PASSES):
            partition.take_pass()
        partition.drop(partition.k - k)
        partition.take_pass()
        left -= partition.cost() >= before * (1 - _RICH)
        done(1 - left / breaths)
        if not left:
            break
    for rested in range(1, _MOST_ROUNDS):
        partition.add(k - partition.k)  # A cluster may have lost all its rows,
        partition.drop(partition.k - k)  # or too few have been dropped.
        is_at_rest = partition.take_pass() <= _AT_REST or rested >= _RESTING_PASSES
        if is_at_rest and partition.k <= k:
            break
    if not partition.is_sharp() or partition.k > k:
        return None
    centers = partition.centers()
    if rows.metric.unit_rows:
        centers = rows.metric.positions(centers[centers.any(axis=1)], np)
    # A repeated centre is empty, and so gets repaired.
    return Grown(centers if len(centers) == k else np.resize(centers, (k, rows.d)), partition.cost())
