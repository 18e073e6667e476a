"""Scores of a labelling. All work in batches, in float64, so they stay right far from the origin."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from xkmeans._algorithms import passes
from xkmeans._algorithms.centers import best_centers, means
from xkmeans._algorithms.partition import Clusters
from xkmeans._core.checks import Seed, as_generator, check_count
from xkmeans._core.device import HOST, Array, device_of, slices, to_host
from xkmeans._core.inputs import refuse_masked
from xkmeans._core.metrics import Metric
from xkmeans._data.memory import MemoryRows
from xkmeans._data.opening import open_in_memory
from xkmeans._kernels.contract import Block, Kernels
from xkmeans._kernels.dispatch import Engine

_SUMS_AT_ONCE = 1 << 20  # cells in a batch of rows by clusters, and in a batch of the rows they are compared with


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


@contextmanager
def _labelled(
    X: Any, labels: Any, metric: Metric, engine: Engine, reach: float | None
) -> Iterator[tuple[MemoryRows, np.ndarray]]:
    """The rows, and their labels as 0 .. k - 1. `reach` defaults to the number of rows."""
    codes, k = _label_codes(labels)
    with open_in_memory(X, metric, engine, 4 * (reach or len(codes))) as rows:
        if len(codes) != rows.n:
            raise ValueError(f"X has {rows.n} rows, but labels has {len(codes)}.")
        if not 1 < k < rows.n:
            raise ValueError(f"Number of labels is {k}; a score needs from 2 to n_samples - 1 = {rows.n - 1}.")
        yield rows, codes


def silhouettes(
    rows: MemoryRows, labels: np.ndarray, which: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """The silhouettes of the rows `which`, against all rows. A row alone in its cluster scores 0."""
    work, block = rows.compute_device, rows.block
    weights = np.ones(rows.n) if weights is None else weights
    masses, order = np.bincount(labels, weights), np.argsort(labels, kind="stable")
    k, found = len(masses), []
    for batch in slices(len(which), max(64, _SUMS_AT_ONCE // max(k, rows.d))):
        asked = which[batch]
        askers = Block(block.read(work.put(asked)), work)
        sums = np.zeros((len(asked), k))
        for part in slices(rows.n, max(1024, _SUMS_AT_ONCE // rows.d)):
            others = order[part]
            first, last = labels[others[[0, -1]]].tolist()
            edges = labels[others].searchsorted(np.arange(first, last + 2)).tolist()
            points, shares = block.read(work.put(others)), work.put(weights[others])
            sums[:, first : last + 1] += to_host(rows.kernels.distance_sums(askers, points, shares, edges))
        own = np.arange(len(asked)), labels[asked]
        company = masses[labels[asked]] - weights[asked]
        inside = sums[own] / np.where(company > 0, company, np.nan)
        sums[own], sums[:, masses == 0] = np.inf, np.inf
        found.append(_contrast(inside, (sums / np.where(masses > 0, masses, 1)).min(axis=1)))
    return np.concatenate(found)


def _contrast(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num((outside - inside) / np.maximum(inside, outside))


def silhouette_samples(
    X: Any, labels: Any, *, metric: str = "euclidean", p: float = 2, backend: str | None = None, **options: Any
) -> Array:
    """Each row's exact silhouette, from -1 to 1, in X's library. Time grows with the square of the rows.

    Labels may be any sortable values. `metric`, `p`, `backend`, `kernels` and `n_threads` are as in `kmeans`.
    """
    with _labelled(X, labels, Metric.named(metric, p), Engine(backend, **options), None) as (rows, codes):
        return rows.output_device.put(silhouettes(rows, codes, np.arange(rows.n)).astype(rows.dtype))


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
    size, rng = size if size is None else check_count("sample_size", size), as_generator(random_state)
    with _labelled(X, labels, Metric.named(metric, p), Engine(backend, **options), size) as (rows, codes):
        whole = size is None or size >= rows.n
        which = np.arange(rows.n) if whole else np.sort(rng.choice(rows.n, size, replace=False))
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


def center_silhouette_score(
    X: Any, labels: Any, *, metric: str = "euclidean", p: float = 2, backend: str | None = None, **options: Any
) -> float:
    """The mean silhouette with distances to the metric's centres in place of mean distances, in linear time."""
    with _labelled(X, labels, Metric.named(metric, p), Engine(backend, **options), 16) as (rows, codes):
        clusters = Clusters.labelled(rows, codes, int(codes.max()) + 1)
        centers, block, kernels = best_centers(clusters)[0], rows.block, rows.kernels
        own = block.marked.labels
        inside, outside = (
            to_host(rows.metric.distance(kernels.costs(block, slice(0, rows.n), centers, each)))
            for each in (own, kernels.runners_up(block, centers, own, rows.compute_device.put(np.ones(clusters.k))))
        )
        return float((_contrast(inside, outside) * (np.bincount(codes)[codes] > 1)).mean())


def _block_scatter(kernels: Kernels, block: Block, centers: Array) -> np.ndarray:
    """For each cluster, the weighted sums of its rows' squared distances and distances to its centre, and the number
    of its rows that have a positive weight."""
    k = centers.shape[0]
    sums = np.zeros((3, k))
    for slab, costs in passes.own_costs(kernels, block, centers):
        labels, costs = to_host(block.marked.labels[slab]).astype(np.intp), to_host(costs)
        weights = np.ones(len(costs)) if block.weights is None else to_host(block.weights[slab])
        sums += [np.bincount(labels, each, k) for each in (costs * weights, np.sqrt(costs) * weights, weights > 0)]
    return sums


def dispersion_scores(clusters: Clusters) -> tuple[float, float]:
    """Calinski-Harabasz and Davies-Bouldin of Euclidean clusters, none of them empty, from one pass."""
    rows, k, work = clusters.rows, clusters.k, clusters.rows.compute_device
    placed = work.put(means(clusters))
    centers, weights = to_host(placed), to_host(clusters.weights)
    squares, lengths, counts = np.sum(rows.map(_block_scatter, placed), axis=0)
    offsets = centers - centers[0]
    between = weights @ ((offsets - np.average(offsets, axis=0, weights=weights)) ** 2).sum(axis=1)
    within = squares.sum()
    calinski_harabasz = between * (counts.sum() - k) / (within * (k - 1)) if within else 1.0
    radii, worst = lengths / weights, 0.0
    for some in slices(k, max(1, _SUMS_AT_ONCE // k)):
        apart = to_host(rows.kernels.distances(Block(placed[some, :], work), placed, np.float64))
        worst += ((radii[some, None] + radii) / np.where(apart > 0, apart, math.inf)).max(axis=1).sum()
    return float(calinski_harabasz), float(worst / k)


def _dispersion(X: Any, labels: Any, engine: Engine) -> tuple[float, float]:
    with _labelled(X, labels, Metric(), engine, 4) as (rows, codes):
        return dispersion_scores(Clusters.labelled(rows, codes, int(codes.max()) + 1))


def calinski_harabasz_score(X: Any, labels: Any, *, backend: str | None = None, **options: Any) -> float:
    """The variance between clusters over that within them; higher is better. Euclidean only."""
    return _dispersion(X, labels, Engine(backend, **options))[0]


def davies_bouldin_score(X: Any, labels: Any, *, backend: str | None = None, **options: Any) -> float:
    """How much each cluster overlaps its most similar one, on average; lower is better. Euclidean only."""
    return _dispersion(X, labels, Engine(backend, **options))[1]
