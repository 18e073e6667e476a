"""Per-row facts about a partition in memory, on the host, for the search to decide by.

They are reference costs, and NumPy's `bincount` adds them in row order, so decisions are the same everywhere.
"""

import math
from functools import cached_property

import numpy as np

from xkmeans._algorithms.partition import Partition
from xkmeans._algorithms.sampling import weights_of
from xkmeans._core.device import Array, to_host
from xkmeans._data.memory import MemoryRows


def costs_at(rows: MemoryRows, which: slice | np.ndarray, centers: Array, labels: np.ndarray) -> np.ndarray:
    put = rows.compute_device.put
    which = which if isinstance(which, slice) else put(which)
    return to_host(rows.kernels.costs(rows.block, which, put(centers), put(labels)))


class Neighbours:
    """Each row's nearest and second-nearest centre, and its costs there."""

    def __init__(self, rows: MemoryRows, partition: Partition) -> None:
        self._rows, self._positions, self._k = rows, partition.positions, partition.k
        self.weights, self.labels = weights_of(rows), to_host(rows.block.marked.labels).copy()
        self.centers = to_host(partition.centers)
        self.masses = to_host(partition.weights).copy()
        self.own = costs_at(rows, slice(0, rows.n), self._positions, self.labels)
        self._weighted = self.own * self.weights
        self.errors = np.bincount(self.labels, self._weighted, self._k)
        self.cost = math.fsum(self.errors.tolist())  # The same, however the clusters are numbered.

    @cached_property
    def runners(self) -> np.ndarray:
        """Under the Euclidean metric, a cluster counts as nearer by as much as a joining row would pull its centre."""
        rows, put = self._rows, self._rows.compute_device.put
        pull = self.weights.mean() * rows.metric.is_euclidean
        discounts = np.maximum(self.masses / (self.masses + pull + 1e-300), 0.5)
        return to_host(rows.kernels.runners_up(rows.block, self._positions, put(self.labels), put(discounts)))

    @cached_property
    def other(self) -> np.ndarray:
        return costs_at(self._rows, slice(0, self._rows.n), self._positions, self.runners)

    @cached_property
    def running_costs(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows in order of cluster, and their weighted costs added up in that order."""
        order = self.labels.astype(np.min_scalar_type(self._k)).argsort(kind="stable")
        return order, self._weighted.take(order).cumsum()

    def utilities(self) -> np.ndarray:
        """What the cost would rise by without each centre, if no other moved."""
        return np.bincount(self.labels, (self.other - self.own) * self.weights, self._k)
