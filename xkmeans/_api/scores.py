"""Scores of a labelling. All work in batches, in float64, so they stay right far from the origin."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from xkmeans._algorithms.dispersion import Dispersion, dispersion_scores
from xkmeans._algorithms.partition import Clusters
from xkmeans._algorithms.sampling import weights_of
from xkmeans._algorithms.silhouettes import center_silhouettes, silhouettes
from xkmeans._core.checks import Seed, as_generator, check_count
from xkmeans._core.device import HOST, Array, device_of, to_host
from xkmeans._core.guest import own_error_state
from xkmeans._core.inputs import refuse_masked
from xkmeans._core.metrics import Metric
from xkmeans._data.memory import MemoryRows
from xkmeans._data.opening import open_in_memory
from xkmeans._kernels.dispatch import EXACT_COMPARISON, Engine

# About how many exact distances a row costs in the scores that take linear time. They only size the job.
_CENTER_SILHOUETTE_DISTANCES, _DISPERSION_DISTANCES = 16, 4


def _is_missing(label: Any) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas' NA is neither equal to itself nor unequal.
        return True


def _label_codes(labels: Any) -> tuple[np.ndarray, int]:
    """Labels of any sortable type as 0 .. k - 1, and k."""
    refuse_masked(labels, "labels")
    labels = np.asarray(labels) if device_of(labels) is HOST else to_host(labels)
    if labels.ndim != 1:
        raise ValueError(f"labels must be 1-D, got shape {labels.shape}.")
    missing = np.flatnonzero([*map(_is_missing, labels)] if labels.dtype == object else labels != labels)
    if len(missing):
        raise ValueError(f"labels is missing at row {missing[0]}.")
    try:
        names, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"labels must be of one type that can be sorted: {error}.") from error
    return codes.astype(np.int32), len(names)


def _taking_part(rows: MemoryRows) -> np.ndarray:
    """The rows that have something to compare."""
    return np.flatnonzero(weights_of(rows))


@contextmanager
def _labelled(
    X: Any, labels: Any, metric: Metric, engine: Engine, distances: float | None
) -> Iterator[tuple[MemoryRows, np.ndarray]]:
    """The rows, and their labels as 0 .. k - 1. `distances` sizes the job: how many a row needs, or None for all."""
    codes, k = _label_codes(labels)
    with open_in_memory(X, metric, engine, EXACT_COMPARISON * (distances or len(codes))) as rows:
        if len(codes) != rows.n:
            raise ValueError(f"X has {rows.n} rows, but labels has {len(codes)}.")
        if rows.survey.blank:  # Their label, such as -1, makes no cluster.
            which = _taking_part(rows)
            kept, k = _label_codes(codes[which])
            codes = np.zeros_like(codes)
            codes[which] = kept
        if not 1 < k < rows.n:
            raise ValueError(f"Number of labels is {k}; a score needs from 2 to n_samples - 1 = {rows.n - 1}.")
        yield rows, codes


@own_error_state
def silhouette_samples(
    X: Any, labels: Any, *, metric: str = "euclidean", p: float = 2, backend: str | None = None, **options: Any
) -> Array:
    """Each row's exact silhouette, from -1 to 1, in X's library. Time grows with the square of the rows.

    Labels may be any sortable values. `metric`, `p`, `backend`, `kernels` and `n_threads` are as in `kmeans`.
    """
    engine = Engine.for_call("silhouette_samples", backend, options)
    with _labelled(X, labels, Metric.named(metric, p), engine, None) as (rows, codes):
        found, which = np.zeros(rows.n, rows.dtype), _taking_part(rows)
        found[which] = silhouettes(rows, codes, which)
        return rows.output_device.put(found)


@own_error_state
def sampled_silhouettes(
    X: Any,
    labels: Any,
    size: int | None,
    *,
    random_state: Seed = None,
    metric: str = "euclidean",
    p: float = 2,
    backend: str | None = None,
    **options: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of `size` random rows, or of all, and their silhouettes against all rows."""
    if size is not None:
        size = check_count("sample_size", size)
    rng = as_generator(random_state)
    engine = Engine.for_call("silhouette_score", backend, options)
    with _labelled(X, labels, Metric.named(metric, p), engine, size) as (rows, codes):
        which = _taking_part(rows)
        if size is not None and size < len(which):
            which = which[np.sort(rng.choice(len(which), size, replace=False))]
        return which, silhouettes(rows, codes, which)


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float = 2,
    sample_size: int | None = None,
    random_state: Seed = None,
    backend: str | None = None,
    **options: Any,
) -> float:
    """The mean silhouette. With `sample_size`, an unbiased estimate: that many rows, each against all rows."""
    options |= {"random_state": random_state, "metric": metric, "p": p, "backend": backend}
    return float(sampled_silhouettes(X, labels, sample_size, **options)[1].mean())


@own_error_state
def center_silhouette_score(
    X: Any, labels: Any, *, metric: str = "euclidean", p: float = 2, backend: str | None = None, **options: Any
) -> float:
    """The mean silhouette with distances to the metric's centres in place of mean distances, in linear time."""
    measure, engine = Metric.named(metric, p), Engine.for_call("center_silhouette_score", backend, options)
    with _labelled(X, labels, measure, engine, _CENTER_SILHOUETTE_DISTANCES) as (rows, codes):
        return float(center_silhouettes(rows, codes)[_taking_part(rows)].mean())


@own_error_state
def _dispersion(X: Any, labels: Any, engine: Engine) -> Dispersion:
    with _labelled(X, labels, Metric(), engine, _DISPERSION_DISTANCES) as (rows, codes):
        return dispersion_scores(Clusters.labelled(rows, codes, int(codes.max()) + 1))


def calinski_harabasz_score(X: Any, labels: Any, *, backend: str | None = None, **options: Any) -> float:
    """The variance between clusters over that within them; higher is better. Euclidean only."""
    return _dispersion(X, labels, Engine.for_call("calinski_harabasz_score", backend, options)).calinski_harabasz


def davies_bouldin_score(X: Any, labels: Any, *, backend: str | None = None, **options: Any) -> float:
    """How much each cluster overlaps its most similar one, on average; lower is better. Euclidean only."""
    return _dispersion(X, labels, Engine.for_call("davies_bouldin_score", backend, options)).davies_bouldin
