"""`kmeans` as its documentation describes it."""

import pickle
import re
import warnings

import array_api_compat
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oracle
import xkmeans
from oracle import host
from strategies import seeds, some_weights, tables

X = oracle.blobs(400, 3, 6)


@given(X=tables(), k=st.integers(1, 9), seed=seeds, init=st.sampled_from(["k-means++", "random", "uniform"]))
def test_a_result_agrees_with_itself(kernels, X, k, seed, init):
    weights, options = some_weights(seed, len(X)), {"refine": 0.1 * (seed % 2), "tol": 0, "kernels": kernels}
    with warnings.catch_warnings(action="ignore", category=xkmeans.ConvergenceWarning):
        fit = xkmeans.kmeans(X, min(k, len(X)), init=init, sample_weight=weights, random_state=seed, **options)
    oracle.assert_consistent(X, fit, weights)
    np.testing.assert_array_equal(fit.predict(X, kernels=kernels), fit.labels)
    assert fit.inertia == fit.history[-1] <= min(fit.restarts)


@pytest.mark.parametrize("seed", range(12))
def test_a_refinement_that_rounding_undoes_leaves_the_first_result(seed):
    coarse = (np.random.default_rng(seed).normal(size=(60, 2)) + 1e7).astype(np.float32)
    oracle.assert_consistent(coarse, xkmeans.kmeans(coarse, 8, refine=0.1, random_state=0))


@pytest.mark.parametrize("options", [{}, {"refine": False, "n_init": 2}])
def test_a_restored_result_keeps_its_rounded_centres(options):
    rows = np.array([[1, 2], [3, 6], [5, 10], [1, 0]], np.float32)
    with pytest.warns(xkmeans.ConvergenceWarning, match="only 2 distinct"):
        fit = xkmeans.kmeans(rows, 3, metric="cosine", random_state=0, **options)
    assert fit.labels.tolist() == fit.predict(rows).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("copies", [1, 10_000])
def test_subnormal_weights_still_count(kernels, copies):
    rows, weights = np.repeat([[0.0], [1], [10], [10]], copies, axis=0), np.repeat([1, 1, 1e-310, 1e-310], copies)
    fit = xkmeans.kmeans(rows, 3, sample_weight=weights, random_state=0, kernels=kernels)
    assert fit.centers.ravel() == pytest.approx([0, 1, 10])


@pytest.mark.parametrize("weights", [None, np.random.default_rng(0).random(400)])
def test_each_iteration_is_lloyds(kernels, weights):
    with pytest.warns(xkmeans.ConvergenceWarning):
        fit = xkmeans.kmeans(X, 9, init=X[:9], max_iter=4, sample_weight=weights, kernels=kernels)
    centers, history = oracle.lloyd(X, X[:9], 4, weights)
    np.testing.assert_allclose(fit.centers, centers, rtol=1e-12)
    np.testing.assert_allclose(fit.history, history, rtol=1e-12)


@pytest.mark.parametrize("tol", [0, 1e-3, 1e-2])
def test_it_stops_when_scikit_learn_does(tol):
    from sklearn.cluster import KMeans

    noise = np.random.default_rng(0).normal(size=(3000, 4))
    ours, theirs = xkmeans.kmeans(noise, 7, init=noise[:7], tol=tol), KMeans(7, init=noise[:7], tol=tol).fit(noise)
    assert (ours.n_iter, ours.stop_reason) == (theirs.n_iter_, "tol" if tol else "converged")
    np.testing.assert_array_equal(ours.labels, theirs.labels_)


def test_whole_weights_are_repeated_rows():
    counts = np.random.default_rng(0).integers(4, size=400)
    weighted = xkmeans.kmeans(X, 5, init=X[:5], sample_weight=counts)
    repeated = xkmeans.kmeans(np.repeat(X, counts, axis=0), 5, init=X[:5])
    np.testing.assert_allclose(weighted.centers, repeated.centers, rtol=1e-14)
    assert weighted.n_iter == repeated.n_iter


def test_the_best_restart_wins_and_clusters_are_in_order():
    fit = xkmeans.kmeans(X, 12, init="random", n_init=6, refine=False, random_state=0)
    assert len(set(fit.restarts)) == 6
    assert fit.inertia == min(fit.restarts) < fit.restarts[-1]
    assert fit.centers.tolist() == sorted(fit.centers.tolist())
    oracle.assert_consistent(X, fit)


def test_ordering_the_clusters_does_not_unsettle_a_tie():
    rows = np.array([[0.0], [2], [4], [3]])  # From this start the row at 2 ends tied between centres 1 and 3.
    fit = xkmeans.kmeans(rows, 2, init=lambda X, k, state: [[3.0], [0]], refine=False, sample_weight=[1, 1, 1, 1])
    oracle.assert_consistent(rows, fit)


@pytest.mark.parametrize(
    "init", [lambda X, k, rng: X[rng.permutation(len(X))[:k]], lambda X, k, *, random_state: X[:k]]
)
def test_a_callable_start(init):
    oracle.assert_consistent(X, xkmeans.kmeans(X, 4, init=init, n_init=2, random_state=0))


def test_results_are_of_the_inputs_kind(xp, kernels):
    rows = xp.asarray(X.astype(np.float32))
    fit = xkmeans.kmeans(rows, 3, random_state=0, refine=False, kernels=kernels)
    assert fit.backend == xp.name
    for result in (fit.centers, fit.labels, fit.sizes, fit.predict(rows), fit.transform(rows, backend="numpy")):
        assert type(result) is type(rows)
        assert array_api_compat.device(result) == array_api_compat.device(rows)
    assert (host(fit.centers).dtype, host(fit.labels).dtype) == (np.float32, np.int32)
    copy = pickle.loads(pickle.dumps(fit))
    assert isinstance(copy.centers, np.ndarray)
    np.testing.assert_array_equal(copy.predict(X.astype(np.float32)), host(fit.labels))


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_tensors_in_main_memory_get_the_tuned_kernels(library):
    pytest.importorskip("numba")
    rows = pytest.importorskip(library).asarray(X.astype(np.float32))
    fit = xkmeans.kmeans(rows, 3, kernels="tuned")
    assert (fit.kernels, type(fit.labels)) == ("numba", type(rows))


def test_tuned_kernels_are_refused_where_there_are_none():
    strict = pytest.importorskip("array_api_strict")
    with pytest.raises(ValueError, match="no tuned kernels"):
        xkmeans.kmeans(strict.asarray(X, device=strict.Device("device1")), 3, kernels="tuned")


def polars_frame(values):
    return pytest.importorskip("polars").DataFrame(values, schema=["a", "b", "c"])


@pytest.mark.parametrize(
    "kind",
    [
        np.ndarray.tolist,
        pd.DataFrame,
        lambda X: pd.DataFrame(X).convert_dtypes(),
        lambda X: X.astype(">f8"),
        polars_frame,
    ],
)
def test_other_kinds_of_table(kind):
    expected = xkmeans.kmeans(X, 4, random_state=0)
    np.testing.assert_array_equal(xkmeans.kmeans(kind(X), 4, random_state=0).centers, expected.centers)


def test_frames_are_matched_by_name_and_index():
    frame, weights = pd.DataFrame(X, columns=list("abc")), pd.Series(np.arange(400.0))
    fit = xkmeans.kmeans(frame, 4, sample_weight=weights[::-1], random_state=0)
    oracle.assert_consistent(X, fit, weights.to_numpy())
    np.testing.assert_array_equal(fit.predict(frame[["c", "a", "b"]].assign(note="text")), fit.labels)
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        fit.predict(frame[["a", "c"]])
    with pytest.raises(ValueError, match="X has 2 columns, but the centres have 3"):
        fit.predict(X[:, :2])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.ma.masked_equal([[1, 2], [3, 4]], 3), "masked at row 1, column 0"),
        ([[1, 2], [3]], "rows of equal length"),
        ([[1, 2], [3, "four"]], "'four' at row 1, column 1"),
        (pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), "column 'b'"),
        (pd.DataFrame({"a": [1, 2], "b": pd.array([1, None], "Int64")}), "NaN at row 1, column 'b'"),
        (np.zeros((2, 2), "datetime64[s]"), "real numbers"),
    ],
)
def test_bad_tables(table, message):
    with pytest.raises(ValueError, match=message):
        xkmeans.kmeans(table, 1)


@pytest.mark.parametrize(
    ("name", "value"),
    {
        "n_clusters": 2.5, "init": "kmeans", "n_init": 0, "refine": "yes", "max_iter": True, "tol": -1, "metric": "l1",
        "p": 0.5, "center": "median", "random_state": "seed", "backend": "gpu", "kernels": "fast", "n_threads": 0,
    }.items(),
)  # fmt: skip
def test_bad_options_are_named(name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        xkmeans.kmeans(X, **{"n_clusters": 2, name: value})


def test_it_prints_only_on_request(capsys):
    xkmeans.kmeans(X, 3)
    assert capsys.readouterr() == ("", "")
    xkmeans.kmeans(X, 3, progress=True)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert re.search("seeding +5%.*searching +10%.*finishing +60%.*100%", printed.err, re.DOTALL)


def test_the_public_names():
    assert all(getattr(xkmeans, name).__doc__ for name in xkmeans.__all__)
    assert set(xkmeans.__all__) == {
        "Choice", "Clustering", "ConvergenceWarning", "KMeans", "MiniBatchKMeans", "Source", "TableClustering",
        "backends", "calinski_harabasz_score", "center_silhouette_score", "choose_k", "cluster_table",
        "davies_bouldin_score", "k_means", "kmeans", "kmeans_plusplus", "load", "pairwise_distances",
        "silhouette_samples", "silhouette_score", "stability",
    }  # fmt: skip


def test_max_iter_may_be_any_whole_number(kernels):
    X = oracle.blobs(300, 2, 4)
    fit, usual = (xkmeans.kmeans(X, 4, init=X[:4], max_iter=each, kernels=kernels) for each in (10**20, 300))
    assert (fit.n_iter, fit.inertia) == (usual.n_iter, usual.inertia)
