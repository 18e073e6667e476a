"""The kernels beyond their contract: on every array library and memory order, at large sizes, and their tactics."""

import numpy as np
import pytest

import oracle
import xkmeans
from oracle import host
from strategies import TRAITS, hard_centers, hard_table
from xkmeans._algorithms.lloyd import Limits, descend
from xkmeans._algorithms.partition import Partition
from xkmeans._core.metrics import Metric
from xkmeans._data.opening import open_in_memory, open_rows
from xkmeans._kernels import readiness
from xkmeans._kernels.dispatch import Engine
from xkmeans._kernels.numba.variants import FIT, CpuVariant
from xkmeans._kernels.records import Query, StepPlan


def opened(X, kernels, p=2, weights=None):
    return open_in_memory(X, Metric.named("minkowski", p), Engine(kernels=kernels, n_threads=2), 1, weights=weights)


@pytest.mark.parametrize("trait", TRAITS)
def test_labels_are_exact_on_every_backend(xp, kernels, trait):
    X = hard_table(0, 200, 17, np.float32, trait)
    centers = hard_centers(X, 40, 0)
    with opened(xp.asarray(X), kernels) as rows:
        labels = rows.kernels.nearest(rows.block, Query(rows.compute_device.put(centers)))
    np.testing.assert_array_equal(host(labels), oracle.nearest(X, centers))


def test_partitions_of_one_table_leave_each_other_alone(kernels):
    X = oracle.blobs(3000, 5, 9)
    for memory in (None, "64KiB"):
        with open_rows(X, Metric(), Engine(kernels=kernels, memory=memory), 1) as rows:
            partitions = [Partition(rows, X[:20]), Partition(rows, X[20:40]), Partition(rows, X[:3])]
            partitions += [] if memory else [partitions[0].copy()]
            for steps, partition in zip([2, 1, 3, 4] * 2, partitions * 2, strict=False):
                descend(partition, Limits(steps))
            for partition in partitions:
                costs = oracle.costs(X, partition.centers)
                np.testing.assert_array_equal(partition.labels(), costs.argmin(axis=1))
                np.testing.assert_array_equal(partition.weights, np.bincount(costs.argmin(axis=1)))
                assert partition.cost() == pytest.approx(costs.min(axis=1).sum())


@pytest.mark.parametrize(("d", "k"), [(2, 5), (3, 40), (40, 200)])
def test_a_descent_returns_to_python_only_for_a_decision(d, k, monkeypatch):
    pytest.importorskip("numba")
    from xkmeans._kernels.numba import descent

    X, calls = np.random.default_rng(0).normal(size=(8000, d)), []
    options = {"init": X[:k], "tol": 0, "n_threads": 1}
    wanted = xkmeans.kmeans(X, k, kernels="tuned", **options)
    entries = readiness.loaded[CpuVariant.of(FIT, X, Metric())]
    take_steps = entries[descent.take_steps]
    monkeypatch.setitem(entries, descent.take_steps, lambda *a: calls.append(1) or take_steps(*a))
    assert xkmeans.kmeans(X, k, kernels="tuned", **options).n_iter == wanted.n_iter > 15
    assert 2 <= len(calls) <= 4 + wanted.n_iter // 16


def test_a_descent_that_pauses_at_once_leaves_no_call_announced():
    """A helper that joined the next kernel would write past buffers made for one thread."""
    pytest.importorskip("numba")
    from xkmeans._kernels.numba.jobs import THREADS

    X = oracle.blobs(100, 2, 3)
    with opened(X, "tuned") as rows:
        partition, pool = Partition(rows, X[:3]), rows.kernels.tuned.pool
        pool.expect(threads=2, work=0)
        assert partition.take_steps(StepPlan(5, least_shift=1e99), None).gains == ()
        assert pool.job[THREADS] == 1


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
            resumed += rows.kernels.tuned.stepper.tactics["uses_cache"][0]
            np.testing.assert_array_equal(partition.row_labels, oracle.nearest(X, partition.centers, "minkowski", p))
    assert resumed > 10


def strided(X):
    return np.repeat(X, 2, axis=1)[::-1, ::2][::-1]


@pytest.mark.parametrize("d", [11, 101])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("view", [np.asfortranarray, strided])
def test_memory_order_changes_nothing(kernels, view, dtype, d):
    X = oracle.blobs(3000, d, 9, dtype=dtype)
    plain, other = (xkmeans.kmeans(each, 14, random_state=0, refine=False, kernels=kernels) for each in (X, view(X)))
    np.testing.assert_array_equal(other.centers, plain.centers)
    rounding = 1e-11 if (kernels, dtype) == ("portable", np.float64) else 0  # BLAS adds in an order of its own.
    distances = other.transform(view(X), kernels=kernels), plain.transform(X, kernels=kernels)
    np.testing.assert_allclose(*distances, rtol=rounding)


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
        labels = rows.kernels.nearest(rows.block, Query(centers.astype(np.float64)))
    np.testing.assert_array_equal(labels, np.minimum(np.arange(65_537) // 2, 32_767))


def test_more_cells_than_an_int32_counts():
    pytest.importorskip("numba")
    X = np.zeros((2**21 + 1, 1024), np.float32)  # Untouched pages take no memory.
    X[-1] = 1
    fit = xkmeans.kmeans(X, 2, init=X[-2:], kernels="tuned", tol=0)
    assert (fit.labels[-2:].tolist(), fit.sizes.tolist(), fit.inertia) == ([0, 1], [2**21, 1], 0)
