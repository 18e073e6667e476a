"""The contract of `Kernels`, for each set and backend, against the oracle."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oracle
import xkmeans
from oracle import host
from strategies import TRAITS, hard_table, seeds, some_weights, tables
from xkmeans._algorithms.centers import means
from xkmeans._algorithms.partition import Partition
from xkmeans._core.exact_sums import Total
from xkmeans._core.metrics import Metric
from xkmeans._data.opening import open_in_memory
from xkmeans._kernels.dispatch import Engine
from xkmeans._kernels.poisson import PoissonSample

POWERS = [2, 1, 3]


def opened(X, kernels, p=2, weights=None):
    return open_in_memory(X, Metric.named("minkowski", p), Engine(kernels=kernels, n_threads=2), 1, weights=weights)


def hard_centers(X, k, seed):
    """Rows, midpoints of rows and repeats of both, so that ties abound."""
    pairs = X[np.random.default_rng(seed).integers(len(X), size=(2, k))].astype(np.float64)
    return np.where(np.arange(k)[:, None] % 2, pairs[0], pairs.mean(axis=0))


@pytest.mark.parametrize("p", POWERS)
@given(X=tables(), k=st.integers(2, 70), seed=seeds)
def test_each_operation_agrees_with_the_reference(kernels, p, X, k, seed):
    centers, everyone = hard_centers(X, k, seed), np.arange(len(X))
    costs = oracle.costs(X, centers, "minkowski", p)
    discounts = np.random.default_rng(seed).choice([0.5, 0.9, 1], k)
    with opened(X, kernels, p) as rows:
        labels = rows.kernels.nearest(rows.block, centers)
        np.testing.assert_array_equal(labels, costs.argmin(axis=1))
        np.testing.assert_array_equal(rows.kernels.costs(rows.block, everyone, centers, labels), costs.min(axis=1))

        others = costs * discounts
        others[everyone, labels] = np.inf
        np.testing.assert_array_equal(rows.kernels.runners_up(rows.block, centers, labels, discounts), others.argmin(1))

        beaten = np.nextafter(costs[:, 0], np.inf)
        pairs = list(zip(*(each.tolist() for each in rows.kernels.closer(rows.block, centers, beaten)), strict=True))
        assert pairs == sorted(pairs)
        assert set(pairs) >= set(map(tuple, np.argwhere(beaten > costs.T).tolist()))
        np.testing.assert_allclose(rows.kernels.distances(rows.block, centers, np.float64), costs ** (1 / p), rtol=1e-9)


@pytest.mark.parametrize("trait", TRAITS)
def test_labels_are_exact_on_every_backend(xp, kernels, trait):
    X = hard_table(0, 200, 17, np.float32, trait)
    centers = hard_centers(X, 40, 0)
    with opened(xp.asarray(X), kernels) as rows:
        labels = rows.kernels.nearest(rows.block, rows.compute_device.put(centers))
    np.testing.assert_array_equal(host(labels), oracle.nearest(X, centers))


@pytest.mark.parametrize("p", POWERS)
@settings(max_examples=max(12, settings().max_examples // 10))
@given(X=tables(rows=(900, 2500)), k=st.sampled_from([2, 13, 26, 70]), seed=seeds)
def test_bounds_never_hide_a_change_however_the_centres_move(kernels, p, X, k, seed):
    rng, weights = np.random.default_rng(seed), some_weights(seed, len(X))
    with opened(X, kernels, p, weights) as rows:
        partition = Partition(rows, hard_centers(X, k, seed))
        for _ in range(10):
            centers = partition.centers + (means(partition) - partition.centers) * rng.choice([0, 1e-9, 0.1, 1, 1])
            if rng.random() < 0.2:
                centers[rng.integers(k)] = X[rng.integers(len(X))]
            partition.move_to(centers)
            labels = rows.block.marks.labels
            np.testing.assert_array_equal(labels, oracle.nearest(X, partition.centers, "minkowski", p))
        kept = partition.tally.table.copy()
        np.testing.assert_array_equal(Partition(rows, partition.centers).tally.table, kept)  # No residue.


@pytest.mark.parametrize(("trait", "p"), [("plain", 2), ("plain", 1), ("ties", 2), ("heavy tails", 2)])
def test_centres_that_stand_still_can_still_win_and_lose_rows(trait, p):
    pytest.importorskip("numba")
    rng, X = np.random.default_rng(1), hard_table(1, 1500, 40, np.float32, trait)
    with opened(X, "tuned", p) as rows:
        partition, resumed = Partition(rows, hard_centers(X, 200, 1)), 0
        for step in range(30):
            centers, restless = partition.centers.copy(), [*range(12), 12 + step]
            centers[restless] += 0.2 * rng.normal(size=(13, 40))
            partition.move_to(centers)
            resumed += rows.kernels.assigner.keeper.scores.size > 0
            np.testing.assert_array_equal(rows.block.marks.labels, oracle.nearest(X, partition.centers, "minkowski", p))
    assert resumed > 10


@pytest.mark.parametrize("d", [11, 101])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("view", [np.asfortranarray, lambda X: np.repeat(X, 2, axis=1)[::-1, ::2][::-1]])
def test_memory_order_changes_nothing(kernels, view, dtype, d):
    X = oracle.blobs(3000, d, 9, dtype=dtype)
    plain, other = (xkmeans.kmeans(each, 14, random_state=0, refine=False, kernels=kernels) for each in (X, view(X)))
    np.testing.assert_array_equal(other.centers, plain.centers)
    rounding = 1e-11 if (kernels, dtype) == ("portable", np.float64) else 0  # BLAS adds in an order of its own.
    distances = other.transform(view(X), kernels=kernels), plain.transform(X, kernels=kernels)
    np.testing.assert_allclose(*distances, rtol=rounding)


@given(seed=seeds, n=st.integers(1, 6000), low=st.integers(-330, 250), span=st.integers(0, 40))
def test_a_total_is_the_exact_sum_to_its_last_bit(kernels, seed, n, low, span):
    rng = np.random.default_rng(seed)
    values, weights = np.sort(10.0 ** rng.uniform(low, low + span, n)) * (rng.random(n) < 0.9), some_weights(seed, n)
    terms = values if weights is None else values * weights
    with opened(np.ones((1, 1)), kernels) as rows:
        total = float(rows.kernels.total(values, weights))
    assert total == float(Total.of(terms))
    assert total == pytest.approx(math.fsum(terms), rel=1e-14, abs=1e-310)


def test_a_lottery_keeps_each_row_at_its_chance_and_by_its_index_alone(kernels):
    n, rng = 200_000, np.random.default_rng(0)
    per_row = rng.integers(3, size=n, dtype=np.int32), rng.random(n), rng.integers(3, size=n).astype(float)
    rates, key = np.array([0.0, 0.1, 0.3]), 1 << 61
    with opened(np.ones((1, 1)), kernels) as rows:
        kept = rows.kernels.drawn(PoissonSample(key, rates, 0.2, *per_row))
        later = rows.kernels.drawn(PoissonSample(key + 777, rates, 0.2, *(each[777:] for each in per_row)))
    np.testing.assert_array_equal(later + 777, kept[kept >= 777])
    chances, groups = (rates[per_row[0]] + 0.2 * per_row[1]) * per_row[2], per_row[0] * 3 + per_row[2].astype(int)
    np.testing.assert_allclose(np.bincount(groups[kept]), np.bincount(groups, chances), rtol=0.06)


def test_a_lossy_matmul_costs_no_exactness():
    torch = pytest.importorskip("torch")
    X = oracle.blobs(500, 40, 5, dtype=np.float32)
    fit = xkmeans.kmeans(X, 30, random_state=0, refine=False)
    with torch.autocast("cpu", torch.bfloat16):
        labels = fit.predict(torch.asarray(X), kernels="portable")
    np.testing.assert_array_equal(labels, oracle.nearest(X, fit.centers))


@pytest.mark.slow
def test_more_pairs_than_an_int32_counts(kernels):
    centers, X = np.arange(32_768, dtype=np.float32)[:, None], np.arange(65_537, dtype=np.float32)[:, None] / 2
    with opened(X, kernels) as rows:
        labels = rows.kernels.nearest(rows.block, centers.astype(np.float64))
    np.testing.assert_array_equal(labels, np.minimum(np.arange(65_537) // 2, 32_767))


def test_more_cells_than_an_int32_counts():
    pytest.importorskip("numba")
    X = np.zeros((2**21 + 1, 1024), np.float32)  # Untouched pages take no memory.
    X[-1] = 1
    fit = xkmeans.kmeans(X, 2, init=X[-2:], kernels="tuned", tol=0)
    assert (fit.labels[-2:].tolist(), fit.sizes.tolist(), fit.inertia) == ([0, 1], [2**21, 1], 0)
