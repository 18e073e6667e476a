"""Seeding and refinement."""

import csv
from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy.stats import chisquare

import oracle
import xkmeans
from xkmeans._algorithms.kmeans_plusplus import greedy_seeds
from xkmeans._core.metrics import Metric
from xkmeans._data.opening import open_in_memory
from xkmeans._kernels.dispatch import Engine

pytest.importorskip("numba")
TUNED = {"kernels": "tuned"}


def test_candidates_drawn_ahead_follow_the_law_of_k_means_plus_plus():
    X, weights, k = np.array([[0.0], [1], [3], [7], [8], [12]]), np.array([1.0, 2, 1, 1, 3, 1]), 5
    law = Counter({(): 1.0})
    for _ in range(k):
        longer = Counter()
        for chosen, chance in law.items():
            mass = weights * (oracle.costs(X, X[list(chosen)]).min(axis=1) if chosen else 1)
            for row in np.flatnonzero(mass):
                longer[tuple(sorted((*chosen, row)))] += chance * mass[row] / mass.sum()
        law = longer
    rng = np.random.default_rng(0)
    with open_in_memory(X, Metric(), Engine(**TUNED), 1, weights=weights) as rows:
        seen = Counter(tuple(sorted(greedy_seeds(rows, k, rng, trials=1))) for _ in range(3000))
    assert chisquare([seen[each] for each in law], [3000 * chance for chance in law.values()]).pvalue > 1e-3


def test_greedy_seeds_are_as_good_as_scikit_learns():
    from sklearn.cluster import kmeans_plusplus

    X = oracle.blobs(2000, 5, 40)
    ours, theirs = (
        np.mean([oracle.inertia(X, seed(X, 40, random_state=state)[0]) for state in range(40)])
        for seed in (xkmeans.kmeans_plusplus, kmeans_plusplus)
    )
    assert ours == pytest.approx(theirs, rel=0.03)


@pytest.mark.parametrize("refine", [False, "auto"])
@pytest.mark.parametrize("seed", range(3))
def test_twenty_distant_rows_among_a_million_get_a_centre(seed, refine):
    X = oracle.blobs(1_000_000, 4, 10, seed, spread=30, dtype=np.float32)
    X[500_000:500_020] += 3000
    fit = xkmeans.kmeans(X, 11, random_state=seed, refine=refine, **TUNED)
    assert fit.sizes[fit.labels[500_000]] == 20


def test_the_five_by_five_grid_is_found_on_every_seed():
    nodes = np.array(list(product(range(5), repeat=2)), float)
    for seed in range(30):
        X = np.repeat(nodes, 8, axis=0) + 0.12 * np.random.default_rng(seed).normal(size=(200, 2))
        fit = xkmeans.kmeans(X, 25, random_state=seed, **TUNED)
        assert sorted(oracle.nearest(fit.centers, nodes)) == list(range(25))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("n", [600, 40_000])
def test_refinement_improves_on_the_textbook_fit_and_is_settled(metric, n):
    X = oracle.blobs(n, 4, 60, spread=5)
    options = {"metric": metric, "init": "random", "random_state": 0, **TUNED}
    plain, refined = xkmeans.kmeans(X, 30, refine=False, **options), xkmeans.kmeans(X, 30, refine=0.5, **options)
    assert refined.inertia < 0.99 * min(plain.inertia, *refined.restarts)
    assert refined.inertia == pytest.approx(oracle.inertia(X, refined.centers, metric=metric), rel=1e-9)
    assert (np.diff(refined.history) <= 0).all()
    if metric == "euclidean":
        assert oracle.lloyd(X, refined.centers, 1)[1][0] > refined.inertia * (1 - 2e-4)


def test_refinement_makes_the_single_row_moves_that_lloyd_misses():
    X = np.random.default_rng(0).normal(size=(120, 30))

    def gainers(fit):
        costs, sizes, own = oracle.costs(X, fit.centers), fit.sizes, (np.arange(120), fit.labels)
        leaving = costs[own] * sizes[fit.labels] / np.maximum(sizes[fit.labels] - 1, 1)
        joining = costs * sizes / (sizes + 1)
        joining[own] = np.inf
        return (joining.min(axis=1) < leaving * (1 - 1e-3)).sum()

    assert gainers(xkmeans.kmeans(X, 8, random_state=0, refine=False, **TUNED)) > 20
    assert gainers(xkmeans.kmeans(X, 8, random_state=0, **TUNED)) < 3


def test_more_effort_finds_more():
    X = np.random.default_rng(0).random((1500, 2))
    low, high = (
        np.mean([xkmeans.kmeans(X, 60, refine=effort, random_state=seed, **TUNED).inertia for seed in range(3)])
        for effort in (0.02, 1)
    )
    assert high < low


def test_an_array_start_is_refined_only_on_request():
    X = np.array([[0.0], [1], [10], [11], [20], [21]])
    assert xkmeans.kmeans(X, 3, init=X[:3]).inertia == 101
    assert xkmeans.kmeans(X, 3, init=X[:3], refine=True, random_state=0).inertia == 1.5


def test_an_unfinished_descent_is_not_refined():
    X = np.random.default_rng(0).random((500, 2))
    with pytest.warns(xkmeans.ConvergenceWarning):
        default, plain = (xkmeans.kmeans(X, 9, max_iter=2, random_state=0, refine=each) for each in ("auto", False))
    assert default.inertia == plain.inertia


def test_the_mall_customers(data):
    X = np.loadtxt(data / "files/Mall_Customers.csv", delimiter=",", skiprows=1, usecols=(3, 4))
    for seed in range(5):
        assert xkmeans.kmeans(X, 3, random_state=seed).inertia == pytest.approx(106_348.373, abs=1e-3)
        fit = xkmeans.kmeans(X, 5, random_state=seed)
        assert (round(fit.inertia, 3), sorted(fit.sizes)) == (44_448.455, [22, 23, 35, 39, 81])


@pytest.mark.slow
def test_the_best_known_costs_of_classic_tables(data):
    with open(data / "optima/published.csv") as file:
        for row in (row for row in csv.DictReader(file) if row["kind"] == "best-known"):
            X = np.load(data / f"optima/{row['set']}.npz")["X"].astype(float)
            costs = [xkmeans.kmeans(X, int(row["k"]), random_state=seed, **TUNED).inertia for seed in range(10)]
            assert np.mean(costs) == pytest.approx(float(row["sse"]), rel=1e-3), row
