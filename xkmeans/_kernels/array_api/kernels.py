"""`Kernels` in Array API terms. The tuned sets inherit from these, and replace what is hot."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from xkmeans._core.blocks import Block, RowIndex
from xkmeans._core.device import HOST, Array, Device, length, slices
from xkmeans._core.exact_sums import Total
from xkmeans._core.metrics import Metric, filled
from xkmeans._core.products import product
from xkmeans._core.quirks import cupy_extent, keep_temporaries_in_heap
from xkmeans._kernels.array_api.moves import Transfer
from xkmeans._kernels.array_api.nearest import Scanner, reference_costs
from xkmeans._kernels.array_api.pivots import pivot_stats
from xkmeans._kernels.array_api.seeds import pick_seeds
from xkmeans._kernels.array_api.sketch import sketch_of, sort_by_label, transfer, visit_rows
from xkmeans._kernels.lloyd_step import assign_rows, lloyd_step
from xkmeans._kernels.pivots import Pivots, PivotStats
from xkmeans._kernels.poisson import HASHES, PoissonSample, row_hash
from xkmeans._kernels.records import AssignmentState, ClusterSums, Extent, Offers, Query, StepPlan, StepsTaken
from xkmeans._kernels.screen import LEAST_TERM
from xkmeans._kernels.sketch import RowFacts, Sketch, SketchCenters, Transfers, Visit

TRUSTED_SHARE = 2.0**-16  # An expanded cost below this share of the norms has lost too many digits.
_QUICK_ERROR = 1e-4  # is far above the error of any other, as a share
_HASH_TEMPORARIES = 10  # for each row that may be drawn
_ROWS_BESIDE_RUN = 64  # A run of points is cut so that this many rows' distances to it fill a slab.
_LEAST_SLAB_ROWS = 8  # A matmul of fewer rows is bound by reading the centres.


class ArrayApiKernels:
    """The portable kernels, for arrays of one device. They work a slab at a time.

    An accelerator gets only the work on rows. That on centres is done on the host, sooner than it could be launched.
    """

    name = "portable"

    def __init__(self, metric: Metric, device: Device) -> None:
        self.metric, self.device = metric, device
        self.compute_device = device.compute_device
        self.centers_device = HOST if device.on_accelerator else self.compute_device
        self._scanner = Scanner(metric, device)
        keep_temporaries_in_heap()

    def close(self) -> None:
        """Nothing outlives a call."""

    def extent(self, block: Block) -> Extent:
        compute = self.compute_device
        parts = [self._extent(compute.put(block.float_tile(slab))) for slab in compute.slabs(block.n, block.d)]
        largest = np.max([part.largest for part in parts])  # Unlike Python's, this maximum keeps a NaN.
        return Extent(float(largest), min(part.smallest for part in parts))

    def _extent(self, values: Array) -> Extent:
        xp = self.compute_device.xp
        if self.metric.gaps:
            values = filled(values, 0.0)
        if self.compute_device.name == "cupy" and values.dtype == xp.float32:
            largest, smallest = cupy_extent(values)
            return Extent(largest, smallest or math.inf)
        sizes = xp.abs(values)
        return Extent(float(xp.max(sizes)), float(xp.min(xp.where(sizes > 0, sizes, xp.inf))))

    def positions(self, centers: Array) -> Array:
        xp = self.centers_device.xp
        return self.metric.positions(self.centers_device.put(centers, xp.float64), xp)

    def nearest(self, block: Block, query: Query) -> Array:
        return self._scanner.prepare(block, query).all_labels()

    def shortlists(self, block: Block, centers: Array, m: int) -> tuple[Array, Array]:
        """Quick float64 costs leave little more than `m` pairs of each row, which the reference cost then ranks."""
        compute = self.compute_device
        xp = compute.xp
        labels, costs = compute.zeros((block.n, m), xp.int32), compute.zeros((block.n, m), xp.float64)
        for slab, quick in self._cost_slabs(block, centers):
            last = xp.sort(quick, axis=1, stable=False)[:, m - 1 : m]
            places, paired = xp.nonzero(quick <= last * (1 + _QUICK_ERROR) + block.d * LEAST_TERM)
            exact = self._deciding_costs(block, places + slab.start, centers, paired)
            by_cost = xp.argsort(exact, stable=True)
            by_row = xp.take(by_cost, xp.argsort(xp.take(places, by_cost), stable=True))
            firsts = xp.searchsorted(places, compute.arange(0, length(quick)))
            kept = xp.take(by_row, xp.reshape(firsts[:, None] + compute.arange(0, m), (-1,)))
            labels[slab, :] = xp.reshape(xp.astype(xp.take(paired, kept), xp.int32), (-1, m))
            costs[slab, :] = xp.reshape(xp.take(exact, kept), (-1, m))
        return labels, costs

    def assign(self, block: Block, state: AssignmentState, sums: ClusterSums, centers: Array) -> None:
        assign_rows(self._scanner, block, state, sums, centers)

    def descend(
        self, block: Block, state: AssignmentState, sums: ClusterSums, start: StepsTaken, plan: StepPlan
    ) -> StepsTaken:
        taken = start
        for _ in range(plan.most_steps):
            following = lloyd_step(self._scanner, block, state, sums, taken, plan)
            if following is None:
                break
            taken = following
            if plan.tick:
                plan.tick(taken.moved)
            if not taken.moved or sums.count_empty():
                break
        return taken

    def sum_by_label(self, block: Block, labels: Array, sums: ClusterSums) -> None:
        transfer = Transfer(block, self.metric, sums)
        transfer.add_all(labels)
        transfer.finish()

    def costs(self, block: Block, rows: RowIndex, centers: Array, labels: Array) -> Array:
        return reference_costs(self.metric, block, rows, centers, labels)

    def total_cost(self, block: Block, centers: Array, labels: Array) -> Total:
        centers = self.compute_device.put(centers)
        total = Total()
        for slab in block.vector_slabs():
            costs = self.costs(block, slab, centers, labels[slab])
            total += self.total(costs, None if block.weights is None else block.weights[slab])
        return total

    def total_squares(self, block: Block, point: Array) -> Total:
        labels = self.compute_device.zeros(block.n, self.compute_device.xp.int32)
        kernels = self if self.metric.p == 2 else ArrayApiKernels(Metric(gaps=self.metric.gaps), self.device)
        return kernels.total_cost(block, point, labels)

    def total(self, values: Array, weights: Array | None = None) -> Total:
        return Total.of(values if weights is None else values * weights, self.compute_device)

    def drawn(self, sample: PoissonSample) -> Array:
        compute = self.compute_device
        xp = compute.xp
        kept = []
        for slab in compute.slabs(length(sample.costs), _HASH_TEMPORARIES):
            hashes = row_hash(compute.arange(slab.start, slab.stop) + sample.first)
            is_kept = xp.astype(hashes, xp.float64) / HASHES < sample.chances(slab, xp)
            kept.append(xp.nonzero(is_kept)[0] + slab.start)
        return xp.concat(kept)

    def rename(self, labels: Array, names: Array) -> None:
        for slab in self.compute_device.slabs(length(labels)):
            labels[slab] = self.compute_device.xp.take(names, labels[slab])

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        xp = self.compute_device.xp
        scorer = self._scanner.prepare(block, Query(centers)).scorer
        codes = []  # A pair is coded as centre * n + row, so that one sort orders them.
        for slab in slices(block.n, scorer.rows_at_once):
            indices = self.compute_device.arange(slab.start, slab.stop)
            labels, places = xp.nonzero(scorer.may_cost_less(indices, costs[slab]))
            codes.append(labels * block.n + places + slab.start)
        pairs = xp.sort(xp.concat(codes), stable=False)
        return pairs // block.n, pairs % block.n

    def pick_seeds(self, offers: Offers, costs: np.ndarray, weights: np.ndarray, trials: int, most: int) -> list[int]:
        return pick_seeds(offers, costs, weights, trials, most)

    def distances(self, block: Block, centers: Array, dtype: type[np.floating]) -> Array:
        compute = self.compute_device
        result = compute.zeros((block.n, length(centers)), getattr(compute.xp, dtype.__name__))
        for slab, costs in self._cost_slabs(block, centers):
            result[slab, :] = compute.put(self.metric.distance(costs), result.dtype)
        return result

    def distance_sums(self, block: Block, others: Array, weights: Array, edges: list[int]) -> Array:
        compute = self.compute_device
        sums = compute.zeros((block.n, len(edges) - 1), compute.xp.float64)
        for run, (start, stop) in enumerate(pairwise(edges)):
            for part in compute.slabs(stop - start, _ROWS_BESIDE_RUN):
                some = slice(start + part.start, start + part.stop)
                for slab, costs in self._cost_slabs(block, others[some, :]):
                    sums[slab, run] += product(self.metric.distance(costs), weights[some, None])[:, 0]
        return sums

    def pivot_stats(self, block: Block, labels: Array, pivots: Pivots) -> PivotStats:
        return pivot_stats(block, labels, pivots, self.metric)

    def sketch(self, block: Block, origin: np.ndarray, scale: float) -> Sketch:
        return sketch_of(block, origin, scale)

    def visit(self, sketch: Sketch, centers: SketchCenters, visit: Visit, facts: RowFacts) -> np.ndarray:
        return visit_rows(self.compute_device, sketch, centers, visit, facts)

    def sort_by_label(self, labels: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        return sort_by_label(labels, k)

    def transfer(self, sketch: Sketch, centers: SketchCenters, transfers: Transfers) -> None:
        transfer(self.compute_device, sketch, centers, transfers)

    def _deciding_costs(self, block: Block, rows: Array, centers: Array, labels: Array) -> Array:
        """`costs`, to the last bit even for a sparse block."""
        return self.costs(block, rows, centers, labels)

    def _cost_slabs(self, block: Block, centers: Array) -> Iterator[tuple[slice, Array]]:
        """The float64 cost of every row at every centre, some rows at a time."""
        xp = self.compute_device.xp
        centers = self.compute_device.put(centers)
        k, d = centers.shape
        origin = xp.mean(centers, axis=0)
        shifted = centers - origin
        center_norms = xp.sum(shifted * shifted, axis=1)
        for slab in slices(block.n, max(_LEAST_SLAB_ROWS, self.compute_device.slab_cells // max(k, d))):
            rows = block.compared_tile(slab)
            if self.metric.p != 2 or self.metric.gaps:
                yield slab, sum(self.metric.term(rows[:, f : f + 1] - centers[:, f]) for f in range(d))
                continue
            rows = rows - origin
            norms = xp.sum(rows * rows, axis=1)[:, None] + center_norms
            costs = norms - 2 * product(rows, shifted.T)
            cancelled = costs < TRUSTED_SHARE * norms
            places, labels = xp.nonzero(cancelled)
            costs[cancelled] = self.costs(block, places + slab.start, centers, labels)
            yield slab, costs
