"""Fast, exact k-means for NumPy, CuPy, PyTorch and JAX arrays."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xkmeans._api.choose_k import Choice, choose_k
from xkmeans._api.distances import pairwise_distances
from xkmeans._api.kmeans import kmeans
from xkmeans._api.result import Clustering, ConvergenceWarning
from xkmeans._api.scores import (
    calinski_harabasz_score,
    center_silhouette_score,
    davies_bouldin_score,
    silhouette_samples,
    silhouette_score,
)
from xkmeans._api.stability import stability
from xkmeans._old_pickles import install_finder as _install_finder
from xkmeans._version import __version__ as __version__

if TYPE_CHECKING:
    from xkmeans._api.estimators import KMeans, k_means, kmeans_plusplus

_install_finder()

__all__ = [
    "Choice",
    "Clustering",
    "ConvergenceWarning",
    "KMeans",
    "MiniBatchKMeans",
    "Source",
    "TableClustering",
    "backends",
    "calinski_harabasz_score",
    "center_silhouette_score",
    "choose_k",
    "cluster_table",
    "davies_bouldin_score",
    "k_means",
    "kmeans",
    "kmeans_plusplus",
    "load",
    "pairwise_distances",
    "silhouette_samples",
    "silhouette_score",
    "stability",
]

# Names whose modules load large libraries, and so wait for their first use.
_LAZY = {
    "KMeans": "_api.estimators",
    "MiniBatchKMeans": "_api.estimators",
    "Source": "_data.sources",
    "TableClustering": "_tables.api",
    "backends": "_api.backends",
    "cluster_table": "_tables.api",
    "k_means": "_api.estimators",
    "kmeans_plusplus": "_api.estimators",
    "load": "_tables.api",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'xkmeans' has no attribute {name!r}")
    return getattr(import_module(f"xkmeans.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
