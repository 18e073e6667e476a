"""Manhattan, Minkowski and cosine: their centres, and their distances."""

import warnings
from fractions import Fraction
from itertools import accumulate, cycle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.spatial.distance import cdist

import oracle
import xkmeans
from oracle import host
from strategies import seeds, some_weights, tables

METRICS = [("euclidean", 2), ("manhattan", 2), ("minkowski", 3), ("minkowski", 1.3), ("cosine", 2)]


@pytest.mark.parametrize(
    ("X", "options", "center", "cost"),
    [
        ([[0], [1], [100]], {"metric": "manhattan"}, [1], 100),
        ([[0], [1], [3], [100]], {"metric": "manhattan"}, [2], 102),
        ([[0], [1], [100]], {"metric": "manhattan", "sample_weight": [1, 1, 3]}, [100], 199),
        ([[0], [1], [101]], {"metric": "manhattan", "center": "mean"}, [34], 134),
        ([[0], [0], [3]], {"metric": "minkowski", "p": 3}, [1.242641], 9.264935),
        ([[100, 0], [0, 1]], {"metric": "cosine"}, [0.707107, 0.707107], 0.585786),
        ([[100, 0], [0, 1]], {"metric": "cosine", "center": "mean"}, [50, 0.5], 0.990050),
    ],
)
def test_the_centre_of_one_cluster(xp, kernels, X, options, center, cost):
    fit = xkmeans.kmeans(xp.asarray(np.array(X, np.float32)), 1, kernels=kernels, **options)
    assert host(fit.centers)[0] == pytest.approx(center, abs=1e-6)
    assert fit.inertia == pytest.approx(cost, abs=2e-6)


def test_the_corners_of_cosine(xp, kernels):
    def rows(*values):
        return xp.asarray(np.array(values, np.float32))

    options = {"metric": "cosine", "kernels": kernels}
    fit = xkmeans.kmeans(rows((1, 0), (0, 1)), 2, init=[(1, 0), (0, 1)], **options)
    assert host(fit.predict(rows((-1, -2)), kernels=kernels)).tolist() == [0]
    assert np.linalg.norm(host(xkmeans.kmeans(rows((1, 0), (-1, 0)), 1, **options).centers)) == 1
    with pytest.warns(UserWarning, match="1 row is all zeros"):
        fit = xkmeans.kmeans(rows((1, 0), (0, 0)), 1, **options)
    assert (host(fit.labels).tolist(), host(fit.sizes).tolist(), fit.inertia, fit.skipped) == ([0, -1], [1], 0, 1)
    with pytest.raises(ValueError, match="init is all zeros at row 0"):
        xkmeans.kmeans(rows((1, 0), (0, 1)), 1, init=[(0, 0)], **options)
    with pytest.raises(ValueError, match="Every row of X is all zeros"):
        xkmeans.kmeans(rows((0, 0), (0, 0)), 1, **options)
    with pytest.warns(xkmeans.ConvergenceWarning, match="only 2 distinct"):
        xkmeans.kmeans(rows((1, 3), (2, 6), (4, 12), (1, 0)), 3, **options)


def weighted_median(values, weights):
    order = np.argsort(values)
    running = list(accumulate(map(Fraction, weights[order])))
    lower = next(place for place, weight in enumerate(running) if 2 * weight >= running[-1])
    upper = next(place for place, weight in enumerate(running) if 2 * weight > running[-1])
    return (values[order[lower]] + values[order[upper]]) / 2


@settings(max_examples=max(25, settings().max_examples // 5))
@given(X=tables(rows=(4, 6000), widths=(1, 5, 9), dtypes=[np.float64]), k=st.integers(1, 3), seed=seeds)
def test_manhattan_centres_are_exact_medians(kernels, X, k, seed):
    weights = some_weights(seed, len(X))
    options = {"metric": "manhattan", "sample_weight": weights, "kernels": kernels, "init": X[:k], "max_iter": 1}
    with warnings.catch_warnings(action="ignore", category=xkmeans.ConvergenceWarning):
        fit = xkmeans.kmeans(X, k, **options)
    labels, weights = oracle.nearest(X, X[:k], "manhattan"), np.ones(len(X)) if weights is None else weights
    if np.bincount(labels, weights, k).all():  # Otherwise the start was repaired first.
        expected = [[weighted_median(column, weights[labels == j]) for column in X[labels == j].T] for j in range(k)]
        if np.bincount(oracle.nearest(X, expected, "manhattan"), weights, k).all():
            np.testing.assert_array_equal(fit.centers, expected)


@pytest.mark.parametrize("p", [1.3, 3])
@given(X=tables(rows=(2, 60), widths=(1, 3), dtypes=[np.float64]), seed=seeds)
def test_minkowski_centres_balance_their_rows(kernels, p, X, seed):
    weights = some_weights(seed - (seed % 3 == 2), len(X))
    fit = xkmeans.kmeans(X, 1, metric="minkowski", p=p, sample_weight=weights, kernels=kernels, random_state=0)
    weights = np.ones(len(X)) if weights is None else weights
    for column, center in zip(X[weights > 0].T, fit.centers[0], strict=True):
        low, span = column.min(), np.ptp(column) or 1

        def pull(at, cells=(column - low) / span):
            return (weights[weights > 0] * np.sign(at - cells) * np.abs(at - cells) ** (p - 1)).sum()

        assert abs(
            center - (low + span * brentq(pull, -1, 2, xtol=1e-14, maxiter=999))
        ) <= 1e-7 * span + 4 * np.spacing(abs(center))


@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_the_cost_never_rises_and_the_history_is_true(kernels, metric, p):
    X, weights = oracle.blobs(1500, 5, 20, spread=1.5), some_weights(1, 1500)
    options = {"metric": metric, "p": p, "init": X[:14], "tol": 0, "sample_weight": weights, "kernels": kernels}
    fit = xkmeans.kmeans(X, 14, **options)
    np.testing.assert_array_equal(fit.labels, oracle.nearest(X, fit.centers, metric, p))
    assert fit.inertia == pytest.approx(oracle.inertia(X, fit.centers, weights, metric, p), rel=1e-11)
    assert (np.diff(fit.history) <= 1e-12 * fit.inertia).all()
    with pytest.warns(xkmeans.ConvergenceWarning):
        assert xkmeans.kmeans(X, 14, max_iter=2, **options).inertia == pytest.approx(fit.history[1], rel=1e-10)


def test_the_textbook_variant_stops_on_a_cycle(monkeypatch):
    """Real cycles are too rare to find by search, so the update is made to swing between two answers."""
    answers = cycle(np.array([[[0.0], [3]], [[2.0], [5]]]))
    monkeypatch.setattr("xkmeans._algorithms.lloyd.best_centers", lambda partition: (next(answers), None))
    X = np.arange(6.0)[:, None]
    fit = xkmeans.kmeans(X, 2, metric="manhattan", center="mean", init=X[4:])
    assert (fit.stop_reason, fit.n_iter, fit.labels.tolist()) == ("cycle", 3, [0, 0, 1, 1, 1, 1])


@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_pairwise_distances_agree_with_scipy(xp, kernels, metric, p):
    X, Y = oracle.blobs(70, 9, 3, dtype=np.float32), oracle.blobs(37, 9, 3, seed=1, dtype=np.float32)
    theirs = {"metric": metric.replace("manhattan", "cityblock")} | ({"p": p} if metric == "minkowski" else {})
    ours = {"metric": metric, "p": p, "kernels": kernels}
    found = host(xkmeans.pairwise_distances(xp.asarray(X), xp.asarray(Y), **ours))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, cdist(X, Y, **theirs), rtol=2e-7)
    assert not host(xkmeans.pairwise_distances(xp.asarray(X), **ours)).diagonal().any()


def test_bad_metrics_are_refused_with_the_choices():
    X = np.eye(3)
    with pytest.raises(ValueError, match="'euclidean', 'manhattan', 'minkowski', 'cosine'; got 'hamming'"):
        xkmeans.pairwise_distances(X, metric="hamming")
    for p in (0.5, np.inf, np.nan, "2"):
        with pytest.raises(ValueError, match="finite number of at least 1"):
            xkmeans.kmeans(X, 2, metric="minkowski", p=p)
    with pytest.raises(ValueError, match=r"-3 at row 0, column 0; the limit is 1\.58"):
        xkmeans.kmeans([[-3], [3], [0]], 2, metric="minkowski", p=400)
    with pytest.raises(ValueError, match="needs metric='minkowski'"):
        xkmeans.kmeans(X, 2, p=3)
    with pytest.raises(ValueError, match="Y contains NaN at row 0, column 2"):
        xkmeans.pairwise_distances(X, [[0, 0, np.nan]])
