"""`Kernels` for NumPy arrays: sets up each compiled pass."""

import math
from collections.abc import Mapping

import numpy as np

from xkmeans._core.blocks import Block, RowIndex
from xkmeans._core.device import CACHE_LINE, HOST, Array, aligned_zeros, round_up
from xkmeans._core.exact_sums import POSITIONS, Total
from xkmeans._core.metrics import Metric
from xkmeans._kernels.array_api.kernels import ArrayApiKernels
from xkmeans._kernels.numba import pairs, passes, sweep, vectors
from xkmeans._kernels.numba.centers import pack_centers
from xkmeans._kernels.numba.context import BlockView, CpuContext, plain
from xkmeans._kernels.numba.descent import CENTERS_PER_CLAIM
from xkmeans._kernels.numba.pivots import weigh
from xkmeans._kernels.numba.pool import Share
from xkmeans._kernels.numba.records import (
    CHUNK,
    NO_BEST_TWO,
    NO_BOUNDS,
    NO_CENTER_DISTANCES,
    NO_CENTERS,
    NO_SUMS,
    NOTHING,
    DenseTable,
    PackedCenters,
)
from xkmeans._kernels.numba.seeds import pick_seeds
from xkmeans._kernels.numba.shortlists import LONGEST, fill_shortlists
from xkmeans._kernels.numba.sketch import round_rows, sort_by_label, transfer, visit_rows
from xkmeans._kernels.numba.steps import PACKING_WORK, Stepper
from xkmeans._kernels.numba.tactics import first_form, plain_tactics
from xkmeans._kernels.numba.target import TILE
from xkmeans._kernels.numba.variants import FIT, PAIRS, SHORTLISTS, SKETCH, CpuVariant, Entries
from xkmeans._kernels.pivots import Pivots, PivotStats, add_pivot_stats, blank_pivot_table, most_listed
from xkmeans._kernels.poisson import PoissonSample
from xkmeans._kernels.records import (
    SUM_LANES,
    AssignmentState,
    ClusterSums,
    Extent,
    Offers,
    Query,
    StepPlan,
    StepsTaken,
)
from xkmeans._kernels.screen import Screen
from xkmeans._kernels.sketch import RowFacts, Sketch, SketchCenters, Transfers, Visit

_NO_ROWS = np.empty(0, np.int64)
_NO_DIGITS = np.empty((0, 0), np.int64)
_NO_NARROW_DISTANCES = np.empty((0, 0), np.float32)
_GUARD = 2 * CACHE_LINE  # bytes that keep what two threads write apart

# What one item of a pass takes, in multiply-adds of the screen or their like in time. These only decide on threads.
_EXTENT_WORK = 8  # a cell, which must come from memory
_TERM_WORK, _COST_WORK = 16, 100  # a term of a reference cost, and a cost besides its terms
_PULL_WORK, _PULL_COLUMNS = 32, 8  # a cell's pull on its pivot, and a row besides its cells, in columns
_DISTANCE_WORK = 4  # a float64 distance, for each multiply-add of a score
_TOTAL_WORK, _DRAW_WORK, _RENAME_WORK = 64, 128, 32  # a value, a row, and a label
# Items that a thread claims at a time, each some microseconds' worth.
_CELLS_PER_CLAIM, _COSTS_PER_CLAIM, _LABELS_PER_CLAIM = 1 << 16, CHUNK // 4, 16 * CHUNK
_TILES_PER_CLAIM, _PAIRED_ROWS_PER_CLAIM = 16, 4 * pairs.ROWS


class NumbaKernels(ArrayApiKernels):
    """A block's variant must be among those `loaded`, and an operation without a block must follow one with."""

    name = "numba"

    def __init__(self, metric: Metric, n_threads: int | None, loaded: Mapping[CpuVariant, Entries]) -> None:
        super().__init__(metric, HOST)
        self.context = CpuContext(metric, n_threads, loaded)
        self.pool = self.context.pool
        self.stepper: Stepper | None = None  # that of the last assignment
        self._compiled = self.context.compiled

    def close(self) -> None:
        self.context.close()
        self.stepper = None

    def extent(self, block: Block) -> Extent:
        """Magnitudes order as their bits do, so the cells are read as unsigned integers."""
        X, compiled = block.cells.array, self.context.compiled_for(block, FIT)
        if X.dtype.kind in "iu":
            return Extent(float(max(int(X.max()), -int(X.min()))), 1.0)
        if not X.flags.forc or self.metric.gaps:
            return super().extent(block)
        cells = X.reshape(-1, order="A").view(f"u{X.itemsize}")
        all_bits = 256**X.itemsize - 1
        magnitude_bits = cells.dtype.type(all_bits >> 1)
        share = self.pool.share(cells.size, _CELLS_PER_CLAIM, _EXTENT_WORK * cells.size)
        found = np.zeros((share.threads, _GUARD // X.itemsize), cells.dtype)
        found[:, 1] = all_bits
        self.pool.run(compiled[passes.find_extent], share, cells, magnitude_bits, found)
        highs, lows = found[:, :2].T.tolist()
        ends = np.array([max(highs), (min(lows) + 1) & all_bits], cells.dtype)
        largest, smallest = ends.view(X.dtype).astype(np.float64).tolist()
        return Extent(float(largest), float(smallest) or math.inf)

    def nearest(self, block: Block, query: Query) -> Array:
        centers, (k, d) = plain(query.centers), query.centers.shape
        view = self.context.view(block)
        screen = view.screen_for(centers)
        if not screen.suits(block):
            return super().nearest(block, query)
        labels = np.zeros(block.n, np.int32) if query.excluded is None else np.array(query.excluded, np.int32)
        tactics, packed = self._packed(view, centers, screen)
        if query.discounts is not None:
            packed = packed._replace(discounts=np.array(query.discounts, np.float64))
        share = self.pool.share(block.n, CHUNK, block.n * self.context.scan_work(k, d))
        given = tactics, view.table, centers, packed, NO_CENTER_DISTANCES, NO_BEST_TWO
        scratch = self.context.scratch(share.threads, k, d)
        self.pool.run(view.compiled[sweep.sweep], share, *given, NO_BOUNDS._replace(labels=labels), *scratch, NO_SUMS)
        return labels

    def shortlists(self, block: Block, centers: Array, m: int) -> tuple[Array, Array]:
        centers, (k, d) = plain(centers), centers.shape
        view = BlockView(block, self.metric, self.context.compiled_for(block, SHORTLISTS))
        screen = view.screen_for(centers)
        if m > LONGEST or not screen.suits(block):
            return ArrayApiKernels(self.metric, HOST).shortlists(block, centers, m)
        tactics, packed = self._packed(view, centers, screen)
        share = self.pool.share(math.ceil(block.n / TILE), _TILES_PER_CLAIM, block.n * self.context.scan_work(k, d))
        scratches, _ = self.context.scratch(share.threads, k + m, d)
        found = np.zeros((block.n, m), np.int32), np.full((block.n, m), np.inf)
        given = int(tactics["form"][0]), view.table, centers, packed
        self.pool.run(view.compiled[fill_shortlists], share, *given, scratches, *found)
        return found

    def assign(self, block: Block, state: AssignmentState, sums: ClusterSums, centers: Array) -> None:
        screen = state.screen or self.context.view(block).screen_for(centers)
        if not screen.suits(block):
            return super().assign(block, state, sums, centers)
        state.screen = screen
        self._stepper_for(block, state, sums).assign(centers, sums)

    def descend(
        self, block: Block, state: AssignmentState, sums: ClusterSums, start: StepsTaken, plan: StepPlan
    ) -> StepsTaken:
        if self.metric.gaps:  # The compiled update knows one weight for each cluster, so every step is judged.
            return start
        if state.screen is None or not state.screen.suits(block):
            return super().descend(block, state, sums, start, plan)
        return self._stepper_for(block, state, sums).descend(start, plan)

    def costs(self, block: Block, rows: RowIndex, centers: Array, labels: Array) -> Array:
        costs = np.empty(len(labels))
        self._find_costs(block, self._share_of_costs(block, labels), rows, centers, labels, costs, _NO_DIGITS)
        return costs

    def total_cost(self, block: Block, centers: Array, labels: Array) -> Total:
        share = self._share_of_costs(block, labels)
        digits = np.zeros((share.threads, POSITIONS), np.int64)
        self._find_costs(block, share, slice(0, block.n), centers, labels, NOTHING, digits)
        return Total.of_vector(np.add.reduce(digits))

    def total(self, values: Array, weights: Array | None = None) -> Total:
        share = self.pool.share(len(values), CHUNK, _TOTAL_WORK * len(values))
        digits = np.zeros((share.threads, POSITIONS), np.int64)
        given = plain(values), NOTHING if weights is None else plain(weights)
        self.pool.run(self._compiled[vectors.add_digits], share, *given, digits)
        return Total.of_vector(np.add.reduce(digits))

    def drawn(self, sample: PoissonSample) -> Array:
        n = len(sample.costs)
        share = self.pool.share(n, CHUNK, _DRAW_WORK * n)
        given = plain(sample.rates), _as_labels(sample.labels), plain(sample.costs), plain(sample.weights)
        is_kept = np.empty(n, np.bool_)
        self.pool.run(self._compiled[vectors.draw], share, sample.first, sample.by_cost, *given, is_kept)
        return np.flatnonzero(is_kept)

    def rename(self, labels: Array, names: Array) -> None:
        share = self.pool.share(len(labels), _LABELS_PER_CLAIM, _RENAME_WORK * len(labels))
        self.pool.run(self._compiled[vectors.rename], share, labels, _as_labels(names))

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        k, d = centers.shape
        view = self.context.view(block)
        screen = view.screen_for(centers)
        if not screen.suits(block):
            return super().closer(block, centers, costs)
        tactics, packed = self._packed(view, plain(centers), screen)
        tiles = math.ceil(block.n / TILE)
        share = self.pool.share(tiles, _TILES_PER_CLAIM, block.n * self.context.scan_work(k, d))
        scratches, _ = self.context.scratch(share.threads, k, d)
        given = int(tactics["form"][0]), view.table, plain(costs), packed
        flags = np.empty((k, tiles), np.uint32)
        self.pool.run(view.compiled[passes.flag_closer], share, *given, scratches, flags)
        count = int(np.bitwise_count(flags).sum())
        labels, rows = np.empty(count, np.int32), np.empty(count, np.int64)
        view.compiled[passes.list_flags](None, flags, labels, rows)
        return labels, rows

    def pick_seeds(self, offers: Offers, costs: np.ndarray, weights: np.ndarray, trials: int, most: int) -> list[int]:
        seeds = np.empty(most, np.int64)
        offers = offers._replace(places=_as_labels(offers.places))  # The portable `closer` gives int64.
        count = self._compiled[pick_seeds](None, offers, costs, plain(weights), trials, seeds)
        return seeds[:count].tolist()

    def distances(self, block: Block, centers: Array, dtype: type[np.floating]) -> Array:
        distances = np.empty((block.n, len(centers)), dtype)
        self._all_pairs(block, pairs.spans_of(centers), NOTHING, _NO_ROWS, distances)
        return distances

    def distance_sums(self, block: Block, others: Array, weights: Array, edges: list[int]) -> Array:
        sums = np.zeros((block.n, len(edges) - 1))
        self._all_pairs(block, *pairs.runs_of(others, weights, np.array(edges)), sums)
        return sums

    def pivot_stats(self, block: Block, labels: Array, pivots: Pivots) -> PivotStats:
        if self.metric.gaps:
            return super().pivot_stats(block, labels, pivots)
        (k, d), p = pivots.values.shape, self.metric.p
        share = self.pool.share(block.n, CHUNK, block.n * _PULL_WORK * (d + _PULL_COLUMNS) * self.context.term_work)
        guard = _GUARD // 8
        room = most_listed(block) if pivots.windows.any() else 0
        tables = _by_cluster(blank_pivot_table(k, d, p), share.threads)
        weights = np.zeros((share.threads, k + guard))
        lists = np.empty((share.threads, room, 3))
        counts = np.zeros((share.threads, guard), np.int64)
        guesses = _by_cluster(np.stack([pivots.values, pivots.units, pivots.windows]), 1)[0]
        view = self.context.view(block)
        given = view.table, _as_labels(labels), guesses, plain(pivots.weight_units)
        self.pool.run(view.compiled[weigh], share, *given, tables, weights, lists, counts)

        def found_by(thread: int) -> PivotStats:
            count = counts[thread, 0]
            listed = lists[thread, :count] if count <= room else None
            return PivotStats(tables[thread].swapaxes(0, 1)[:, :, :d], weights[thread, :k], listed)

        return add_pivot_stats([found_by(thread) for thread in range(share.threads)], p)

    def sketch(self, block: Block, origin: np.ndarray, scale: float) -> Sketch:
        compiled, table = self.context.compiled_for(block, SKETCH), DenseTable.of(block)
        sketch = Sketch(np.empty((block.n, round_up(block.d, 2)), np.int16), np.empty(block.n, np.int32))
        share = self.pool.share(block.n, CHUNK, _TERM_WORK * sketch.cells.size)
        self.pool.run(compiled[round_rows], share, table, np.pad(origin, (0, TILE)), scale, sketch)
        return sketch

    def visit(self, sketch: Sketch, centers: SketchCenters, visit: Visit, facts: RowFacts) -> np.ndarray:
        count, width = len(visit.rows), sketch.cells.shape[1]
        moves = np.empty(count, np.bool_)
        listed = len(visit.candidates.entries) // len(centers.weights)
        share = self.pool.share(count, _COSTS_PER_CLAIM, count * self.context.scan_work(listed, width))
        scratches, _ = self.context.scratch(share.threads, 1, width)
        self.pool.run(self._compiled[visit_rows], share, sketch, centers, visit, scratches, facts, moves)
        return moves.nonzero()[0]

    def sort_by_label(self, labels: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        order, edges = np.empty(len(labels), np.int64), np.zeros(k + 2, np.int64)
        self._compiled[sort_by_label](None, labels, order, edges)
        return order, edges[:-1]

    def transfer(self, sketch: Sketch, centers: SketchCenters, transfers: Transfers) -> None:
        clusters, width = len(transfers.clusters), sketch.cells.shape[1]
        work = (len(transfers.rows) + clusters) * (_TERM_WORK * width + _COST_WORK)
        self.pool.run(
            self._compiled[transfer], self.pool.share(clusters, CENTERS_PER_CLAIM, work), sketch, centers, transfers
        )

    def _stepper_for(self, block: Block, state: AssignmentState, sums: ClusterSums) -> Stepper:
        if self.stepper is None or not self.stepper.serves(block, state, sums):
            self.stepper = None  # Frees its memory first.
            self.stepper = Stepper(self.context, block, state, sums)
        return self.stepper

    def _share_of_costs(self, block: Block, labels: Array) -> Share:
        work = len(labels) * (_TERM_WORK * block.d * self.context.term_work + _COST_WORK)
        return self.pool.share(len(labels), _COSTS_PER_CLAIM, work)

    def _find_costs(
        self, block: Block, share: Share, rows: RowIndex, centers: Array, labels: Array, costs: Array, digits: Array
    ) -> None:
        view = self.context.view(block)
        which = (_NO_ROWS, rows.start) if isinstance(rows, slice) else (np.ascontiguousarray(rows, np.int64), 0)
        scratches, _ = self.context.scratch(share.threads, 1, block.d)
        given = view.table, which, plain(centers), _as_labels(labels)
        self.pool.run(view.compiled[passes.find_costs], share, *given, scratches, costs, digits)

    def _all_pairs(self, block: Block, spans: Array, weights: Array, runs: Array, out: Array) -> None:
        all_pairs = self.context.compiled_for(block, PAIRS)[pairs.all_pairs]
        work = block.n * _DISTANCE_WORK * self.context.scan_work(len(spans) * pairs.SPAN, block.d)
        share = self.pool.share(block.n, _PAIRED_ROWS_PER_CLAIM, work)
        given = DenseTable.of(block), spans, weights, runs, self.metric.unit_rows
        outs = (out, _NO_NARROW_DISTANCES) if out.dtype == np.float64 else (NO_CENTERS, out)
        self.pool.run(all_pairs, share, *given, pairs.scratch_for(share.threads, block.d), *outs)

    def _packed(self, view: BlockView, centers: np.ndarray, screen: Screen) -> tuple[np.ndarray, PackedCenters]:
        """For a single pass: its tactics, and the centres packed for them."""
        k, d = centers.shape
        tactics, packed = plain_tactics(first_form(self.metric, k, d)), view.packed(screen, k)
        share = self.pool.share(k, CENTERS_PER_CLAIM, PACKING_WORK * k * d)
        self.pool.run(view.compiled[pack_centers], share, tactics, centers, NO_CENTERS, packed, NO_BOUNDS.shifts)
        return tactics, packed


def _as_labels(values: Array) -> np.ndarray:
    return np.ascontiguousarray(values, np.int32)


def _by_cluster(planes: np.ndarray, copies: int) -> np.ndarray:
    """Arrays of (k, d) laid out as (copies, k, planes, d), with d padded to whole vectors."""
    count, k, d = planes.shape
    result = aligned_zeros((copies, k, count, round_up(d, SUM_LANES)))
    result[..., :d] = planes.swapaxes(0, 1)
    return result
