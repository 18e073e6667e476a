"""The scores of Calinski and Harabasz (1974) and of Davies and Bouldin (1979), from one pass over the rows."""

import math
from typing import NamedTuple

import numpy as np

from xkmeans._algorithms.partition import Clusters
from xkmeans._algorithms.passes import own_costs
from xkmeans._core.blocks import Block
from xkmeans._core.device import Array, slices, to_host
from xkmeans._data.rows import Rows
from xkmeans._kernels.contract import Kernels
from xkmeans._kernels.lloyd_step import means
from xkmeans._kernels.records import AssignmentState

_PAIRS_AT_ONCE = 1 << 20  # of centres, so that their distances take a few megabytes


class Dispersion(NamedTuple):
    calinski_harabasz: float
    davies_bouldin: float


def dispersion_scores(clusters: Clusters) -> Dispersion:
    """Of Euclidean clusters, none of them empty."""
    centers = clusters.rows.compute_device.put(means(clusters.sums, clusters.centers))
    weights = to_host(clusters.weights)
    squares, distances, counts = np.sum(clusters.states.map(_block_scatter, centers), axis=0)
    return Dispersion(
        _calinski_harabasz(to_host(centers), weights, squares.sum(), counts.sum()),
        _davies_bouldin(clusters.rows, centers, distances / weights),
    )


def _block_scatter(kernels: Kernels, block: Block, state: AssignmentState, centers: Array) -> np.ndarray:
    """For each cluster, the weighted sums of its rows' squared distances and distances to its centre, and the number
    of its rows that have a positive weight."""
    k = centers.shape[0]
    sums = np.zeros((3, k))
    for slab, costs in own_costs(kernels, block, centers, state.labels):
        labels, costs = to_host(state.labels[slab]).astype(np.intp), to_host(costs)
        weights = np.ones(len(costs)) if block.weights is None else to_host(block.weights[slab])
        sums += [np.bincount(labels, each, k) for each in (costs * weights, np.sqrt(costs) * weights, weights > 0)]
    return sums


def _calinski_harabasz(centers: np.ndarray, weights: np.ndarray, within: float, n: float) -> float:
    k = len(centers)
    offsets = centers - centers[0]  # so that nothing cancels far from the origin
    between = weights @ ((offsets - np.average(offsets, axis=0, weights=weights)) ** 2).sum(axis=1)
    if not within:
        return math.inf if between else 0.0
    return float(between * (n - k) / (within * (k - 1)))


def _davies_bouldin(rows: Rows, centers: Array, radii: np.ndarray) -> float:
    k = len(radii)
    total = 0.0
    for some in slices(k, max(1, _PAIRS_AT_ONCE // k)):
        block = Block.dense(centers[some, :], rows.compute_device)
        distances = to_host(rows.kernels.distances(block, centers, np.float64))
        overlaps = np.full_like(distances, np.inf)  # Two clusters with one centre could not overlap more.
        np.divide(radii[some, None] + radii, distances, out=overlaps, where=distances > 0)
        np.fill_diagonal(overlaps[:, some], 0.0)
        total += overlaps.max(axis=1).sum()
    return float(total / k)
