"""Carrying sparse rows between the exact sums. It touches only the columns that they have."""

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.exact_sums import split
from xkmeans._core.sparse import runs_of, slabs_by_length
from xkmeans._kernels.records import ClusterSums
from xkmeans._kernels.sparse.centers import sparse_cells


def add_rows(block: Block, rows: np.ndarray, labels: np.ndarray, sign: float, sums: ClusterSums) -> None:
    """Put each of `rows` into the cluster of its label or, with a `sign` of -1, take it out."""
    layout, cells = sums.layout, sums.table.reshape(-1)
    weights = np.ones(len(rows)) if block.weights is None else block.weights[rows]
    scales = weights * block.factors[rows] if block.factors is not None and layout.unit_rows else weights
    for slab in slabs_by_length(sparse_cells(block).lengths(rows)):
        runs = runs_of(block.cells.array, rows[slab]).scaled(scales[slab])
        places = runs.spread(labels[slab].astype(np.intp) * layout.width) + runs.columns
        for limb, part in enumerate(split(runs.values, layout.grid)):
            np.add.at(cells[limb * layout.stride :], places, sign * part)
    for limb, part in enumerate(split(weights, layout.weight_grid)):
        sums.table[:, layout.weights_at + limb] += sign * np.bincount(labels, part, sums.k)
    sums.table[:, -1] += sign * np.bincount(labels, minlength=sums.k)
