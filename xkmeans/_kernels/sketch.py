"""The records of a *sketch*: a copy of some rows, rounded to whole numbers, for the search to work on.

Its costs and sums are whole numbers too, so every kernel set gets the same bits with no error bound and no recheck.
"""

from typing import NamedTuple

import numpy as np

from xkmeans._core.device import Array

# No row is longer. A centre may be half as long again, and their squared distance still fits an int32.
RADIUS = 1 << 14


class Sketch(NamedTuple):
    """The rows, on the compute device."""

    cells: Array  # int16, with a column of zeros if that makes their number even
    norms: Array  # int32: squared lengths


class SketchCenters(NamedTuple):
    """The clusters, on the host. Each centre is its rows' mean, rounded."""

    cells: np.ndarray  # like those of the rows
    norms: np.ndarray
    sums: np.ndarray  # float64, of the weighted rows
    weights: np.ndarray  # float64

    @classmethod
    def empty(cls, k: int, width: int) -> "SketchCenters":
        return cls(np.zeros((k, width), np.int16), np.zeros(k, np.int32), np.zeros((k, width)), np.zeros(k))


class Candidates(NamedTuple):
    """For each cluster, the others that its rows meet: `entries[edges[j]:edges[j + 1]]`, in rising order."""

    edges: np.ndarray  # int64
    entries: np.ndarray  # int32


class RowFacts(NamedTuple):
    """What the last visit found of each row, on the host. Costs are float32, and those at other clusters discounted."""

    labels: np.ndarray  # int32
    costs: np.ndarray
    rivals: np.ndarray  # int32: the best other cluster that it met, the first of equals; or else its own
    rival_costs: np.ndarray  # infinity if it met none

    @classmethod
    def of(cls, labels: np.ndarray, rivals: np.ndarray) -> "RowFacts":
        return cls(labels, np.zeros(len(labels), np.float32), rivals, np.zeros(len(labels), np.float32))


class Visit(NamedTuple):
    """Some rows, sorted by label, and what they are to be compared with. All is on the host.

    A row joins its best candidate if its cost there, times that one's discount, is below its own cost times its own
    cluster's surcharge. The cluster that it leaves becomes its rival.
    """

    rows: np.ndarray  # int64
    labels: np.ndarray  # int32: of each of those
    candidates: Candidates
    discounts: np.ndarray  # float32
    surcharges: np.ndarray


class Transfers(NamedTuple):
    """Rows that join or leave some clusters: those from `edges[i]` to `edges[i + 1]`, for `clusters[i]`."""

    clusters: np.ndarray  # int32
    edges: np.ndarray  # int64
    rows: np.ndarray  # int64
    weights: np.ndarray  # whole float64 numbers, negative for a row that leaves
