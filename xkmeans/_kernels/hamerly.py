"""Hamerly's bound (2010), by which a pass skips the rows whose label cannot have changed.

A row's *gap* is a lower bound on how much further its second-nearest centre is than its nearest. When the centres
shift, a gap shrinks by at most the shift of the row's own centre plus the largest shift of another. That amount is the
same for all rows of a cluster, so it is totalled once for the cluster, as its *drift*. A row stores its gap plus the
drift so far, and keeps its label for as long as that exceeds the drift.
"""

from typing import NamedTuple

import numpy as np

from xkmeans._core.device import to_host
from xkmeans._core.metrics import Metric
from xkmeans._kernels.records import DRIFT, RADIUS, TOP, AssignmentState
from xkmeans._kernels.screen import LEAST_TERM

# Enough to make a few float32 roundings one-sided.
ROUND_UP = 1 + 2.0**-20
ROUND_DOWN = 1 - 2.0**-20

# After a huge shift, the drift swamps every gap in float32 and all rows are scanned, however little moves next. So a
# full scan clears a drift that has grown to many times its latest increase: soon if that scan is nearly free.
NEARLY_ALL = 0.9  # the share of the rows
STALE_SOON = 2.0**12  # float32 then has half its digits left for a gap
STALE_LATE = 2.0**200  # in effect, only once the centres stand still


class Thresholds(NamedTuple):
    """The drifts of the clusters as float32, rounded each way."""

    limits: np.ndarray  # A row is skipped if its stored gap exceeds `limits[label + 1]`.
    bases: np.ndarray  # A row that is scanned stores its new gap plus `bases[label]`.


def stale_ratio(scanned_share: float) -> float:
    """How many times its latest increase a drift may be, before it is cleared."""
    return STALE_SOON if scanned_share > NEARLY_ALL else STALE_LATE


@np.errstate(over="ignore")  # A limit that overflows has every row scanned, as it should.
def add_drift(state: AssignmentState, centers: np.ndarray, metric: Metric) -> Thresholds:
    """Record in `state` that its centres have shifted to these. It is k numbers, and so work for the host."""
    assert state.screen is not None
    differences = (centers - to_host(state.centers)) * state.screen.scale
    underflow = metric.root(centers.shape[1] * LEAST_TERM)
    shifts = metric.root(metric.term(differences).sum(axis=1)) * ROUND_UP + underflow
    second, largest = np.sort(np.append(shifts, 0))[-2:]
    increase = shifts + np.where(shifts == largest, second, largest)

    state.centers = centers
    state.clusters = to_host(state.clusters).copy()  # A view of another library's array may be read-only.
    drift = state.clusters[:, DRIFT] + increase
    is_stale = drift > stale_ratio(state.scanned_share) * increase
    state.clusters[:, DRIFT] = np.where(is_stale, 0, drift)
    state.clusters[:, [RADIUS, TOP]] = np.inf

    limits = np.where(is_stale, np.inf, drift * ROUND_UP)
    limits = np.append(np.inf, limits)  # for the label -1
    bases = state.clusters[:, DRIFT] * ROUND_DOWN
    return Thresholds(limits.astype(np.float32), bases.astype(np.float32))
