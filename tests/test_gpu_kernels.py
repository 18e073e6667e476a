"""The Triton kernels beyond their contract: each tile shape and rounding. On a GPU, or else interpreted."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from gpus import REAL, open_gpu
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import silhouette_samples

import oracle
import xkmeans
from xkmeans._core.blocks import Block, DenseCells
from xkmeans._core.device import HOST, device_of, to_host
from xkmeans._core.metrics import Metric
from xkmeans._data.survey import survey_block
from xkmeans._kernels.array_api.kernels import ArrayApiKernels
from xkmeans._kernels.dispatch import Engine
from xkmeans._kernels.pivots import SPREAD, Pivots
from xkmeans._kernels.records import AssignmentState, ClusterSums, Query
from xkmeans._kernels.triton.tiles import Variant

pytest.importorskip("triton")
from xkmeans._kernels.triton import kernels as triton_kernels
from xkmeans._kernels.triton import launching

EUCLIDEAN = Metric()
ON_GPU = {"backend": "cupy", "kernels": "tuned"}
needs_gpu = pytest.mark.skipif(not REAL, reason="needs a GPU")


@pytest.fixture(scope="module")
def gpu():
    with open_gpu(truncating=True) as (device, _):
        yield device


def surveyed(kernels, device, X, weights=None):
    unchecked = Block.dense(device.put(X), device, None if weights is None else device.put(weights))
    block, survey = survey_block(kernels, unchecked)
    return block, survey.sum_layout(X.shape[1], kernels.metric)


def tuned(device, metric=EUCLIDEAN):
    return closing(Engine(**ON_GPU).kernels_for(device, metric, 0))


def passes(kernels, device, X, path, weights=None):
    """What each assignment along a path of centres leaves behind."""
    block, layout = surveyed(kernels, device, X, weights)
    sums = ClusterSums.empty(layout, len(path[0]), device)
    state = AssignmentState.unassigned(block, kernels.positions(path[0]))
    for centers in path:
        centers = device.put(kernels.metric.positions(centers, np))
        kernels.assign(block, state, sums, centers)
        costs = kernels.costs(block, slice(0, block.n), centers, state.labels)
        yield (
            *(to_host(each).copy() for each in (state.labels, sums.table, costs)),
            sums.moved,
            sum(sums.gains),
        )


def assert_parity(device, X, path, metric=EUCLIDEAN, weights=None, kernels=None):
    wanted = passes(ArrayApiKernels(metric, HOST), HOST, to_host(X), path, weights)
    with tuned(device, metric) if kernels is None else closing(kernels) as kernels:
        for centers, ours, theirs in zip(path, passes(kernels, device, X, path, weights), wanted, strict=True):
            if not metric.unit_rows:
                np.testing.assert_array_equal(ours[0], oracle.nearest(to_host(X), centers, metric.name, metric.p))
            np.testing.assert_array_equal(ours[0], theirs[0])
            np.testing.assert_array_equal(ours[1], theirs[1])
            np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-14 if REAL and metric.p % 1 else 0)
            assert ours[3] == theirs[3]
            assert ours[4] == pytest.approx(theirs[4], rel=1e-9, abs=1e-12 * theirs[2].max())


def wander(X, k, steps=2, seed=0):
    """Centres on rows, then ever smaller moves."""
    rng = np.random.default_rng(seed)
    path = [X[rng.integers(len(X), size=k)].astype(np.float64)]
    for step in range(1, steps):
        path.append(path[-1] + rng.normal(size=path[0].shape) * X.astype(np.float64).std() * 0.1**step)
    return path


@pytest.mark.parametrize(
    ("n", "d", "k", "dtype"),
    [
        (1, 1, 1, "f4"),
        (33, 1, 33, "f8"),
        (2100, 3, 17, "f4"),
        (300, 16, 35, "f4"),
        (33, 17, 1, "f4"),
        (140, 64, 70, "f8"),
        (140, 128, 3, "f4"),
        (33, 132, 130, "f4"),
        (33, 1537, 3, "f4"),
    ],
)
def test_every_shape(gpu, n, d, k, dtype):
    X = oracle.blobs(n, d, 5, spread=1.0, dtype=dtype)
    assert_parity(gpu, X, wander(X, k, 2 if d < 1000 else 1))


@pytest.mark.parametrize(
    "metric",
    [
        Metric.named("manhattan"),
        Metric.named("cosine"),
        Metric.named("cosine", center="mean"),
        *(Metric.named("minkowski", p) for p in (1.3, 1.5, 3)),
    ],
    ids=str,
)
def test_every_metric_with_weights(gpu, metric):
    X = oracle.blobs(150, 8, 4, dtype=np.float32)
    weights = np.random.default_rng(1).integers(3, size=150) * np.geomspace(1e-3, 1e3, 150)
    assert_parity(gpu, X, wander(X, 19, 3), metric, weights)
    Y = X[:70] + 0.5
    found = xkmeans.pairwise_distances(X, Y, metric=metric.name, p=metric.p, **ON_GPU)
    costs = oracle.costs(X, Y, metric.name, metric.p)
    np.testing.assert_allclose(found, costs if metric.unit_rows else costs ** (1 / metric.p), rtol=1e-6)


HARD = {
    "timestamps": lambda X: X + 1.7e12,
    "offset": lambda X: (X + 1e6).astype("f4"),
    "far groups": lambda X: (X + 1e5 * np.sign(X[:, :1])).astype("f4"),
    "outlier": lambda X: np.vstack([X[1:], X[:1] * 1e15]).astype("f4"),
    "squares overflow": lambda X: (X * 1e30).astype("f4"),
    "squares vanish": lambda X: (X * 1e-25).astype("f4"),
    "subnormal": lambda X: X * 1e-42,
    "ties": lambda X: np.sign(X).astype("f4"),
    "mixed scales": lambda X: (X * np.geomspace(1e-9, 1, X.shape[1])).astype("f4"),
}


@pytest.mark.parametrize("d", [3, 32])
@pytest.mark.parametrize("kind", HARD)
def test_hard_arithmetic(gpu, kind, d):
    X = HARD[kind](oracle.blobs(60, d, 3))
    assert_parity(gpu, X, wander(X, 9))


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from([3, 16, 32, 132]), st.integers(6, 40), st.integers(0, 20))
def test_near_ties_go_to_the_nearer_centre(gpu, seed, d, closeness, offset):
    """Rows a hair off the plane between two centres. Cells of one sign make truncation add up."""
    rng = np.random.default_rng(seed)
    centers = np.array([0, 0, 0, 0, 1, 1, 1])[:, None] * (2.0**offset - 1) + rng.random((7, d))
    a, b = centers[rng.integers(7, size=(2, 64))]
    X = ((a + b) / 2 + (a - b) * rng.normal(size=(64, 1)) * 2.0**-closeness).astype("f4")
    with tuned(gpu) as kernels:
        labels = kernels.nearest(surveyed(kernels, gpu, X)[0], Query(gpu.put(centers)))
    np.testing.assert_array_equal(to_host(labels), oracle.nearest(X, centers))


@pytest.mark.parametrize(("d", "stage"), [(16, 0), (32, 0), (128, 1), (200, 0), (200, 1)])
def test_scores_are_lower_bounds_at_the_worst_rounding(gpu, d, stage, monkeypatch):
    """Rows next to their centres and far from the origin, where the expansion cancels and any error shows.

    The rows are exact in float16, and each centre is off its row by one share in all columns, so errors add up.
    """
    monkeypatch.setattr(Variant, "seeding", lambda variant, card: variant.screens(card)[stage])
    X = (1 + np.random.default_rng(d).random((15, d))).astype("f2").astype("f4")
    centers = np.vstack([X * (1 + np.array([0, *2.0 ** -np.arange(11, 25)]))[:, None], np.zeros((16, d))])
    costs = np.nextafter(oracle.costs(X, centers).diagonal(), np.inf)
    with tuned(gpu) as kernels:
        found = kernels.closer(surveyed(kernels, gpu, X)[0], gpu.put(centers), gpu.put(costs))
    assert [to_host(each).tolist() for each in found] == [list(range(15))] * 2


@pytest.mark.parametrize("d", [3, 16, 32])
@pytest.mark.parametrize("outlier", [1, 2.0**36])
def test_gaps_are_lower_bounds(gpu, d, outlier):
    """An outlier pushes the other rows below the range of float16."""
    X = oracle.blobs(64, d, 4, dtype="f4")
    centers = X[1:8].astype("f8")
    X[0] *= outlier
    with tuned(gpu) as kernels:
        block, layout = surveyed(kernels, gpu, X)
        state = AssignmentState.unassigned(block, centers)
        kernels.assign(block, state, ClusterSums.empty(layout, 7, gpu), gpu.put(centers))
    distances = np.sort(oracle.costs(X[1:], centers)) ** 0.5 * state.screen.scale
    shares = to_host(state.gaps)[1:] / (distances[:, 1] - distances[:, 0])
    assert 0.9 < np.median(shares) <= shares.max() <= 1


@pytest.mark.parametrize(("cell", "name"), [(np.nan, "NaN"), (-np.inf, "-infinity")])
def test_a_bad_cell_is_named(gpu, cell, name):
    X = oracle.blobs(150, 20, 2, dtype="f4")
    X[149, 19] = cell
    with pytest.raises(ValueError, match=f"{name} at row 149, column 19"):
        xkmeans.kmeans(X, 2, **ON_GPU)


def test_centres_that_leave_the_planned_range(gpu):
    X = oracle.blobs(60, 32, 3, dtype="f4")
    start = wander(X, 5, 1)[0]
    assert_parity(gpu, X, [start, start * np.array([1, 1, 50, 1, 1e4])[:, None], start])


def test_float32_too_small_to_scale_is_still_right(gpu):
    X = (oracle.blobs(60, 3, 3) * 1e-32).astype("f4")
    assert_parity(gpu, X, wander(X, 4))


@pytest.mark.parametrize("view", [lambda X: X.T.copy().T, lambda X: X[::-2], lambda X: X[:, 1:17], lambda X: X[:, :16]])
def test_strided_rows_are_read_in_place(gpu, view):
    X = view(gpu.put(oracle.blobs(80, 20, 3, dtype="f4")))
    assert_parity(gpu, X, [np.asfortranarray(each) for each in wander(to_host(X), 5)])


def test_slabs_and_copies_of_the_sums(gpu, monkeypatch):
    monkeypatch.setattr(launching, "MOST_ROWS", 450)
    X = oracle.blobs(1000, 3, 3, dtype="f4")
    assert_parity(gpu, X, wander(X, 3), Metric.named("cosine"), np.linspace(0, 2, 1000))


def test_wide_rows_are_staged_in_half_their_size(gpu, monkeypatch):
    monkeypatch.setattr(launching, "_LEAST_STAGED", 0)
    X, staged = oracle.blobs(256, 192, 3, dtype="f4"), []
    with tuned(gpu) as kernels:
        bind = kernels.card.bind

        def noting(*given):
            staged.append(given[-1]["lists"].Staged if "lists" in given[-1] else given[-1].get("Staged"))
            return bind(*given)

        monkeypatch.setattr(kernels.card, "bind", noting)
        block, _ = surveyed(kernels, gpu, X)
        centers = gpu.put(X[:3].astype("f8"))
        labels = kernels.nearest(block, Query(centers))
        kernels.nearest(block, Query(centers, labels, gpu.put(np.ones(3))))
    assert X.nbytes / 8 < max(each.nbytes for each in staged if each is not None) <= X.nbytes / 2
    assert to_host(labels).tolist() == np.square(X[:, None] - X[:3].astype("f8")).sum(2).argmin(1).tolist()


def test_bounds_skip_rows_and_screens_settle_the_rest(gpu, monkeypatch):
    X = oracle.blobs(256, 32, 8, dtype="f4")
    with tuned(gpu) as kernels:
        bind, bound = kernels.card.bind, {}
        monkeypatch.setattr(kernels.card, "bind", lambda *given: bound.update(given[-1]) or bind(*given))
        block, layout = surveyed(kernels, gpu, X)
        sums, start = ClusterSums.empty(layout, 8, gpu), wander(X, 8, 1)[0]
        state = AssignmentState.unassigned(block, start)
        kernels.assign(block, state, sums, gpu.put(start))
        assert (sums.moved, state.scanned_share) == (256, 1)
        assert to_host(bound["Counts"]).sum() < 0.15 * 256
        kernels.assign(block, state, sums, gpu.put(start + 1e-4))
    assert state.scanned_share < 0.15


@pytest.mark.parametrize(("d", "metric"), [(3, EUCLIDEAN), (32, EUCLIDEAN), (8, Metric.named("manhattan"))])
def test_closer_lists_every_pair_that_gains_and_few_more(gpu, d, metric, monkeypatch):
    monkeypatch.setitem(vars(gpu), "slab_cells", 1500)
    X = oracle.blobs(150, d, 6, dtype="f4")
    centers = X[:37].astype("f8")
    table = oracle.costs(X, centers, metric.name)
    costs = np.nextafter(np.sort(table)[:, 4], np.inf)
    with tuned(gpu, metric) as kernels:
        found = kernels.closer(surveyed(kernels, gpu, X)[0], gpu.put(centers), gpu.put(costs))
    pairs = list(zip(*(to_host(each).tolist() for each in found), strict=True))
    assert pairs == sorted(pairs)
    assert set(pairs) >= set(zip(*np.nonzero(costs > table.T), strict=True))
    assert len(pairs) < 5.5 * 150


@pytest.mark.parametrize(("p", "room"), [(1, None), (1, 5), (1.5, None), (3, None)])
def test_pivot_stats_with_and_without_room(gpu, p, room, monkeypatch):
    X, weights = np.round(oracle.blobs(400, 8, 3, dtype="f4"), 1), np.arange(400.0) % 3
    metric, pivots = Metric.named("minkowski", p), wander(X, 3, 1)[0]
    units = np.full((3, 8), 1.0 if p == 1 else 1 / 64)
    guesses = Pivots(pivots, units, np.full((3, 8), 0.25 * (p == 1)), np.array([2.0**-10, 0, 2.0**-10]))
    if room:
        monkeypatch.setattr(triton_kernels, "most_listed", lambda block: room)

    def stats(kernels, device):
        labels = device.put(oracle.nearest(X, pivots).astype("i4"))
        return kernels.pivot_stats(surveyed(kernels, device, X, weights)[0], labels, guesses)

    with tuned(gpu, metric) as kernels:
        ours, theirs = stats(kernels, gpu), stats(ArrayApiKernels(metric, HOST), HOST)
    np.testing.assert_array_equal(np.delete(ours.table, SPREAD, 0), np.delete(theirs.table, SPREAD, 0))
    np.testing.assert_allclose(ours.table[SPREAD], theirs.table[SPREAD], rtol=1e-12)
    np.testing.assert_array_equal(ours.weights, theirs.weights)
    assert ours.listed is None if room else sorted(ours.listed.tolist()) == sorted(theirs.listed.tolist())


@pytest.mark.parametrize(
    ("d", "metric"), [(3, EUCLIDEAN), (32, EUCLIDEAN), (132, Metric.named("cosine")), (8, Metric.named("manhattan"))]
)
def test_runners_up(gpu, d, metric, monkeypatch):
    X, discounts = oracle.blobs(100, d, 6, dtype="f4"), np.random.default_rng(0).choice([0.5, 0.9, 1], 70)
    centers, discounts[-2:] = metric.positions(X[[*range(68), 0, 0]].astype("f8"), np), discounts[0]
    costs = oracle.costs(X, centers, metric.name)
    labels, others = costs.argmin(1).astype("i4"), costs * discounts
    others[np.arange(100), labels] = np.inf
    left, portable = [], ArrayApiKernels.nearest
    monkeypatch.setattr(ArrayApiKernels, "nearest", lambda *given: left.append(given[1].n) or portable(*given))
    with tuned(gpu, metric) as kernels:
        found = kernels.nearest(surveyed(kernels, gpu, X)[0], Query(*map(gpu.put, (centers, labels, discounts))))
    np.testing.assert_array_equal(to_host(found), others.argmin(1))
    assert 0 < sum(left) < 30  # the rows whose runner-up is one of three equal centres


@pytest.mark.parametrize("d", [3, 32])
@pytest.mark.parametrize("scale", [1e-30, 1e3, 1e12, 1e30])
def test_predicting_with_centres_of_another_scale(gpu, d, scale):
    X = oracle.blobs(40, d, 3, dtype="f4")
    centers = X[:9] * np.array([[1], [1], *[[scale]] * 7])
    with tuned(gpu) as kernels:
        labels = kernels.nearest(surveyed(kernels, gpu, X)[0], Query(gpu.put(centers)))
    np.testing.assert_array_equal(to_host(labels), oracle.nearest(X, centers))


def assert_same_fit(ours, theirs):
    np.testing.assert_array_equal(to_host(ours.labels), theirs.labels)
    np.testing.assert_array_equal(to_host(ours.centers), theirs.centers)
    assert (ours.inertia, ours.n_iter, ours.stop_reason) == (theirs.inertia, theirs.n_iter, theirs.stop_reason)


@pytest.mark.parametrize("kernels", ["portable", "tuned"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_whole_fits_give_the_bits_of_the_cpu(gpu, metric, kernels):
    X = oracle.blobs(120, 3, 3, dtype="f4")
    options = {"metric": metric, "random_state": 0, "refine": "auto" if REAL or metric == "euclidean" else False}
    fit = xkmeans.kmeans(X, 3, backend="cupy", kernels=kernels, **options)
    assert (fit.backend, fit.kernels) == ("cupy", "triton" if kernels == "tuned" else "portable")
    assert type(fit.labels) is type(fit.centers) is np.ndarray
    assert_same_fit(fit, xkmeans.kmeans(X, 3, kernels="portable", **options))
    np.testing.assert_array_equal(fit.predict(X, backend="cupy"), oracle.nearest(X, fit.centers, metric))
    if metric == "euclidean":
        oracle.assert_consistent(X, fit)


def test_rows_streamed_through_the_gpu(gpu):
    X = oracle.blobs(500, 3, 3, dtype="f4")
    fit = xkmeans.kmeans(X, 3, init=X[:3], memory="64KiB", **ON_GPU)
    assert fit.kernels == "triton"
    assert_same_fit(fit, xkmeans.kmeans(X, 3, init=X[:3], kernels="portable"))


def test_silhouettes(gpu):
    X, labels = oracle.blobs(70, 3, 3, dtype="f4"), np.arange(70) % 3
    found = xkmeans.silhouette_samples(X, labels, metric="manhattan", backend="cupy")
    np.testing.assert_allclose(found, silhouette_samples(X.astype("f8"), labels, metric="manhattan"), atol=1e-6)


def test_pytorch_tensors_are_used_in_place(gpu):
    torch = pytest.importorskip("torch")
    if REAL and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    X = torch.asarray(oracle.blobs(90, 20, 3, dtype="f4"), device="cuda" if REAL else "cpu")[:, :16]
    device = device_of(X)
    with tuned(gpu) as found:
        kernels = triton_kernels.TritonKernels(EUCLIDEAN, device, found.card)
    assert_parity(device, X, wander(to_host(X), 5), kernels=kernels)


@needs_gpu
@pytest.mark.parametrize("kernels", ["portable", "tuned"])
@pytest.mark.parametrize("d", [3, 16, 32, 128, 132])
def test_large_tables_on_a_stream_of_their_own(gpu, d, kernels):
    """Many programs at once, which is what the interpreter cannot show."""
    import cupy

    X = oracle.blobs(4_000_000 // (d + 16), d, 50, spread=1.0, dtype="f4")
    options = {"init": X[:150], "max_iter": 4, "tol": 0}
    with pytest.warns(xkmeans.ConvergenceWarning):
        wanted = xkmeans.kmeans(X, 150, kernels="portable", **options)
    with cupy.cuda.Stream(non_blocking=True):
        with pytest.warns(xkmeans.ConvergenceWarning):
            fit = xkmeans.kmeans(cupy.asarray(X), 150, kernels=kernels, **options)
        assert isinstance(fit.labels, cupy.ndarray)
        assert_same_fit(fit, wanted)


@needs_gpu
def test_an_array_stays_on_its_own_device(gpu):
    import cupy

    last = cupy.cuda.runtime.getDeviceCount() - 1
    with cupy.cuda.Device(last):
        X = cupy.asarray(oracle.blobs(500, 3, 3, dtype="f4"))
    assert xkmeans.kmeans(X, 3, random_state=0).labels.device.id == last
    assert cupy.cuda.runtime.getDevice() == gpu.handle.id


def test_a_table_of_more_than_two_billion_cells(gpu):
    """Rows lie 2^29 cells apart, in memory that is reserved but hardly touched."""
    X = oracle.blobs(5, 16, 2, dtype="f4")
    try:
        spread = gpu.xp.empty(5 * 2**29, dtype="f4")
    except MemoryError:
        pytest.skip("cannot reserve 10 GiB")
    view = spread.reshape(5, 2**29)[:, :16]
    view[...] = gpu.put(X)
    with tuned(gpu) as kernels:
        block = replace(surveyed(kernels, gpu, X)[0], cells=DenseCells(view, gpu))
        assert to_host(kernels.nearest(block, Query(gpu.put(X.astype("f8"))))).tolist() == [0, 1, 2, 3, 4]
