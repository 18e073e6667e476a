"""What is particular to `MiniBatchKMeans`: running means, and centres that stay alive."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import cluster

import oracle
import xkmeans


def make(k, **options):
    return xkmeans.MiniBatchKMeans(k, **{"random_state": 0, **options})


@given(st.integers(0, 999), st.lists(st.integers(1, 30), min_size=1, max_size=5), st.sampled_from([0, 1.7e12]))
def test_a_centre_is_the_mean_of_all_rows_it_was_given(seed, sizes, offset):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(3, 2)) + offset
    model, seen = make(3, init=centers, reassignment_ratio=0), []
    for size in [3, *sizes]:
        X, weights = rng.normal(size=(size, 2)) + offset, rng.random(size)
        seen.append((X, weights, oracle.nearest(X, centers)))
        centers = model.partial_fit(X, sample_weight=weights).cluster_centers_
        np.testing.assert_array_equal(model.labels_, oracle.nearest(X, centers))
        assert model.inertia_ == pytest.approx(oracle.inertia(X, centers, weights))
    X, weights, labels = map(np.concatenate, zip(*seen, strict=True))
    for j in set(labels):
        mean = oracle.exact_mean(X[labels == j], weights[labels == j])
        np.testing.assert_allclose(centers[j], mean, rtol=0, atol=1e-14 + 4 * np.spacing(offset))
    assert model.n_steps_ == 1 + len(sizes)


def test_partial_fit_follows_sklearn_from_the_same_start():
    X = oracle.blobs(1000, 3, 5)
    ours, theirs = (module.MiniBatchKMeans(5, init=X[:5], reassignment_ratio=0) for module in (xkmeans, cluster))
    for batch in np.split(X, 10):
        np.testing.assert_allclose(ours.partial_fit(batch).cluster_centers_, theirs.partial_fit(batch).cluster_centers_)


@pytest.mark.parametrize("seed", range(3))
def test_inertia_is_below_sklearns(seed):
    X = oracle.blobs(20_000, 8, 30, seed)
    ours, theirs = (module.MiniBatchKMeans(30, random_state=seed).fit(X) for module in (xkmeans, cluster))
    assert oracle.inertia(X, ours.cluster_centers_) < oracle.inertia(X, theirs.cluster_centers_)


@pytest.mark.parametrize("options", [{}, {"reassignment_ratio": 0}, {"compute_labels": False}, {"batch_size": 3}])
def test_fit_leaves_no_cluster_empty(options):
    X = oracle.blobs(200, 2, 3)
    X[::2] = 0
    model = make(20, init=np.full((20, 2), 1e6), max_iter=2, **options).fit(X)
    assert len(set(oracle.nearest(X, model.cluster_centers_))) == 20
    assert hasattr(model, "labels_") == model.compute_labels


def test_spare_centres_wait_for_distinct_rows():
    model = make(4).partial_fit(np.zeros((10, 1)))
    for value in (10.0, 20.0, 30.0):
        model.partial_fit(np.full((10, 1), value))
    assert sorted(model.cluster_centers_[:, 0]) == [0, 10, 20, 30]


def test_a_starved_centre_moves_but_a_small_far_cluster_stays(kernels):
    rng = np.random.default_rng(0)
    model = make(3, init=[[0.0], [0.001], [1e4]], kernels=kernels).partial_fit([[0.0], [0.001], [1e4]])
    model.partial_fit(-rng.random((1000, 1)) - 50 * (np.arange(1000) % 2)[:, None])
    np.testing.assert_allclose(model.cluster_centers_[:, 0], [-0.5, -50.5, 1e4], atol=0.1)


def test_rows_of_no_weight_are_never_drawn():
    X = np.concatenate([oracle.blobs(3000, 2, 2), np.full((3000, 2), 1e6)])
    model = make(4, batch_size=8, max_iter=1).fit(X, sample_weight=np.arange(6000) < 3000)
    assert np.abs(model.cluster_centers_).max() < 100


def test_small_steps_add_up_in_float32():
    model = make(1).partial_fit(np.full((1, 1), 1024, np.float32), sample_weight=[1e5])
    for _ in range(100):
        model.partial_fit(np.full((1, 1), 1025, np.float32))
    assert model.cluster_centers_[0, 0] == np.float32(1024 + 100 / 100_100)


def test_a_refused_batch_and_a_pickle_change_nothing():
    X = oracle.blobs(300, 2, 3, dtype=np.float32)
    model, expected = (make(3).fit(X[:200]) for _ in range(2))
    earlier = model.cluster_centers_
    for bad, weights in [([[np.nan, 0]], None), ([[1, 2, 3]], None), ([[1, 2]], [0]), ([[1e60, 0]], None)]:
        with pytest.raises(ValueError, match=r"NaN|features|zero|dtype"):
            model.partial_fit(bad, sample_weight=weights)
    copy = pickle.loads(pickle.dumps(model)).partial_fit(X[200:])
    np.testing.assert_array_equal(earlier, expected.cluster_centers_)
    np.testing.assert_array_equal(copy.cluster_centers_, expected.partial_fit(X[200:]).cluster_centers_, strict=True)


def test_a_first_batch_needs_k_rows():
    model = make(3)
    with pytest.raises(ValueError, match="n_samples=2 should be >= n_clusters=3"):
        model.partial_fit([[0], [1]])
    assert model.partial_fit([[0, 0], [1, 1], [2, 2]]).inertia_ == 0
