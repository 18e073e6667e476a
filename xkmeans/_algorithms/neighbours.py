"""Per-row facts about a partition in memory, on the host, for the search to decide by.

They are reference costs, and NumPy's `bincount` adds them in row order, so decisions are the same everywhere.
"""

import math

import numpy as np

from xkmeans._algorithms.partition import Partition
from xkmeans._algorithms.sampling import weights_of
from xkmeans._core.device import Array, to_host
from xkmeans._core.guest import cached_property
from xkmeans._data.memory import MemoryRows
from xkmeans._kernels.records import Query

_LEAST_DISCOUNT = 0.5  # that of a cluster as heavy as the row that joins it
_TINY_WEIGHT = 1e-300  # keeps an empty cluster's discount from being 0 / 0


def costs_at(rows: MemoryRows, which: slice | np.ndarray, centers: Array, labels: np.ndarray) -> np.ndarray:
    """`Kernels.costs`, from and to the host."""
    put = rows.compute_device.put
    which = which if isinstance(which, slice) else put(which)
    return to_host(rows.kernels.costs(rows.block, which, put(centers), put(labels)))


class Neighbours:
    """Each row's nearest and second-nearest centre, and its costs there. They stay if the partition moves on."""

    def __init__(self, rows: MemoryRows, partition: Partition) -> None:
        self._rows, self._positions, self._k = rows, partition.positions, partition.k
        self.centers = to_host(partition.centers)
        self.cluster_weights = to_host(partition.weights).copy()
        self.weights = weights_of(rows)
        self.labels = to_host(partition.row_labels).copy()
        self.costs = costs_at(rows, slice(0, rows.n), self._positions, self.labels)
        self._weighted_costs = self.costs * self.weights
        self.cluster_costs = np.bincount(self.labels, self._weighted_costs, self._k)
        self.cost = math.fsum(self.cluster_costs.tolist())  # The same, however the clusters are numbered.

    @cached_property
    def second_labels(self) -> np.ndarray:
        """Under the Euclidean metric, a cluster counts as nearer by as much as a joining row would pull its centre."""
        rows, put = self._rows, self._rows.compute_device.put
        pull = self.weights.mean() if rows.metric.is_euclidean else 0.0
        discounts = np.maximum(self.cluster_weights / (self.cluster_weights + pull + _TINY_WEIGHT), _LEAST_DISCOUNT)
        query = Query(self._positions, excluded=put(self.labels), discounts=put(discounts))
        return to_host(rows.kernels.nearest(rows.block, query))

    @cached_property
    def second_costs(self) -> np.ndarray:
        return costs_at(self._rows, slice(0, self._rows.n), self._positions, self.second_labels)

    def utilities(self) -> np.ndarray:
        """What the cost would rise by without each centre, if no other moved."""
        return np.bincount(self.labels, (self.second_costs - self.costs) * self.weights, self._k)

    def draw_rows(self, clusters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A row of each of `clusters`, drawn by its weighted cost."""
        order, running_costs = self._by_cluster
        ends = self.cluster_costs.cumsum()[clusters]
        places = running_costs.searchsorted(ends - self.cluster_costs[clusters] * rng.random(len(clusters)))
        return order[np.minimum(places, len(order) - 1)]

    @cached_property
    def _by_cluster(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows in order of cluster, and their weighted costs added up in that order."""
        short_labels = self.labels.astype(np.min_scalar_type(self._k))  # NumPy sorts those by radix.
        order = short_labels.argsort(kind="stable")
        return order, self._weighted_costs.take(order).cumsum()
