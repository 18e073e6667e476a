"""The public `stability` function."""

from itertools import islice
from typing import Any

import numpy as np

from xkmeans._algorithms.options import Options, check_fittable
from xkmeans._algorithms.stability import RESAMPLES, recoveries, rows_to_resample
from xkmeans._api.result import Clustering
from xkmeans._core.checks import Seed, as_generator, check_count
from xkmeans._core.device import Array
from xkmeans._core.guest import own_error_state
from xkmeans._data.opening import open_rows
from xkmeans._kernels.dispatch import Engine


@own_error_state
def stability(
    X: Any,
    clustering: Clustering,
    *,
    n_resamples: int = RESAMPLES,
    sample_weight: Any = None,
    random_state: Seed = None,
    backend: str | None = None,
    **options: Any,
) -> Array:
    """For each cluster of a `kmeans` result, how well it comes back on resampled rows of X: from 0 to 1.

    It is the mean Jaccard similarity to the most similar cluster of a fresh fit. From 0.75 on a cluster is stable, and
    below 0.6 it is one of many ways to cut the rows. `backend`, `kernels`, `n_threads` and `memory` are as in `kmeans`.
    """
    if not isinstance(clustering, Clustering):
        advice = " Its stability is its own attribute." if hasattr(type(clustering), "stability") else ""
        raise TypeError(f"clustering must be a result of kmeans, got a {type(clustering).__name__}.{advice}")
    count, rng = check_count("n_resamples", n_resamples), as_generator(random_state)
    engine, k = Engine.for_call("stability", backend, options), clustering.centers.shape[0]
    given: dict[str, Any] = {"weights": sample_weight, "columns": clustering.columns}
    with open_rows(X, clustering.metric, engine, Options(k, refine=False).comparisons, **given) as rows:
        check_fittable(rows, k)
        found = islice(recoveries(rows_to_resample(rows, k, rng), clustering.centers, rng), count)
        return rows.output_device.put(np.mean(list(found), axis=0))
