"""The records of the pass behind medians and Minkowski centres, which have no formula and must be searched for.

A *pivot* is a guess at one coordinate of one centre. A cell's *offset* is (cell - pivot) * unit, and its *pull* is
weight * |offset|^(p - 1). At the best centre, the pulls from below and from above balance.
"""

from typing import NamedTuple

import numpy as np

from xkmeans._core.blocks import Block

# The planes of `PivotStats.table`, each with an entry for every cluster and column.
LEFT = 0  # the sum of the pulls of the cells below the pivot
RIGHT = 1  # and of those above it
SPREAD = 2  # for p = 1, the sum of weight * |offset|, added in any order
LOW = 3  # for p = 1, the nearest cell below the window; otherwise the least cell
HIGH = 4  # for p = 1, the nearest cell above the window; otherwise the greatest cell
PLANES = 5

# Adding and subtracting this rounds a weight or a pull to a multiple of 2^-51. Those of a cluster add up to 1 at most,
# so their sum is then exact.
PIVOT_ROUNDER = 3.0

_ALWAYS_LISTED = 1 << 16  # cells, whose list takes under 2 MB
_LISTED_ONE_IN = 32  # of a large block's cells: twice the share that `medians` aims for


class Pivots(NamedTuple):
    """Host arrays of shape (k, d), but for the last, which has an entry for each cluster."""

    values: np.ndarray
    units: np.ndarray  # bring every offset to 1 or less; ones for p = 1
    windows: np.ndarray  # for p = 1, cells this near the pivot, but not on it, are listed
    weight_units: np.ndarray  # bring a cluster's weight to 1 or less; zero skips the cluster


class PivotStats(NamedTuple):
    """How a block's cells lie about some `Pivots`, on the host. Rows whose weight rounds to zero are left out."""

    table: np.ndarray  # (PLANES, k, d)
    weights: np.ndarray  # of the clusters or, with gaps, of each one's cells in each column
    listed: np.ndarray | None  # rows of (cluster * d + column, cell, weight); None if there were over `most_listed`


def blank_pivot_table(k: int, d: int, p: float) -> np.ndarray:
    """The table of no rows."""
    table = np.zeros((PLANES, k, d))
    table[LOW] = -np.inf if p == 1 else np.inf
    table[HIGH] = -table[LOW]
    return table


def add_pivot_stats(parts: list[PivotStats], p: float) -> PivotStats:
    """The statistics of several blocks together."""
    if len(parts) == 1:
        return parts[0]
    tables = np.stack([part.table for part in parts])
    table = np.empty_like(tables[0])
    table[:LOW] = tables[:, :LOW].sum(axis=0)
    table[LOW] = tables[:, LOW].max(axis=0) if p == 1 else tables[:, LOW].min(axis=0)
    table[HIGH] = tables[:, HIGH].min(axis=0) if p == 1 else tables[:, HIGH].max(axis=0)
    lists = [part.listed for part in parts if part.listed is not None]
    listed = np.concatenate(lists) if len(lists) == len(parts) else None
    return PivotStats(table, np.sum([part.weights for part in parts], axis=0), listed)


def most_listed(block: Block) -> int:
    """How many of a block's cells a pass has room to list."""
    cells = block.n * block.d
    return min(cells, max(_ALWAYS_LISTED, cells // _LISTED_ONE_IN))
