"""Fits whose clusters are grown on a sketch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans

import oracle
import xkmeans
from oracle import blobs, host
from xkmeans._algorithms.partition import lexicographic_order


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_backend_grows_the_same_centres(xp, kernels, metric):
    X, weights = blobs(900, 5, 60, dtype=np.float32), np.arange(900, dtype=np.float32) % 4
    options = {"metric": metric, "sample_weight": weights, "random_state": 0, "refine": 0.02}
    fit = xkmeans.kmeans(xp.asarray(X), 40, kernels=kernels, **options)
    assert host(fit.centers).tobytes() == xkmeans.kmeans(X, 40, kernels="portable", **options).centers.tobytes()
    np.testing.assert_array_equal(host(fit.labels), oracle.nearest(X, host(fit.centers), metric))


def test_threads_and_streaming_change_no_bit():
    X = blobs(60_000, 40, 300, spread=1, dtype=np.float32)
    runs = [{"n_threads": 1}, {"n_threads": 3}, {"memory": "4MB"}, {"kernels": "portable"}]
    assert len({xkmeans.kmeans(X, 150, random_state=0, **each).centers.tobytes() for each in runs}) == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_thousand_clusters_beat_scikit_learn_and_agree_with_themselves(metric):
    X = blobs(12_000, 24, 1500, spread=1, dtype=np.float32)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    fit = xkmeans.kmeans(X, 1000, metric=metric, random_state=0)
    assert fit.sizes.min() > 0
    np.testing.assert_array_equal(fit.labels, fit.predict(X))
    assert fit.centers.tolist() == sorted(fit.centers.tolist())
    if metric == "cosine":
        np.testing.assert_allclose(np.linalg.norm(fit.centers, axis=1), 1, atol=1e-6)
    else:
        assert fit.inertia < 0.97 * KMeans(1000, random_state=0).fit(X).inertia_


@pytest.mark.parametrize("far", [1e3, 1e15])
def test_a_far_row_gets_a_centre_and_blurs_no_other(far):
    nodes = np.indices((6, 6)).reshape(2, -1).T
    X = np.vstack([np.random.default_rng(0).normal(nodes.repeat(1000, axis=0), 0.05), [[far, far]]])
    assert sorted(xkmeans.kmeans(X, 37, random_state=0).sizes) == [1] + [1000] * 36


@pytest.mark.parametrize("distinct", [1, 20, 39, 40, 41, 60])
def test_few_distinct_rows(distinct, recwarn):
    X = np.resize(blobs(distinct, 3, 5), (120, 3))
    fit = xkmeans.kmeans(X, 40, random_state=0)
    oracle.assert_consistent(X, fit)
    assert (fit.stop_reason == "few_distinct_rows") == (distinct < 40) == bool(recwarn)


@given(st.lists(st.tuples(*[st.sampled_from([-1e300, -2.0, -5e-324, -0.0, 0.0, 1.0, 1.5])] * 3), min_size=1))
def test_the_order_of_centres_is_pythons(rows):
    assert lexicographic_order(np.array(rows)).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


def separated(kind, rng):
    """Rows, weights and a k on which plain k-means++ does very well."""
    if kind == "one-hot":
        return np.eye(150)[rng.integers(150, size=6000)] + 0.01 * rng.normal(size=(6000, 150)), None, 150
    if kind == "blobs":
        return blobs(8000, 64, 100, rng.integers(99), spread=10), None, 100
    if kind == "rare groups":
        shares = np.arange(1, 301) ** -1.5
        means = 100 * rng.normal(size=(300, 32))[rng.choice(300, 20_000, p=shares / shares.sum())]
        return means + rng.normal(size=means.shape), None, 300
    weights = (
        np.exp(3 * rng.normal(size=6000)) if kind == "skewed weights" else np.where(np.arange(6000) < 600, 1, 1e-6)
    )
    return rng.normal(size=(6000, 16)), weights, 100


@pytest.mark.parametrize("refine", [0.001, 1])
@pytest.mark.parametrize("kind", ["one-hot", "blobs", "rare groups", "skewed weights", "a few heavy rows"])
def test_growing_is_no_worse_than_the_textbook_fit(kind, refine):
    for seed in range(3):
        X, weights, k = separated(kind, np.random.default_rng(seed))
        fits = [xkmeans.kmeans(X, k, sample_weight=weights, random_state=seed, refine=each) for each in (refine, False)]
        assert fits[0].inertia < 1.01 * fits[1].inertia
