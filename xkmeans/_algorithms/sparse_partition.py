"""Clusters of sparse rows, between which rows move by Hartigan's rule.

A document is much of its own centre in its own rare words, so Lloyd's steps keep it wherever it starts. Hartigan's
rule leaves that pull out. As in a sketch, cells and weights are rounded to whole numbers, whose sums and dot products
are the same in every kernel set.
"""

import math
from typing import Any

import numpy as np

from xkmeans._algorithms.sampling import weights_of
from xkmeans._algorithms.search import least_useful
from xkmeans._algorithms.sketch_partition import LEAST_RADIUS, ROUNDING_COST, SHARP
from xkmeans._core.device import slices
from xkmeans._core.sparse import runs_of, slabs_by_length
from xkmeans._data.memory import MemoryRows
from xkmeans._kernels.sparse.centers import sparse_cells
from xkmeans._kernels.sparse.kernels import SparseKernels
from xkmeans._kernels.sparse.loops import empty_table

_EXACT = 2.0**50  # No dot product of a row and a cluster's sum exceeds this by much.
_LARGEST_SUM = 2.0**29  # of a column. Rounding at most doubles a cell, and the rest of an int32 is to spare.
_WEIGHT_STEPS = 16  # in the mean weight, where weights differ
_LEAST_BATCHES = 16  # in a pass, so that most rows see the sums as the earlier ones have left them
_SCORES_AT_ONCE = 1 << 17  # in a batch, which then stay in the cache
_NOWHERE = -1  # the label of a row before its first visit


class SparsePartition:
    """The rows of positive weight, shuffled. Clusters live in a fixed number of *slots*; one without rows is free.

    Attributes:
        order: The index in the sample of each row.
        labels, rivals: Each row's cluster, and the best other at its last visit.
    """

    def __init__(self, rows: MemoryRows, slots: int, rng: np.random.Generator) -> None:
        assert isinstance(rows.kernels, SparseKernels)
        self._rows, self._loops, self._rng, self._slots = rows, rows.kernels.loops, rng, slots
        weights = weights_of(rows)
        self.order = rng.permutation(np.flatnonzero(weights))
        self.n, weights = len(self.order), weights[self.order]
        self._is_weighted = bool(weights.min() < weights.max())
        self._weights = np.ceil(weights / weights.mean() * _WEIGHT_STEPS) if self._is_weighted else np.ones(self.n)
        self._round_rows()

        self._sums = self._loops.empty_sums(self._cells.shape[1], slots)
        self._totals, self._squares = np.zeros((2, slots))  # each cluster's weight, and its sum's squared length
        self._is_dropped = np.zeros(slots, bool)
        self.labels, self.rivals = np.full((2, self.n), _NOWHERE, np.int32)
        self._costs, self._rival_costs = np.ones((2, self.n))

    def _round_rows(self) -> None:
        block, places = self._rows.block, sparse_cells(self._rows.block).places
        runs = block.compared_runs(self.order)
        norms = runs.squared_lengths()
        longest = max(math.sqrt(norms.max()), LEAST_RADIUS)
        heaviest = np.bincount(runs.columns, np.abs(runs.values) * runs.spread(self._weights)).max(initial=longest)
        self._scale = min(math.sqrt(_EXACT / self._weights.sum()) / longest, _LARGEST_SUM / heaviest)
        self._radius = longest * self._scale
        values = runs.values
        np.rint(np.multiply(values, self._scale, out=values), out=values)
        runs = runs._replace(columns=np.maximum(places.take(runs.columns), 0))
        self._cells, self._norms = runs.as_array(max(int(places.max()) + 1, 1)), runs.squared_lengths()

    @property
    def k(self) -> int:
        return int(np.count_nonzero(self._is_open))

    @property
    def _is_open(self) -> np.ndarray:
        return (self._totals > 0) & ~self._is_dropped

    def cost(self) -> float:
        """As of the last pass, and in the sample's own units."""
        mean = np.average(self._costs, weights=self._weights) / self._scale**2
        return float(mean * float(self._rows.survey.weight))

    def is_sharp(self) -> bool:
        """False if rounding blurs the clusters, as when one column lies far from zero."""
        return bool(self._costs.sum() > SHARP * ROUNDING_COST * self._cells.nnz)

    def centers(self) -> np.ndarray:
        """The means of the rows as they were before rounding."""
        from scipy.sparse import csr_array

        rows, labels = self._rows, np.unique(self.labels, return_inverse=True)[1]
        weights, factors = weights_of(rows)[self.order], rows.block.factors
        shares = weights / np.bincount(labels, weights)[labels] * (1 if factors is None else factors[self.order])
        members = csr_array((shares, (labels, self.order)), shape=(labels.max() + 1, rows.n))
        return (members @ rows.block.cells.array).toarray()

    def assign(self, labels: np.ndarray) -> None:
        """Start from a label for each row of the sample."""
        self._move(np.arange(self.n), labels[self.order])

    def add(self, count: int) -> None:
        """Give up to `count` rows a cluster of their own. They are drawn by cost, as k-means++ draws them."""
        masses = np.maximum(self._costs, 0) * self._weights
        free = np.flatnonzero(self._totals == 0)[: max(0, min(count, np.count_nonzero(masses)))]
        if len(free):
            self._move(self._rng.choice(self.n, len(free), replace=False, p=masses / masses.sum()), free)

    def drop(self, count: int) -> None:
        """Close the `count` clusters whose rows lose least at their rivals. The next pass empties them."""
        if count <= 0:
            return
        losses = np.bincount(self.labels, (self._rival_costs - self._costs) * self._weights, self._slots)
        dropped = least_useful(np.where(self._is_open, losses, np.inf), self.labels, self.rivals, count)
        self._is_dropped[[cluster for cluster in dropped if losses[cluster] < np.inf]] = True

    def keep_slots(self, count: int) -> None:
        """Give up free slots, down to `count` in all, so that passes get shorter."""
        kept = np.argsort(self._totals == 0, kind="stable")[: max(count, np.count_nonzero(self._totals))]
        sums = empty_table(len(self._sums), len(kept), self._sums.dtype.type)
        sums[:, : len(kept)] = self._sums.take(kept, axis=1)
        names = np.zeros(self._slots, np.int32)
        names[kept] = np.arange(len(kept))
        self._sums, self._slots = sums, len(kept)
        self._totals, self._squares, self._is_dropped = self._totals[kept], self._squares[kept], self._is_dropped[kept]
        self.labels, self.rivals = names[self.labels], names[self.rivals]

    def take_pass(self) -> float:
        """Give each row the chance of a move. Returns the share that took it."""
        size = max(1, min(self.n // _LEAST_BATCHES, _SCORES_AT_ONCE // self._slots))
        moved = sum(self._visit(batch) for batch in slices(self.n, size))
        self._is_dropped[:] = False
        return moved / self.n

    @np.errstate(divide="ignore", invalid="ignore")  # for free slots and lone rows, whose prices are then replaced
    def _visit(self, batch: slice) -> int:
        labels, weights, norms = self.labels[batch], self._weights[batch], self._norms[batch]
        each = np.arange(len(labels))
        dots = self._loops.multiply(runs_of(self._cells, batch), self._sums)[:, : self._slots]
        own = dots[each, labels], norms, labels
        is_placed = (labels != _NOWHERE) & ~self._is_dropped[labels]
        costs = np.where(is_placed, self._plain_costs(*own), np.inf)
        is_alone = is_placed & (self._totals[labels] == weights)
        staying = np.where(is_placed, self._prices(*own, -weights), np.inf)

        joining = self._prices(dots, norms[:, None], slice(None), weights[:, None] if self._is_weighted else 1.0)
        joining[:, ~self._is_open] = np.inf
        joining[each[is_placed], labels[is_placed]] = np.inf
        best = joining.argmin(axis=1)
        best_prices = joining[each, best]
        moves = (best_prices < staying) & ~is_alone

        self.rivals[batch] = np.where(moves & is_placed, labels, best)
        self._costs[batch] = np.where(moves, best_prices, costs)
        self._rival_costs[batch] = np.where(moves & is_placed, staying, best_prices)
        self._move(each[moves] + batch.start, best[moves])
        return int(np.count_nonzero(moves))

    def _plain_costs(self, dots: Any, norms: Any, clusters: Any) -> np.ndarray:
        """Of rows at the centres of `clusters`, from their dot products with those clusters' sums."""
        totals, squares = self._totals[clusters], self._squares[clusters]
        if self._rows.metric.unit_rows:
            return 2 * self._radius * (self._radius - dots / np.sqrt(np.maximum(squares, 1)))
        costs = dots * (-2 / totals)
        costs += squares / totals**2
        costs += norms
        return costs

    def _prices(self, dots: Any, norms: Any, clusters: Any, weights: Any) -> np.ndarray:
        """What a cluster's cost changes by, for each unit of weight, as a row joins it. A negative weight leaves."""
        totals, squares = self._totals[clusters], self._squares[clusters]
        if not self._rows.metric.unit_rows:
            prices = self._plain_costs(dots, norms, clusters)
            prices *= totals / (totals + weights)
            return prices
        lengths = np.sqrt(np.maximum(squares + weights * (2 * dots + weights * norms), 0))
        return 2 * self._radius * (self._radius - (lengths - np.sqrt(np.maximum(squares, 0))) / weights)

    def _move(self, rows: np.ndarray, targets: np.ndarray) -> None:
        placed = rows[self.labels[rows] != _NOWHERE]
        moving, clusters = np.concatenate([placed, rows]), np.concatenate([self.labels[placed], targets])
        weights = np.concatenate([-self._weights[placed], self._weights[rows]])
        for slab in slabs_by_length(self._cells.indptr[moving + 1] - self._cells.indptr[moving]):
            dots = self._loops.carry(runs_of(self._cells, moving[slab]), clusters[slab], weights[slab], self._sums)
            self._squares += np.bincount(clusters[slab], weights[slab] * dots, self._slots)
        self._totals += np.bincount(clusters, weights, self._slots)
        self._squares[self._totals == 0] = 0
        self.labels[rows] = targets
