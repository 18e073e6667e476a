"""Hartigan's single-row moves, for the Euclidean metric.

Lloyd compares a row with its own centre as it stands, although the row itself pulls that centre closer.
Counting the pull finds moves that Lloyd cannot. It matters where a row is a fair share of its cluster, or where
the dimension is so high that all centres are about equally far.
"""

import numpy as np

from xkmeans._algorithms.centers import means
from xkmeans._algorithms.neighbours import Neighbours, costs_at
from xkmeans._algorithms.partition import Partition
from xkmeans._core.device import to_host
from xkmeans._data.memory import MemoryRows

_MOST_BATCHES = 48


def _savings(
    own: np.ndarray, other: np.ndarray, weights: np.ndarray, source: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """What moving each row saves, from its costs at the means of two clusters and their weights."""
    rest = source - weights
    stays = rest > 1e-9 * source  # A cluster keeps its last row.
    return weights * (
        own * source * stays / np.where(stays, rest, 1) - other * target / (target + weights) * (1 + 1e-9)
    )


def move_rows(rows: MemoryRows, partition: Partition, near: Neighbours, enough: float) -> np.ndarray | None:
    """The means after one round of moves to second-nearest clusters, or None if they promise less than `enough`.

    The moves of a batch touch disjoint pairs of clusters, so each saves what it would alone.
    """
    masses = near.masses.copy()
    promise = _savings(near.own, near.other, near.weights, masses[near.labels], masses[near.runners])
    waiting = np.flatnonzero(promise > 0)
    if promise[waiting].sum() <= enough:
        return None
    waiting = waiting[np.argsort(-promise[waiting], kind="stable")]
    centers = to_host(means(partition))
    for _ in range(_MOST_BATCHES):
        pairs = np.stack([near.labels[waiting], near.runners[waiting]])
        turns, first = np.arange(len(waiting)), np.full(partition.k, len(waiting))
        np.minimum.at(first, pairs.ravel(), np.concatenate([turns, turns]))
        due = (first[pairs] == turns).all(axis=0)
        batch, pairs, waiting = waiting[due], pairs[:, due], waiting[~due]
        own, other = costs_at(rows, np.concatenate([batch, batch]), centers, pairs.ravel()).reshape(2, -1)
        good = _savings(own, other, near.weights[batch], *masses[pairs]) > 0
        batch, pairs = batch[good], pairs[:, good]
        change = np.array([[-1.0], [1.0]]) * near.weights[batch]
        masses[pairs] += change
        if len(batch):
            centers[pairs] += (to_host(rows.take(batch)) - centers[pairs]) * (change / masses[pairs])[:, :, None]
        if not len(waiting):
            break
    return centers
