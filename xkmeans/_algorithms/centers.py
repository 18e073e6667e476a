"""Which centre a cluster's rows call for under each metric."""

from xkmeans._algorithms.medians import medians
from xkmeans._algorithms.minimisers import minimisers
from xkmeans._algorithms.partition import Clusters
from xkmeans._core.device import Array
from xkmeans._kernels.lloyd_step import updated_centers


def best_centers(clusters: Clusters) -> tuple[Array, float | None]:
    """The new centres and, if the rule finds it on the way, the cost that they save."""
    metric = clusters.metric
    if metric.p == 2 or metric.center == "mean":
        return updated_centers(clusters.sums, clusters.centers, metric), None
    if metric.p == 1:
        centers, saved = medians(clusters)
        return clusters.device.put(centers), saved
    return clusters.device.put(minimisers(clusters)), None
