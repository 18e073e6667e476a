"""`Kernels` for sparse blocks, under the Euclidean and cosine metrics. Dense ones get the portable kernels.

The screen is |x|^2 + |c|^2 - 2 x.c in float64, with no origin, which would fill the rows. With u = 2^-53, it and the
reference cost are each within 2 (d + 2) u (|x|^2 + |c|^2) of the truth. Kappa is more than twice their sum.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xkmeans._core.blocks import Block, RowIndex
from xkmeans._core.device import HOST, Array, slices
from xkmeans._core.metrics import Metric
from xkmeans._core.option_names import option_set_to
from xkmeans._kernels.array_api.kernels import TRUSTED_SHARE, ArrayApiKernels
from xkmeans._kernels.records import AssignmentState, ClusterSums, Extent, Query, StepPlan, StepsTaken
from xkmeans._kernels.screen import LEAST_TERM
from xkmeans._kernels.sparse.centers import SparseCenters, sparse_cells
from xkmeans._kernels.sparse.loops import HotLoops
from xkmeans._kernels.sparse.moves import add_rows

_SCORES_AT_ONCE, _MOST_ROWS = 1 << 18, 4096  # in a slab, whose scores and cells should both stay in the cache
_LEAST_ROWS = 64
_MOST_TABLE_CELLS = 1 << 23  # when the centres are the rows of a second table


def _kappa(d: int) -> float:
    return 8 * (d + 8) * 2.0**-53


class SparseKernels(ArrayApiKernels):
    """Every array is on the host. No bounds are kept: in so many columns, they would skip few rows."""

    def __init__(self, metric: Metric, loops: HotLoops) -> None:
        if metric.p != 2 or metric.gaps:
            asked = option_set_to("metric", metric.name)
            raise ValueError(f"{asked} cannot take sparse rows. Use 'euclidean' or 'cosine', or make the rows dense.")
        super().__init__(metric, HOST)
        self.loops = loops
        self._centers: SparseCenters | None = None

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.loops.name

    def close(self) -> None:
        self.loops.close()
        self._centers = None

    def extent(self, block: Block) -> Extent:
        if not block.is_sparse:
            return super().extent(block)
        values = block.cells.array.data if block.cells.stored else np.zeros(1)
        return super().extent(Block.dense(values[:, None], HOST))

    def costs(self, block: Block, rows: RowIndex, centers: Array, labels: Array) -> Array:
        if not block.is_sparse:
            return super().costs(block, rows, centers, labels)
        return self._packed(centers).costs(block, rows, labels)

    def _deciding_costs(self, block: Block, rows: Array, centers: Array, labels: Array) -> Array:
        return self._packed(centers).reference_costs(block, rows, labels)

    def nearest(self, block: Block, query: Query) -> Array:
        if not block.is_sparse:
            return super().nearest(block, query)
        centers, kappa = self._packed(query.centers), _kappa(block.d)
        labels = np.empty(block.n, np.int32)
        for slab, scores, norms in self._screened(block, centers, kappa):
            own = np.arange(len(scores))
            if query.discounts is not None:
                scores *= query.discounts
                scores[own, query.excluded[slab]] = np.inf  # type: ignore[index]
            best = scores.argmin(axis=1)
            ceilings = scores[own, best] + 2 * kappa * (norms + centers.norms[best]) + block.d * LEAST_TERM
            contenders = scores <= ceilings[:, None]
            in_doubt = np.count_nonzero(contenders, axis=1) > 1
            if block.blank:  # Such a row is as far from every centre, and takes no part.
                in_doubt &= norms > 0
            doubted = np.flatnonzero(in_doubt)
            best[doubted] = self._recheck(block, doubted + slab.start, contenders[doubted], query)
            labels[slab] = best
        return labels

    def assign(self, block: Block, state: AssignmentState, sums: ClusterSums, centers: Array) -> None:
        labels = self.nearest(block, Query(centers))
        movers = np.flatnonzero(labels != state.labels)
        old, new = state.labels[movers], labels[movers]
        weights = np.ones(len(movers)) if block.weights is None else block.weights[movers]
        add_rows(block, movers, new, 1.0, sums)
        if len(movers) and old[0] >= 0:
            add_rows(block, movers, old, -1.0, sums)
            savings = self.costs(block, movers, centers, old) - self.costs(block, movers, centers, new)
            sums.gains.append(float(np.sum(savings * weights)))
        sums.moved += int(np.count_nonzero(weights))
        state.labels[...], state.centers = labels, centers

    def descend(
        self, block: Block, state: AssignmentState, sums: ClusterSums, start: StepsTaken, plan: StepPlan
    ) -> StepsTaken:
        """A step is long beside Python's share of it, so each is left to be judged."""
        return start

    def sum_by_label(self, block: Block, labels: Array, sums: ClusterSums) -> None:
        add_rows(block, np.arange(block.n), labels, 1.0, sums)

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        codes = []  # A pair is coded as centre * n + row, so that one sort orders them.
        for slab, scores, _ in self._screened(block, self._packed(centers), _kappa(block.d)):
            places, labels = np.nonzero(scores < costs[slab, None] + block.d * LEAST_TERM)
            codes.append(labels * block.n + places + slab.start)
        return np.divmod(np.sort(np.concatenate(codes)), block.n)

    def distances(self, block: Block, centers: Any, dtype: type[np.floating]) -> Array:
        """For a sparse block, the centres may be sparse too."""
        if not block.is_sparse:
            return super().distances(block, centers, dtype)
        k = centers.shape[0]
        distances = np.empty((block.n, k), dtype)
        for some in slices(k, max(_LEAST_ROWS, _MOST_TABLE_CELLS // block.d)):
            distances[:, some] = super().distances(block, centers[some], dtype)
        return distances

    def _cost_slabs(self, block: Block, centers: Array) -> Iterator[tuple[slice, Array]]:
        if not block.is_sparse:
            yield from super()._cost_slabs(block, centers)
            return
        packed = self._packed(centers)
        for slab, costs, norms in self._screened(block, packed, 0.0):
            places, labels = np.nonzero(costs < TRUSTED_SHARE * (norms[:, None] + packed.norms))
            costs[places, labels] = packed.reference_costs(block, places + slab.start, labels)
            yield slab, costs

    def _packed(self, centers: Array) -> SparseCenters:
        """The last are kept, as several passes in a row take the same. Nothing changes centres in place."""
        if self._centers is None or self._centers.given is not centers:
            self._centers = None  # Frees its memory first.
            self._centers = SparseCenters(centers)
        return self._centers

    def _screened(self, block: Block, centers: SparseCenters, kappa: float) -> Iterator[tuple[slice, Array, Array]]:
        """For each slab of rows: their costs at all centres, lowered by `kappa`, and their squared lengths."""
        cells = sparse_cells(block)
        table = self.loops.placed(centers.transposed(cells))
        for slab in slices(block.n, int(np.clip(_SCORES_AT_ONCE // centers.k, _LEAST_ROWS, _MOST_ROWS))):
            runs = block.compared_runs(slab)
            norms = runs.squared_lengths()
            places = np.maximum(cells.places.take(runs.columns), 0)  # No index may stray, even if the input changes.
            scores = self.loops.multiply(runs._replace(columns=places), table)[:, : centers.k] * -2
            scores += centers.norms * (1 - kappa)
            scores += norms[:, None] * (1 - kappa)
            yield slab, scores, norms

    def _recheck(self, block: Block, rows: np.ndarray, contenders: np.ndarray, query: Query) -> np.ndarray:
        """Each row's best centre by the reference cost, among those that `contenders` marks for it."""
        places, labels = np.nonzero(contenders)
        costs = np.full(contenders.shape, np.inf)
        costs[contenders] = self._deciding_costs(block, rows[places], query.centers, labels)
        return (costs if query.discounts is None else costs * query.discounts).argmin(axis=1)
