"""Centres as sparse rows meet them, and the two ways to a row's cost at one."""

from typing import Any

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.sparse import CellRuns, SparseCells, is_sparse, slabs_by_length
from xkmeans._kernels.sparse.loops import empty_table

# A cost below this share of its centre's squared length has lost half its digits in a subtraction from that.
_TRUSTED_SHARE = 2.0**-26


def sparse_cells(block: Block) -> SparseCells:
    assert isinstance(block.cells, SparseCells)
    return block.cells


class SparseCenters:
    """Float64 centres, dense or sparse, without their zeros."""

    def __init__(self, centers: Any) -> None:
        self.given, (self.k, self.d) = centers, centers.shape
        self.runs = CellRuns.of(centers) if is_sparse(centers) else _without_zeros(centers)
        self.norms = self.runs.squared_lengths()

    def transposed(self, cells: SparseCells) -> np.ndarray:
        """A table with a row for each column in which `cells` has any."""
        table = empty_table(int(cells.places.max()) + 1, self.k)
        places = cells.places.take(self.runs.columns)
        is_met = places >= 0
        table[places[is_met], self.runs.spread(np.arange(self.k))[is_met]] = self.runs.values[is_met]
        return table

    def reference_costs(self, block: Block, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Bit for bit those of the same rows dense. They take time for each cell of the row or of the centre."""
        costs = np.empty(len(rows))
        if not len(rows):
            return costs
        centers = self.runs.as_array(self.d)
        for slab in slabs_by_length(sparse_cells(block).lengths(rows) + np.diff(self.runs.edges)[labels]):
            differences = block.compared_runs(rows[slab]).as_array(self.d) - centers[labels[slab]]
            differences.sort_indices()
            costs[slab] = CellRuns.of(differences).squared_lengths()
        return costs

    def costs(self, block: Block, rows: slice | np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The same to within rounding, in time for each cell of the row alone. The centres must have come dense.

        In the columns that a row lacks, its cost is the centre's squared length less that in the others.
        """
        costs = np.empty(len(labels))
        for slab in slabs_by_length(sparse_cells(block).lengths(rows)):
            some = slice(rows.start + slab.start, rows.start + slab.stop) if isinstance(rows, slice) else rows[slab]
            runs = block.compared_runs(some)
            met = self.given[runs.spread(labels[slab]), runs.columns]
            elsewhere = self.norms[labels[slab]] - runs.row_sums(met * met)
            costs[slab] = runs.row_sums(np.square(runs.values - met)) + np.maximum(elsewhere, 0)
        cancelled = np.flatnonzero(costs < _TRUSTED_SHARE * self.norms[labels])
        indices = cancelled + rows.start if isinstance(rows, slice) else rows[cancelled]
        costs[cancelled] = self.reference_costs(block, indices, labels[cancelled])
        return costs


def _without_zeros(centers: np.ndarray) -> CellRuns:
    k, d = centers.shape
    places = np.flatnonzero(centers != 0)
    edges = places.searchsorted(np.arange(k + 1) * d)
    return CellRuns(edges, places - (np.arange(k) * d).repeat(np.diff(edges)), centers.take(places))
