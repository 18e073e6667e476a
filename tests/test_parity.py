"""The same seed gives the same bits on every backend, kernel set and thread count."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oracle
import xkmeans
from oracle import host
from strategies import seeds, some_weights, tables

pytestmark = pytest.mark.filterwarnings("ignore::xkmeans.ConvergenceWarning")

FITS = {
    "refined": (300, 5, {}),
    "sampled": (20_000, 3, {"refine": 0.3, "sample_weight": some_weights(2, 20_000)}),
    "restarts": (300, 40, {"init": "random", "n_init": 2, "refine": False}),
    "uniform": (300, 4, {"init": "uniform", "refine": False}),
    "manhattan": (300, 3, {"metric": "manhattan", "refine": 0.1, "sample_weight": some_weights(1, 300)}),
    "minkowski": (300, 3, {"metric": "minkowski", "p": 3, "refine": False}),
    "cosine": (300, 4, {"metric": "cosine", "refine": 0.1}),
    "textbook": (300, 4, {"metric": "manhattan", "center": "mean"}),
}


def run(name, convert, kernels):
    n, k, options = FITS[name]
    X = oracle.blobs(n, 6, 7, spread=1.5, dtype=np.float32)
    return xkmeans.kmeans(convert(X), k, random_state=3, kernels=kernels, **options)


@cache
def expected(name):
    return run(name, np.asarray, "portable")


def assert_same(fit, other):
    np.testing.assert_array_equal(host(fit.centers), host(other.centers))
    np.testing.assert_array_equal(host(fit.labels), host(other.labels))
    assert (fit.inertia, fit.n_iter, fit.restarts) == (other.inertia, other.n_iter, other.restarts)


@pytest.mark.parametrize("name", FITS)
def test_across_backends(xp, kernels, name):
    assert_same(run(name, xp.asarray, kernels), expected(name))


def test_cosine_in_float64(xp, kernels):
    X, options = oracle.blobs(200, 5, 1, spread=0), {"metric": "cosine", "refine": False, "random_state": 0}
    assert_same(xkmeans.kmeans(xp.asarray(X), 20, kernels=kernels, **options), xkmeans.kmeans(X, 20, **options))


@settings(max_examples=max(30, settings().max_examples // 4))
@given(X=tables(rows=(10, 300)), k=st.integers(1, 9), seed=seeds, metric=st.sampled_from(["euclidean", "manhattan"]))
def test_across_kernel_sets_on_hard_tables(X, k, seed, metric):
    pytest.importorskip("numba")
    options = {"metric": metric, "random_state": seed, "sample_weight": some_weights(seed, len(X)), "refine": 0.05}
    assert_same(*(xkmeans.kmeans(X, k, kernels=kernels, **options) for kernels in ("portable", "tuned")))


@pytest.mark.parametrize("options", [{}, {"refine": False}, {"metric": "manhattan", "refine": False, "max_iter": 5}])
def test_across_thread_counts(options):
    pytest.importorskip("numba")
    X = np.random.default_rng(0).normal(size=(300_000, 4))
    one, *others = (xkmeans.kmeans(X, 8, random_state=0, kernels="tuned", n_threads=n, **options) for n in (1, 2, 9))
    for other in others:
        assert_same(one, other)
        assert one.history == (pytest.approx(other.history, rel=1e-12) if "metric" in options else other.history)


@pytest.mark.parametrize(("d", "k"), [(3, 40), (40, 100), (100, 300)])
def test_more_threads_than_cores_on_many_short_passes(d, k):
    pytest.importorskip("numba")
    X = oracle.blobs(12_000, d, 50, spread=1, dtype=np.float32)
    assert_same(*(xkmeans.kmeans(X, k, init=X[:k], tol=0, kernels="tuned", n_threads=n) for n in (1, 16)))


def some_bytes(n, d):
    return np.clip(oracle.blobs(n, d, 7, spread=1.5) * 50 + 128, 0, 255).astype(np.uint8)


@pytest.mark.parametrize("d", [3, 6, 101])
@pytest.mark.parametrize("name", ["refined", "sampled", "restarts", "uniform", "manhattan", "cosine"])
def test_bytes_that_are_read_in_place(name, d):
    pytest.importorskip("numba")
    n, k, options = FITS[name]
    X = some_bytes(n, d)
    fit, other = (xkmeans.kmeans(X, k, random_state=3, kernels=each, **options) for each in ("tuned", "portable"))
    assert_same(fit, other)
    np.testing.assert_array_equal(fit.transform(X, kernels="tuned"), fit.transform(X.astype(float), kernels="tuned"))


def test_bytes_never_wrap_round_outside_the_kernels():
    pytest.importorskip("numba")
    X = some_bytes(3000, 6)

    def results(kernels):
        options = {"kernels": kernels, "random_state": 0}
        yield xkmeans.kmeans(X, 4, init=lambda X, k, _: (X[:k] + X[k : 2 * k]) / 2, max_iter=1, **options).centers
        yield xkmeans.MiniBatchKMeans(4, **options).fit(X).cluster_centers_
        yield xkmeans.choose_k(X, range(1, 9), **options).best.centers

    np.testing.assert_equal(list(results("tuned")), list(results("portable")))


@pytest.mark.slow
def test_threads_that_race_for_the_last_rows_lose_none():
    pytest.importorskip("numba")
    X = np.random.default_rng(0).normal(size=(100_000, 4))
    alone, *shared = (
        xkmeans.kmeans(X, 8, init=X[:8], max_iter=60, tol=0, kernels="tuned", n_threads=n).inertia
        for n in [1] + [2, 5] * 100
    )
    assert set(shared) == {alone}
