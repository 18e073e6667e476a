"""The kernels in Array API terms. They run on every backend, and define what the tuned ones must return."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from xkmeans._core.device import HOST, Array, Device, slices, to_host
from xkmeans._core.exact_sums import Total
from xkmeans._core.metrics import Metric
from xkmeans._core.quirks import cupy_extent
from xkmeans._kernels.array_api.moves import Transfer
from xkmeans._kernels.array_api.pivots import weigh_block
from xkmeans._kernels.array_api.scores import Scorer, matmul_unit
from xkmeans._kernels.contract import Block, ClusterSums, Pivots, PivotStats, StepPlan, StepsTaken, fresh_marks
from xkmeans._kernels.hamerly import advance
from xkmeans._kernels.poisson import HASHES, PoissonSample, row_hash
from xkmeans._kernels.screen import plan_screen

_TRUSTED_SHARE = 2.0**-16  # An expanded cost below this share of the norms has lost too many digits.


class ArrayApiKernels:
    """`Kernels` for arrays of one space, a slab at a time.

    An accelerator gets only the work on rows. That on centres is done on the host, sooner than it could be launched.
    """

    name = "portable"

    def __init__(self, metric: Metric, device: Device) -> None:
        self.metric, self.device, self.work = metric, device, device.compute_device
        self.centers_device = HOST if device.on_accelerator else self.work

    def close(self) -> None:
        """Nothing outlives a call."""

    @cached_property
    def _matmul_unit(self) -> float:
        return matmul_unit(self.device)

    def extent(self, block: Block) -> tuple[float, float]:
        slabs = self.work.slabs(block.n, block.X.shape[1])
        largest, smallest = zip(*(self._extent(self.work.put(block.raw(slab))) for slab in slabs), strict=True)
        return float(np.max(largest)), min(smallest)

    def _extent(self, values: Array) -> tuple[float, float]:
        xp = self.work.xp
        if self.work.name == "cupy" and values.dtype == xp.float32:
            largest, smallest = cupy_extent(values)
            return largest, smallest or math.inf
        sizes = xp.abs(values)
        return float(xp.max(sizes)), float(xp.min(xp.where(sizes > 0, sizes, xp.inf)))

    def positions(self, centers: Array) -> Array:
        device = self.centers_device
        return self.metric.positions(device.put(centers, device.xp.float64), device.xp)

    def nearest(self, block: Block, centers: Array) -> Array:
        return self._best(block, centers, None, None)

    def runners_up(self, block: Block, centers: Array, labels: Array, discounts: Array) -> Array:
        return self._best(block, centers, labels, discounts)

    def _best(self, block: Block, centers: Array, barred: Array | None, discounts: Array | None) -> Array:
        scorer = self._scorer(block, centers, discounts)
        labels = self.work.zeros(block.n, self.work.xp.int32)
        for slab in slices(block.n, scorer.rows_at_once):
            rows = self.work.arange(slab.start, slab.stop)
            labels[slab] = self._scan(block, rows, scorer, None if barred is None else barred[slab])[0]
        return labels

    def assign(self, block: Block, centers: Array, tally: ClusterSums) -> None:
        xp, centers = self.work.xp, to_host(centers)
        is_first = block.marks is None
        if is_first:
            block.marks = fresh_marks(block, centers)
            block.marks.plan = plan_screen(block, centers, self.metric)
        marks, transfer = block.marked, Transfer(block, self.metric, tally)
        limits, bases = map(self.work.put, advance(marks, centers, self.metric))
        scorer = Scorer(block, centers, marks.plan, self.metric, self._matmul_unit)
        for slab in self.work.slabs(block.n):
            labels, gaps = marks.labels[slab], marks.gaps[slab]
            unsafe = ~(gaps > xp.take(limits, labels + 1))
            places = xp.nonzero(unsafe)[0]
            marks.share += len_of(places) / block.n
            if not len_of(places):
                continue
            old, rows = xp.take(labels, places), places + slab.start if slab.start else places
            scans = [self._scan(block, rows[some], scorer) for some in slices(len_of(rows), scorer.rows_at_once)]
            new, new_gaps = scans[0] if len(scans) == 1 else map(xp.concat, zip(*scans, strict=True))
            scanned = places if self.work.assigns_by_index else unsafe
            labels[scanned], gaps[scanned] = new, new_gaps + xp.take(bases, new)
            if not self.work.assigns_by_index:  # Nor does the standard promise that slices are views.
                marks.labels[slab], marks.gaps[slab] = labels, gaps
            moved = xp.nonzero(new != old)[0]
            for some in self.work.slabs(len_of(moved), max(32, 2 * centers.shape[1])):
                sources = None if is_first else xp.take(old, moved[some])
                transfer.move(xp.take(rows, moved[some]), sources, xp.take(new, moved[some]), scorer.placed_centers)
        transfer.hand_in()

    def descend(self, block: Block, tally: ClusterSums, start: StepsTaken, step_plan: StepPlan) -> StepsTaken | None:
        return None

    def costs(self, block: Block, which: slice | Array, centers: Array, labels: Array) -> Array:
        xp, centers = self.work.xp, self.work.put(centers)
        costs = self.work.zeros(len_of(labels), xp.float64)
        for slab in self.work.slabs(len_of(labels), centers.shape[1]):
            rows = slice(which.start + slab.start, which.start + slab.stop) if isinstance(which, slice) else which[slab]
            costs[slab] = self.metric.cost(block.read(rows), xp.take(centers, labels[slab], axis=0))
        return costs

    def total(self, values: Array, weights: Array | None = None) -> Total:
        return Total.of(values if weights is None else values * weights, self.work)

    def drawn(self, sample: PoissonSample) -> Array:
        xp, kept = self.work.xp, []
        for slab in self.work.slabs(len_of(sample.costs), 10):
            hashes = row_hash(self.work.arange(slab.start, slab.stop) + sample.first)
            kept.append(xp.nonzero(xp.astype(hashes, xp.float64) / HASHES < sample.chances(slab, xp))[0] + slab.start)
        return xp.concat(kept)

    def rename(self, labels: Array, names: Array) -> None:
        for slab in self.work.slabs(len_of(labels)):
            labels[slab] = self.work.xp.take(names, labels[slab])

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        xp, scorer = self.work.xp, self._scorer(block, centers)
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
            result[slab, :] = self.work.put(self.metric.distance(costs), result.dtype)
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

    def balance(self, block: Block, probe: Pivots) -> PivotStats:
        return weigh_block(block, probe, self.metric.p)

    def add_rows(self, block: Block, labels: Array, tally: ClusterSums) -> None:
        """Add all rows to `tally`, under the given labels."""
        transfer = Transfer(block, self.metric, tally)
        for slab in self.work.slabs(block.n, max(32, block.X.shape[1])):
            transfer.move(self.work.arange(slab.start, slab.stop), None, labels[slab], None)
        transfer.hand_in()

    def _scorer(self, block: Block, centers: Array, discounts: Array | None = None) -> Scorer:
        centers, discounts = to_host(centers), None if discounts is None else to_host(discounts)
        screen = plan_screen(block, centers, self.metric)
        return Scorer(block, centers, screen, self.metric, self._matmul_unit, discounts)

    def _cost_slabs(self, block: Block, centers: Array) -> Iterator[tuple[slice, Array]]:
        """The float64 cost of every row at every centre, some rows at a time."""
        xp, centers = self.work.xp, self.work.put(centers)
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

    def _scan(self, block: Block, rows: Array, scorer: Scorer, barred: Array | None = None) -> tuple[Array, Array]:
        """The exact labels of some rows, and their leads: the screen's answer, rechecked where it is in doubt."""
        xp = self.work.xp
        labels, gaps, doubtful, contenders = scorer.nearest(rows, barred)
        places = xp.nonzero(doubtful)[0]
        if not len_of(places):
            return labels, gaps
        rows = xp.take(rows, places)
        if self.work.on_accelerator and len_of(places) * len(scorer.centers) <= HOST.slab_cells:
            few = Block(to_host(block.read(rows)), HOST, largest=block.largest)
            barred = None if barred is None else to_host(xp.take(barred, places))
            exact = ArrayApiKernels(self.metric, HOST)._best(few, scorer.centers, barred, scorer.discounts)
        else:
            exact = self._recheck(block, rows, scorer, scorer.by_row(contenders, places))
        labels[places if self.work.assigns_by_index else doubtful] = self.work.put(exact, xp.int32)
        return labels, gaps

    def _recheck(self, block: Block, rows: Array, scorer: Scorer, contenders: Array) -> Array:
        """Each row's best centre by the reference cost, among those that `contenders` marks for it."""
        xp = self.work.xp
        which, owners = xp.nonzero(contenders)
        costs = self.work.full(tuple(contenders.shape), xp.inf, xp.float64)
        costs[contenders] = self.costs(block, xp.take(rows, which), scorer.placed_centers, owners)
        return xp.argmin(costs if scorer.discounts is None else costs * self.work.put(scorer.discounts), axis=1)


def len_of(array: Array) -> int:
    """`len`, which the standard leaves out."""
    return int(array.shape[0])
