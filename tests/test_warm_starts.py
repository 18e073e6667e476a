"""A start from earlier centres keeps each cluster, and its number."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import oracle
import xkmeans
from oracle import host

B = np.array([[0.0], [1], [2], [10], [11], [12]])


def most_kept(old, new, k):
    overlaps = np.bincount(old * k + new, minlength=k * k).reshape(k, k)
    return overlaps[linear_sum_assignment(overlaps, maximize=True)].sum()


@given(st.integers(0, 999), st.integers(2, 25))
def test_refinement_keeps_as_many_labels_as_any_numbering_could(seed, k):
    X = oracle.blobs(400, 2, 12, seed)
    fit, old = xkmeans.kmeans(X, k, init=X[:k], refine=0.1, random_state=seed), oracle.nearest(X, X[:k])
    oracle.assert_consistent(X, fit)
    assert (fit.labels == old).sum() == most_kept(old, fit.labels, k)


def test_half_of_the_cities_start_the_other_half(data):
    X = np.random.default_rng(0).permutation(np.load(data / "tables/cities.npz")["X"].astype(float))
    earlier = xkmeans.kmeans(X[::2], 50, random_state=0)
    old, new = earlier.predict(X[1::2]), xkmeans.kmeans(X[1::2], 50, init=earlier, refine=True, random_state=0).labels
    assert (old == new).mean() > 0.85
    assert (old == new).sum() >= 0.99 * most_kept(old, new, 50)


def test_an_earlier_result_is_a_start_on_every_backend(xp):
    earlier = xkmeans.kmeans(xp.asarray(B.astype("f4")), 2, init=[[11], [1]])
    fit = xkmeans.kmeans(xp.asarray((B + 1).astype("f4")), 2, init=earlier, refine=True)
    assert host(fit.centers).tolist() == [[12], [2]]


def test_an_earlier_results_columns_are_matched_by_name():
    frame = pd.DataFrame({"a": B[:, 0], "b": -B[:, 0]})
    earlier = xkmeans.kmeans(frame, 2)
    assert xkmeans.kmeans(frame[["b", "a"]], 2, init=earlier).centers.tolist() == [[-1, 1], [-11, 11]]
    with pytest.raises(ValueError, match=r"init lacks the columns \['c'\]"):
        xkmeans.kmeans(frame.assign(c=1), 2, init=earlier)
    with pytest.raises(ValueError, match="number of clusters 3"):
        xkmeans.kmeans(frame, 3, init=earlier)


@pytest.mark.parametrize("name", ["KMeans", "MiniBatchKMeans"])
def test_the_estimators_take_an_earlier_result(name):
    earlier = xkmeans.kmeans(B, 2, init=[[11], [1]])
    model = getattr(xkmeans, name)(2, init=earlier).fit(B)
    assert model.cluster_centers_.tolist() == [[11], [1]]
    with pytest.raises(TypeError, match="pass its cluster_centers_"):
        xkmeans.kmeans(B, 2, init=model)


@pytest.mark.parametrize("start", ["first batch", "init", "by hand"])
def test_a_cluster_that_is_out_of_season_keeps_its_centre(start):
    model = xkmeans.MiniBatchKMeans(2, random_state=0, init=[[1], [11]] if start == "init" else "k-means++")
    if start == "first batch":
        model.partial_fit(B)
    if start == "by hand":
        model.cluster_centers_ = [[1], [11]]
    for _ in range(300):
        model.partial_fit(np.tile(B[:3], (20, 1)))
    np.testing.assert_allclose(model.cluster_centers_, [[1], [11]])


@pytest.mark.parametrize("is_given", [False, True])
def test_mini_batches_find_and_keep_a_few_far_rows(is_given):
    means = np.array([[0, 0], [0, 10], [10, 0], [10, 10], [3000, 0]])
    X = means.repeat([125_000] * 4 + [15], axis=0) + np.random.default_rng(0).normal(size=(500_015, 2))
    for seed in range(3):
        model = xkmeans.MiniBatchKMeans(5, random_state=seed, init=means if is_given else "k-means++").fit(X)
        assert model.inertia_ < 1.01 * oracle.inertia(X, means)


@pytest.mark.parametrize("library", ["torch", "ml_dtypes"])
def test_centres_that_were_cast_to_bfloat16_still_serve(library):
    module, model = pytest.importorskip(library), xkmeans.MiniBatchKMeans(2, random_state=0).fit(B)
    centers = model.cluster_centers_
    model.cluster_centers_ = module.asarray(centers).bfloat16() if library == "torch" else centers.astype("bfloat16")
    assert model.predict(B).tolist() == [0, 0, 0, 1, 1, 1]
    assert model.partial_fit(B).cluster_centers_.tolist() == [[1], [11]]
    model.cluster_centers_ = [[np.nan], [1]]
    with pytest.raises(ValueError, match="must all be finite"):
        model.predict(B)
