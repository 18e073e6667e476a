"""`Kernels` for NumPy arrays: sets up the compiled passes, and picks the fastest screen that is precise enough."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from xkmeans._base.arrays import HOST, Array, aligned_zeros
from xkmeans._base.metrics import Metric
from xkmeans._kernels.bounds import stale_ratio
from xkmeans._kernels.contract import (
    SUM_LANES,
    Balance,
    Block,
    Probe,
    Tally,
    add_balances,
    blank_balance,
    fresh_marks,
    most_listed,
)
from xkmeans._kernels.cpu import balance, moves, pairs, passes, prepare, sweep
from xkmeans._kernels.cpu.compiling import call_directly, kind_of
from xkmeans._kernels.cpu.records import (
    CHUNK,
    DIRECT,
    EXPANDED,
    INT16,
    MOST_APART,
    NO_REST,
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
from xkmeans._kernels.cpu.tactics import Plan, RestWatch
from xkmeans._kernels.cpu.target import GROUP, HAS_PAIR_DOT, TILE
from xkmeans._kernels.cpu.team import Team
from xkmeans._kernels.portable import PortableKernels
from xkmeans._kernels.screen import Screen, plan_screen

_NOT_APART = np.empty((0, 0), np.float32)
_NO_ROWS = np.empty(0, np.int64)
_SMALL_BLOCK = 1 << 14  # cells


@cache
def _caller(*types: object) -> Callable[..., None]:
    """`call_directly` for one combination of the things that vary among the arguments' types."""
    return partial(call_directly, {})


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
        self.metric, self.kind, self.team = metric, kind_of(metric.p), Team(n_threads)
        self._term_work = 1 if metric.p == 2 else 2 * int(metric.p).bit_length() if metric.p % 1 == 0 else 60
        self._shape = (0, 0)
        self._desks: dict[int, tuple[Desk, Ledger]] = {}
        self._tallies: dict[int, np.ndarray] = {}
        self._marked: tuple[object, Bounds] | None = None
        self._seen: _View | None = None
        self._apart = _NOT_APART
        self._watch = RestWatch()

    def close(self) -> None:
        self.team.close()
        self._desks, self._tallies, self._marked, self._seen = {}, {}, None, None
        self._apart, self._watch = _NOT_APART, RestWatch()

    def extent(self, block: Block) -> tuple[float, float]:
        X = block.X
        if not X.flags.forc:
            return PortableKernels(self.metric, HOST).extent(block)
        cells = frozen(X.reshape(-1, order="A").view(f"u{X.itemsize}"))
        found = np.zeros((self.team.size, 16), cells.dtype)
        found[:, 1] -= 1
        self.team.run(lambda job, t: passes.find_extent(self.kind, job, cells, found[t]), cells.size, 1 << 16, 8)
        largest, smallest = (
            np.array([found[:, 0].max(), (found[:, 1].min(keepdims=True) + 1)[0]]).view(X.dtype).tolist()
        )
        return largest, smallest or math.inf

    def nearest(self, block: Block, centers: Array) -> Array:
        return self._best(block, centers, np.zeros(block.n, np.int32), NOTHING)

    def runners_up(self, block: Block, centers: Array, labels: Array, discounts: Array) -> Array:
        return self._best(block, centers, labels.copy(), discounts)

    def _best(self, block: Block, centers: Array, labels: Array, discounts: Array) -> Array:
        k, d = centers.shape
        form, table, panel = self._prepare(block, centers, discounts)
        bounds = Bounds.of(labels, np.empty(0, np.float32), np.empty((k, 3)))

        def call(job: np.ndarray, thread: int) -> None:
            desk, ledger = self._desk(thread)
            sweep.sweep(self.kind, job, form, table, centers, panel, _NOT_APART, NO_REST, bounds, desk, ledger, NO_SUMS)
            ledger.counts[:] = 0

        self._reserve(k, d)
        self.team.run(call, block.n, CHUNK, self._scan_work(k, d))
        return labels

    def assign(self, block: Block, centers: Array, tally: Tally) -> None:
        (k, d), n, kind, layout = centers.shape, block.n, self.kind, tally.layout
        if block.marks is None:
            block.marks = fresh_marks(block, centers)
            block.marks.plan = Plan(self._view(block).screen_for(centers), self._first_form(k, d))
        marks, plan = block.marks, block.marks.plan
        if self._marked is None or self._marked[0] is not marks:
            bounds = Bounds.of(marks.labels, marks.leads, marks.clusters)
            self._marked = marks, bounds
        view, bounds = self._view(block), self._marked[1]
        table, panel = view.table, view.panel(plan.screen, k)
        self._reserve(k, d)
        centers, run = np.ascontiguousarray(centers, np.float64), _caller(*view.types, plan.screen.narrow)

        run(prepare.draw_centers, kind, centers, plan.form, panel)
        queued = plan.passes >= plan.queue_from and 12 <= k <= min(MOST_APART, n // TILE)
        apart = self._measure_apart(panel, plan.form, k, d) if queued else _NOT_APART
        run(
            prepare.wear_down,
            kind,
            centers,
            np.ascontiguousarray(marks.centers),
            plan.screen.scale,
            stale_ratio(marks),
            apart,
            bounds,
        )
        rest = NO_REST if queued or k < 64 or d < 16 else self._watch.update(marks, centers)
        marks.centers = centers
        grids = layout.arrays

        def call(job: np.ndarray, thread: int) -> None:
            sums = Sums(self._tally(thread, tally) if thread else tally.table, *grids, layout.weights_at)
            run(
                sweep.sweep, kind, job, plan.form, table, centers, panel, apart, rest, bounds, *self._desk(thread), sums
            )

        # A pass can scan every row, whatever the last one did, so the share only decides how many threads start.
        threads = self.team.run(call, n, CHUNK, self._scan_work(k, d), share=marks.share + 0.05)
        counts = np.zeros(6)
        for thread in range(threads):
            own = self._tally(thread, tally) if thread else NO_SUMS.table
            run(moves.hand_in, kind, self._desk(thread)[1], own, tally.table, marks.clusters, counts)
            gain, error, moved, scanned, scored, rechecked = counts.tolist()
            tally.gains += gain, error
        tally.moved += int(moved)
        marks.share = scanned / n
        plan.learn(n, k, d, queued, scanned, scored, rechecked)

    def costs(self, block: Block, which: slice | Array, centers: Array, labels: Array) -> Array:
        view, centers = self._view(block), np.ascontiguousarray(centers, np.float64)
        table, d, run = view.table, centers.shape[1], _caller(*view.types)
        rows = (_NO_ROWS, which.start) if isinstance(which, slice) else (np.ascontiguousarray(which, np.int64), 0)
        labels = np.ascontiguousarray(labels, np.int32)
        costs = np.empty(len(labels))
        self._reserve(1, d)

        def call(job: np.ndarray, thread: int) -> None:
            run(passes.find_costs, self.kind, job, table, rows, centers, labels, self._desk(thread)[0], costs)

        self.team.run(call, len(labels), CHUNK // 4, 16 * d * self._term_work + 100)
        return costs

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        k, d = centers.shape
        form, table, panel = self._prepare(block, centers)
        flags = np.empty((k, -(-block.n // TILE)), np.uint32)
        self._reserve(k, d)

        def call(job: np.ndarray, thread: int) -> None:
            passes.flag_closer(self.kind, job, form, table, costs, panel, self._desk(thread)[0], flags)

        self.team.run(call, flags.shape[1], 16, TILE * self._scan_work(k, d))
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
        table, (k, d), p = self._view(block).table, probe.pivots.shape, self.metric.p
        trial = _by_cluster(np.stack(probe[:3]))
        found: dict[int, tuple[np.ndarray, ...]] = {}

        def call(job: np.ndarray, thread: int) -> None:
            if thread not in found:
                listed = np.empty((most_listed(block) if probe.reach.any() else 0, 3))
                found[thread] = _by_cluster(blank_balance(k, d, p)), np.zeros(k), listed, np.zeros(1, np.int64)
            balance.weigh(self.kind, job, table, block.marked.labels, trial, probe.weight_units, *found[thread])

        self.team.run(call, block.n, CHUNK, 32 * (d + 8) * self._term_work)
        parts = [
            Balance(sums.swapaxes(0, 1)[:, :, :d], weights, listed[: count[0]] if count[0] <= len(listed) else None)
            for sums, weights, listed, count in found.values()
        ]
        return add_balances(parts, p)

    def _all_pairs(self, block: Block, spans: Array, weights: Array, runs: Array, out: Array) -> None:
        table, d = self._view(block).table, block.X.shape[1]
        halved = self.metric.unit_rows

        def call(job: np.ndarray, thread: int) -> None:
            scratch = (
                np.zeros((pairs.ROWS, d)),
                aligned_zeros((GROUP * pairs.SPAN,)),
                aligned_zeros((pairs.ROWS * pairs.SPAN,)),
            )
            pairs.all_pairs(self.kind, job, table, spans, weights, runs, halved, *scratch, out)

        self.team.run(call, block.n, 4 * pairs.ROWS, 4 * self._scan_work(len(spans) * pairs.SPAN, d))

    def _view(self, block: Block) -> _View:
        if self._seen is None or self._seen.block is not block or self._seen.factors is not block.factors:
            self._seen = _View(block, self.metric)
        return self._seen

    def _first_form(self, k: int, d: int) -> int:
        if self.metric.p != 2 or d <= 4:
            return DIRECT
        return INT16 if HAS_PAIR_DOT and d >= 12 and k >= 24 and d * k >= 600 else EXPANDED

    def _scan_work(self, k: int, d: int) -> float:
        return (k * self._term_work + 16) * (d + 3) + 200

    def _prepare(self, block: Block, centers: Array, discounts: Array = NOTHING) -> tuple[int, Table, Panel]:
        """What a single pass needs."""
        form, view = self._first_form(*centers.shape), self._view(block)
        panel = Panel(*view.panel(view.screen_for(centers), len(centers))[:-1], discounts)
        prepare.draw_centers(self.kind, centers, form, panel)
        return form, view.table, panel

    def _measure_apart(self, panel: Panel, form: int, k: int, d: int) -> np.ndarray:
        tiles = -(-k // TILE)
        if len(self._apart) != k:
            self._apart = np.empty((k, tiles * TILE), np.float32)

        def call(job: np.ndarray, thread: int) -> None:
            prepare.measure_apart(self.kind, job, form, panel, d, self._desk(thread)[0], self._apart)

        self.team.run(call, tiles, 1, TILE * self._scan_work(k, d))
        return self._apart

    def _reserve(self, k: int, d: int) -> None:
        """Drop scratch memory that cannot serve `k` centres of `d` columns."""
        if self._shape[0] < k or self._shape[1] != d:
            self._shape, self._desks = (max(k, 32), d), {}

    def _desk(self, thread: int) -> tuple[Desk, Ledger]:
        if thread not in self._desks:
            self._desks[thread] = Desk.of(*self._shape), Ledger.of(self._shape[0])
        return self._desks[thread]

    def _tally(self, thread: int, like: Tally) -> np.ndarray:
        """A thread's own sums, which `hand_in` leaves at zero."""
        if thread not in self._tallies or self._tallies[thread].shape != like.table.shape:
            self._tallies[thread] = aligned_zeros(like.table.shape)
        return self._tallies[thread]


def _by_cluster(planes: np.ndarray) -> np.ndarray:
    """Arrays of (k, d) laid out as (k, planes, d), with d padded to whole vectors."""
    count, k, d = planes.shape
    result = aligned_zeros((k, count, d + -d % SUM_LANES))
    result[:, :, :d] = planes.swapaxes(0, 1)
    return result


def cache_folder() -> str | None:
    return sweep.sweep.stats.cache_path
