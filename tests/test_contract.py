"""The contract of `Kernels`: every operation, on all three kernel sets, against NumPy and exact arithmetic.

The Triton kernels run on a GPU if there is one. Otherwise they are interpreted, on fewer and smaller tables.
"""

import inspect
import math
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from types import SimpleNamespace

import gpus
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oracle
from strategies import TRAITS, hard_centers, hard_table, seeds, some_weights
from xkmeans._core.blocks import Block
from xkmeans._core.device import HOST, to_host
from xkmeans._core.exact_sums import Total
from xkmeans._core.metrics import Metric
from xkmeans._data.survey import survey_block
from xkmeans._kernels.contract import Kernels
from xkmeans._kernels.dispatch import Engine
from xkmeans._kernels.pivots import HIGH, LEFT, LOW, RIGHT, SPREAD, Pivots
from xkmeans._kernels.poisson import PoissonSample
from xkmeans._kernels.records import AssignmentState, ClusterSums, Offers, Query, StepPlan, StepsTaken
from xkmeans._kernels.sketch import RADIUS, Candidates, RowFacts, SketchCenters, Transfers, Visit

EUCLIDEAN, COSINE = Metric(), Metric.named("cosine")
MANHATTAN, CUBIC = Metric.named("manhattan"), Metric.named("minkowski", 3)
NORMS = pytest.mark.parametrize("metric", [EUCLIDEAN, MANHATTAN, CUBIC], ids=lambda metric: metric.name)
MEANS = pytest.mark.parametrize("metric", [EUCLIDEAN, COSINE], ids=lambda metric: metric.name)


@dataclass
class Table:
    """Rows that are open on a kernel set, and the same rows on the host."""

    kernels: Kernels
    block: Block
    layout: object
    X: np.ndarray
    weights: np.ndarray

    def put(self, array):
        return self.block.compute_device.put(np.asarray(array))

    def costs_at(self, centers):
        return oracle.costs(self.X, centers, "minkowski", self.kernels.metric.p)

    def assigned(self, centers):
        centers = self.kernels.centers_device.put(centers)
        state = AssignmentState.unassigned(self.block, centers)
        sums = ClusterSums.empty(self.layout, len(centers), self.kernels.centers_device)
        self.kernels.assign(self.block, state, sums, centers)
        return state, sums

    def assert_sums(self, sums, labels):
        """Limbs are exact, so their total is that of the rows' float64 products with their weights."""
        table, layout = to_host(sums.table), sums.layout
        products = self.X.astype(np.float64) * self.weights[:, None]
        for cluster in range(sums.k):
            members = labels == cluster
            assert table[cluster, -1] == members.sum()
            assert exact_sum(table[cluster, layout.weights_at : -1]) == exact_sum(self.weights[members])
            for column in (0, layout.d - 1):
                limbs = table[cluster, column : layout.weights_at : layout.stride]
                assert exact_sum(limbs) == exact_sum(products[members, column])


def exact_sum(values):
    return sum(map(Fraction, values.tolist()))


@dataclass
class KernelSet:
    name: str
    device: object

    @property
    def is_interpreted(self):
        return self.name == "triton" and not gpus.REAL

    @contextmanager
    def open(self, X, metric=EUCLIDEAN, weights=None):
        engine = Engine(kernels="portable" if self.name == "portable" else "tuned", n_threads=2)
        with closing(engine.kernels_for(self.device, metric, 0)) as kernels:
            assert kernels.name == self.name
            placed = None if weights is None else self.device.put(weights)
            block, survey = survey_block(kernels, Block.dense(self.device.put(X), self.device, placed))
            layout = survey.sum_layout(X.shape[1], metric)
            yield Table(kernels, block, layout, X, np.ones(len(X)) if weights is None else weights)

    def for_hard_tables(self, check, rows=(1, 300), most_centers=70, examples=40):
        """Call `check(X, k, seed)` on tables of many shapes, both dtypes, and every hard trait."""
        widths = [1, 2, 3, 5, 8, 16, 17, 33, 101]
        if self.is_interpreted:
            rows, widths, most_centers, examples = (20, 60), [3, 17], 9, 3

        @settings(max_examples=max(examples, examples * settings().max_examples // 40))
        @given(seeds, st.integers(*rows), st.sampled_from(widths), st.integers(2, most_centers), st.data())
        def on_each(seed, n, d, k, data):
            dtype, trait = data.draw(st.sampled_from([np.float32, np.float64])), data.draw(st.sampled_from(TRAITS))
            check(hard_table(seed, n, d, dtype, trait), k, seed)

        on_each()


@pytest.fixture(scope="module", params=["portable", "numba", "triton"])
def kernel_set(request):
    if request.param != "portable":
        pytest.importorskip(request.param)
    with ExitStack() as held:
        yield KernelSet(request.param, held.enter_context(gpus.open_gpu())[0] if request.param == "triton" else HOST)


def test_every_operation_has_a_test_here():
    operations = {name for name, _ in inspect.getmembers(Kernels, inspect.isfunction) if not name.startswith("_")}
    assert len(operations) > 10
    assert not [name for name in operations if f"test_{name}" not in globals()]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extent(kernel_set, dtype):
    X = np.zeros((150, 3), dtype)
    X[7, 1], X[149, 2], X[80, 0] = -40, np.finfo(dtype).smallest_subnormal, 3
    with kernel_set.open(X) as table:
        assert table.kernels.extent(table.block)[:2] == (40, X[149, 2])
        assert table.kernels.extent(table.block.subset(slice(0, 5)))[:2] == (0, math.inf)
        X = X.copy()
        X[100, 1] = np.nan
        assert not math.isfinite(table.kernels.extent(Block.dense(table.put(X), kernel_set.device)).largest)


@MEANS
def test_positions(kernel_set, metric):
    centers = np.array([[3, 0, 4], [0, 0, 0], [0, -2, 0]], np.float32)
    with kernel_set.open(np.ones((2, 3)), metric) as table:
        positions = to_host(table.kernels.positions(table.put(centers)))
    assert positions.dtype == np.float64
    unit = [[3 * (1 / 5), 0, 4 * (1 / 5)], [0, 0, 0], [0, -1, 0]]
    np.testing.assert_array_equal(positions, unit if metric.unit_rows else centers)


@NORMS
def test_nearest(kernel_set, metric):
    def check(X, k, seed):
        centers, discounts = hard_centers(X, k, seed), np.random.default_rng(seed).choice([0.5, 0.9, 1], k)
        with kernel_set.open(X, metric) as table:
            costs = table.costs_at(centers)
            labels = table.kernels.nearest(table.block, Query(table.put(centers)))
            others = table.kernels.nearest(table.block, Query(table.put(centers), labels, table.put(discounts)))
        np.testing.assert_array_equal(to_host(labels), costs.argmin(axis=1))
        discounted = costs * discounts
        discounted[np.arange(len(X)), costs.argmin(axis=1)] = np.inf
        np.testing.assert_array_equal(to_host(others), discounted.argmin(axis=1))

    kernel_set.for_hard_tables(check)


@NORMS
def test_assign(kernel_set, metric):
    """However the centres move, bounds never hide a change, and the sums keep no residue."""

    def check(X, k, seed):
        rng, centers = np.random.default_rng(seed), hard_centers(X, k, seed)
        with kernel_set.open(X, metric, some_weights(seed, len(X))) as table:
            state, sums = table.assigned(centers)
            for _ in range(2 if kernel_set.is_interpreted else 10):
                before = to_host(state.labels).copy()
                centers = centers + (hard_centers(X, k, rng.integers(99)) - centers) * rng.choice([0, 1e-9, 0.01, 0.3])
                if rng.random() < 0.2:
                    centers[rng.integers(k)] = X[rng.integers(len(X))]
                sums.clear_changes()
                table.kernels.assign(table.block, state, sums, table.put(centers))

                costs, everyone = table.costs_at(centers), np.arange(len(X))
                labels = costs.argmin(axis=1)
                np.testing.assert_array_equal(to_host(state.labels), labels)
                assert sums.moved == np.count_nonzero((labels != before) * table.weights)
                saved = (costs[everyone, before] - costs[everyone, labels]) @ table.weights
                assert sum(sums.gains) == pytest.approx(saved, abs=1e-12 * costs[everyone, before] @ table.weights)
            table.assert_sums(sums, labels)

    kernel_set.for_hard_tables(check, rows=(900, 2500), examples=12)


def naive_steps(X, weights, centers, metric, count, momentum=0.0):
    """The centres after each of some Lloyd steps, with the cost there."""

    def unit(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True) if metric.unit_rows else rows

    X, last, found = unit(X.astype(np.float64)), None, []
    for iteration in range(count):
        members = oracle.nearest(X, unit(centers))[:, None] == np.arange(len(centers))
        update = unit(np.array([np.average(X[each], axis=0, weights=weights[each]) for each in members.T]))
        share = 0 if last is None else min(momentum, (iteration - 1) / (iteration + 2))
        centers, last = update + share * (update - (update if last is None else last)), update
        found.append((centers, oracle.costs(X, unit(centers)).min(axis=1) @ weights))
    return found


NOISE = np.random.default_rng(1).normal(size=(400, 3))  # A descent on it takes many steps.


def descended(kernel_set, plan, metric=EUCLIDEAN, X=NOISE, start=NOISE[:3], weights=None):
    with kernel_set.open(X, metric, weights) as table:
        start = table.kernels.positions(np.array(start, float))
        state, sums = table.assigned(start)
        taken = table.kernels.descend(table.block, state, sums, StepsTaken(start, start), plan)
        np.testing.assert_array_equal(to_host(state.labels), oracle.nearest(X, to_host(taken.centers), metric.name))
        return taken


@MEANS
@pytest.mark.parametrize("momentum", [0.0, 0.3])
def test_descend(kernel_set, metric, momentum):
    ticks, weights = [], np.arange(400.0) % 3
    taken = descended(kernel_set, StepPlan(4, momentum=momentum, tick=ticks.append), metric, weights=weights)
    centers, costs = zip(*naive_steps(NOISE, weights, NOISE[:3], metric, 4, momentum), strict=True)
    np.testing.assert_allclose(to_host(taken.centers), centers[-1], rtol=1e-12)
    assert (len(ticks), ticks[-1]) == (4, taken.moved)
    if not momentum:
        np.testing.assert_allclose(taken.gains[1:], -np.diff(costs), rtol=1e-9)
    definition = descended(KernelSet("portable", HOST), StepPlan(4, momentum=momentum), metric, weights=weights)
    np.testing.assert_equal([*map(to_host, taken[:3])], definition[:3])


def test_a_descent_pauses_before_a_small_shift_or_gain_and_after_no_move(kernel_set):
    path = [NOISE[:3], *(centers for centers, _ in naive_steps(NOISE, np.ones(400), NOISE[:3], EUCLIDEAN, 2))]
    shifts = np.square(path[2] - path[1]).sum(axis=1)
    gain = shifts @ np.bincount(oracle.nearest(NOISE, path[1]))
    assert len(descended(kernel_set, StepPlan(2, least_shift=shifts.sum() * 1.001)).gains) == 1
    assert len(descended(kernel_set, StepPlan(2, least_gain=gain * 1.001)).gains) == 1
    assert len(descended(kernel_set, StepPlan(2, shifts.sum() * 0.999, gain * 0.999)).gains) == 2
    assert descended(kernel_set, StepPlan(2, least_shift=1e9)).gains == ()
    at_rest = descended(kernel_set, StepPlan(9), X=np.array([[0.0], [2], [10], [14]]), start=[[0], [10]])
    assert (to_host(at_rest.centers).tolist(), at_rest.gains, at_rest.moved) == ([[1], [12]], (10,), 0)


def test_a_descent_pauses_after_a_cluster_empties(kernel_set):
    X = np.array([[2.9], [4], [8], [9.1], [2.8], [9.2], [-1.9], [13.9]])
    taken = descended(
        kernel_set, StepPlan(9), X=X, start=[[0], [6], [12]], weights=np.array([9, 1, 1, 9, 9, 9, 0.1, 0.1])
    )
    assert (len(taken.gains), taken.moved) == (1, 2)


def test_sum_by_label(kernel_set):
    def check(X, k, seed):
        labels = np.random.default_rng(seed).integers(k, size=len(X), dtype=np.int32)
        with kernel_set.open(X, weights=some_weights(seed, len(X))) as table:
            sums = ClusterSums.empty(table.layout, k, table.kernels.centers_device)
            table.kernels.sum_by_label(table.block, table.put(labels), sums)
            table.assert_sums(sums, labels)

    kernel_set.for_hard_tables(check, most_centers=200, examples=15)


@NORMS
def test_costs(kernel_set, metric):
    def check(X, k, seed):
        rng, centers = np.random.default_rng(seed), hard_centers(X, k, seed)
        run = slice(len(X) // 3, len(X))
        rows = np.arange(len(X))[run]
        labels, picked = rng.integers(k, size=len(rows), dtype=np.int32), rng.integers(len(X), size=len(rows))
        with kernel_set.open(X, metric) as table:
            for which, indices in ((run, rows), (table.put(picked), picked)):
                found = table.kernels.costs(table.block, which, table.put(centers), table.put(labels))
                np.testing.assert_array_equal(to_host(found), table.costs_at(centers)[indices, labels])

    kernel_set.for_hard_tables(check)


@NORMS
def test_total_cost(kernel_set, metric):
    def check(X, k, seed):
        centers, labels = hard_centers(X, k, seed), np.random.default_rng(seed).integers(k, size=len(X), dtype=np.int32)
        with kernel_set.open(X, metric, some_weights(seed, len(X))) as table:
            total = table.kernels.total_cost(table.block, centers, table.put(labels))
        terms = table.costs_at(centers)[np.arange(len(X)), labels] * table.weights
        assert float(total) == float(Total.of(terms)) == pytest.approx(math.fsum(terms), rel=1e-14)

    kernel_set.for_hard_tables(check, examples=15)


@NORMS
def test_total_squares(kernel_set, metric):
    with kernel_set.open(NOISE, metric, np.arange(400.0)) as table:
        total = table.kernels.total_squares(table.block, NOISE[:1])
    assert float(total) == float(Total.of(oracle.costs(NOISE, NOISE[:1])[:, 0] * table.weights))


def test_total(kernel_set):
    @settings(max_examples=10 if kernel_set.is_interpreted else settings().max_examples)
    @given(seeds, st.integers(1, 6000), st.integers(-330, 250), st.integers(0, 40))
    def check(seed, n, low, span):
        rng, weights = np.random.default_rng(seed), some_weights(seed, n)
        values = np.sort(10.0 ** rng.uniform(low, low + span, n)) * (rng.random(n) < 0.9)
        terms = values if weights is None else values * weights
        total = float(table.kernels.total(table.put(values), None if weights is None else table.put(weights)))
        assert total == float(Total.of(terms))
        assert total == pytest.approx(math.fsum(terms), rel=1e-14, abs=1e-310)

    with kernel_set.open(np.ones((1, 3))) as table:
        check()


def test_drawn(kernel_set):
    """Each row is kept at its chance, and by its index alone."""
    n, rng = 100_000, np.random.default_rng(0)
    labels, costs, weights = rng.integers(3, size=n, dtype=np.int32), rng.random(n), rng.integers(3, size=n) * 1.0
    rates, key = np.array([0.0, 0.1, 0.3]), (1 << 61) | (1 << 31) - 100  # The low half of an index overflows.

    def drawn(kernel_set, start):
        with kernel_set.open(np.ones((1, 3))) as table:
            per_row = (table.put(each[start:]) for each in (labels, costs, weights))
            return to_host(table.kernels.drawn(PoissonSample(key + start, table.put(rates), 0.2, *per_row))) + start

    kept = drawn(kernel_set, 0)
    np.testing.assert_array_equal(drawn(KernelSet("portable", HOST), 777), kept[kept >= 777])
    groups = labels * 3 + weights.astype(int)
    np.testing.assert_allclose(
        np.bincount(groups[kept]), np.bincount(groups, (rates[labels] + 0.2 * costs) * weights), 0.06
    )


def test_rename(kernel_set):
    with kernel_set.open(np.ones((1, 3))) as table:
        labels = table.put(np.array([0, 2, 2, 1], np.int32))
        table.kernels.rename(labels, table.put(np.array([1, 2, 0], np.int32)))
    assert to_host(labels).tolist() == [1, 0, 0, 2]


@NORMS
def test_closer(kernel_set, metric):
    def check(X, k, seed):
        centers = hard_centers(X, k, seed)
        with kernel_set.open(X, metric) as table:
            costs = table.costs_at(centers)
            just_beaten = np.nextafter(costs[:, 0], np.inf)
            found = table.kernels.closer(table.block, table.put(centers), table.put(just_beaten))
        pairs = list(zip(*(to_host(each).tolist() for each in found), strict=True))
        assert pairs == sorted(pairs)
        assert set(pairs) >= set(map(tuple, np.argwhere(just_beaten > costs.T).tolist()))

    kernel_set.for_hard_tables(check)


@given(seed=seeds, drawn=st.integers(1, 30), trials=st.integers(1, 4), most=st.integers(1, 9))
def test_pick_seeds(kernel_set, seed, drawn, trials, most):
    rng = np.random.default_rng(seed)
    X, weights = rng.integers(5, size=(40, 3)).astype(float), rng.integers(3, size=40).astype(float)  # Savings tie.
    drawn, costs = rng.integers(40, size=drawn), oracle.costs(X, np.full((1, 3), 9.0))[:, 0].copy()
    bars, offered = rng.random(len(drawn)) * costs[drawn] / 9, oracle.costs(X, X[drawn]).T
    places, rows = np.nonzero(offered < costs)
    offers = Offers(drawn, bars, places.astype(np.int32), rows.copy(), offered[places, rows])

    wanted, lowered, waiting = [], costs.copy(), list(range(len(drawn)))
    while len(wanted) < most:
        rivals = [place for place in waiting if lowered[drawn[place]] > bars[place]][:trials]
        if len(rivals) < (trials if wanted else 1):
            break
        best = min(rivals, key=lambda place: np.minimum(lowered, offered[place]) @ weights)
        wanted.append(drawn[best])
        lowered, waiting = np.minimum(lowered, offered[best]), [place for place in waiting if place > rivals[-1]]
    with kernel_set.open(X[:1]) as table:
        assert table.kernels.pick_seeds(offers, costs, weights, trials, most) == wanted
    np.testing.assert_array_equal(costs, lowered)


@NORMS
def test_distances(kernel_set, metric):
    def check(X, k, seed):
        centers = hard_centers(X, k, seed)
        with kernel_set.open(X, metric) as table:
            found = table.kernels.distances(table.block, table.put(centers), np.float64)
        np.testing.assert_allclose(to_host(found), table.costs_at(centers) ** (1 / metric.p), rtol=1e-9)

    kernel_set.for_hard_tables(check)


@NORMS
def test_distance_sums(kernel_set, metric):
    others, weights, edges = NOISE[100:140], np.arange(40.0), [0, 1, 1, 23, 40]
    with kernel_set.open(NOISE[:50], metric) as table:
        found = table.kernels.distance_sums(table.block, table.put(others), table.put(weights), edges)
    weighted = table.costs_at(others) ** (1 / metric.p) * weights
    wanted = np.stack([run.sum(axis=1) for run in np.split(weighted, edges[1:-1], axis=1)], axis=1)
    np.testing.assert_allclose(to_host(found), wanted, rtol=1e-9)


@pytest.mark.parametrize("metric", [MANHATTAN, CUBIC], ids=lambda metric: metric.name)
def test_pivot_stats(kernel_set, metric):
    X, labels = np.round(NOISE * 4) / 4, np.arange(400, dtype=np.int32) % 3  # Eighths, so that every sum is exact.
    weights, guesses, is_median = np.arange(400.0) % 4, X[:3] * 1.0, metric.p == 1
    unit, window = (1.0, 0.25) if is_median else (1 / 8, 0.0)
    pivots = Pivots(guesses, np.full((3, 3), unit), np.full((3, 3), window), np.array([2.0**-9, 0, 2.0**-9]))
    with kernel_set.open(X, metric, weights) as table:
        stats = table.kernels.pivot_stats(table.block, table.put(labels), pivots)

    listed = []
    for cluster in (0, 2):
        members = (labels == cluster) & (weights > 0)
        cells, shares = X[members], weights[members, None] * 2.0**-9
        offsets = (cells - guesses[cluster]) * unit
        pulls = shares * np.abs(offsets) ** (metric.p - 1)
        wanted = {LEFT: (pulls * (offsets < 0)).sum(axis=0), RIGHT: (pulls * (offsets > 0)).sum(axis=0)}
        wanted |= {LOW: cells.min(axis=0), HIGH: cells.max(axis=0)}
        if is_median:
            wanted[SPREAD] = (shares * np.abs(offsets)).sum(axis=0)
            wanted[LOW] = cells.max(axis=0, where=offsets < -window, initial=-np.inf)
            wanted[HIGH] = cells.min(axis=0, where=offsets > window, initial=np.inf)
        np.testing.assert_equal({plane: stats.table[plane, cluster] for plane in wanted}, wanted)
        assert stats.weights[cluster] == shares.sum()
        near = np.argwhere((offsets != 0) & (np.abs(offsets) <= window))
        listed += [[cluster * 3 + column, cells[row, column], shares[row, 0]] for row, column in near]
    assert stats.weights[1] == 0
    assert sorted(stats.listed.tolist()) == sorted(listed)


def test_close(kernel_set):
    """Results outlive their kernels, and closing twice is harmless."""
    with kernel_set.open(NOISE) as table:
        state, _ = table.assigned(NOISE[:3])
        table.kernels.close()
    np.testing.assert_array_equal(to_host(state.labels), oracle.nearest(NOISE, NOISE[:3]))


def test_shortlists(kernel_set):
    def check(X, k, seed):
        centers, m = hard_centers(X, k, seed), 1 + seed % k
        with kernel_set.open(X) as table:
            labels, costs = map(to_host, table.kernels.shortlists(table.block, table.put(centers), m))
            np.testing.assert_array_equal(labels, table.costs_at(centers).argsort(axis=1, kind="stable")[:, :m])
            np.testing.assert_array_equal(costs, np.sort(table.costs_at(centers))[:, :m])

    kernel_set.for_hard_tables(check)


@contextmanager
def sketched(kernel_set, d, coarse=False, n=90, k=11):
    """Rows in k clusters, as a kernel set and as NumPy round them. Coarse ones tie often."""
    rng = np.random.default_rng(d)
    X, origin = rng.normal(size=(n, d)), rng.normal(size=d)
    scale = 1.0 if coarse else (RADIUS - 6) / np.linalg.norm(X - origin, axis=1).max()
    labels, weights = rng.permutation(np.arange(n, dtype=np.int32) % k), rng.integers(1, 500, n).astype(float)
    with kernel_set.open(X) as table:
        sketch, centers = table.kernels.sketch(table.block, origin, scale), SketchCenters.empty(k, d + d % 2)
        order, edges = table.kernels.sort_by_label(labels, k)
        centers.weights[:] = np.bincount(labels, weights)
        table.kernels.transfer(sketch, centers, Transfers(np.arange(k, dtype=np.int32), edges, order, weights[order]))
        yield SimpleNamespace(cells=np.pad(np.rint((X - origin) * scale), ((0, 0), (0, d % 2))), **locals())


SKETCH_WIDTHS = pytest.mark.parametrize("d", [1, 2, 7, 8, 9, 33])


@SKETCH_WIDTHS
def test_sketch(kernel_set, d):
    with sketched(kernel_set, d) as case:
        np.testing.assert_array_equal(to_host(case.sketch.cells), case.cells)
        np.testing.assert_array_equal(to_host(case.sketch.norms), (case.cells**2).sum(1))


def test_sort_by_label(kernel_set):
    with sketched(kernel_set, 2) as case:
        order, edges = case.table.kernels.sort_by_label(np.int32([3, 0, 3, 1, 0]), 5)
    assert (order.tolist(), edges.tolist()) == ([1, 4, 3, 0, 2], [0, 2, 3, 3, 5, 5])


@SKETCH_WIDTHS
def test_transfer(kernel_set, d):
    with sketched(kernel_set, d) as case:
        sums = (np.eye(case.k)[case.labels].T * case.weights) @ case.cells
        np.testing.assert_array_equal(case.centers.sums, sums)
        assert np.abs(case.centers.cells - sums / case.centers.weights[:, None]).max() <= 0.5 + 1e-9
        np.testing.assert_array_equal(case.centers.norms, (case.centers.cells.astype(int) ** 2).sum(1))


@SKETCH_WIDTHS
@pytest.mark.parametrize("coarse", [False, True])
def test_visit(kernel_set, d, coarse):
    with sketched(kernel_set, d, coarse) as case:
        rng, k, labels = case.rng, case.k, case.labels
        lists = [np.setdiff1d(rng.integers(k, size=own), [own]) for own in range(k)]
        candidates = Candidates(np.cumsum([0, *map(len, lists)]), np.concatenate(lists).astype(np.int32))
        discounts, surcharges = rng.choice(np.float32([0.5, 0.9, 1]), k), rng.choice(np.float32([1, 1.1, 2]), k)
        visit = Visit(case.order, labels[case.order], candidates, discounts, surcharges)
        facts = RowFacts.of(labels.copy(), labels.copy())
        movers = case.table.kernels.visit(case.sketch, case.centers, visit, facts)
    costs = ((case.cells[:, None] - case.centers.cells) ** 2).sum(2).astype(np.float32)
    for row, own in enumerate(labels):
        best = min(((costs[row, j] * discounts[j], j) for j in lists[own]), default=(np.inf, own))
        pairs = [best, (costs[row, own], own)][:: 1 if best[0] < costs[row, own] * surcharges[own] else -1]
        assert [(facts.costs[row], facts.labels[row]), (facts.rival_costs[row], facts.rivals[row])] == pairs
    np.testing.assert_array_equal(movers, np.flatnonzero((facts.labels != labels)[case.order]))
