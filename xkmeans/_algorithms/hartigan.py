"""Hartigan's single-row moves, for the Euclidean metric.

Lloyd compares a row with its own centre as it stands, although the row itself pulls that centre closer.
Counting the pull finds moves that Lloyd cannot. It matters where a row is a fair share of its cluster, or where
the dimension is so high that all centres are about equally far.
"""

import numpy as np

from xkmeans._algorithms.neighbours import Neighbours, costs_at
from xkmeans._algorithms.partition import Partition
from xkmeans._core.device import HOST, to_host
from xkmeans._data.memory import MemoryRows
from xkmeans._kernels.lloyd_step import means

_MOST_BATCHES = 48  # The best moves go first, and the next round picks up what is left.
_ROUNDING = 1e-9  # A share of a weight or a cost so small may be rounding alone.


def move_rows(rows: MemoryRows, partition: Partition, neighbours: Neighbours, enough: float) -> np.ndarray | None:
    """The means after one round of moves to second-nearest clusters, or None if they promise less than `enough`.

    The moves of a batch touch disjoint pairs of clusters, so each saves what it would alone.
    """
    weights, cluster_weights = neighbours.weights, neighbours.cluster_weights.copy()
    sources, targets = neighbours.labels, neighbours.second_labels
    promises = _savings(
        neighbours.costs, neighbours.second_costs, weights, cluster_weights[sources], cluster_weights[targets]
    )
    waiting = np.flatnonzero(promises > 0)
    if promises[waiting].sum() <= enough:
        return None
    waiting = waiting[np.argsort(-promises[waiting], kind="stable")]
    centers = to_host(means(partition.sums, partition.centers))

    for _ in range(_MOST_BATCHES):
        pairs = np.stack([sources[waiting], targets[waiting]])
        is_due = _is_first_for_both(pairs, partition.k)
        batch, pairs = waiting[is_due], pairs[:, is_due]
        waiting = waiting[~is_due]

        at_source, at_target = costs_at(rows, np.concatenate([batch, batch]), centers, pairs.ravel()).reshape(2, -1)
        still_pays = _savings(at_source, at_target, weights[batch], *cluster_weights[pairs]) > 0
        batch, pairs = batch[still_pays], pairs[:, still_pays]
        if len(batch):
            changes = np.array([[-1.0], [1.0]]) * weights[batch]
            cluster_weights[pairs] += changes
            pulls = (changes / cluster_weights[pairs])[:, :, None]
            centers[pairs] += (HOST.put(rows.take(batch), np.float64) - centers[pairs]) * pulls
        if not len(waiting):
            break
    return centers


def _savings(
    at_source: np.ndarray, at_target: np.ndarray, weights: np.ndarray, source: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """What moving each row saves, from its costs at the means of two clusters, and the weights of all three."""
    rest = source - weights
    may_leave = rest > _ROUNDING * source  # A cluster keeps its last row.
    by_leaving = np.where(may_leave, at_source * source / np.where(may_leave, rest, 1), 0.0)
    by_joining = at_target * target / (target + weights)
    return weights * (by_leaving - by_joining * (1 + _ROUNDING))


def _is_first_for_both(pairs: np.ndarray, k: int) -> np.ndarray:
    """Which pairs of clusters, the columns of `pairs`, share neither with an earlier pair."""
    turns = np.arange(pairs.shape[1])
    first_turns = np.full(k, len(turns))
    np.minimum.at(first_turns, pairs.ravel(), np.concatenate([turns, turns]))
    return (first_turns[pairs] == turns).all(axis=0)
