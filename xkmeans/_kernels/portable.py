"""The kernels in Array API terms. They run on every backend, and define what the tuned ones must return."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from xkmeans._base.arrays import HOST, Array, Space, slices
from xkmeans._base.exact import Total, split
from xkmeans._base.metrics import Metric
from xkmeans._kernels.bounds import advance
from xkmeans._kernels.contract import Balance, Block, Probe, Tally, fresh_marks
from xkmeans._kernels.lottery import TICKETS, Lottery, ticket
from xkmeans._kernels.portable_balance import weigh_block
from xkmeans._kernels.portable_screen import Scorer, matmul_unit
from xkmeans._kernels.screen import plan_screen

_TRUSTED_SHARE = 2.0**-16  # An expanded cost below this share of the norms has lost too many digits.


class PortableKernels:
    """`Kernels` for arrays of one space, a slab at a time."""

    name = "portable"

    def __init__(self, metric: Metric, space: Space) -> None:
        self.metric, self.space, self.work = metric, space, space.workspace

    def close(self) -> None:
        """Nothing outlives a call."""

    @cached_property
    def _matmul_unit(self) -> float:
        return matmul_unit(self.space)

    def extent(self, block: Block) -> tuple[float, float]:
        xp = self.work.xp
        largest, smallest = [0.0], math.inf
        for slab in self.work.slabs(block.n, block.X.shape[1]):
            sizes = xp.abs(self.work.put(block.raw(slab)))
            largest.append(float(xp.max(sizes)))
            smallest = min(smallest, float(xp.min(xp.where(sizes > 0, sizes, self.work.full(1, xp.inf, sizes.dtype)))))
        return float(np.max(largest)), smallest

    def nearest(self, block: Block, centers: Array) -> Array:
        return self._best(block, centers, None, None)

    def runners_up(self, block: Block, centers: Array, labels: Array, discounts: Array) -> Array:
        return self._best(block, centers, labels, discounts)

    def _best(self, block: Block, centers: Array, barred: Array | None, discounts: Array | None) -> Array:
        screen = plan_screen(block, centers, self.metric)
        scorer = Scorer(block, centers, screen, self.metric, self._matmul_unit, discounts)
        labels = self.work.zeros(block.n, self.work.xp.int32)
        for slab in slices(block.n, scorer.rows_at_once):
            rows = self.work.arange(slab.start, slab.stop)
            labels[slab] = self._scan(block, rows, centers, scorer, None if barred is None else barred[slab])[0]
        return labels

    def assign(self, block: Block, centers: Array, tally: Tally) -> None:
        xp = self.work.xp
        if block.marks is None:
            block.marks = fresh_marks(block, centers)
            block.marks.plan = plan_screen(block, centers, self.metric)
        marks = block.marks
        limits, bases = advance(marks, centers, marks.plan, self.metric, self.work)
        scorer = Scorer(block, centers, marks.plan, self.metric, self._matmul_unit)
        for slab in self.work.slabs(block.n):
            labels, leads = marks.labels[slab], marks.leads[slab]
            unsafe = ~(leads > xp.take(limits, labels + 1))
            rows = xp.nonzero(unsafe)[0]
            marks.share += len_of(rows) / block.n
            if rows.shape[0] == 0:
                continue
            old, rows = xp.take(labels, rows), rows + slab.start
            scans = [
                self._scan(block, rows[some], centers, scorer) for some in slices(len_of(rows), scorer.rows_at_once)
            ]
            new, new_leads = (xp.concat(parts) for parts in zip(*scans, strict=True))
            places = rows - slab.start if self.work is HOST else unsafe  # The standard assigns only through a mask.
            labels[places], leads[places] = new, new_leads + xp.take(bases, new)
            marks.labels[slab], marks.leads[slab] = labels, leads  # The standard does not promise views.
            moved = xp.nonzero(new != old)[0]
            for some in self.work.slabs(len_of(moved), max(32, 2 * centers.shape[1])):
                self._move(block, centers, tally, *(xp.take(each, moved[some]) for each in (rows, old, new)))

    def costs(self, block: Block, which: slice | Array, centers: Array, labels: Array) -> Array:
        xp = self.work.xp
        costs = self.work.zeros(len_of(labels), xp.float64)
        for slab in self.work.slabs(len_of(labels), centers.shape[1]):
            rows = slice(which.start + slab.start, which.start + slab.stop) if isinstance(which, slice) else which[slab]
            costs[slab] = self.metric.cost(block.read(rows), xp.take(centers, labels[slab], axis=0))
        return costs

    def total(self, values: Array, weights: Array | None = None) -> Total:
        return Total.of(values if weights is None else values * weights, self.work)

    def drawn(self, lottery: Lottery) -> Array:
        xp, kept = self.work.xp, []
        for slab in self.work.slabs(len_of(lottery.costs), 10):
            tickets = ticket(self.work.arange(slab.start, slab.stop) + lottery.first)
            kept.append(
                xp.nonzero(xp.astype(tickets, xp.float64) / TICKETS < lottery.chances(slab, xp))[0] + slab.start
            )
        return xp.concat(kept)

    def rename(self, labels: Array, names: Array) -> None:
        for slab in self.work.slabs(len_of(labels)):
            labels[slab] = self.work.xp.take(names, labels[slab])

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        xp = self.work.xp
        scorer = Scorer(block, centers, plan_screen(block, centers, self.metric), self.metric, self._matmul_unit)
        found = []
        for slab in slices(block.n, scorer.rows_at_once):
            owners, rows = xp.nonzero(scorer.within(self.work.arange(slab.start, slab.stop), costs[slab]))
            found.append(owners * block.n + rows + slab.start)
        pairs = xp.sort(xp.concat(found), stable=False)
        return pairs // block.n, pairs % block.n

    def distances(self, block: Block, centers: Array, dtype: type[np.floating]) -> Array:
        xp = self.work.xp
        result = self.work.zeros((block.n, len_of(centers)), getattr(xp, dtype.__name__))
        for slab, costs in self._cost_slabs(block, centers):
            result[slab, :] = xp.astype(self.metric.distance(costs), result.dtype, copy=False)
        return result

    def distance_sums(self, block: Block, others: Array, weights: Array, edges: list[int]) -> Array:
        xp = self.work.xp
        sums = self.work.zeros((block.n, len(edges) - 1), xp.float64)
        for run, (start, stop) in enumerate(pairwise(edges)):
            for part in slices(stop - start, self.work.slab_cells // 64):
                some = slice(start + part.start, start + part.stop)
                for slab, costs in self._cost_slabs(block, others[some, :]):
                    sums[slab, run] += self.metric.distance(costs) @ weights[some]
        return sums

    def balance(self, block: Block, probe: Probe) -> Balance:
        return weigh_block(block, probe, self.metric.p)

    def add_rows(self, block: Block, labels: Array, tally: Tally) -> None:
        """Add all rows to `tally`, under the given labels."""
        xp = self.work.xp
        unused = self.work.zeros((len_of(tally.table), 1), xp.float64)
        for slab in self.work.slabs(block.n, max(32, block.X.shape[1])):
            rows = self.work.arange(slab.start, slab.stop)
            self._move(block, unused, tally, rows, xp.full_like(labels[slab], -1), labels[slab])

    def _cost_slabs(self, block: Block, centers: Array) -> Iterator[tuple[slice, Array]]:
        """The float64 cost of every row at every centre, some rows at a time."""
        xp = self.work.xp
        k, d = centers.shape
        origin = xp.mean(centers, axis=0)
        shifted = centers - origin
        center_norms = xp.sum(shifted * shifted, axis=1)
        for slab in slices(block.n, max(8, self.work.slab_cells // max(k, d))):
            rows = block.read(slab)
            if self.metric.p != 2:
                yield slab, sum(self.metric.term(rows[:, f : f + 1] - centers[:, f]) for f in range(d))
                continue
            rows = rows - origin
            norms = xp.sum(rows * rows, axis=1)[:, None] + center_norms
            costs = norms - 2 * (rows @ shifted.T)
            cancelled = costs < _TRUSTED_SHARE * norms
            which, labels = xp.nonzero(cancelled)
            costs[cancelled] = self.costs(block, which + slab.start, centers, labels)
            yield slab, costs

    def _scan(
        self, block: Block, rows: Array, centers: Array, scorer: Scorer, barred: Array | None = None
    ) -> tuple[Array, Array]:
        """The exact labels of some rows, and their leads: the screen's answer, rechecked where it is in doubt."""
        xp = self.work.xp
        labels, leads, doubtful, contenders = scorer.nearest(rows, barred)
        if contenders is not None:
            which, owners = xp.nonzero(contenders)
            costs = self.work.full(tuple(contenders.shape), xp.inf, xp.float64)
            costs[contenders] = self.costs(block, xp.take(rows[doubtful], which), centers, owners)
            costs = costs if scorer.discounts is None else costs * scorer.discounts
            labels[doubtful] = xp.astype(xp.argmin(costs, axis=1), xp.int32)
        return labels, leads

    def _move(self, block: Block, centers: Array, tally: Tally, rows: Array, old: Array, new: Array) -> None:
        """Take rows out of their old clusters' sums and put them into the new ones'."""
        work, xp, layout = self.work, self.work.xp, tally.layout
        ones = work.full(len_of(rows), 1.0, xp.float64)
        weights = ones if block.weights is None else xp.take(block.weights, rows)
        values = block.stored(rows)
        if block.factors is not None and self.metric.center == "auto":
            values = values * (weights * xp.take(block.factors, rows))[:, None]
        elif block.weights is not None:
            values = values * weights[:, None]
        parts = xp.concat(
            [*split(values, layout.grid), xp.stack([*split(weights, layout.weight_grid), ones], axis=1)], axis=1
        )
        change = sum_by_label(parts, new, len_of(centers), work)
        if int(old[0]) >= 0:  # Either all rows had a cluster, or this is the first pass.
            change -= sum_by_label(parts, old, len_of(centers), work)
            compared = block.read(rows)
            before, after = (self.metric.term(compared - xp.take(centers, each, axis=0)) for each in (old, new))
            tally.gains.append(float(xp.sum(xp.sum(before - after, axis=1) * weights)))
        d = layout.d
        for limb in range(len(layout.grid)):
            tally.table[:, limb * layout.stride : limb * layout.stride + d] += change[:, limb * d : (limb + 1) * d]
        limbs = len(layout.weight_grid)
        tally.table[:, layout.weights_at : layout.weights_at + limbs] += change[:, -1 - limbs : -1]
        tally.table[:, -1] += change[:, -1]
        tally.moved += len_of(rows) if block.weights is None else int(xp.count_nonzero(weights))


def len_of(array: Array) -> int:
    """`len`, which the standard leaves out."""
    return int(array.shape[0])


def sum_by_label(parts: Array, labels: Array, k: int, space: Space = HOST) -> Array:
    """Add up the rows of `parts` that share a label. They must lie on a grid, so that running sums are exact."""
    xp = space.xp
    if k <= 128:
        members = xp.astype(space.arange(0, k), labels.dtype)[:, None] == labels
        return xp.astype(members, xp.float64) @ parts
    order = xp.argsort(labels, stable=False)
    running = xp.cumulative_sum(xp.take(parts, order, axis=0), axis=0, include_initial=True)
    edges = xp.searchsorted(xp.take(labels, order), xp.astype(space.arange(0, k + 1), labels.dtype))
    return xp.take(running, edges[1:], axis=0) - xp.take(running, edges[:-1], axis=0)
