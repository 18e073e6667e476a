"""Comparing a fit of rows that live elsewhere with the fit of the same rows in memory."""

import numpy as np

import oracle
import xkmeans

# 17,500 rows are enough for the fit to work on a sample. The first thousand are far from the rest.
TABLE = oracle.blobs(17_500, 4, 3, dtype=np.float32) * np.where(np.arange(17_500) < 1000, 1, 40).astype("f4")[:, None]
WEIGHTS = np.random.default_rng(1).random(len(TABLE)) * (np.arange(len(TABLE)) // 2000 != 1)
METRICS = [
    {"metric": "manhattan"},
    {"metric": "minkowski", "p": 3},
    {"metric": "cosine"},
    {"metric": "cosine", "center": "mean"},
]


def assert_same(fit, expected):
    for name in ("centers", "labels", "sizes"):
        np.testing.assert_array_equal(np.asarray(getattr(fit, name)), getattr(expected, name), strict=True)
    for name in ("inertia", "n_iter", "stop_reason", "restarts"):
        assert getattr(fit, name) == getattr(expected, name)


def check_fit(elsewhere, X, k, memory=None, **options):
    """Fit both, and return the fit of `elsewhere` once it is known to have the same bits."""
    fit = xkmeans.kmeans(elsewhere, k, random_state=0, memory=memory, **options)
    assert_same(fit, xkmeans.kmeans(X, k, random_state=0, **options))
    return fit
