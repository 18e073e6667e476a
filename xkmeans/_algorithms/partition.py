"""Centres together with the assignment of all rows to them: the state that every part of the fit works on."""

import math

import numpy as np

from xkmeans._algorithms import passes
from xkmeans._core.device import Array, to_host
from xkmeans._data.rows import Rows
from xkmeans._kernels.array_api.kernels import ArrayApiKernels
from xkmeans._kernels.contract import Block, ClusterSums, Kernels, StepPlan, StepsTaken, SumLayout, fresh_marks


class Clusters:
    """The exact sums of a table's rows by label. The labels live in the blocks' marks."""

    centers: Array  # float64
    weights: Array
    empty: int  # how many clusters have no weight

    def __init__(self, rows: Rows, k: int) -> None:
        self.rows, self.metric, self.k = rows, rows.metric, k
        self.work = rows.kernels.centers_device
        self.tally = ClusterSums.empty(rows.layout, k, self.work)
        rows.forget()

    @classmethod
    def labelled(cls, rows: Rows, labels: Array, k: int) -> "Clusters":
        """The clusters that `labels` names. `centers` are only placeholders."""
        clusters = cls(rows, k)
        clusters.centers = clusters.work.full((k, rows.d), 1.0, clusters.work.xp.float64)
        for tally in rows.map(_label_block, labels, clusters.centers, clusters.tally.layout):
            clusters.tally.table += clusters.work.put(tally.table)
        clusters._count()
        return clusters

    def _count(self) -> None:
        self.weights = self.tally.weights()
        self.empty = self.k - int(self.work.xp.count_nonzero(self.weights))


def _label_block(kernels: Kernels, block: Block, labels: Array, centers: Array, layout: SumLayout) -> ClusterSums:
    work = block.device.compute_device
    block.marks = fresh_marks(block, work.put(centers))
    block.marks.labels[...] = work.put(labels[block.start : block.start + block.n])
    tally = ClusterSums.empty(layout, centers.shape[0])
    ArrayApiKernels(kernels.metric, block.device).add_rows(block, block.marks.labels, tally)
    return tally


class Partition(Clusters):
    """Each row is with its nearest centre, and no cluster is empty unless the distinct rows have run out.

    A table has one partition at a time.
    """

    def __init__(self, rows: Rows, centers: Array, rounding: bool = False) -> None:
        super().__init__(rows, centers.shape[0])
        self.ones = self.work.full(self.k, 1.0, self.work.xp.float64)  # A dot product is quicker to call than a sum.
        self.rounding = rounding  # whether centres are kept in the output dtype
        self.move_to(self.work.put(centers, self.work.xp.float64))

    def move_to(self, centers: Array) -> tuple[int, float]:
        """Reassign the rows to new centres. Returns how many moved, and the cost that their moves saved."""
        tally = self.tally
        tally.moved, tally.gains = 0, []
        while centers is not None:
            self.centers, self.positions = centers, self.positions_of(centers)
            self.rows.assign(self.positions, tally)
            self._count()
            centers = self._repaired() if self.empty else None
        return tally.moved, math.fsum(tally.gains)

    def run_ahead(self, step_plan: StepPlan, update: Array | None) -> StepsTaken | None:
        """Let the kernels take Lloyd's steps by themselves, if they can. `update` is that of the step before."""
        is_mean = self.metric.p == 2 and self.metric.descends
        if not is_mean or (self.rounding and self.rows.dtype is not np.float64):
            return None
        progress = self.rows.descend(self.tally, StepsTaken(self.centers, self.positions, update, [], 0), step_plan)
        if progress is None or not progress.gains:
            return progress
        self.centers, self.positions = progress.centers, progress.positions
        self._count()
        if not self.empty or (repaired := self._repaired()) is None:
            return progress
        moved, saved = self.move_to(repaired)
        progress.gains[-1] += saved
        return progress._replace(moved=progress.moved + moved)

    def positions_of(self, centers: Array) -> Array:
        return self.rows.kernels.positions(centers) if self.metric.unit_rows else centers

    def cost(self) -> float:
        return passes.total_cost(self.rows, self.positions)

    def rounded(self, centers: Array) -> Array:
        """Centres as this partition keeps them."""
        if not self.rounding or self.rows.dtype is np.float64:
            return centers
        return self.work.put(self.work.put(centers, self.work.xp.float32), self.work.xp.float64)

    def sort_by(self, centers: Array) -> Array:
        """Renumber the clusters so that `centers`, their next ones, are in lexicographic order; returns those."""
        values = to_host(centers)
        if (values[:-1, 0] < values[1:, 0]).all():
            return centers
        order = np.argsort(values[:, 0], kind="stable")
        if not np.diff(values[order, 0]).all():
            order = np.lexsort(values.T[::-1])
        xp, places = self.work.xp, self.work.put(order)
        self.rows.map(passes.renumber, order)
        self.tally.table[...] = xp.take(self.tally.table, places, axis=0)
        return xp.take(centers, places, axis=0)

    def _repaired(self) -> Array | None:
        """The centres with the empty ones moved onto the worst-served rows, or None if no row would gain."""
        costs, indices = passes.costliest_rows(self.rows, self.positions, self.empty)
        if not len(indices):
            return None
        xp = self.work.xp
        exact = self.metric.positions(self.work.put(self.rows.take(indices), xp.float64), xp)
        found = self.rounded(exact)
        gains = to_host(self.metric.cost(exact, self.metric.positions(found, xp))) < costs
        if not gains.any():
            return None
        centers = to_host(self.centers).copy()
        centers[np.flatnonzero(to_host(self.weights) == 0)[: gains.sum()]] = to_host(found)[gains]
        return self.work.put(centers)
