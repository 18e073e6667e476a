"""What the passes of one call share: its threads, their scratch memory, and the last block as kernels take it."""

from collections.abc import Mapping

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import CACHE_LINE, Array, aligned_zeros, round_up
from xkmeans._core.metrics import Metric
from xkmeans._kernels.numba.pool import ThreadPool
from xkmeans._kernels.numba.records import (
    NO_CENTER_DISTANCES,
    NO_SUMS,
    DenseTable,
    PackedCenters,
    Sums,
    ThreadLocals,
    TileScratch,
)
from xkmeans._kernels.numba.target import TILE
from xkmeans._kernels.numba.variants import FIT, CpuVariant, Entries
from xkmeans._kernels.records import ClusterSums
from xkmeans._kernels.screen import Screen, plan_screen

_SMALL_BLOCK = 1 << 14  # cells. A pass over so few takes less time than setting it up afresh.
_MOST_PACKS = 8  # that a small block keeps; a search goes back and forth between a few numbers of centres
_LEAST_SCRATCH_CENTERS = 32  # so that a small fit allocates once

# In multiply-adds, or their like in time.
_GENERAL_POWER_WORK = 60  # a logarithm and an exponential
_CENTERS_IN_LOADING = 16  # Loading a row takes as long as scoring it at this many centres,
_COLUMNS_IN_RANKING = 3  # ranking a score as long as this many more columns,
_ROW_WORK = 200  # and its bounds this much.


def plain(values: Array) -> np.ndarray:
    return np.ascontiguousarray(values, np.float64)


def term_work(p: float) -> int:
    """The work of one column's term of a cost."""
    if p == 2:
        return 1
    return 2 * int(p).bit_length() if p % 1 == 0 else _GENERAL_POWER_WORK


class BlockView:
    """A block as the kernels take it. Setting that up is most of the time of a pass over a small table."""

    def __init__(self, block: Block, metric: Metric, compiled: Entries) -> None:
        self.block, self.metric, self.compiled = block, metric, compiled
        self.table = DenseTable.of(block)
        self._is_small = self.table.X.size <= _SMALL_BLOCK
        self._screen: Screen | None = None
        self._packs: dict[int, tuple[Screen, PackedCenters]] = {}

    def screen_for(self, centers: Array) -> Screen:
        """A small block keeps one screen for all centres within its range; a fresh origin would not repay its cost."""
        if not self._is_small or np.abs(centers).max() > self.block.largest:
            return plan_screen(self.block, centers, self.metric)
        if self._screen is None:
            self._screen = plan_screen(self.block, centers, self.metric)
        return self._screen

    def packed(self, screen: Screen, k: int) -> PackedCenters:
        """Room to pack `k` centres in. Whatever was packed in it last is of no further use."""
        if k not in self._packs or self._packs[k][0] is not screen:
            if not self._is_small or len(self._packs) > _MOST_PACKS:
                self._packs.clear()
            self._packs[k] = screen, PackedCenters.of(screen, k, self.block.d)
        return self._packs[k][1]


class CpuContext:
    """One call's threads, and the memory that its passes use in turn."""

    def __init__(self, metric: Metric, n_threads: int | None, loaded: Mapping[CpuVariant, Entries]) -> None:
        self.metric, self._loaded = metric, loaded
        self.compiled: Entries = {}  # the kernels of the last block. Those that take no table are the same for all.
        self.pool = ThreadPool(n_threads, self.compiled)
        self.term_work = term_work(metric.p)
        self._forget_memory()

    def _forget_memory(self) -> None:
        self._scratch_sizes = 1, _LEAST_SCRATCH_CENTERS, 0  # the threads, k and d that it serves
        self._scratch: tuple[TileScratch, ThreadLocals] | None = None
        self._view: BlockView | None = None
        self._spares = NO_SUMS.spares
        self._center_distances = NO_CENTER_DISTANCES

    def close(self) -> None:
        self.pool.close()
        self._forget_memory()

    def scan_work(self, k: int, d: int) -> float:
        """The work of comparing one row with `k` centres."""
        return float((k * self.term_work + _CENTERS_IN_LOADING) * (d + _COLUMNS_IN_RANKING) + _ROW_WORK)

    def view(self, block: Block) -> BlockView:
        if self._view is None or self._view.block is not block:
            self._view = BlockView(block, self.metric, self.compiled_for(block, FIT))
        return self._view

    def compiled_for(self, block: Block, job: str) -> Entries:
        """The block's variant, which must have been loaded."""
        compiled = self._loaded[CpuVariant.of(job, block.cells.array, self.metric)]
        self.compiled.update(compiled)
        return compiled

    def scratch(self, threads: int, k: int, d: int) -> tuple[TileScratch, ThreadLocals]:
        """Scratch memory for at least that many threads and centres."""
        had_threads, had_k, had_d = self._scratch_sizes
        if self._scratch is None or had_threads < threads or had_k < k or had_d < d:
            threads, k = max(threads, had_threads), max(k, had_k)
            self._scratch_sizes = threads, k, d
            self._scratch = TileScratch.of(threads, k, d), ThreadLocals.of(threads, k)
        return self._scratch

    def center_distances(self, k: int) -> np.ndarray:
        """Room for the distances between `k` centres. Rows of an odd number of cache lines do not evict one another."""
        if len(self._center_distances) != k:
            one_line = CACHE_LINE // np.float32().itemsize
            self._center_distances = aligned_zeros((k, round_up(k, TILE) | one_line), np.float32)
        return self._center_distances

    def sums(self, threads: int, sums: ClusterSums) -> Sums:
        """The sums as kernels take them, with a spare table for each thread but the first."""
        table, layout = sums.table, sums.layout
        if threads > 1 and (len(self._spares) < threads - 1 or self._spares.shape[1:] != table.shape):
            self._spares = aligned_zeros((threads - 1, *table.shape))
        return Sums(table, self._spares, *layout.grid_arrays, layout.weights_at, layout.unit_rows)
