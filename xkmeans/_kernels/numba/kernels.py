"""`Kernels` for NumPy arrays: sets up each compiled pass."""

import math

import numpy as np

from xkmeans._core.device import HOST, Array, aligned_zeros, to_host
from xkmeans._core.exact_sums import POSITIONS, Total
from xkmeans._core.metrics import Metric
from xkmeans._kernels.array_api.kernels import ArrayApiKernels
from xkmeans._kernels.contract import (
    SUM_LANES,
    Block,
    ClusterSums,
    Pivots,
    PivotStats,
    StepPlan,
    StepsTaken,
    add_pivot_stats,
    blank_pivot_table,
    most_listed,
)
from xkmeans._kernels.numba import centers as prepare
from xkmeans._kernels.numba import pairs, passes, sweep, vectors
from xkmeans._kernels.numba import pivots as balance
from xkmeans._kernels.numba.compiling import EntryPoints
from xkmeans._kernels.numba.context import CpuContext, entry_points, plain
from xkmeans._kernels.numba.records import (
    CHUNK,
    NO_BEST_TWO,
    NO_CENTER_DISTANCES,
    NO_SUMS,
    NOTHING,
    Bounds,
    PackedCenters,
    Table,
    frozen,
)
from xkmeans._kernels.numba.steps import Assigner
from xkmeans._kernels.numba.tactics import first_form
from xkmeans._kernels.numba.target import TILE
from xkmeans._kernels.poisson import PoissonSample

_NO_ROWS = np.empty(0, np.int64)
_NO_BOUNDS = Bounds.of(np.empty(0, np.int32), np.empty(0, np.float32), np.empty((0, 3)))


class NumbaKernels:
    name = "numba"
    centers_device = HOST

    def __init__(self, metric: Metric, n_threads: int) -> None:
        self.metric, self.context = metric, CpuContext(metric, n_threads)
        self.pool = self.context.pool
        self.assigner: Assigner | None = None
        self._compiled = entry_points(metric.p)  # the kernels that take no table

    def close(self) -> None:
        self.context.close()
        self.assigner = None

    def extent(self, block: Block) -> tuple[float, float]:
        X = block.X
        if not X.flags.forc:
            return ArrayApiKernels(self.metric, HOST).extent(block)
        cells = frozen(X.reshape(-1, order="A").view(f"u{X.itemsize}"))
        threads = self.pool.threads_for(work := 8 * cells.size)
        ones = 256**X.itemsize - 1
        found = np.zeros((threads, 128 // X.itemsize), cells.dtype)
        found[:, 1] = ones
        unsigned = cells.dtype.type(ones >> (X.dtype.kind == "f"))
        find_extent = entry_points(self.metric.p, X.itemsize)[passes.find_extent]
        self.pool.run(find_extent, threads, cells.size, 1 << 16, work, cells, unsigned, found)
        highs, lows = found[:, :2].T.tolist()
        largest, smallest = np.array([max(highs), min(lows) + 1 & ones], cells.dtype).view(X.dtype).tolist()
        return float(largest), float(smallest) or math.inf

    def positions(self, centers: Array) -> Array:
        return self.metric.positions(plain(to_host(centers)), np)

    def nearest(self, block: Block, centers: Array) -> Array:
        return self._best(block, centers, np.zeros(block.n, np.int32), NOTHING)

    def runners_up(self, block: Block, centers: Array, labels: Array, discounts: Array) -> Array:
        return self._best(block, centers, np.array(labels, np.int32), np.array(discounts, np.float64))

    def _best(self, block: Block, centers: Array, labels: Array, discounts: Array) -> Array:
        (k, d), centers = centers.shape, plain(centers)
        form, table, packed, compiled = self._prepare(block, centers, discounts)
        bounds = Bounds(labels, *_NO_BOUNDS[1:])
        threads = self.pool.threads_for(work := block.n * self.context.scan_work(k, d))
        given, thread_scratch = (
            (form, table, centers, packed, NO_CENTER_DISTANCES, NO_BEST_TWO),
            self.context.thread_scratch(threads, k, d),
        )
        self.pool.run(compiled[sweep.sweep], threads, block.n, CHUNK, work, *given, bounds, *thread_scratch, NO_SUMS)
        return labels

    def assign(self, block: Block, centers: Array, tally: ClusterSums) -> None:
        if self.assigner is None or not self.assigner.serves(block):
            self.assigner = None  # Frees its memory first.
            self.assigner = Assigner(self.context, block, plain(centers))
        self.assigner.assign(plain(centers), tally)

    def descend(self, block: Block, tally: ClusterSums, start: StepsTaken, step_plan: StepPlan) -> StepsTaken | None:
        return None

    def costs(self, block: Block, which: slice | Array, centers: Array, labels: Array) -> Array:
        view, d, costs = self.context.view(block), centers.shape[1], np.empty(len(labels))
        rows = (_NO_ROWS, which.start) if isinstance(which, slice) else (np.ascontiguousarray(which, np.int64), 0)
        threads = self.pool.threads_for(work := len(labels) * (16 * d * self.context.term_work + 100))
        arguments = view.table, rows, plain(centers), np.ascontiguousarray(labels, np.int32)
        find_costs, scratches = view.compiled()[passes.find_costs], self.context.thread_scratch(threads, 1, d)[0]
        self.pool.run(find_costs, threads, len(labels), CHUNK // 4, work, *arguments, scratches, costs)
        return costs

    def total(self, values: Array, weights: Array | None = None) -> Total:
        threads = self.pool.threads_for(work := 64 * len(values))
        sums = np.zeros((threads, POSITIONS), np.int64)
        arguments = frozen(plain(values)), frozen(NOTHING if weights is None else plain(weights)), sums
        self.pool.run(self._compiled[vectors.add_digits], threads, len(values), CHUNK, work, *arguments)
        return Total.of_vector(sums.sum(axis=0))

    def drawn(self, sample: PoissonSample) -> Array:
        n, arrays = len(sample.costs), (sample.rates, sample.labels, sample.costs, sample.weights)
        threads, kept = self.pool.threads_for(work := 128 * n), np.empty(n, np.bool_)
        arguments = sample.first, sample.by_cost, *(frozen(np.ascontiguousarray(each)) for each in arrays), kept
        self.pool.run(vectors.draw, threads, n, CHUNK, work, *arguments)
        return np.flatnonzero(kept)

    def rename(self, labels: Array, names: Array) -> None:
        threads = self.pool.threads_for(work := 32 * len(labels))
        self.pool.run(self._compiled[vectors.rename], threads, len(labels), 16 * CHUNK, work, labels, names)

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        k, d = centers.shape
        form, table, packed, compiled = self._prepare(block, plain(centers))
        flags = np.empty((k, -(-block.n // TILE)), np.uint32)
        threads = self.pool.threads_for(work := block.n * self.context.scan_work(k, d))
        arguments = form, table, plain(costs), packed, self.context.thread_scratch(threads, k, d)[0], flags
        self.pool.run(compiled[passes.flag_closer], threads, flags.shape[1], 16, work, *arguments)
        count = int(np.bitwise_count(flags).sum())
        owners, rows = np.empty(count, np.int32), np.empty(count, np.int64)
        self._compiled[passes.list_flags](self.pool.tag, flags, owners, rows)
        return owners, rows

    def distances(self, block: Block, centers: Array, dtype: type[np.floating]) -> Array:
        out = np.empty((block.n, len(centers)), dtype)
        self._all_pairs(block, pairs.spans_of(centers), NOTHING, _NO_ROWS, out)
        return out

    def distance_sums(self, block: Block, others: Array, weights: Array, edges: list[int]) -> Array:
        out = np.zeros((block.n, len(edges) - 1))
        self._all_pairs(block, *pairs.runs_of(others, weights, np.array(edges)), out)
        return out

    def balance(self, block: Block, probe: Pivots) -> PivotStats:
        (k, d), p = probe.pivots.shape, self.metric.p
        threads = self.pool.threads_for(work := block.n * 32 * (d + 8) * self.context.term_work)
        sums, weights = _by_cluster(blank_pivot_table(k, d, p), threads), np.zeros((threads, k + 16))
        room = most_listed(block) if probe.reach.any() else 0
        lists, counts = np.empty((threads, room, 3)), np.zeros((threads, 16), np.int64)
        trial = _by_cluster(np.stack(probe[:3]), 1)[0]
        given = self.context.view(block).table, block.marked.labels, trial, probe.weight_units
        self.pool.run(balance.weigh, threads, block.n, CHUNK, work, *given, sums, weights, lists, counts)
        parts = [
            PivotStats(sums[at].swapaxes(0, 1)[:, :, :d], weights[at, :k], lists[at, :count] if count <= room else None)
            for at, count in enumerate(counts[:, 0].tolist())
        ]
        return add_pivot_stats(parts, p)

    def _all_pairs(self, block: Block, spans: Array, weights: Array, runs: Array, out: Array) -> None:
        table, d = self.context.view(block).table, block.X.shape[1]
        threads = self.pool.threads_for(work := block.n * 4 * self.context.scan_work(len(spans) * pairs.SPAN, d))
        arguments = table, spans, weights, runs, self.metric.unit_rows, pairs.scratch_for(threads, d), out
        self.pool.run(pairs.all_pairs, threads, block.n, 4 * pairs.ROWS, work, *arguments)

    def _prepare(
        self, block: Block, centers: Array, discounts: Array = NOTHING
    ) -> tuple[int, Table, PackedCenters, EntryPoints]:
        """What a single pass needs."""
        form, view = first_form(self.metric.p, *centers.shape), self.context.view(block)
        screen = view.screen_for(centers)
        packed = PackedCenters(*view.packed(screen, len(centers))[:-1], discounts)
        compiled = view.compiled(screen)
        compiled[prepare.pack_centers](self.pool.tag, centers, form, packed)
        return form, view.table, packed, compiled


def _by_cluster(planes: np.ndarray, copies: int) -> np.ndarray:
    """Arrays of (k, d) laid out as (copies, k, planes, d), with d padded to whole vectors."""
    count, k, d = planes.shape
    result = aligned_zeros((copies, k, count, d + -d % SUM_LANES))
    result[..., :d] = planes.swapaxes(0, 1)
    return result


def cache_folder() -> str | None:
    return sweep.sweep.stats.cache_path
