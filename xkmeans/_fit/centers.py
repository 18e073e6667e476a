"""The update step: the centre that each cluster's rows call for."""

from xkmeans._base.arrays import Array
from xkmeans._fit.partition import Partition


def means(partition: Partition) -> Array:
    """Weighted means from the exact sums. An empty cluster keeps its centre."""
    xp, weights = partition.work.xp, partition.weights[:, None]
    if not partition.empty:
        return partition.tally.sums() / weights
    return xp.where(
        weights > 0, partition.tally.sums() / (weights + xp.astype(weights == 0, xp.float64)), partition.centers
    )


def best_centers(partition: Partition) -> Array:
    return means(partition)
