"""Sparse rows get what the same rows get dense, in memory that does not grow with rows times columns."""

import json
import tracemalloc
from functools import wraps
from types import SimpleNamespace

import cupy_stand_in
import gpus
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import cluster, metrics

import oracle
import xkmeans
from xkmeans._cli.main import main
from xkmeans._core.device import to_host

pytestmark = pytest.mark.filterwarnings("ignore:.*all zeros", "ignore:Sparse (CSR|invariant)")
METRICS = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


def documents(n=600, d=3000, topics=6, seed=0, dtype=np.float64):
    """Each has 12 words of its topic's 30, and 8 of any. Returns the topics too."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(topics, size=n)
    own = rng.permutation(d)[truth[:, None] * 30 + rng.integers(30, size=(n, 12))]
    words = np.hstack([own, rng.integers(d, size=(n, 8))])
    values = rng.uniform(0.5, 1, words.size).astype(dtype)
    return sparse.csr_array((values, (np.arange(n).repeat(20), words.ravel())), shape=(n, d)), truth


X, TOPICS = documents()
DENSE = X.toarray()


def assert_same(fit, other):
    np.testing.assert_array_equal(to_host(np.asarray(fit.labels)), other.labels)
    np.testing.assert_array_equal(fit.centers, other.centers)
    assert fit.inertia == pytest.approx(other.inertia, rel=1e-9, abs=1e-12)


@given(st.integers(0, 10**6), st.sampled_from(["euclidean", "cosine"]), st.sampled_from([0, 1e-3, 1.7e12]))
@pytest.mark.filterwarnings("ignore::xkmeans.ConvergenceWarning")
def test_a_descent_has_the_bits_of_the_dense_one(seed, metric, offset):
    """With ties, empty rows, zero weights, and a column far from zero."""
    rng = np.random.default_rng(seed)
    n, d, k = rng.integers(8, 60), rng.integers(1, 30), rng.integers(1, 7)
    dense = rng.integers(-1, 3, (n, d)) * (rng.random((n, d)) < 0.3) * 0.1
    dense[:, 0] += offset
    dense[0, 0] += 1
    dense = dense.astype(rng.choice(["f4", "f8"]))
    weights = np.append(1, rng.integers(3, size=n - 1) * 0.3) if seed % 2 else None
    start = dense[rng.integers(n, size=k)] + 0.05 * (metric == "cosine")
    options = {"init": start, "metric": metric, "sample_weight": weights, "tol": 0, "kernels": "portable"}
    fit, wanted = (xkmeans.kmeans(each, k, **options) for each in (sparse.csr_array(dense), dense))
    assert_same(fit, wanted)
    np.testing.assert_array_equal(fit.sizes, wanted.sizes)
    np.testing.assert_array_equal(fit.nearest(sparse.csr_array(dense), k)[0], wanted.nearest(dense, k)[0])


@METRICS
@pytest.mark.parametrize("weighted", [False, True])
def test_the_default_fit_finds_the_topics_alike_in_both_kernel_sets(metric, weighted):
    pytest.importorskip("numba")
    weights = np.random.default_rng(1).integers(4, size=600) * 0.7 if weighted else None
    options = {"metric": metric, "sample_weight": weights, "random_state": 0}
    fit, tuned = (xkmeans.kmeans(X, 6, kernels=each, **options) for each in ("portable", "tuned"))
    assert (fit.kernels, tuned.kernels) == ("portable", "numba")
    assert_same(fit, tuned)
    assert metrics.adjusted_rand_score(TOPICS, fit.labels) == 1
    distances = metrics.pairwise_distances(
        DENSE, fit.centers, metric="sqeuclidean" if metric == "euclidean" else metric
    )
    np.testing.assert_array_equal(fit.labels, distances.argmin(1))
    assert fit.inertia == pytest.approx(distances.min(1) @ (np.ones(600) if weights is None else weights))


def test_many_clear_topics_are_all_found():
    rows, truth = documents(3000, 5000, topics=60)
    assert metrics.adjusted_rand_score(truth, xkmeans.kmeans(rows, 60, random_state=0).labels) == 1


def test_a_large_table_is_sampled(monkeypatch):
    monkeypatch.setattr("xkmeans._algorithms.seeding._SAMPLE_CELLS", 1 << 15)
    rows, truth = documents(3000)
    assert metrics.adjusted_rand_score(truth, xkmeans.kmeans(rows, 6, random_state=0).labels) == 1


def test_a_column_far_from_zero_does_not_blur_the_others():
    rows = sparse.hstack([X, np.full((600, 1), 1.7e9)])
    fit = xkmeans.kmeans(rows, 6, random_state=0)
    np.testing.assert_array_equal(fit.labels, oracle.nearest(rows.toarray(), fit.centers))
    assert fit.inertia == pytest.approx(np.square(rows.toarray() - fit.centers[fit.labels]).sum())


@pytest.mark.parametrize("options", [{"init": "random"}, {"init": "uniform"}, {"refine": False}, {"n_init": 2}])
def test_other_starts(options):
    fit = xkmeans.kmeans(X, 6, random_state=0, **options)
    np.testing.assert_array_equal(fit.labels, oracle.nearest(DENSE, fit.centers))


def test_fewer_distinct_rows_than_clusters():
    with pytest.warns(xkmeans.ConvergenceWarning, match="only 3 distinct"):
        assert xkmeans.kmeans(X[np.arange(300) % 3], 5, random_state=0).inertia < 1e-20
    assert xkmeans.kmeans(sparse.csr_array((500, 2000)), 1).inertia == 0


def untidy(rows):
    """With 64-bit indices in falling order, and every cell in two halves."""
    flipped = rows[::-1]
    parts = flipped.data[::-1].repeat(2) / 2, flipped.indices[::-1].repeat(2).astype(np.int64)
    return sparse.csr_array((*parts, 2 * rows.indptr.astype(np.int64)), shape=rows.shape)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["matrix", "array"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_every_format(form, kind):
    rows = X[:40, :400]
    assert_same(*(xkmeans.kmeans(each, 3, random_state=0) for each in (getattr(sparse, f"{form}_{kind}")(rows), rows)))


def test_the_input_is_never_changed():
    for rows in (X.copy(), untidy(X)):
        parts = rows.data, rows.indices, rows.indptr
        for part in parts:
            part.flags.writeable = False
        assert_same(*(xkmeans.kmeans(each, 6, random_state=0) for each in (rows, X)))
        assert all(a is b for a, b in zip(parts, (rows.data, rows.indices, rows.indptr), strict=True))


def test_bad_input_is_named():
    bad = X.copy()
    bad.data[bad.indptr[7]] = np.nan
    with pytest.raises(ValueError, match=f"NaN at row 7, column {bad.indices[bad.indptr[7]]}"):
        xkmeans.kmeans(bad, 2)
    bad.indices[0] = 3000
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        xkmeans.kmeans(bad, 2)
    with pytest.raises(ValueError, match=r"manhattan.* cannot take sparse rows"):
        xkmeans.kmeans(X, 2, metric="manhattan")
    with pytest.raises(ValueError, match="the limit is 16,777,216"):
        xkmeans.kmeans(sparse.csr_array((3, 1 << 40)), 2)


@pytest.mark.parametrize("form", [sparse.csr_array, np.asarray, "streamed"])
def test_empty_documents_take_no_part_under_cosine(form):
    dense = np.insert(DENSE, [0, 300], 0, axis=0)
    rows, memory = (dense, "4MB") if form == "streamed" else (form(dense), None)
    options = {"metric": "cosine", "init": DENSE[:6]}
    with pytest.warns(UserWarning, match="2 rows are all zeros"):
        fit = xkmeans.kmeans(rows, 6, memory=memory, **options)
    wanted = xkmeans.kmeans(DENSE, 6, **options)
    np.testing.assert_array_equal(fit.labels, np.insert(wanted.labels, [0, 300], -1))
    np.testing.assert_array_equal(fit.predict(rows), fit.labels)
    np.testing.assert_array_equal(fit.sizes, wanted.sizes)
    assert fit.inertia == pytest.approx(wanted.inertia)
    assert (fit.transform(rows)[0] == 1).all()
    score = metrics.silhouette_score(DENSE, wanted.labels, metric="cosine")
    assert xkmeans.silhouette_score(rows, fit.labels, metric="cosine") == pytest.approx(score)
    np.testing.assert_allclose(
        xkmeans.pairwise_distances(rows, rows[:3], metric="cosine"),
        metrics.pairwise_distances(dense, dense[:3], metric="cosine"),
        atol=1e-9,
    )


def test_a_table_skips_rows_with_no_direction():
    frame = pd.DataFrame({"a": [0.0, 1, 2, 0, 0.1], "b": [0.0, 0.1, 0, 3, 2]})
    result = xkmeans.cluster_table(frame, 2, metric="cosine", scale="none")
    assert result.labels.tolist() == result.predict(frame).tolist() == [-1, 1, 1, 0, 0]
    assert (result.skipped, result.n_rows) == (1, 5)


@METRICS
def test_distances_and_scores(metric):
    wanted = metrics.pairwise_distances(DENSE, DENSE[:70], metric=metric)
    for rows, others in [(X, X[:70]), (X, DENSE[:70]), (DENSE, X[:70])]:
        np.testing.assert_allclose(xkmeans.pairwise_distances(rows, others, metric=metric), wanted, atol=1e-6)
    assert not xkmeans.pairwise_distances(X[:50], metric=metric).diagonal().any()
    silhouettes = metrics.silhouette_samples(DENSE, TOPICS, metric=metric)
    np.testing.assert_allclose(xkmeans.silhouette_samples(X, TOPICS, metric=metric), silhouettes, atol=1e-7)
    scores = (xkmeans.center_silhouette_score(each, TOPICS, metric=metric) for each in (X, DENSE))
    assert next(scores) == pytest.approx(next(scores))
    for name in ("calinski_harabasz_score", "davies_bouldin_score"):
        assert getattr(xkmeans, name)(X, TOPICS) == pytest.approx(getattr(metrics, name)(DENSE, TOPICS))


@METRICS
def test_choose_k_and_stability(metric):
    choice = xkmeans.choose_k(X, metric=metric, random_state=0)
    assert (choice.k, choice.clear) == (6, True)
    assert xkmeans.stability(X, choice.best, n_resamples=3, random_state=0).min() > 0.95


def test_mini_batches():
    model = xkmeans.MiniBatchKMeans(6, batch_size=200, random_state=0).fit(X)
    assert metrics.adjusted_rand_score(TOPICS, model.labels_) == 1
    assert metrics.adjusted_rand_score(TOPICS, model.partial_fit(X[:200]).predict(X)) == 1


def test_memory_is_that_of_the_cells_and_the_centres():
    rows, _ = documents(4000, 200_000)
    tracemalloc.start()
    fit = xkmeans.kmeans(rows, 6, random_state=0, kernels="portable")
    xkmeans.silhouette_score(rows, fit.labels, sample_size=100, kernels="portable")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * fit.centers.nbytes < 4000 * 200_000 * 8 / 50


@METRICS
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array])
def test_dask_chunks(metric, form):
    da = pytest.importorskip("dask.array")
    dense = np.insert(DENSE, 5, 0, axis=0)
    chunks = da.from_array(dense, ((250, 1, 350), (3000,))).map_blocks(form, meta=form((0, 0)))
    fit, wanted = (xkmeans.kmeans(each, 6, metric=metric, random_state=0) for each in (chunks, form(dense)))
    assert_same(fit, wanted)
    np.testing.assert_array_equal(fit.transform(chunks).compute(), wanted.transform(form(dense)))


def test_pytorch_gets_tensors_back():
    torch = pytest.importorskip("torch")
    for rows in (torch.asarray(DENSE).to_sparse_csr(), torch.asarray(DENSE).to_sparse()):
        fit = xkmeans.kmeans(rows.cuda() if torch.cuda.is_available() else rows, 6, random_state=0)
        np.testing.assert_array_equal(fit.labels.cpu().numpy(), xkmeans.kmeans(X, 6, random_state=0).labels)


class StandInCsr(SimpleNamespace):
    nnz = X.nnz

    def tocsr(self):
        return self


def test_a_gpu_multiplies():
    wanted = xkmeans.kmeans(X, 6, random_state=0)
    with pytest.MonkeyPatch.context() if gpus.REAL else cupy_stand_in.installed(major=7):
        import cupy

        fit = xkmeans.kmeans(X, 6, random_state=0, backend="cupy")
        assert fit.backend == "cupy"
        assert_same(fit, wanted)
        if gpus.REAL:
            from cupyx.scipy.sparse import csr_matrix

            rows = csr_matrix(sparse.csr_matrix(X))
        else:
            parts = {name: cupy.asarray(getattr(X, name)) for name in ("data", "indices", "indptr")}
            rows = StandInCsr(shape=X.shape, **parts)
        fit = xkmeans.kmeans(rows, 6, random_state=0, kernels="portable")
        assert (fit.backend, type(fit.labels)) == ("cupy", cupy.ndarray)
        np.testing.assert_array_equal(fit.labels.get(), wanted.labels)


def test_text_costs_less_than_in_scikit_learn(data):
    from sklearn.feature_extraction.text import TfidfTransformer

    rows = TfidfTransformer().fit_transform(sparse.load_npz(data / "sparse/reuters.npz")[:2000])
    assert (
        xkmeans.kmeans(rows, 20, random_state=0).inertia
        < cluster.KMeans(20, n_init=3, random_state=0).fit(rows).inertia_
    )


def test_a_table_of_wide_categories_is_fitted_sparse(monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"shop": rng.integers(300, size=2000), "x": rng.normal(size=2000), "open": rng.random(2000) < 0.5}
    )
    seen, spy = [], wraps(xkmeans.kmeans)(lambda X, k, **options: seen.append(X) or xkmeans.kmeans(X, k, **options))
    monkeypatch.setattr("xkmeans._tables.api.kmeans", spy)
    fit, within_budget = (
        xkmeans.cluster_table(frame, 4, categorical=["shop"], random_state=0, memory=m) for m in (None, "2MB")
    )
    assert sparse.issparse(seen[0])
    assert fit.labels.tolist() == within_budget.labels.tolist() == fit.predict(frame).tolist()


def test_the_command_line(tmp_path, capsys):
    matrix, model, out = (str(tmp_path / name) for name in ("X.npz", "model.npz", "out.csv"))
    sparse.save_npz(matrix, sparse.csc_array(X))
    assert main(["fit", matrix, "-k", "6", "--metric", "cosine", "--save", model, "--json"]) == 0
    assert sorted(json.loads(capsys.readouterr().out)["sizes"]) == sorted(np.bincount(TOPICS))
    assert main(["predict", model, matrix, "-o", out, "--distances"]) == 0
    written = pd.read_csv(out)
    assert list(written) == ["row", "cluster", "distance"]
    assert metrics.adjusted_rand_score(TOPICS, written.cluster) == 1
    assert main(["fit", matrix, "--from", model, "-o", str(tmp_path / "labels.npy")]) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "labels.npy"), written.cluster)
    assert main(["fit", matrix, "--columns", "a"]) == 2
    assert main(["fit", model]) == 1
    assert "not written by scipy.sparse.save_npz" in capsys.readouterr().err


def test_a_picture_shows_the_topics_apart():
    from xkmeans.plots._plane import place_in_plane

    fit = xkmeans.kmeans(X, 6, random_state=0)
    plane = place_in_plane(X, fit.labels, fit.centers)
    means = [plane.points[plane.labels == label].mean(0) for label in range(6)]
    np.testing.assert_allclose(means, plane.centers, atol=1e-9)
    assert sorted(place_in_plane(X, fit.labels, None, [7, 2]).points[:, 0]) == sorted(DENSE[:, 7])


@pytest.mark.slow
def test_the_sparse_arrays_of_jax_are_refused_at_once():
    with pytest.raises(TypeError, match="Convert it to SciPy's CSR"):
        xkmeans.kmeans(pytest.importorskip("jax.experimental.sparse").BCOO.fromdense(np.eye(3, dtype="f4")), 2)
