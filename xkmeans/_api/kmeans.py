"""The public `kmeans` function."""

from typing import Any

from xkmeans._algorithms.options import Options
from xkmeans._api.fitting import as_start, fit_rows, warn_of
from xkmeans._api.result import Clustering, ConvergenceWarning
from xkmeans._core.checks import Seed, as_generator
from xkmeans._core.guest import own_error_state
from xkmeans._core.metrics import Metric
from xkmeans._data.opening import open_rows
from xkmeans._kernels.dispatch import Engine


@own_error_state
def kmeans(
    X: Any,
    n_clusters: int,
    *,
    init: Any = "k-means++",
    n_init: int = 1,
    refine: bool | float | str = "auto",
    max_iter: int = 300,
    tol: float = 1e-4,
    metric: str = "euclidean",
    p: float = 2,
    center: str = "auto",
    sample_weight: Any = None,
    random_state: Seed = None,
    backend: str | None = None,
    kernels: str = "auto",
    n_threads: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
) -> Clustering:
    """Cluster the rows of X. The same seed gives the same result on every backend and thread count.

    Args:
        X: Rows by columns: an array of any Array API library, a sparse matrix, a numeric frame or nested lists. It is
            neither changed nor scaled. float32, float16 and bfloat16 give float32 centres, and anything else float64.
        n_clusters: How many clusters to find.
        init: "k-means++"; "random" (different rows); "uniform" (points in the bounding box); an array of
            centres or an earlier `Clustering`, whose cluster numbers carry over; or
            `init(X, n_clusters, random_state)`, which returns such an array.
        n_init: How many starts to try. Given centres are one start.
        refine: Whether to search past the first local optimum. "auto" does, unless centres are given; False
            is the textbook algorithm; a number multiplies the default effort.
        max_iter: The most iterations of any one descent.
        tol: A descent stops once the centres' total squared shift is at most this share of the columns'
            mean variance. It also stops when no label changes.
        metric: "euclidean", "manhattan", "minkowski" or "cosine".
        p: The power of the Minkowski distance, at least 1.
        center: "auto" for the centre that minimises the metric's cost, or "mean" whatever the metric.
        sample_weight: A weight of zero or more for each row.
        random_state: A whole number, a NumPy `Generator` or `RandomState`, or None for a fresh seed.
        backend: None computes where X is, unless the job is too small for its GPU. "numpy" and "cupy" move it
            there, and "auto" to a GPU if that pays. Results always come back to X's library and device.
        kernels: "portable" (Array API only); "tuned", which waits for any compile and is an error where there are
            none; or "auto", which runs the portable ones until the tuned ones are compiled.
        n_threads: Threads for the tuned CPU kernels. The default follows CPU affinity and quota,
            OMP_NUM_THREADS and `threadpoolctl`.
        memory: The memory that a streamed table may use, in bytes or as text such as "2GB".
        progress: Whether to show a progress bar on standard error.

    Warns:
        ConvergenceWarning: At `max_iter`, or if there are fewer distinct rows than clusters.
    """
    options = Options(n_clusters, as_start(init), n_init, refine, max_iter, tol, progress)
    engine = Engine(backend, kernels, n_threads, memory)
    rng = None if random_state is None else as_generator(random_state)
    with open_rows(X, Metric.named(metric, p, center), engine, options.comparisons, weights=sample_weight) as rows:
        result = fit_rows(rows, options, rng)
    warn_of(result, ConvergenceWarning)
    return result
