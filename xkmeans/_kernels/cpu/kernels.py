"""`Kernels` for NumPy arrays: sets up each compiled pass."""

import math

import numpy as np

from xkmeans._base.arrays import HOST, Array, aligned_zeros, to_host
from xkmeans._base.exact import POSITIONS, Total
from xkmeans._base.metrics import Metric
from xkmeans._kernels.contract import (
    SUM_LANES,
    Balance,
    Block,
    Course,
    Probe,
    Progress,
    Tally,
    add_balances,
    blank_balance,
    most_listed,
)
from xkmeans._kernels.cpu import balance, pairs, passes, prepare, sweep, vectors
from xkmeans._kernels.cpu.assigning import Assigner
from xkmeans._kernels.cpu.compiling import EntryPoints
from xkmeans._kernels.cpu.records import CHUNK, NO_STANDINGS, NO_SUMS, NOT_APART, NOTHING, Bounds, Panel, Table, frozen
from xkmeans._kernels.cpu.tactics import first_form
from xkmeans._kernels.cpu.target import TILE
from xkmeans._kernels.cpu.workshop import Workshop, entry_points, plain
from xkmeans._kernels.lottery import Lottery
from xkmeans._kernels.portable import PortableKernels

_NO_ROWS = np.empty(0, np.int64)
_NO_BOUNDS = Bounds.of(np.empty(0, np.int32), np.empty(0, np.float32), np.empty((0, 3)))


class NumbaKernels:
    name = "numba"
    centers_space = HOST

    def __init__(self, metric: Metric, n_threads: int) -> None:
        self.metric, self.shop = metric, Workshop(metric, n_threads)
        self.team = self.shop.team
        self.assigner: Assigner | None = None
        self._compiled = entry_points(metric.p)  # the kernels that take no table

    def close(self) -> None:
        self.shop.close()
        self.assigner = None

    def extent(self, block: Block) -> tuple[float, float]:
        X = block.X
        if not X.flags.forc:
            return PortableKernels(self.metric, HOST).extent(block)
        cells = frozen(X.reshape(-1, order="A").view(f"u{X.itemsize}"))
        threads = self.team.threads_for(work := 8 * cells.size)
        ones = 256**X.itemsize - 1
        found = np.zeros((threads, 128 // X.itemsize), cells.dtype)
        found[:, 1] = ones
        unsigned = cells.dtype.type(ones >> (X.dtype.kind == "f"))
        find_extent = entry_points(self.metric.p, X.itemsize)[passes.find_extent]
        self.team.run(find_extent, threads, cells.size, 1 << 16, work, cells, unsigned, found)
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
        form, table, panel, compiled = self._prepare(block, centers, discounts)
        bounds = Bounds(labels, *_NO_BOUNDS[1:])
        threads = self.team.threads_for(work := block.n * self.shop.scan_work(k, d))
        given, scratch = (form, table, centers, panel, NOT_APART, NO_STANDINGS), self.shop.scratch(threads, k, d)
        self.team.run(compiled[sweep.sweep], threads, block.n, CHUNK, work, *given, bounds, *scratch, NO_SUMS)
        return labels

    def assign(self, block: Block, centers: Array, tally: Tally) -> None:
        if self.assigner is None or not self.assigner.serves(block):
            self.assigner = None  # Frees its memory first.
            self.assigner = Assigner(self.shop, block, plain(centers))
        self.assigner.assign(plain(centers), tally)

    def descend(self, block: Block, tally: Tally, start: Progress, course: Course) -> Progress | None:
        return None

    def costs(self, block: Block, which: slice | Array, centers: Array, labels: Array) -> Array:
        view, d, costs = self.shop.view(block), centers.shape[1], np.empty(len(labels))
        rows = (_NO_ROWS, which.start) if isinstance(which, slice) else (np.ascontiguousarray(which, np.int64), 0)
        threads = self.team.threads_for(work := len(labels) * (16 * d * self.shop.term_work + 100))
        arguments = view.table, rows, plain(centers), np.ascontiguousarray(labels, np.int32)
        find_costs, desks = view.compiled()[passes.find_costs], self.shop.scratch(threads, 1, d)[0]
        self.team.run(find_costs, threads, len(labels), CHUNK // 4, work, *arguments, desks, costs)
        return costs

    def total(self, values: Array, weights: Array | None = None) -> Total:
        threads = self.team.threads_for(work := 64 * len(values))
        sums = np.zeros((threads, POSITIONS), np.int64)
        arguments = frozen(plain(values)), frozen(NOTHING if weights is None else plain(weights)), sums
        self.team.run(self._compiled[vectors.add_digits], threads, len(values), CHUNK, work, *arguments)
        return Total.of_vector(sums.sum(axis=0))

    def drawn(self, lottery: Lottery) -> Array:
        n, arrays = len(lottery.costs), (lottery.rates, lottery.labels, lottery.costs, lottery.weights)
        threads, kept = self.team.threads_for(work := 128 * n), np.empty(n, np.bool_)
        arguments = lottery.first, lottery.by_cost, *(frozen(np.ascontiguousarray(each)) for each in arrays), kept
        self.team.run(vectors.draw, threads, n, CHUNK, work, *arguments)
        return np.flatnonzero(kept)

    def rename(self, labels: Array, names: Array) -> None:
        threads = self.team.threads_for(work := 32 * len(labels))
        self.team.run(self._compiled[vectors.rename], threads, len(labels), 16 * CHUNK, work, labels, names)

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        k, d = centers.shape
        form, table, panel, compiled = self._prepare(block, plain(centers))
        flags = np.empty((k, -(-block.n // TILE)), np.uint32)
        threads = self.team.threads_for(work := block.n * self.shop.scan_work(k, d))
        arguments = form, table, plain(costs), panel, self.shop.scratch(threads, k, d)[0], flags
        self.team.run(compiled[passes.flag_closer], threads, flags.shape[1], 16, work, *arguments)
        count = int(np.bitwise_count(flags).sum())
        owners, rows = np.empty(count, np.int32), np.empty(count, np.int64)
        self._compiled[passes.list_flags](self.team.kind, flags, owners, rows)
        return owners, rows

    def distances(self, block: Block, centers: Array, dtype: type[np.floating]) -> Array:
        out = np.empty((block.n, len(centers)), dtype)
        self._all_pairs(block, pairs.spans_of(centers), NOTHING, _NO_ROWS, out)
        return out

    def distance_sums(self, block: Block, others: Array, weights: Array, edges: list[int]) -> Array:
        out = np.zeros((block.n, len(edges) - 1))
        self._all_pairs(block, *pairs.runs_of(others, weights, np.array(edges)), out)
        return out

    def balance(self, block: Block, probe: Probe) -> Balance:
        (k, d), p = probe.pivots.shape, self.metric.p
        threads = self.team.threads_for(work := block.n * 32 * (d + 8) * self.shop.term_work)
        sums, weights = _by_cluster(blank_balance(k, d, p), threads), np.zeros((threads, k + 16))
        room = most_listed(block) if probe.reach.any() else 0
        lists, counts = np.empty((threads, room, 3)), np.zeros((threads, 16), np.int64)
        trial = _by_cluster(np.stack(probe[:3]), 1)[0]
        given = self.shop.view(block).table, block.marked.labels, trial, probe.weight_units
        self.team.run(balance.weigh, threads, block.n, CHUNK, work, *given, sums, weights, lists, counts)
        parts = [
            Balance(sums[at].swapaxes(0, 1)[:, :, :d], weights[at, :k], lists[at, :count] if count <= room else None)
            for at, count in enumerate(counts[:, 0].tolist())
        ]
        return add_balances(parts, p)

    def _all_pairs(self, block: Block, spans: Array, weights: Array, runs: Array, out: Array) -> None:
        table, d = self.shop.view(block).table, block.X.shape[1]
        threads = self.team.threads_for(work := block.n * 4 * self.shop.scan_work(len(spans) * pairs.SPAN, d))
        arguments = table, spans, weights, runs, self.metric.unit_rows, pairs.scratch_for(threads, d), out
        self.team.run(pairs.all_pairs, threads, block.n, 4 * pairs.ROWS, work, *arguments)

    def _prepare(
        self, block: Block, centers: Array, discounts: Array = NOTHING
    ) -> tuple[int, Table, Panel, EntryPoints]:
        """What a single pass needs."""
        form, view = first_form(self.metric.p, *centers.shape), self.shop.view(block)
        screen = view.screen_for(centers)
        panel = Panel(*view.panel(screen, len(centers))[:-1], discounts)
        compiled = view.compiled(screen)
        compiled[prepare.draw_centers](self.team.kind, centers, form, panel)
        return form, view.table, panel, compiled


def _by_cluster(planes: np.ndarray, copies: int) -> np.ndarray:
    """Arrays of (k, d) laid out as (copies, k, planes, d), with d padded to whole vectors."""
    count, k, d = planes.shape
    result = aligned_zeros((copies, k, count, d + -d % SUM_LANES))
    result[..., :d] = planes.swapaxes(0, 1)
    return result


def cache_folder() -> str | None:
    return sweep.sweep.stats.cache_path
