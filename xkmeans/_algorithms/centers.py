"""The update step: the centre that each cluster's rows call for under the metric."""

from xkmeans._algorithms.medians import medians
from xkmeans._algorithms.minimisers import minimisers
from xkmeans._algorithms.partition import Clusters
from xkmeans._core.device import Array, to_host
from xkmeans._core.metrics import inverse_lengths


def means(clusters: Clusters) -> Array:
    """Weighted means from the exact sums. An empty cluster keeps its centre."""
    xp, weights = clusters.work.xp, clusters.weights[:, None]
    if not clusters.empty:
        return clusters.tally.sums() / weights
    divisors = xp.where(weights > 0, weights, xp.ones_like(weights))
    return xp.where(weights > 0, clusters.tally.sums() / divisors, clusters.centers)


def best_centers(clusters: Clusters) -> tuple[Array, float | None]:
    """The new centres and, if the rule finds it on the way, the cost that they save."""
    metric, work = clusters.metric, clusters.work
    if metric.p != 2 and metric.center == "auto":
        start, weights = to_host(clusters.centers), to_host(clusters.weights)
        if metric.p == 1:
            centers, saved = medians(clusters.rows, start, weights, to_host(clusters.tally.sizes()))
            return work.put(centers), saved
        return work.put(minimisers(clusters.rows, start, weights)), None
    centers = means(clusters)
    if not metric.unit_rows:
        return centers, None
    factors = inverse_lengths(centers, work.xp)[:, None]  # Where the rows cancel, any direction is as good.
    return work.xp.where(factors > 0, centers * factors if metric.center == "auto" else centers, clusters.centers), None
