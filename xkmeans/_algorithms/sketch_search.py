"""The start of a fit with many clusters. It works on a sketch, where a row meets only a few dozen centres.

    grow      double the clusters, by splitting the costliest, until there are k
    breathe   split some more, let the rows move, and drop as many of the least useful; ever fewer
    rest      let the rows move

A pass takes about the same time whatever k is. The constants trade time against cost, and none is derived.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xkmeans._algorithms.candidates import Lister
from xkmeans._algorithms.sampling import weights_of
from xkmeans._algorithms.sketch_partition import SketchPartition
from xkmeans._core.metrics import Metric
from xkmeans._data.memory import MemoryRows

SEEDS = 16  # So many centres come from k-means++. A fit of no more is better served by the exact search.

_FIRST_DEPTH = 0.25  # the share of k that the first breath adds
_BREATHS, _LEAST_BREATHS = 5, 3  # With fewer, growing could do worse than k-means++.
_PASSES = 2  # in each breath
_RESTING_PASSES = 2
_RICH = 0.008  # A breath that saves this share of the cost counts only half, so that the search goes on for longer.
_VERY_RICH = 0.05  # One that saves this much is still parting whole groups, and does not count.
_MOST_ROUNDS = 60  # of growing: enough for the most clusters, if each round adds a quarter
_LEAST_ROWS = 2  # for each cluster. With fewer, no mean weight can stand for a row's own.
_NEARLY_ALL = 0.95  # of the clusters. Any that are lacking are put on the costliest rows.
_GROWING_SHARE = 0.25  # of the time
_NOISE = 0.5  # in the choice of clusters to split, or those that did not pay would be split again


class Grown(NamedTuple):
    centers: np.ndarray
    cost: float  # on the sample, roughly


def suits(metric: Metric, k: int) -> bool:
    """A sketch knows only squared distances over all cells, and means."""
    return k > SEEDS and metric.p == 2 and metric.descends and not metric.gaps


def grow_on_sketch(
    rows: MemoryRows, seeds: np.ndarray, k: int, effort: float, rng: np.random.Generator, done: Callable[[float], None]
) -> Grown | None:
    """`k` centres from as many `seeds` or fewer; None if no sketch suits the rows. `done` hears of progress."""
    weights = weights_of(rows)
    if weights.sum() ** 2 < _LEAST_ROWS * k * np.square(weights).sum():  # Kish's effective number of rows
        return None
    partition = SketchPartition(rows, seeds, k + math.ceil(_FIRST_DEPTH * k), rng)
    lister, breaths = Lister(partition, rng), max(_LEAST_BREATHS, math.ceil(_BREATHS * effort))

    def take_passes(count: int) -> None:
        for _ in range(count):
            partition.take_pass(lister.candidates())
            lister.learn()

    take_passes(1)
    if not partition.is_sharp():
        return None
    for _ in range(_MOST_ROUNDS):
        if partition.k >= k:
            break
        partition.split(k - partition.k)
        take_passes(1)
        done(_GROWING_SHARE * partition.k / k)
    left, cost = float(breaths), partition.cost()
    while left > 0:
        partition.split(k + math.ceil(_FIRST_DEPTH * k * left / breaths) - partition.k, _NOISE)
        take_passes(_PASSES)
        partition.drop(partition.k - k)
        cost, before = partition.cost(), cost
        if cost >= before * (1 - _VERY_RICH):
            left -= 0.5 if cost < before * (1 - _RICH) else 1
        done(1 - (1 - _GROWING_SHARE) * max(left, 0) / breaths)
    for rested in range(_MOST_ROUNDS):
        if rested >= _RESTING_PASSES and partition.k <= k:
            break
        partition.split(k - partition.k)  # A cluster may have lost all its rows,
        partition.drop(partition.k - k)  # or too few have found an heir.
        take_passes(1)
    if not partition.is_sharp() or not _NEARLY_ALL * k <= partition.k <= k:
        return None
    centers = partition.centers()
    if rows.metric.unit_rows:
        centers = rows.metric.positions(centers[centers.any(axis=1)], np)
    return Grown(np.resize(centers, (k, rows.d)), partition.cost())  # A repeated centre is empty, and so gets repaired.
