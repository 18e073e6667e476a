"""`Kernels.assign`: the steps of a pass, and what is kept for the next one while it is over the same block."""

import numpy as np

from xkmeans._base.arrays import Array
from xkmeans._kernels.bounds import stale_ratio
from xkmeans._kernels.contract import Block, Tally, fresh_marks
from xkmeans._kernels.cpu import moves, prepare, sweep
from xkmeans._kernels.cpu.records import CHUNK, NO_STANDINGS, NOT_APART, RADIUS, Bounds, Ledger, Sums
from xkmeans._kernels.cpu.tactics import Plan, StandingsKeeper, first_form
from xkmeans._kernels.cpu.target import TILE
from xkmeans._kernels.cpu.workshop import Workshop, plain


class Assigner:
    def __init__(self, shop: Workshop, block: Block, centers: Array) -> None:
        (self.k, self.d), self.n, self.shop, self.view = centers.shape, block.n, shop, shop.view(block)
        if block.marks is None:
            scattering = 0 if block.X.flags.c_contiguous or self.d <= 4 else 64 / shop.term_work
            block.marks = fresh_marks(block, centers)
            block.marks.plan = Plan(
                self.view.screen_for(centers), first_form(shop.metric.p, self.k, self.d), scattering
            )
        self.marks, screen = block.marks, block.marks.plan.screen
        self.bounds = Bounds.of(self.marks.labels, self.marks.leads, self.marks.clusters)
        self.panel, self.compiled = self.view.panel(screen, self.k), self.view.compiled(screen)
        self.keeper = StandingsKeeper() if self.k >= TILE else None
        self._apart_for: np.ndarray | None = None  # the centres of the last pass, if it used their distances apart
        self._work = self.n * shop.scan_work(self.k, self.d)

    def serves(self, block: Block) -> bool:
        return block.marks is self.marks and block is self.view.block and block.factors is self.view.factors

    def assign(self, centers: np.ndarray, tally: Tally) -> None:
        shop, marks, plan = self.shop, self.marks, self.marks.plan
        self.compiled[prepare.draw_centers](shop.team.kind, centers, plan.form, self.panel)
        standings = self.keeper.for_pass(marks, centers) if self.keeper else NO_STANDINGS
        queued = plan.queues(self.n, self.k) and not standings.scores.size
        apart = self._wear_down(centers, queued)

        # The last pass suggests how many threads will pay, but this one may still have to scan every row.
        threads = shop.team.threads_for(self._work * (marks.share + 0.05))
        (desks, ledgers), sums = shop.scratch(threads, self.k, self.d), shop.sums(threads, tally)
        given = plan.form, self.view.table, centers, self.panel, apart, standings, self.bounds
        shop.team.run(self.compiled[sweep.sweep], threads, self.n, CHUNK, self._work, *given, desks, ledgers, sums)

        if threads > 1 or queued:
            gains, errors, *others = self._hand_in(threads, ledgers, sums).T.tolist()
            tally.gains += gains + errors
            moved, unsafe, scanned, *counts = map(sum, others)
        else:  # There is nothing to gather but the counts.
            gain, error, moved, unsafe, scanned, *counts = ledgers.counts.tolist()
            tally.gains += gain, error
            ledgers.counts.fill(0)
        tally.moved += int(moved)
        plan.learn(self.n, self.k, self.d, queued, unsafe, scanned, *counts)
        marks.share = scanned / self.n

    def _wear_down(self, centers: np.ndarray, queued: bool) -> np.ndarray:
        """Record the move of the centres. Returns their distances apart, if rows are to queue by label."""
        shop, marks, k, d = self.shop, self.marks, self.k, self.d
        move = centers, plain(marks.centers), marks.plan.screen.scale, stale_ratio(marks), self.bounds
        measure = marks.centers is not self._apart_for or self._should_measure()
        marks.centers, self._apart_for = centers, centers if queued else None
        if not queued:
            self.compiled[prepare.wear_down](shop.team.kind, *move)
            return NOT_APART
        tiles, apart = -(-k // TILE), shop.apart(k)
        threads = min(tiles, shop.team.threads_for(work := k * shop.scan_work(k, d * measure + 8)))
        others = marks.plan.form, self.panel, shop.scratch(threads, k, d)[0], apart, measure
        shop.team.run(self.compiled[prepare.wear_down_locally], threads, tiles, 1, work, *move, *others)
        return apart

    def _should_measure(self) -> bool:
        """Whether to measure the distances between centres again. The more that costs, the further they may stray."""
        share = self.k**2 / (self.n * self.marks.plan.effort + 1)
        return (
            share < 0.02 or self.bounds.strayed.sum() > 0.1 * min(share**0.5, 1) * self.marks.clusters[:, RADIUS].sum()
        )

    def _hand_in(self, threads: int, ledgers: Ledger, sums: Sums) -> np.ndarray:
        """Gather what the threads of a pass found. Returns the counts of each."""
        team, counts = self.shop.team, np.empty((threads, len(ledgers.counts)))
        adders = min(threads, team.threads_for(work := 32 * (threads - 1) * sums.table.size))
        team.run(self.compiled[moves.hand_in], adders, self.k, 16, work, ledgers, sums, self.marks.clusters, counts)
        return counts
