"""Between the public functions and `fit`: the result, and what to warn of."""

import warnings
from typing import Any

import numpy as np

from xkmeans._algorithms.fit import FitContext, Outcome, fit
from xkmeans._algorithms.options import Options
from xkmeans._algorithms.seeding import EarlierFit
from xkmeans._api.progress_bar import progress_bar
from xkmeans._api.result import Clustering
from xkmeans._core.device import to_host
from xkmeans._core.option_names import option_name, option_set_to
from xkmeans._data.rows import Rows


def as_start(init: Any) -> Any:
    """A user's `init`, with an earlier result reduced to what the algorithms take of it."""
    if isinstance(init, Clustering):
        return EarlierFit(to_host(init.centers), init.columns)
    if hasattr(type(init), "predict"):
        advice = "pass it to cluster_table" if hasattr(type(init), "profile") else "pass its cluster_centers_"
        raise TypeError(f"init cannot be a {type(init).__name__} here; {advice}.")
    return init


def fit_rows(rows: Rows, options: Options, rng: np.random.Generator | None) -> Clustering:
    """Cluster an opened table. Callers report on `stop_reason`; see `warn_of`."""
    context = FitContext(rows, options, rng)
    with progress_bar(options.progress) as context.progress:
        return result_of(fit(context, options.k))


def result_of(outcome: Outcome) -> Clustering:
    """An outcome in the user's library and terms. Its table must still be open."""
    partition, descent = outcome.partition, outcome.descent
    rows, xp = partition.rows, partition.device.xp
    output, reported = rows.output_device, rows.metric.reported
    centers = xp.asarray(partition.centers, copy=True)  # The user may change them, and lazy labels must not see it.
    return Clustering(
        centers=output.put(partition.device.put(centers, getattr(xp, rows.dtype.__name__))),
        labels=partition.labels(),
        inertia=reported(outcome.cost),
        sizes=output.put(partition.sizes(), output.index_dtype),
        n_iter=len(descent.gains),
        stop_reason=descent.reason,
        history=tuple(map(reported, descent.history(outcome.cost))),
        restarts=tuple(map(reported, outcome.restarts)),
        backend=rows.backend,
        kernels=rows.kernels.name,
        columns=rows.columns,
        metric=rows.metric,
        occupied=partition.k - partition.empty,
        skipped=rows.survey.blank,
    )


def warn_of(result: Clustering, category: type[Warning]) -> None:
    """Give a public function's caller any warnings. `category` is that of a fit which did not converge."""
    if result.skipped:
        rows = (
            "1 row is all zeros, and so has"
            if result.skipped == 1
            else f"{result.skipped:,} rows are all zeros, and so have"
        )
        warnings.warn(f"{rows} no direction for the cosine metric. Such a row gets the label -1.", stacklevel=4)
    if message := _complaint(result):
        warnings.warn(message, category, stacklevel=4)


def _complaint(result: Clustering) -> str | None:
    if result.stop_reason == "max_iter":
        limit, advice = option_set_to("max_iter", result.n_iter), f"{option_name('max_iter')} or {option_name('tol')}"
        return f"The fit stopped at {limit} before it converged. Raise {advice}."
    if result.stop_reason == "few_distinct_rows":
        found, k = result.occupied, result.centers.shape[0]
        return (
            f"Number of distinct clusters ({found}) found smaller than n_clusters ({k}). "
            f"Possibly due to duplicate points in X: it has only {found} distinct rows of positive weight."
        )
    return None
