"""What the passes of one call share: its threads, their scratch memory, and the last block as kernels take it."""

from functools import cache

import numpy as np

from xkmeans._core.device import Array, aligned_zeros
from xkmeans._core.metrics import Metric
from xkmeans._kernels.contract import Block, ClusterSums
from xkmeans._kernels.numba.compiling import EntryPoints, tag_of
from xkmeans._kernels.numba.pool import ThreadPool
from xkmeans._kernels.numba.records import (
    NO_CENTER_DISTANCES,
    NO_SUMS,
    PackedCenters,
    Sums,
    Table,
    ThreadLocals,
    TileScratch,
)
from xkmeans._kernels.numba.target import TILE
from xkmeans._kernels.screen import Screen, plan_screen

_SMALL_BLOCK = 1 << 14  # cells


def plain(values: Array) -> np.ndarray:
    return np.ascontiguousarray(values, np.float64)


@cache
def entry_points(*types: object) -> EntryPoints:
    """For one combination of the things that vary among the types of the arguments."""
    return EntryPoints()


class View:
    """A block as the kernels take it. Setting that up is most of the time of a pass over a small table."""

    def __init__(self, block: Block, metric: Metric) -> None:
        self.block, self.factors, self.metric = block, block.factors, metric
        self.table = Table.of(block, scale_sums=metric.center == "auto")
        self._types = metric.p, block.X.dtype, block.X.flags.c_contiguous, block.X.flags.f_contiguous
        self._screen: Screen | None = None
        self._packs: dict[int, tuple[Screen, PackedCenters]] = {}

    def compiled(self, screen: Screen | None = None) -> EntryPoints:
        """The kernels for this block, and for a panel of that screen."""
        return entry_points(*self._types, screen and screen.narrow)

    def screen_for(self, centers: Array) -> Screen:
        """A small block keeps one screen for all centres within its range; a fresh origin would not repay its cost."""
        if self.block.X.size > _SMALL_BLOCK or np.abs(centers).max() > self.block.largest:
            return plan_screen(self.block, centers, self.metric)
        self._screen = self._screen or plan_screen(self.block, centers, self.metric)
        return self._screen

    def packed(self, screen: Screen, k: int) -> PackedCenters:
        """A panel to draw `k` centres on. Whatever was drawn on it last is of no further use."""
        if k not in self._packs or self._packs[k][0] is not screen:
            self._packs = {} if self.block.X.size > _SMALL_BLOCK or len(self._packs) > 8 else self._packs
            self._packs[k] = screen, PackedCenters.of(screen, k, self.block.X.shape[1])
        return self._packs[k][1]


class CpuContext:
    def __init__(self, metric: Metric, n_threads: int) -> None:
        self.metric, self.pool = metric, ThreadPool(tag_of(metric.p), n_threads)
        self.term_work = 1 if metric.p == 2 else 2 * int(metric.p).bit_length() if metric.p % 1 == 0 else 60
        self._room = 1, 32, 0  # the threads, k and d that the scratch memory serves
        self._scratch: tuple[TileScratch, ThreadLocals] | None = None
        self._seen: View | None = None
        self._spares, self._apart = NO_SUMS.spares, NO_CENTER_DISTANCES

    def close(self) -> None:
        self.pool.close()
        self._scratch, self._seen, self._spares, self._apart = None, None, NO_SUMS.spares, NO_CENTER_DISTANCES

    def scan_work(self, k: int, d: int) -> float:
        """The work of comparing one row with `k` centres."""
        return (k * self.term_work + 16) * (d + 3) + 200

    def view(self, block: Block) -> View:
        if self._seen is None or self._seen.block is not block or self._seen.factors is not block.factors:
            self._seen = View(block, self.metric)
        return self._seen

    def thread_scratch(self, threads: int, k: int, d: int) -> tuple[TileScratch, ThreadLocals]:
        had_threads, had_k, had_d = self._room
        if self._scratch is None or had_threads < threads or had_k < k or had_d != d:
            self._room = max(threads, had_threads), max(k, had_k), d
            self._scratch = TileScratch.of(*self._room), ThreadLocals.of(*self._room[:2])
        return self._scratch

    def center_distances(self, k: int) -> np.ndarray:
        """Room for the distances between `k` centres. Rows of an odd number of cache lines do not evict one another."""
        if len(self._apart) != k:
            self._apart = aligned_zeros((k, (k + -k % TILE) | 16), np.float32)
        return self._apart

    def sums(self, threads: int, tally: ClusterSums) -> Sums:
        if threads > 1 and (len(self._spares) < threads - 1 or self._spares.shape[1:] != tally.table.shape):
            self._spares = aligned_zeros((threads - 1, *tally.table.shape))
        return Sums(tally.table, self._spares, *tally.layout.arrays, tally.layout.weights_at)
