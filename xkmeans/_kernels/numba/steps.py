"""`Kernels.assign`: the steps of a pass, and what is kept for the next one while it is over the same block."""

import numpy as np

from xkmeans._core.device import Array
from xkmeans._kernels.contract import Block, ClusterSums, fresh_marks
from xkmeans._kernels.hamerly import stale_ratio
from xkmeans._kernels.numba import centers as prepare
from xkmeans._kernels.numba import moves, sweep
from xkmeans._kernels.numba.context import CpuContext, plain
from xkmeans._kernels.numba.records import CHUNK, NO_BEST_TWO, NO_CENTER_DISTANCES, RADIUS, Bounds, Sums, ThreadLocals
from xkmeans._kernels.numba.tactics import Plan, StandingsKeeper, first_form
from xkmeans._kernels.numba.target import TILE


class Assigner:
    def __init__(self, context: CpuContext, block: Block, centers: Array) -> None:
        (self.k, self.d), self.n, self.context, self.view = centers.shape, block.n, context, context.view(block)
        if block.marks is None:
            scattering = 0 if block.X.flags.c_contiguous or self.d <= 4 else 64 / context.term_work
            block.marks = fresh_marks(block, centers)
            block.marks.plan = Plan(
                self.view.screen_for(centers), first_form(context.metric.p, self.k, self.d), scattering
            )
        self.marks, screen = block.marks, block.marks.plan.screen
        self.bounds = Bounds.of(self.marks.labels, self.marks.gaps, self.marks.clusters)
        self.packed, self.compiled = self.view.packed(screen, self.k), self.view.compiled(screen)
        self.keeper = StandingsKeeper() if self.k >= TILE else None
        self._apart_for: np.ndarray | None = None  # the centres of the last pass, if it used their distances apart
        self._work = self.n * context.scan_work(self.k, self.d)

    def serves(self, block: Block) -> bool:
        return block.marks is self.marks and block is self.view.block and block.factors is self.view.factors

    def assign(self, centers: np.ndarray, tally: ClusterSums) -> None:
        context, marks, plan = self.context, self.marks, self.marks.plan
        self.compiled[prepare.pack_centers](context.pool.tag, centers, plan.form, self.packed)
        best_two = self.keeper.for_pass(marks, centers) if self.keeper else NO_BEST_TWO
        queued = plan.queues(self.n, self.k) and not best_two.scores.size
        center_distances = self._wear_down(centers, queued)

        # The last pass suggests how many threads will pay, but this one may still have to scan every row.
        threads = context.pool.threads_for(self._work * (marks.share + 0.05))
        (scratches, thread_locals), sums = context.thread_scratch(threads, self.k, self.d), context.sums(threads, tally)
        given = plan.form, self.view.table, centers, self.packed, center_distances, best_two, self.bounds
        context.pool.run(
            self.compiled[sweep.sweep], threads, self.n, CHUNK, self._work, *given, scratches, thread_locals, sums
        )

        if threads > 1 or queued:
            gains, errors, *others = self._hand_in(threads, thread_locals, sums).T.tolist()
            tally.gains += gains + errors
            moved, unsafe, scanned, *counts = map(sum, others)
        else:  # There is nothing to gather but the counts.
            gain, error, moved, unsafe, scanned, *counts = thread_locals.counts.tolist()
            tally.gains += gain, error
            thread_locals.counts.fill(0)
        tally.moved += int(moved)
        plan.learn(self.n, self.k, self.d, queued, unsafe, scanned, *counts)
        marks.share = scanned / self.n

    def _wear_down(self, centers: np.ndarray, queued: bool) -> np.ndarray:
        """Record the move of the centres. Returns their distances apart, if rows are to queue by label."""
        context, marks, k, d = self.context, self.marks, self.k, self.d
        move = centers, plain(marks.centers), marks.plan.screen.scale, stale_ratio(marks), self.bounds
        measure = marks.centers is not self._apart_for or self._should_measure()
        marks.centers, self._apart_for = centers, centers if queued else None
        if not queued:
            self.compiled[prepare.wear_down](context.pool.tag, *move)
            return NO_CENTER_DISTANCES
        tiles, center_distances = -(-k // TILE), context.center_distances(k)
        threads = min(tiles, context.pool.threads_for(work := k * context.scan_work(k, d * measure + 8)))
        others = marks.plan.form, self.packed, context.thread_scratch(threads, k, d)[0], center_distances, measure
        context.pool.run(self.compiled[prepare.wear_down_locally], threads, tiles, 1, work, *move, *others)
        return center_distances

    def _should_measure(self) -> bool:
        """Whether to measure the distances between centres again. The more that costs, the further they may stray."""
        share = self.k**2 / (self.n * self.marks.plan.effort + 1)
        return (
            share < 0.02
            or self.bounds.unmeasured_shifts.sum() > 0.1 * min(share**0.5, 1) * self.marks.clusters[:, RADIUS].sum()
        )

    def _hand_in(self, threads: int, thread_locals: ThreadLocals, sums: Sums) -> np.ndarray:
        """Gather what the threads of a pass found. Returns the counts of each."""
        pool, counts = self.context.pool, np.empty((threads, len(thread_locals.counts)))
        adders = min(threads, pool.threads_for(work := 32 * (threads - 1) * sums.table.size))
        pool.run(
            self.compiled[moves.gather], adders, self.k, 16, work, thread_locals, sums, self.marks.clusters, counts
        )
        return counts
