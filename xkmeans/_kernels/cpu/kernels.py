"""`Kernels` for NumPy arrays: sets up the compiled passes, and picks the fastest screen that is precise enough."""

import math
from functools import cache
from typing import Any

import numpy as np

from xkmeans._base.arrays import HOST, Array, aligned_zeros
from xkmeans._base.exact import Total
from xkmeans._base.metrics import Metric
from xkmeans._kernels.bounds import stale_ratio
from xkmeans._kernels.contract import (
    SUM_LANES,
    Balance,
    Block,
    Marks,
    Probe,
    Tally,
    add_balances,
    blank_balance,
    fresh_marks,
    most_listed,
)
from xkmeans._kernels.cpu import balance, moves, pairs, passes, prepare, sweep, totals
from xkmeans._kernels.cpu.compiling import EntryPoints, kind_of
from xkmeans._kernels.cpu.records import (
    CHUNK,
    NO_STANDINGS,
    NO_SUMS,
    NOTHING,
    Bounds,
    Desk,
    Ledger,
    Panel,
    Sums,
    Table,
    frozen,
)
from xkmeans._kernels.cpu.tactics import Plan, StandingsKeeper, first_form
from xkmeans._kernels.cpu.target import TILE
from xkmeans._kernels.cpu.team import Team
from xkmeans._kernels.lottery import Lottery
from xkmeans._kernels.portable import PortableKernels
from xkmeans._kernels.screen import Screen, plan_screen

_NOT_APART = np.empty((0, 0), np.float32)
_NO_ROWS = np.empty(0, np.int64)
_SMALL_BLOCK = 1 << 14  # cells


@cache
def _entry_points(*types: object) -> EntryPoints:
    """For one combination of the things that vary among the arguments' types."""
    return EntryPoints()


class _View:
    """A block as the kernels take it. Setting that up is most of the time of a pass over a small table."""

    def __init__(self, block: Block, metric: Metric) -> None:
        self.block, self.factors, self.metric = block, block.factors, metric
        self.table = Table.of(block, scale_sums=metric.center == "auto")
        self.types = metric.p, block.X.dtype, block.X.flags.c_contiguous, block.X.flags.f_contiguous
        self._screen: Screen | None = None
        self._panels: dict[int, tuple[Screen, Panel]] = {}

    def screen_for(self, centers: Array) -> Screen:
        """A small block keeps one screen for all centres within its range; a fresh origin would not repay its cost."""
        if self.block.X.size > _SMALL_BLOCK or np.abs(centers).max() > self.block.largest:
            return plan_screen(self.block, centers, self.metric)
        self._screen = self._screen or plan_screen(self.block, centers, self.metric)
        return self._screen

    def panel(self, screen: Screen, k: int) -> Panel:
        """A panel to draw `k` centres on. Whatever was drawn on it last is of no further use."""
        if k not in self._panels or self._panels[k][0] is not screen:
            self._panels = {} if self.block.X.size > _SMALL_BLOCK or len(self._panels) > 8 else self._panels
            self._panels[k] = screen, Panel.of(screen, k, self.block.X.shape[1])
        return self._panels[k][1]


class NumbaKernels:
    name = "numba"

    def __init__(self, metric: Metric, n_threads: int) -> None:
        self.metric, self.kind = metric, kind_of(metric.p)
        self.team = Team(self.kind, n_threads)
        self._term_work = 1 if metric.p == 2 else 2 * int(metric.p).bit_length() if metric.p % 1 == 0 else 60
        self._drop_scratch()

    def close(self) -> None:
        self.team.close()
        self._drop_scratch()

    def _drop_scratch(self) -> None:
        self._desks: tuple[int, int, int, Desk, Ledger] | None = None  # after the threads, k and d that they serve
        self._marked: tuple[Marks, Bounds] | None = None
        self._seen: _View | None = None
        self._apart, self._spares, self._keeper = _NOT_APART, NO_SUMS.spares, StandingsKeeper()

    def extent(self, block: Block) -> tuple[float, float]:
        X = block.X
        if not X.flags.forc:
            return PortableKernels(self.metric, HOST).extent(block)
        cells = frozen(X.reshape(-1, order="A").view(f"u{X.itemsize}"))
        threads = self.team.threads_for(work := 8 * cells.size)
        found = np.zeros((threads, 128 // X.itemsize), cells.dtype)
        found[:, 1] -= 1
        unsigned = cells.dtype.type(np.iinfo(cells.dtype).max >> (X.dtype.kind == "f"))
        self.team.run(passes.find_extent, threads, cells.size, 1 << 16, work, cells, unsigned, found)
        largest, smallest = (
            np.array([found[:, 0].max(), (found[:, 1].min(keepdims=True) + 1)[0]]).view(X.dtype).tolist()
        )
        return float(largest), float(smallest) or math.inf

    def nearest(self, block: Block, centers: Array) -> Array:
        return self._best(block, centers, np.zeros(block.n, np.int32), NOTHING)

    def runners_up(self, block: Block, centers: Array, labels: Array, discounts: Array) -> Array:
        return self._best(block, centers, np.array(labels, np.int32), np.array(discounts, np.float64))

    def _best(self, block: Block, centers: Array, labels: Array, discounts: Array) -> Array:
        (k, d), centers = centers.shape, _plain(centers)
        form, table, panel, compiled = self._prepare(block, centers, discounts)
        bounds = Bounds.of(labels, np.empty(0, np.float32), np.empty((k, 3)))
        threads = self.team.threads_for(work := block.n * self._scan_work(k, d))
        arguments = (
            form,
            table,
            centers,
            panel,
            _NOT_APART,
            NO_STANDINGS,
            bounds,
            *self._scratch(threads, k, d),
            NO_SUMS,
        )
        self.team.run(compiled[sweep.sweep], threads, block.n, CHUNK, work, *arguments)
        return labels

    def assign(self, block: Block, centers: Array, tally: Tally) -> None:
        (k, d), n, view, centers = centers.shape, block.n, self._view(block), _plain(centers)
        if block.marks is None:
            block.marks = fresh_marks(block, centers)
            scattering = 0 if block.X.flags.c_contiguous or d <= 4 else 64 / self._term_work
            block.marks.plan = Plan(view.screen_for(centers), first_form(self.metric.p, k, d), scattering)
        marks, plan = block.marks, block.marks.plan
        if self._marked is None or self._marked[0] is not marks:
            self._marked = marks, Bounds.of(marks.labels, marks.leads, marks.clusters)
        bounds, panel = self._marked[1], view.panel(plan.screen, k)
        compiled = _entry_points(*view.types, plan.screen.narrow)

        compiled[prepare.draw_centers](self.kind, centers, plan.form, panel)
        standings = self._keeper.for_pass(marks, centers) if k >= 32 else NO_STANDINGS
        queued = plan.queues(n, k) and not standings.scores.size
        move, marks.centers = (centers, _plain(marks.centers), plan.screen.scale, stale_ratio(marks), bounds), centers
        if queued:
            self._wear_down_locally(compiled, *move, plan.form, panel)
        else:
            compiled[prepare.wear_down](self.kind, *move)
        apart = self._apart if queued else _NOT_APART

        # A pass can scan every row, whatever the last one did, so that only decides how many threads start.
        work = n * self._scan_work(k, d)
        threads = self.team.threads_for(work * (marks.share + 0.05))
        desks, ledgers = self._scratch(threads, k, d)
        sums = self._sums(threads, tally)
        arguments = plan.form, view.table, centers, panel, apart, standings, bounds, desks, ledgers, sums
        self.team.run(compiled[sweep.sweep], threads, n, CHUNK, work, *arguments)

        gains, errors, *others = self._hand_in(compiled, threads, queued, ledgers, sums, marks.clusters).T.tolist()
        moved, unsafe, scanned, scored, rechecked = map(sum, others)
        tally.gains += gains + errors
        tally.moved += int(moved)
        marks.share = scanned / n
        plan.learn(n, k, d, queued, unsafe, scanned, scored, rechecked)

    def costs(self, block: Block, which: slice | Array, centers: Array, labels: Array) -> Array:
        view, d, costs = self._view(block), centers.shape[1], np.empty(len(labels))
        rows = (_NO_ROWS, which.start) if isinstance(which, slice) else (np.ascontiguousarray(which, np.int64), 0)
        threads = self.team.threads_for(work := len(labels) * self._cost_work(d))
        arguments = view.table, rows, _plain(centers), np.ascontiguousarray(labels, np.int32)
        find_costs, desks = _entry_points(*view.types)[passes.find_costs], self._scratch(threads, 1, d)[0]
        self.team.run(find_costs, threads, len(labels), CHUNK // 4, work, *arguments, desks, costs)
        return costs

    def total(self, values: Array, weights: Array | None = None) -> Total:
        threads = self.team.threads_for(work := 64 * len(values))
        sums = np.zeros((threads, totals.POSITIONS), np.int64)
        arguments = frozen(_plain(values)), frozen(NOTHING if weights is None else _plain(weights)), sums
        self.team.run(totals.add_digits, threads, len(values), CHUNK, work, *arguments)
        digits = sums.sum(axis=0)
        return Total({at + totals.LOWEST: int(digits[at]) for at in digits.nonzero()[0].tolist()})

    def drawn(self, lottery: Lottery) -> Array:
        n, vectors = len(lottery.costs), (lottery.rates, lottery.labels, lottery.costs, lottery.weights)
        threads, kept = self.team.threads_for(work := 128 * n), np.empty(n, np.bool_)
        arguments = lottery.first, lottery.by_cost, *(frozen(np.ascontiguousarray(each)) for each in vectors), kept
        self.team.run(totals.draw, threads, n, CHUNK, work, *arguments)
        return np.flatnonzero(kept)

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        k, d = centers.shape
        form, table, panel, compiled = self._prepare(block, _plain(centers))
        flags = np.empty((k, -(-block.n // TILE)), np.uint32)
        threads = self.team.threads_for(work := block.n * self._scan_work(k, d))
        arguments = form, table, _plain(costs), panel, self._scratch(threads, k, d)[0], flags
        self.team.run(compiled[passes.flag_closer], threads, flags.shape[1], 16, work, *arguments)
        count = int(np.bitwise_count(flags).sum())
        owners, rows = np.empty(count, np.int32), np.empty(count, np.int64)
        passes.list_flags(self.kind, flags, owners, rows)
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
        threads = self.team.threads_for(work := block.n * 32 * (d + 8) * self._term_work)
        sums, weights = _by_cluster(blank_balance(k, d, p), threads), np.zeros((threads, k + 16))
        room = most_listed(block) if probe.reach.any() else 0
        lists, counts = np.empty((threads, room, 3)), np.zeros((threads, 16), np.int64)
        given = self._view(block).table, block.marked.labels, _by_cluster(np.stack(probe[:3]), 1)[0], probe.weight_units
        self.team.run(balance.weigh, threads, block.n, CHUNK, work, *given, sums, weights, lists, counts)
        parts = [
            Balance(sums[at].swapaxes(0, 1)[:, :, :d], weights[at, :k], lists[at, :count] if count <= room else None)
            for at, count in enumerate(counts[:, 0].tolist())
        ]
        return add_balances(parts, p)

    def _all_pairs(self, block: Block, spans: Array, weights: Array, runs: Array, out: Array) -> None:
        table, d = self._view(block).table, block.X.shape[1]
        threads = self.team.threads_for(work := block.n * 4 * self._scan_work(len(spans) * pairs.SPAN, d))
        arguments = table, spans, weights, runs, self.metric.unit_rows, pairs.scratch_for(threads, d), out
        self.team.run(pairs.all_pairs, threads, block.n, 4 * pairs.ROWS, work, *arguments)

    def _view(self, block: Block) -> _View:
        if self._seen is None or self._seen.block is not block or self._seen.factors is not block.factors:
            self._seen = _View(block, self.metric)
        return self._seen

    def _scan_work(self, k: int, d: int) -> float:
        return (k * self._term_work + 16) * (d + 3) + 200

    def _cost_work(self, d: int) -> float:
        return 16 * d * self._term_work + 100

    def _prepare(
        self, block: Block, centers: Array, discounts: Array = NOTHING
    ) -> tuple[int, Table, Panel, EntryPoints]:
        """What a single pass needs."""
        form, view = first_form(self.metric.p, *centers.shape), self._view(block)
        screen = view.screen_for(centers)
        panel = Panel(*view.panel(screen, len(centers))[:-1], discounts)
        compiled = _entry_points(*view.types, screen.narrow)
        compiled[prepare.draw_centers](self.kind, centers, form, panel)
        return form, view.table, panel, compiled

    def _wear_down_locally(self, compiled: EntryPoints, centers: Array, *others: Any) -> None:
        (k, d), tiles = centers.shape, -(-len(centers) // TILE)
        if len(self._apart) != k:  # Rows of an odd number of cache lines do not evict one another.
            self._apart = aligned_zeros((k, tiles * TILE | 16), np.float32)
        threads = min(tiles, self.team.threads_for(work := k * self._scan_work(k, d + 16)))
        arguments = centers, *others, self._scratch(threads, k, d)[0], self._apart
        self.team.run(compiled[prepare.wear_down_locally], threads, tiles, 1, work, *arguments)

    def _hand_in(
        self, compiled: EntryPoints, threads: int, queued: bool, ledgers: Ledger, sums: Sums, clusters: np.ndarray
    ) -> np.ndarray:
        """Gather what the threads of a pass found. Returns the counts of each."""
        counts = np.empty((threads, len(ledgers.counts)))
        if threads == 1 and not queued:  # Then there is nothing else.
            counts[0], ledgers.counts[:] = ledgers.counts, 0
            return counts
        adders = min(threads, self.team.threads_for(work := 32 * (threads - 1) * sums.table.size))
        self.team.run(compiled[moves.hand_in], adders, len(clusters), 16, work, ledgers, sums, clusters, counts)
        return counts

    def _scratch(self, threads: int, k: int, d: int) -> tuple[Desk, Ledger]:
        had_threads, had_k, had_d = self._desks[:3] if self._desks else (1, 32, 0)
        if self._desks is None or had_threads < threads or had_k < k or had_d != d:
            threads, k = max(threads, had_threads), max(k, had_k)
            self._desks = threads, k, d, Desk.of(threads, k, d), Ledger.of(threads, k)
        return self._desks[3:]

    def _sums(self, threads: int, tally: Tally) -> Sums:
        if threads > 1 and (len(self._spares) < threads - 1 or self._spares.shape[1:] != tally.table.shape):
            self._spares = aligned_zeros((threads - 1, *tally.table.shape))
        return Sums(tally.table, self._spares, *tally.layout.arrays, tally.layout.weights_at)


def _plain(values: Array) -> np.ndarray:
    return np.ascontiguousarray(values, np.float64)


def _by_cluster(planes: np.ndarray, copies: int) -> np.ndarray:
    """Arrays of (k, d) laid out as (copies, k, planes, d), with d padded to whole vectors."""
    count, k, d = planes.shape
    result = aligned_zeros((copies, k, count, d + -d % SUM_LANES))
    result[..., :d] = planes.swapaxes(0, 1)
    return result


def cache_folder() -> str | None:
    return sweep.sweep.stats.cache_path
