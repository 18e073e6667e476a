"""Per-row facts about a partition in memory, on the host, for the search to decide by.

They are reference costs, and NumPy's `bincount` adds them in row order, so decisions are the same everywhere.
"""

from functools import cached_property

import numpy as np

from xkmeans._base.arrays import Array, to_host
from xkmeans._fit.partition import Partition
from xkmeans._fit.sampling import weights_of
from xkmeans._rows.memory import MemoryRows


def costs_at(rows: MemoryRows, which: slice | np.ndarray, centers: Array, labels: np.ndarray) -> np.ndarray:
    put = rows.work.put
    which = which if isinstance(which, slice) else put(which)
    return to_host(rows.kernels.costs(rows.block, which, put(centers), put(labels)))


class Neighbours:
    """Each row's nearest and second-nearest centre, and its costs there."""

    def __init__(self, rows: MemoryRows, partition: Partition) -> None:
        self._rows, self._positions, self._k = rows, partition.positions, partition.k
        self.weights, self.labels = weights_of(rows), to_host(rows.block.marked.labels).copy()
        self.own = costs_at(rows, slice(0, rows.n), self._positions, self.labels)
        self.errors = np.bincount(self.labels, self.own * self.weights, self._k)
        self.cost = float(self.errors.sum())

    @cached_property
    def runners(self) -> np.ndarray:
        rows = self._rows
        return to_host(rows.kernels.nearest(rows.block, self._positions, barred=rows.work.put(self.labels)))

    @cached_property
    def other(self) -> np.ndarray:
        return costs_at(self._rows, slice(0, self._rows.n), self._positions, self.runners)

    def utilities(self) -> np.ndarray:
        """What the cost would rise by without each centre, if no other moved."""
        return np.bincount(self.labels, (self.other - self.own) * self.weights, self._k)
