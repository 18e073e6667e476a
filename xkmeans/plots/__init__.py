"""Pictures of clusters and of how they were found. Each takes matplotlib axes, or makes its own, and returns them."""

from xkmeans.plots._bands import profile, silhouettes
from xkmeans.plots._curves import choice, convergence, elbow, restarts, silhouette
from xkmeans.plots._points import clusters, overview

__all__ = [
    "choice",
    "clusters",
    "convergence",
    "elbow",
    "overview",
    "profile",
    "restarts",
    "silhouette",
    "silhouettes",
]
