"""k-means the slow and obvious way, in float64. It shares no code with the package."""

from fractions import Fraction

import numpy as np


def host(array):
    """An array of any library as a NumPy array."""
    if hasattr(array, "get"):
        return array.get()
    return array if isinstance(array, np.ndarray) else np.from_dlpack(array, device="cpu")


def costs(X, centers, metric="euclidean", p=2):
    """Rows by centres. Columns are added from left to right."""
    X, centers = np.asarray(X, np.float64), np.asarray(centers, np.float64)
    if metric == "cosine":
        return 1 - X @ centers.T / np.outer(np.linalg.norm(X, axis=1), np.linalg.norm(centers, axis=1))
    p = {"euclidean": 2, "manhattan": 1}.get(metric, p)
    total = np.zeros((len(X), len(centers)))
    for column in range(X.shape[1]):
        gap = np.abs(X[:, column, None] - centers[:, column])
        total += gap * gap * gap if p == 3 else gap**p
    return total


def nearest(X, centers, metric="euclidean", p=2):
    return costs(X, centers, metric, p).argmin(axis=1)


def inertia(X, centers, weights=None, metric="euclidean", p=2):
    return float((costs(X, centers, metric, p).min(axis=1) * (1 if weights is None else weights)).sum())


def exact_mean(rows, weights=None):
    """The weighted mean in rational arithmetic, rounded once."""
    weights = [Fraction(float(weight)) for weight in (np.ones(len(rows)) if weights is None else weights)]
    columns = np.asarray(rows, np.float64).T.tolist()
    return np.array(
        [float(sum(Fraction(x) * w for x, w in zip(c, weights, strict=True)) / sum(weights)) for c in columns]
    )


def lloyd(X, start, steps, weights=None):
    """The centres, and the inertia after each of `steps` iterations in which no cluster falls empty."""
    X, centers, history = np.asarray(X, np.float64), np.asarray(start, np.float64), []
    weights = np.ones(len(X)) if weights is None else weights
    for _ in range(steps):
        labels = nearest(X, centers)
        centers = np.array([np.average(X[labels == j], 0, weights[labels == j]) for j in range(len(centers))])
        history.append(inertia(X, centers, weights))
    return centers, history


def assert_consistent(X, fit, weights=None):
    """A Euclidean result agrees with itself: labels, sizes, inertia and, once converged, centres."""
    X, centers, labels = np.asarray(X, np.float64), host(fit.centers), host(fit.labels)
    assert labels.dtype == np.int32
    np.testing.assert_array_equal(labels, nearest(X, centers))
    np.testing.assert_array_equal(host(fit.sizes), np.bincount(labels, minlength=len(centers)))
    np.testing.assert_allclose(fit.inertia, inertia(X, centers, weights), rtol=1e-11, atol=1e-300)
    weights = np.ones(len(X)) if weights is None else np.asarray(weights)
    distinct = len(np.unique(X[weights > 0].astype(centers.dtype) + 0.0, axis=0))
    assert len(np.unique(labels[weights > 0])) == min(len(centers), distinct)
    if fit.stop_reason == "converged":
        for j, center in enumerate(centers):
            rows, own = X[labels == j], weights[labels == j]
            room = np.spacing(np.abs(center)) + 8 * np.finfo(float).eps * np.abs(rows[own > 0]).max(axis=0)
            assert (np.abs(center - exact_mean(rows, own)) <= room).all()


def blobs(n, d, k, seed=0, spread=4.0, dtype=np.float64):
    rng = np.random.default_rng(seed)
    return (spread * rng.normal(size=(k, d))[rng.integers(k, size=n)] + rng.normal(size=(n, d))).astype(dtype)
