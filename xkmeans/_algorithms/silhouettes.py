"""Silhouettes (Rousseeuw, 1987): how much nearer a row is to its own cluster than to the next."""

import numpy as np

from xkmeans._algorithms.centers import best_centers
from xkmeans._algorithms.partition import Clusters
from xkmeans._algorithms.sampling import weights_of
from xkmeans._core.blocks import Block
from xkmeans._core.device import Array, slices, to_host
from xkmeans._data.memory import MemoryRows
from xkmeans._kernels.records import Query

_CELLS_AT_ONCE = 1 << 20  # in a batch of rows by clusters, and in a batch of the rows that they are compared with
_LEAST_SCORED, _LEAST_OTHERS = 64, 1024  # rows in those two batches. Fewer would not repay a call.
_SPARSE_BATCHES = 4  # A batch of sparse rows is this many times larger, as each takes a pass over all cells.


def silhouettes(
    rows: MemoryRows, labels: np.ndarray, which: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """The silhouettes of the rows `which`, against all rows. A row alone in its cluster scores 0."""
    weights = weights_of(rows) if weights is None else weights
    cluster_weights = np.bincount(labels, weights)
    order = np.argsort(labels, kind="stable")
    found = []
    width = rows.n // _SPARSE_BATCHES + 1 if rows.is_sparse else max(len(cluster_weights), rows.d)
    for batch in slices(len(which), max(_LEAST_SCORED, _CELLS_AT_ONCE // width)):
        scored = which[batch]
        if rows.is_sparse:
            sums = _sparse_distance_sums(rows, scored, labels, weights)
        else:
            sums = _distance_sums(rows, scored, order, labels, weights)
        own = np.arange(len(scored)), labels[scored]
        company = cluster_weights[labels[scored]] - weights[scored]
        inside = sums[own] / np.where(company > 0, company, np.nan)
        sums[own] = np.inf
        sums[:, cluster_weights == 0] = np.inf
        outside = (sums / np.where(cluster_weights > 0, cluster_weights, 1)).min(axis=1)
        found.append(_contrast(inside, outside))
    return np.concatenate(found)


def center_silhouettes(rows: MemoryRows, labels: np.ndarray) -> np.ndarray:
    """With distances to the metric's centres in place of mean distances."""
    clusters = Clusters.labelled(rows, labels, int(labels.max()) + 1)
    centers, _ = best_centers(clusters)

    def distances(to: Array) -> np.ndarray:
        return to_host(rows.metric.distance(rows.kernels.costs(rows.block, slice(0, rows.n), centers, to)))

    own = clusters.row_labels
    others = rows.kernels.nearest(rows.block, Query(centers, own, rows.compute_device.put(np.ones(clusters.k))))
    has_company = np.bincount(labels, weights_of(rows))[labels] > 1
    return np.where(has_company, _contrast(distances(own), distances(others)), 0.0)


def _distance_sums(
    rows: MemoryRows, scored: np.ndarray, order: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """From each scored row to each cluster, the weighted sum of the distances. `order` sorts the rows by label."""
    device, block = rows.compute_device, rows.block
    scored_block = Block.dense(block.compared_tile(device.put(scored)), device)
    sums = np.zeros((len(scored), labels[order[-1]] + 1))
    for part in slices(rows.n, max(_LEAST_OTHERS, _CELLS_AT_ONCE // rows.d)):
        others = order[part]
        first, last = labels[others[[0, -1]]].tolist()
        edges = labels[others].searchsorted(np.arange(first, last + 2)).tolist()
        points = block.compared_tile(device.put(others))
        found = rows.kernels.distance_sums(scored_block, points, device.put(weights[others]), edges)
        sums[:, first : last + 1] += to_host(found)
    return sums


def _sparse_distance_sums(rows: MemoryRows, scored: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The same for sparse rows. The scored ones serve as centres."""
    from scipy.sparse import csr_array

    distances = rows.kernels.distances(rows.block, rows.block.compared_runs(scored).as_array(rows.d), np.float64)
    return (csr_array((weights, (labels, np.arange(rows.n)))) @ distances).T


def _contrast(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num((outside - inside) / np.maximum(inside, outside))
