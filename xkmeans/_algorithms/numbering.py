"""Carrying the numbers of earlier clusters over to new ones, so that as many rows as possible keep their label."""

import numpy as np

from xkmeans._algorithms.passes import nearest_labels, positions_for
from xkmeans._algorithms.sampling import weights_of
from xkmeans._core.device import Array, to_host
from xkmeans._data.memory import MemoryRows

_KEEPING_BONUS = 1e-9  # of the whole weight, for a cluster that keeps its number: it only settles ties


def matching_order(rows: MemoryRows, earlier: Array, centers: Array) -> np.ndarray:
    """For each earlier centre, the new one that is to have its number."""
    from scipy.sparse import coo_array, eye_array, hstack  # SciPy takes longer to import than a small fit.
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    def labels_at(points: Array) -> np.ndarray:
        return to_host(nearest_labels(rows.kernels, rows.block, positions_for(rows, points)))

    k = len(earlier)
    old, new, weights = labels_at(earlier), labels_at(centers), weights_of(rows)
    overlaps = coo_array((weights / weights.sum() * (1 + _KEEPING_BONUS * (old == new)), (old, new)), (k, k)).tocsr()

    # An earlier cluster may match none, for which each has a column of its own. No edge may weigh zero.
    overlaps.data += 1
    numbers, matches = min_weight_full_bipartite_matching(hstack([overlaps, eye_array(k)]).tocsr(), maximize=True)
    order = matches[numbers.argsort()].astype(np.intp)
    is_unmatched = order >= k
    order[is_unmatched] = np.setdiff1d(np.arange(k), order)
    return order
