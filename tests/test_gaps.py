"""Rows with gaps are compared over the cells that they have, and a centre averages the cells that are there."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

import xkmeans
from oracle import blobs, host
from xkmeans._core.metrics import Metric


def with_gaps(n, d, k, seed=0, share=0.3, dtype=np.float64):
    """Every row keeps a cell, though not always in the first column."""
    rng, X = np.random.default_rng(seed), blobs(n, d, k, seed, dtype=dtype)
    is_gap = rng.random(X.shape) < share
    is_gap[np.arange(n), rng.integers(d, size=n)] = False
    return np.where(is_gap, np.nan, X)


def costs(X, centers, p):
    return np.nansum(np.abs(X[:, None].astype(float) - centers) ** p, axis=2)


def least_cost(values, weights, p):
    def cost(center):
        return weights @ np.abs(values - center) ** p

    if p == 1:
        return min(map(cost, values))
    return minimize_scalar(cost, bounds=(values.min() - 1, values.max() + 1), options={"xatol": 1e-10}).fun


def assert_at_rest(X, fit, weights, p=2):
    centers, labels = host(fit.centers), host(fit.labels)
    table = costs(X, centers, p)
    np.testing.assert_array_equal(labels, table.argmin(1))
    assert fit.inertia == pytest.approx(weights @ table.min(1), rel=1e-10)
    best = 0
    for cluster, column in np.ndindex(centers.shape):
        rows = (labels == cluster) & ~np.isnan(X[:, column])
        best += least_cost(X[rows, column].astype(float), weights[rows], p) if rows.any() else 0
    assert fit.inertia == pytest.approx(best, rel=1e-6, abs=1e-9)


@given(st.integers(0, 999), st.sampled_from([2, 3, 9, 20]), st.sampled_from([1, 2, 5, 13]), st.booleans())
def test_both_cpu_kernel_sets_reach_the_same_fixed_point(seed, d, k, weighted):
    pytest.importorskip("numba")
    X = with_gaps(70, d, 3, seed)
    weights = np.random.default_rng(seed).uniform(0.1, 3, 70) if weighted else None
    options = {"metric": Metric(gaps=True), "sample_weight": weights, "random_state": seed, "tol": 0, "refine": 0.01}
    portable, tuned = (xkmeans.kmeans(X, k, kernels=name, **options) for name in ("portable", "tuned"))
    assert_at_rest(X, tuned, np.ones(70) if weights is None else weights)
    assert (tuned.centers.tobytes(), tuned.history) == (portable.centers.tobytes(), portable.history)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_every_backend_finds_each_metrics_centre(xp, p):
    X, weights = with_gaps(60, 4, 3, dtype=np.float32), np.arange(1, 61, dtype=np.float32)
    options = {"metric": Metric("minkowski", p, gaps=True), "random_state": 0, "tol": 0, "refine": False}
    fit = xkmeans.kmeans(xp.asarray(X), 3, sample_weight=weights, kernels="portable", **options)
    assert_at_rest(X, fit, weights.astype(float), p)


@pytest.mark.parametrize("init", ["k-means++", "random", "uniform"])
def test_a_streamed_table_gives_the_same_bits(tmp_path, init):
    pd.DataFrame(with_gaps(40_000, 6, 4), columns=list("abcdef")).to_parquet(tmp_path / "gaps.parquet")
    whole, streamed = (
        xkmeans.cluster_table(tmp_path / "gaps.parquet", 4, init=init, random_state=0, memory=memory, refine=0.1)
        for memory in (None, "2MB")
    )
    assert whole.clustering.centers.tobytes() == streamed.clustering.centers.tobytes()
    np.testing.assert_array_equal(whole.labels, streamed.labels)


def test_dask_chunks_give_the_same_bits():
    array = pytest.importorskip("dask.array")
    X, options = with_gaps(300, 5, 3), {"metric": Metric(gaps=True), "random_state": 0, "refine": False}
    chunked = xkmeans.kmeans(array.from_array(X, (110, 5)), 3, **options)
    assert chunked.centers.tobytes() == xkmeans.kmeans(X, 3, **options).centers.tobytes()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_rich_rows_with_gaps_stay_rich_and_a_blank_row_gets_no_label(metric, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(np.repeat([[50.0], [5.0]], [20, 40], axis=0) + rng.normal(size=(60, 6))).add_prefix("y")
    frame.iloc[:8, :4] = frame.iloc[59] = np.nan
    frame["sparse"] = np.where(np.arange(60) % 5 == 0, rng.normal(size=60), np.nan)
    result = xkmeans.cluster_table(frame, 2, metric=metric, random_state=0, kernels="portable")
    assert result.labels.tolist() == [1] * 20 + [0] * 39 + [-1]
    assert (result.skipped, result.dropped) == (1, {"sparse": "mostly empty"})
    if metric == "euclidean":
        np.testing.assert_allclose(result.centers.loc[1], frame.iloc[:20, :6].mean())
    result.save(tmp_path / "model.npz")
    assert xkmeans.load(tmp_path / "model.npz").predict(frame, kernels="portable").equals(result.labels)


def test_kmeans_itself_still_refuses_a_gap():
    with pytest.raises(ValueError, match="NaN"):
        xkmeans.kmeans(with_gaps(20, 3, 2), 2)
