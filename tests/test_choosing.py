"""The rule that recommends a k, and the stability that it falls back on."""

import numpy as np
import pytest
from sklearn.cluster import KMeans

import xkmeans
from oracle import blobs, host
from xkmeans._algorithms.elbow import sharpest_bend


def grid(side, rows, seed=0):
    nodes = np.indices((side, side)).reshape(2, -1).T
    return np.random.default_rng(seed).normal(nodes.repeat(rows, axis=0), 0.1)


@pytest.mark.parametrize(("X", "k"), [(grid(4, 20), 16), (blobs(1500, 10, 50, spread=10), 50)])
def test_the_range_goes_past_ten_for_many_clear_groups(X, k):
    choice = xkmeans.choose_k(X, random_state=0)
    assert (choice.k, choice.clear) == (k, True)


def test_a_given_range_is_kept_to():
    assert xkmeans.choose_k(grid(4, 20), range(2, 7), random_state=0).table.k.tolist() == [2, 3, 4, 5, 6]


def test_splitting_off_outliers_does_not_win():
    X = np.vstack([grid(2, 60), [[40, 40], [40, 41]]])
    choice = xkmeans.choose_k(X, random_state=0)
    assert max(choice.scores[1:], key=lambda score: score.silhouette).k == 2
    assert sorted(choice.best.sizes) == [2, 60, 60, 60, 60]


def test_without_groups_a_stable_split_is_taken_and_said_to_be_one():
    choice = xkmeans.choose_k(np.random.default_rng(0).random((900, 2)), random_state=0)
    assert (choice.clear, choice.reason, len(choice.runners_up)) == (False, "stable", 2)
    assert choice.k >= 4  # A square falls into quarters.
    assert "finest split" in choice.notes[0]


@pytest.mark.parametrize("name", ["s1", "s2", "s3", "s4"])
def test_the_s_sets_have_fifteen_groups(data, name):
    assert xkmeans.cluster_table(np.load(data / f"balanced/{name}.npz")["X"], random_state=0).k == 15


def test_stability_agrees_with_a_bootstrap_of_scikit_learn(xp):
    """One group stands alone, and a ring is cut in two anywhere."""
    rng = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    X = np.vstack([np.column_stack([np.cos(angles), np.sin(angles)]), rng.normal(9, 0.1, (100, 2))]).astype(np.float32)
    fit = xkmeans.kmeans(xp.asarray(X), 3, random_state=0, refine=False, kernels="portable")
    found = xkmeans.stability(xp.asarray(X), fit, random_state=0, kernels="portable")
    assert type(found) is type(fit.centers)

    old, expected = np.eye(3)[host(fit.labels)], []
    for seed in range(20):
        new = np.eye(3)[KMeans(3, n_init=1, random_state=seed).fit(rng.choice(X, len(X))).predict(X)]
        both = old.T @ new
        expected.append((both / (old.sum(0)[:, None] + new.sum(0) - both)).max(1))
    np.testing.assert_allclose(host(found), np.mean(expected, axis=0), atol=0.15)
    assert sorted(host(found) == 1) == [False, False, True]


def test_stability_names_a_wrong_argument():
    with pytest.raises(TypeError, match="result of kmeans"):
        xkmeans.stability(grid(2, 5), np.zeros(20))


def test_a_kink_among_clusters_of_a_few_rows_is_no_elbow():
    costs = {k: 1000 / k**0.5 for k in (1, 2, 5, 10, 30, 68, 69)}
    costs[70] = costs[69]
    assert sharpest_bend(costs, n=351) is None
    assert sharpest_bend(costs, n=35_100) == 69
