"""When the last descent of a refined fit may stop: once a further step would save too little to repay its time."""

import numpy as np

from xkmeans._algorithms.lloyd import Limits, descend
from xkmeans._algorithms.partition import Partition

_USUAL_TOL = 1e-4
_WORTHWHILE = 1.5e-4  # the share of the cost that a step must save, at that `tol`
# In fewer columns than these, bounds skip most rows, and a step need save only as much less.
_WIDE, _NARROWEST = 32, 2
# Each cluster past these adds to what it must save. A step then takes as long as many passes over a sketch.
_MANY_CLUSTERS, _PER_CLUSTER, _MOST = 512, 1e-5, 1e-2
_MOMENTUM = 0.8  # With more, the centres overshoot.
_QUICK_STEP = 5e6  # multiply-adds. So small a table takes plain steps, and often ends at a fixed point.


def least_saving(k: int, d: int, tol: float) -> float:
    """As a share of the cost."""
    share = _WORTHWHILE * np.clip(d, _NARROWEST, _WIDE) / _WIDE + _PER_CLUSTER * max(0, k - _MANY_CLUSTERS)
    return float(min(share, _MOST) * min(tol / _USUAL_TOL, 1))


def settle(partition: Partition, limits: Limits, cost: float, tol: float) -> Limits:
    """Bring centres that a search has found close to rest on all rows. Returns the limits for the last descent.

    What is left is a slow creep, which momentum covers in a fraction of the passes.
    """
    rows = partition.rows
    limits = limits._replace(gain=cost * least_saving(partition.k, rows.d, tol))
    if rows.n * partition.k * rows.d <= _QUICK_STEP:
        return limits
    limits = limits._replace(spares_last_step=True)
    if not rows.is_sparse:  # Their search leaves no creep, and even a look at the next update takes long.
        descend(partition, limits._replace(momentum=_MOMENTUM))
    return limits
