"""Wearing down the leads of `AssignmentState` when the centres move (Hamerly's bound). It is work for the host: k numbers."""

import numpy as np

from xkmeans._core.device import to_host
from xkmeans._core.metrics import Metric
from xkmeans._kernels.contract import AssignmentState

ROUND_UP, ROUND_DOWN = 1 + 2.0**-20, 1 - 2.0**-20  # Enough to make a few float32 roundings one-sided.
LEAST_TERM = 2.0**-1000  # A column's allowance for float64 underflow, in the cost of a centre's move.

# After a huge move, the wear swamps every lead in float32 and all rows fail, however little moves next. So a full
# scan clears the wear once it is this many times its latest step: soon if nearly all rows are scanned anyway.
NEARLY_ALL, STALE_SOON, STALE_LATE = 0.9, 2.0**12, 2.0**200


def stale_ratio(marks: AssignmentState) -> float:
    return STALE_SOON if marks.share > NEARLY_ALL else STALE_LATE


@np.errstate(over="ignore")  # A limit that overflows has every row scanned, as it should.
def advance(marks: AssignmentState, centers: np.ndarray, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    """Record a move of the centres. Returns two float32 vectors, `limits` and `bases`.

    A row is safe if its lead exceeds `limits[label + 1]`. A row that is scanned stores its new lead plus
    `bases[label]`. A lead shrinks by at most the move of the row's own centre plus the largest other move.
    """
    drift = metric.root(metric.term((centers - to_host(marks.centers)) * marks.plan.scale).sum(axis=1))
    drift = drift * ROUND_UP + metric.root(centers.shape[1] * LEAST_TERM)
    second, largest = np.sort(np.append(drift, 0))[-2:]
    step = drift + np.where(drift == largest, second, largest)
    marks.clusters = to_host(marks.clusters)
    wear = marks.clusters[:, 0] + step
    stale = wear > stale_ratio(marks) * step
    marks.clusters[:, 0] = np.where(stale, 0, wear)
    marks.centers, marks.share = centers, 0.0
    limits = np.append(np.inf, np.where(stale, np.inf, wear * ROUND_UP))
    return limits.astype(np.float32), (marks.clusters[:, 0] * ROUND_DOWN).astype(np.float32)
