"""`Clustering.nearest`, and labelling a single row."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oracle
import xkmeans
from oracle import blobs, host


def model(centers, **options):
    fit = xkmeans.kmeans(np.eye(centers.shape[1]), 1, kernels="portable", **options)
    return replace(fit, centers=centers)


@given(
    seed=st.integers(0, 999),
    d=st.sampled_from([1, 3, 6, 40]),
    k=st.sampled_from([1, 7, 130, 300]),
    kind=st.sampled_from(["plain", "ties", "offset", "far centre"]),
    share=st.floats(0, 1),
)
def test_the_lists_are_exact_and_ties_go_to_the_lowest_label(kernels, seed, d, k, kind, share):
    points = blobs(35 + k, d, 4, seed)
    points = {"ties": (points / 4).round(), "offset": points + 1e12}.get(kind, points)
    points[-1] *= 1e9 if kind == "far centre" else 1
    X, centers, m = points[:35], points[35:], max(1, round(k * share**3))
    labels, distances = model(centers).nearest(X, m, kernels=kernels)
    costs = oracle.costs(X, centers)
    np.testing.assert_array_equal(labels, costs.argsort(axis=1, kind="stable")[:, :m])
    np.testing.assert_allclose(distances, np.sqrt(np.sort(costs)[:, :m]), rtol=1e-14)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_every_backend_and_metric(xp, metric):
    X = blobs(50, 5, 4, dtype=np.float32)
    fit = model(X[:20] + 0.5, metric=metric)
    labels, distances = fit.nearest(xp.asarray(X), 3, kernels="portable")
    assert type(labels) is type(distances) is type(xp.asarray(X))
    assert (host(labels).dtype, host(distances).dtype) == (np.int32, np.float32)
    np.testing.assert_array_equal(host(labels), oracle.costs(X, fit.centers, metric).argsort(axis=1)[:, :3])
    np.testing.assert_allclose(host(distances), np.sort(fit.transform(X, kernels="portable"))[:, :3], rtol=1e-5)


def test_streamed_and_dask_rows():
    array = pytest.importorskip("dask.array")
    X = blobs(30_000, 8, 5)
    fit = model(X[:9])
    for found in (fit.nearest(X, 2, memory="2MB"), fit.nearest(array.from_array(X, (11_000, 8)), 2)):
        for part, expected in zip(found, fit.nearest(X, 2), strict=True):
            np.testing.assert_array_equal(np.asarray(part), expected, strict=True)


@pytest.mark.parametrize(("m", "message"), [(0, "m must be"), (1.5, "m must be"), (4, "only 3 centres")])
def test_a_bad_m_is_refused(m, message):
    with pytest.raises(ValueError, match=message):
        model(np.eye(3)).nearest(np.eye(3), m)


def test_one_row_sees_centres_that_were_changed_in_place(kernels):
    centers = (blobs(600, 8, 5) / 3).round()
    fit, X = model(centers), centers[100:150] + 0.5
    for _ in range(2):
        assert [fit.predict(row[None], kernels=kernels)[0] for row in X] == oracle.nearest(X, centers).tolist()
        centers[:] = centers[::-1].copy()
    centers[5, 5] = np.nan
    with pytest.raises(ValueError, match="finite"):
        fit.predict(X[:1], kernels=kernels)
