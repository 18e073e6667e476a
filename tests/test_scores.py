"""Cluster scores, and `choose_k`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import metrics

import oracle
import xkmeans
from oracle import host
from strategies import seeds

B = np.array([[0.0], [1], [2], [10], [11], [12]])
POINTS = np.array([
    [-39, -22, -40, -33, -28, -5, 12, 9, 26, 28, 35, 37, 29, 0],
    [32, 38, 23, 37, 37, -1, 1, -11, 31, 25, 30, 23, 29, 0],
]).T  # fmt: skip


@pytest.mark.parametrize(
    "options", [{}, {"metric": "manhattan"}, {"metric": "minkowski", "p": 3}, {"metric": "cosine"}]
)
def test_silhouettes_agree_with_scikit_learn(xp, kernels, options):
    X, labels = (
        oracle.blobs(150, 7, 4, dtype=np.float32),
        np.random.default_rng(0).integers(5, size=150, dtype=np.int32),
    )
    found = xkmeans.silhouette_samples(xp.asarray(X), xp.asarray(labels), kernels=kernels, **options)
    assert type(found) is type(xp.asarray(X))
    np.testing.assert_allclose(host(found), metrics.silhouette_samples(X.astype(float), labels, **options), atol=1e-7)


@given(n=st.integers(12, 200), d=st.integers(1, 9), k=st.integers(2, 10), seed=seeds)
def test_every_score_agrees_with_scikit_learn(kernels, n, d, k, seed):
    X, labels = oracle.blobs(n, d, 3, seed), np.random.default_rng(seed).permutation(np.arange(n) ** 2 % (k + 1))
    for name in ("silhouette_score", "calinski_harabasz_score", "davies_bouldin_score"):
        expected = getattr(metrics, name)(X, labels)
        assert getattr(xkmeans, name)(X, labels, kernels=kernels) == pytest.approx(expected, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize(("offset", "dtype"), [(0, np.float32), (1e6, np.float32), (1.7e12, np.float64)])
def test_scores_far_from_the_origin(xp, kernels, offset, dtype):
    X, labels = xp.asarray((B + offset).astype(dtype)), list("aaabbb")
    assert xkmeans.silhouette_score(X, labels, kernels=kernels) == pytest.approx(0.865657, abs=1e-6)
    assert xkmeans.calinski_harabasz_score(X, labels, kernels=kernels) == pytest.approx(150)
    assert xkmeans.davies_bouldin_score(X, labels, kernels=kernels) == pytest.approx(2 / 15)
    assert xkmeans.center_silhouette_score(X, labels, kernels=kernels) == pytest.approx((10 / 11 + 1 + 8 / 9) / 3)


def test_a_row_alone_scores_zero():
    assert xkmeans.silhouette_samples([[0], [1], [10]], [5, 5, 9]) == pytest.approx([0.9, 8 / 9, 0])


def test_the_centre_silhouette_uses_the_metrics_centre():
    X, labels = [[0], [1], [8], [20], [21], [22]], [0, 0, 0, 1, 1, 1]  # Medians 1 and 21.
    expected = np.mean([20 / 21, 1, 6 / 13, 18 / 19, 1, 20 / 21])
    assert xkmeans.center_silhouette_score(X, labels, metric="manhattan") == pytest.approx(expected)


def test_a_sample_is_scored_against_all_rows():
    X, labels = np.r_[np.linspace(0, 1, 198), 50, 51][:, None], [0] * 198 + [1, 1]
    estimates = [xkmeans.silhouette_score(X, labels, sample_size=20, random_state=seed) for seed in range(20)]
    assert estimates == pytest.approx([metrics.silhouette_score(X, labels)] * 20, abs=0.005)
    assert len(set(estimates)) > 1


def test_batches_do_not_change_a_silhouette(monkeypatch):
    X, labels = oracle.blobs(2500, 3, 4), np.arange(2500) % 7
    monkeypatch.setattr("xkmeans._algorithms.silhouettes._CELLS_AT_ONCE", 2000)
    np.testing.assert_allclose(xkmeans.silhouette_samples(X, labels), metrics.silhouette_samples(X, labels), atol=1e-9)


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0] * 6, "labels is 1"), (range(6), "labels is 6"), ([0, 1], "labels has 2"), ([0, 0, np.nan, 1, 1, 1], "row 2")],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        xkmeans.silhouette_score(B, labels)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (pd.Series(["a", "a", None, "b", "b", "b"], dtype="string"), "missing at row 2"),
        (pd.Series([True, True, None, False, False, False], dtype="boolean"), "missing at row 2"),
        (pa.array([0, 0, None, 1, 1, 1]), "missing at row 2"),
        (["a", "a", None, "b", "b", "b"], "missing at row 2"),
        (np.ma.masked_equal([0, 0, -1, 1, 1, 1], -1), "masked at row 2"),
        (np.array([0, 0, 0, "b", "b", "b"], object), "of one type"),
    ],
)
def test_labels_with_gaps_or_mixed_types(labels, message):
    with pytest.raises(ValueError, match=message):
        xkmeans.silhouette_score(B, labels)


@pytest.mark.parametrize("column", [pa.array, pd.Series, pd.Categorical])
def test_labels_in_a_column_of_text(column):
    assert xkmeans.calinski_harabasz_score(B, column(list("aaabbb"))) == pytest.approx(150)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ((B, sparse.csr_array((2, 3))), "Y has 3 columns, but X has 1"),
        ((B, 3.0), "Y must be 2-D"),
        ((B, np.array(3.0)), "Y must be 2-D"),
        (("rows.npy",), "X must be an array or a frame in memory"),
    ],
)
def test_pairwise_distances_name_the_bad_table(tables, message):
    with pytest.raises((TypeError, ValueError), match=message):
        xkmeans.pairwise_distances(*tables)


def test_rows_of_no_weight_change_no_score():
    X, weights = np.r_[B, B + 3], [2] * 6 + [0] * 6
    (score,) = xkmeans.choose_k(X, [2], sample_weight=weights, random_state=0).scores
    assert score == pytest.approx((2, 8, 0.865657, 150, 2 / 15), abs=1e-6)


def test_the_elbow_of_three_pairs(xp):
    X = xp.asarray(np.array([[0], [1], [10], [11], [20], [21]], np.float32))
    choice = xkmeans.choose_k(X, range(1, 6), random_state=0)
    assert choice.table.inertia.tolist() == [401.5, 101.5, 1.5, 1, 0.5]
    assert (choice.k, choice.elbow, choice.clear, choice.notes) == (3, 3, True, ())
    assert host(choice.best.labels).tolist() == [0, 0, 1, 1, 2, 2]


def test_the_fourteen_points():
    choice = xkmeans.choose_k(POINTS, random_state=0)
    assert (choice.k, choice.best.inertia) == (3, pytest.approx(802.35))
    assert choice.scores[2].silhouette == pytest.approx(0.753358, abs=1e-6)
    assert choice.scores[2].davies_bouldin == pytest.approx(metrics.davies_bouldin_score(POINTS, choice.best.labels))


def test_the_mall_customers(data):
    X = np.loadtxt(data / "files/Mall_Customers.csv", delimiter=",", skiprows=1, usecols=(3, 4))
    choice = xkmeans.choose_k(X, range(2, 11), random_state=0)
    assert (choice.k, choice.elbow, round(choice.best.inertia, 3)) == (5, 5, 44_448.455)
    assert choice.table.silhouette.max() == pytest.approx(0.553932, abs=1e-6)


@pytest.mark.parametrize(("n", "d"), [(300, 1), (200, 2), (1000, 2), (30_000, 2), (500, 3), (500, 10)])
def test_uniform_noise_has_no_clear_k(n, d):
    choice = xkmeans.choose_k(np.random.default_rng(n).random((n, d)), random_state=0, refine=0.2)
    assert (choice.elbow, choice.clear) == (None, False)
    assert "no clear k" in choice.notes[0]
    assert choice.table.inertia.is_monotonic_decreasing


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_a_large_table_is_sampled_and_says_so(metric):
    X = oracle.blobs(40_000, 12, 6, dtype=np.float32)
    choice = xkmeans.choose_k(X, range(4, 9), metric=metric, random_state=0, refine=0.2)
    assert (choice.k, choice.sampled) == (6, True)
    assert "sampled" in choice.notes[0]
    expected = xkmeans.silhouette_score(X, choice.best.labels, metric=metric, sample_size=2000, random_state=0)
    assert choice.scores[2].silhouette == pytest.approx(expected, abs=0.01)
    np.testing.assert_array_equal(choice.best.predict(X), choice.best.labels)


def test_a_range_past_the_distinct_rows_is_cut_short():
    choice = xkmeans.choose_k(np.repeat([[0.1], [5.3], [9.7]], 7, axis=0), range(1, 50), random_state=0)
    assert (choice.k, choice.table.k.tolist()) == (3, [1, 2, 3])
    assert "stops at k=3" in choice.notes[-1]


def test_a_range_that_starts_past_the_distinct_rows_has_no_elbow():
    with pytest.warns(xkmeans.ConvergenceWarning, match="only 3 distinct rows"):
        choice = xkmeans.choose_k(np.repeat([[0.0], [5], [9]], 7, axis=0), [5, 6], random_state=0)
    assert (choice.k, choice.elbow, choice.clear) == (5, None, False)


@pytest.mark.parametrize(
    ("ks", "message"),
    [
        (5, "range or list"),
        ([], "from 1 to"),
        (range(1, 10**12), "from 1 to"),
        ([0], "at least 1"),
        ([7], "n_clusters=7"),
    ],
)
def test_bad_ranges(ks, message):
    with pytest.raises(ValueError, match=message):
        xkmeans.choose_k(B, ks)


def test_clusters_with_one_centre_or_no_spread_get_the_extreme_scores():
    labels = [0, 0, 1, 1]
    assert xkmeans.davies_bouldin_score([[-1], [1], [-5], [5]], labels) == np.inf
    assert xkmeans.calinski_harabasz_score([[-1], [1], [-5], [5]], labels) == 0
    assert xkmeans.davies_bouldin_score([[1], [1], [5], [5]], labels) == 0
    assert xkmeans.calinski_harabasz_score([[1], [1], [5], [5]], labels) == np.inf
