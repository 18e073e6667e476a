"""Clusters of a sketch, and the three things that can be done to them: move rows, split some, and drop some.

Clusters live in a fixed number of *slots*. One without rows is free.
"""

import math
from itertools import pairwise

import numpy as np

from xkmeans._algorithms.neighbours import costs_at
from xkmeans._algorithms.sampling import weights_of
from xkmeans._core.device import to_host
from xkmeans._data.memory import MemoryRows
from xkmeans._kernels.records import Query
from xkmeans._kernels.sketch import RADIUS, Candidates, RowFacts, SketchCenters, Transfers, Visit

_TOTAL_WEIGHT = 2.0**37  # Weights are rounded to whole numbers of about this sum. Times any cell, it is exact.
LEAST_RADIUS = 1e-140  # keeps the scale finite
ROUNDING_COST = 1 / 12  # what rounding adds to a cost, for each column
SHARP = 50  # A sketch serves while the rows' costs are this many times that.
_MOST_BATCHES, _BATCH_WORK = 8, 3e7  # A batch of fewer multiply-adds would not repay its calls.
_SPLIT_STEPS = 2  # of 2-means, which turn a random cut toward the cluster's longest axis
_SHUNNED = 1e6  # the "discount" of a cluster that has lost its rows in this pass, and with them its mean
_WORTH_SPLITTING = 0.3  # of the clusters' mean cost. Where some are far costlier, the rest must wait for those.
_OUTLYING = 4  # times the usual cost in its cluster, a row is given a centre of its own
_STAND_IN_LOSS = 3  # A cluster is dropped in place of one that must stay only if it loses at most so many times more.
_HEIR_VOTES = 8  # rows of a cluster that are asked for their rivals


class SketchPartition:
    """The rows of a sample, rounded, each in the cluster of its nearest of `start`.

    Attributes:
        order: The rows, by cluster.
        edges: Of the clusters in `order`.
        sizes: The number of rows in each slot.
        twins: For each cluster, the one that it has been split from since the last pass, or else itself.
    """

    def __init__(self, rows: MemoryRows, start: np.ndarray, slots: int, rng: np.random.Generator) -> None:
        self._rows, self._kernels, self._rng, self.slots = rows, rows.kernels, rng, slots
        positions = rows.metric.positions(start, np)
        self._origin = np.sort(positions, axis=0)[len(positions) // 2]
        radius = math.sqrt(costs_at(rows, slice(0, rows.n), self._origin[None], np.zeros(rows.n, np.int32)).max())
        self._scale = (RADIUS - math.sqrt(rows.d)) / max(radius, LEAST_RADIUS)  # Rounding can lengthen a row.
        self._sketch = self._kernels.sketch(rows.block, self._origin, self._scale)
        weights = weights_of(rows)
        self.weights = np.ceil(weights / weights.sum() * _TOTAL_WEIGHT)
        self._centers = SketchCenters.empty(slots, self._sketch.cells.shape[1])

        labels = to_host(self._kernels.nearest(rows.block, Query(rows.compute_device.put(positions)))).copy()
        self.facts = RowFacts.of(labels, rng.integers(len(start), size=rows.n, dtype=np.int32))
        self.twins = np.arange(slots, dtype=np.int32)
        self._transfer(np.arange(rows.n), labels, self.weights)
        self._regroup()

    @property
    def k(self) -> int:
        return int(np.count_nonzero(self.sizes))

    def centers(self) -> np.ndarray:
        """The means of the clusters that have weight, in the table's units."""
        weights = self._centers.weights
        means = self._centers.sums[weights > 0, : self._rows.d] / weights[weights > 0, None]
        return means / self._scale + self._origin

    def cluster_costs(self) -> np.ndarray:
        """As of the last pass, and in the sketch's units."""
        return np.bincount(self.facts.labels, self.facts.costs * self.weights, self.slots)

    def cost(self) -> float:
        """Roughly, and in the sample's own units."""
        return float(self.cluster_costs().sum() / self.weights.sum() / self._scale**2 * float(self._rows.survey.weight))

    def is_sharp(self) -> bool:
        """False if rounding blurs the clusters, as when one row lies a million times further out than the rest."""
        return bool(self.cluster_costs().sum() > SHARP * ROUNDING_COST * self._rows.d * self.weights.sum())

    def take_pass(self, candidates: Candidates) -> None:
        """Give each row the chance of a move, by Hartigan's rule.

        The clusters take turns in batches, so that most rows see the means as the earlier ones have left them.
        """
        work = self._rows.n * self._rows.d * len(candidates.entries) / self.slots
        batches = int(np.clip(work / _BATCH_WORK, 1, _MOST_BATCHES))
        cuts = self.edges[self.edges.searchsorted(np.arange(batches + 1) * self._rows.n // batches)]
        labels = np.arange(self.slots, dtype=np.int32).repeat(self.sizes)
        for start, stop in pairwise(cuts.tolist()):
            if start < stop:
                self._visit(self.order[start:stop], labels[start:stop], candidates)
        self.twins = np.arange(self.slots, dtype=np.int32)
        self._regroup()

    def _visit(self, rows: np.ndarray, labels: np.ndarray, candidates: Candidates) -> None:
        """A row pulls the centre that it joins closer, and its own would draw back. Each counts at the mean weight."""
        counts = self._centers.weights * (self._rows.n / _TOTAL_WEIGHT)
        discounts = np.where(counts > 0, np.maximum(counts, 1) / (np.maximum(counts, 1) + 1), _SHUNNED)
        surcharges = np.maximum(counts, 2) / (np.maximum(counts, 2) - 1)
        self._settle(Visit(rows, labels, candidates, discounts.astype(np.float32), surcharges.astype(np.float32)))

    def _settle(self, visit: Visit) -> None:
        movers = self._kernels.visit(self._sketch, self._centers, visit, self.facts)
        self._carry(visit.rows[movers], visit.labels[movers])

    def _carry(self, rows: np.ndarray, sources: np.ndarray) -> None:
        """Bring the sums up to date with the new labels of some rows."""
        weights = self.weights[rows]
        clusters = np.concatenate([sources, self.facts.labels[rows]])
        self._transfer(np.concatenate([rows, rows]), clusters, np.concatenate([-weights, weights]))

    def _transfer(self, rows: np.ndarray, clusters: np.ndarray, weights: np.ndarray) -> None:
        if not len(rows):
            return
        order, edges = self._kernels.sort_by_label(clusters, self.slots)
        touched = (edges[1:] > edges[:-1]).nonzero()[0]
        self._centers.weights[:] += np.bincount(clusters, weights, self.slots)
        transfers = Transfers(
            touched.astype(np.int32), np.append(edges[touched], len(rows)), rows[order], weights[order]
        )
        self._kernels.transfer(self._sketch, self._centers, transfers)

    def _regroup(self) -> None:
        self.order, self.edges = self._kernels.sort_by_label(self.facts.labels, self.slots)
        self.sizes = self.edges[1:] - self.edges[:-1]

    def some_rivals(self, count: int) -> np.ndarray:
        """For each cluster, the rivals of `count` evenly spaced rows. Those of a free slot mean nothing."""
        steps = (np.arange(count) + self._rng.random()) / count
        places = self.edges[:-1, None] + (steps * self.sizes[:, None]).astype(np.int64)
        return self.facts.rivals.take(self.order.take(places, mode="clip"))

    def _members(self, clusters: np.ndarray) -> np.ndarray:
        """The rows of some clusters, by cluster."""
        is_wanted = np.zeros(self.slots, bool)
        is_wanted[clusters] = True
        return self.order[is_wanted.repeat(self.sizes)]

    def split(self, count: int, noise: float = 0.0) -> None:
        """Cut up to `count` of the costliest clusters in two. Chance takes a share of up to `noise` off each cost."""
        if count <= 0:
            return
        costs = self.cluster_costs() * (self.sizes > 1)
        is_worthwhile = costs >= _WORTH_SPLITTING * costs.sum() / self.k
        scores = costs * is_worthwhile * (1 - noise * self._rng.random(self.slots))
        halves = np.flatnonzero(self.sizes == 0)[: min(count, np.count_nonzero(scores))]
        clusters = np.sort((-scores).argsort(kind="stable")[: len(halves)])
        if not len(clusters):
            return
        rows = self._members(clusters)
        drawn = self._drawn_by_cost(rows, self.sizes[clusters])
        is_outlying = self.facts.costs[drawn[0]] * self._centers.weights[clusters] > _OUTLYING * costs[clusters]
        self._face_off(clusters, halves, drawn, is_outlying)
        self.twins[clusters], self.twins[halves] = halves, clusters

        rivals, rival_costs = self.facts.rivals[rows], self.facts.rival_costs[rows]
        only_twins, plain = Candidates(np.arange(self.slots + 1), self.twins), np.ones(self.slots, np.float32)
        self._settle(Visit(rows, self.facts.labels[rows], only_twins, plain, plain))
        for _ in range(_SPLIT_STEPS):
            labels = self.facts.labels[rows]
            order, _ = self._kernels.sort_by_label(labels, self.slots)
            self._visit(rows[order], labels[order], only_twins)
        self.facts.rivals[rows], self.facts.rival_costs[rows] = rivals, rival_costs  # They lead to the neighbours.
        self._regroup()

    def _drawn_by_cost(self, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Two from each run of `rows`: a first for all runs, and a second."""
        running, ends = np.append(0, (self.facts.costs[rows] * self.weights[rows]).cumsum()), sizes.cumsum()
        lows, highs = running[ends - sizes], running[ends]
        places = running.searchsorted(lows + (highs - lows) * self._rng.random((2, len(sizes))), "right") - 1
        return rows[np.clip(places, ends - sizes, ends - 1)]

    def _face_off(self, clusters: np.ndarray, halves: np.ndarray, drawn: np.ndarray, is_outlying: np.ndarray) -> None:
        """Put centres on either side of each mean, as two drawn rows lie; or one on the first, if it is outlying."""
        device, cells = self._rows.compute_device, self._centers.cells
        means = cells[clusters].astype(np.int32)
        first, second = (to_host(device.xp.take(self._sketch.cells, device.put(each), axis=0)) for each in drawn)
        dither = self._rng.integers(-1, 2, cells.shape[1], np.int32)  # It parts groups that lie alike to both rows.
        steps = (first.astype(np.int32) - second) // 4 + dither
        near = np.where(is_outlying[:, None], means, means - steps)
        far = np.where(is_outlying[:, None], first, means + steps)
        for slots, centers in ((clusters, near), (halves, far)):
            cells[slots], self._centers.norms[slots] = centers, np.vecdot(centers, centers)

    def drop(self, count: int) -> None:
        """Dissolve up to `count` of the clusters whose rows lose least at their rivals.

        Each has an *heir*, its commonest rival, which stays: two that share a group both look useless.
        """
        if count <= 0:
            return
        facts = self.facts
        losses = np.bincount(facts.labels, (facts.rival_costs - facts.costs) * self.weights, self.slots)
        ranked = losses.argsort(kind="stable")
        ranked = ranked[self.sizes[ranked] > 0]
        ranked = ranked[losses[ranked] <= _STAND_IN_LOSS * abs(losses[ranked[count - 1]])]
        votes = self.some_rivals(_HEIR_VOTES)[ranked]
        support = (votes[:, :, None] == votes[:, None, :]).sum(2) * (self.sizes[votes] > 0)
        heirs, staying, dropped = np.arange(self.slots, dtype=np.int32), set(), set[int]()
        for cluster, heir in zip(
            ranked.tolist(), votes[np.arange(len(ranked)), support.argmax(1)].tolist(), strict=True
        ):
            if len(dropped) >= count:
                break
            if cluster not in staying and heir not in dropped and heir != cluster and self.sizes[heir]:
                heirs[cluster] = heir
                staying.add(heir)
                dropped.add(cluster)

        rows = self._members(np.array(list(dropped), np.int64))
        sources, targets = facts.labels[rows], heirs[facts.rivals[rows]]
        facts.labels[rows] = np.where(self.sizes[targets] > 0, targets, heirs[sources])
        facts.costs[rows] = facts.rival_costs[rows]
        facts.rivals[:] = heirs.take(facts.rivals)
        self._carry(rows, sources)
        self._regroup()
