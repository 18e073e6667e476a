"""`Kernels` for a CPU that never wait for a compile, unless they are told to.

Each operation runs the Numba kernels if those for its block have been compiled, and the portable ones otherwise. Both
give the same bits and keep the same `AssignmentState`, so a fit changes over between two passes.
"""

from typing import Any

import numpy as np

from xkmeans._core.blocks import Block, RowIndex
from xkmeans._core.device import HOST, Array
from xkmeans._core.exact_sums import Total
from xkmeans._core.metrics import Metric
from xkmeans._kernels import readiness
from xkmeans._kernels.array_api.kernels import ArrayApiKernels
from xkmeans._kernels.contract import Kernels
from xkmeans._kernels.numba.variants import FIT, PAIRS, SHORTLISTS, SKETCH, CpuVariant
from xkmeans._kernels.pivots import Pivots, PivotStats
from xkmeans._kernels.poisson import PoissonSample
from xkmeans._kernels.records import AssignmentState, ClusterSums, Extent, Offers, Query, StepPlan, StepsTaken
from xkmeans._kernels.sketch import RowFacts, Sketch, SketchCenters, Transfers, Visit
from xkmeans._kernels.urgency import Urgency


class CpuKernels:
    """Its `name` is that of the set which took the last block."""

    centers_device = HOST
    _sketched: Block  # that of the last sketch, whose variant serves the operations on it

    def __init__(self, metric: Metric, n_threads: int | None, urgency: Urgency) -> None:
        self.metric = metric
        self.portable = ArrayApiKernels(metric, HOST)
        self.tuned: Any = None  # a `NumbaKernels`, once any variant is loaded
        self._n_threads, self._urgency = n_threads, urgency
        self._last: Kernels = self.portable  # of a fit's blocks. It also takes the operations that have none.
        self.name = "numba" if urgency.waits else self.portable.name

    def _set_for(self, block: Block, job: str = FIT) -> Kernels:
        variant = CpuVariant.of(job, block.cells.array, self.metric)
        is_ready = variant in readiness.loaded or readiness.load(variant, self._urgency)
        if is_ready and self.tuned is None:
            from xkmeans._kernels.numba.kernels import NumbaKernels

            self.tuned = NumbaKernels(self.metric, self._n_threads, readiness.loaded)
        chosen: Kernels = self.tuned if is_ready else self.portable
        if is_ready and job == SKETCH:
            self.tuned.context.compiled_for(block, job)  # Its kernels may have come since the sketch was made.
        if job == FIT:
            self._last, self.name = chosen, chosen.name
        return chosen

    def close(self) -> None:
        if self.tuned is not None:
            self.tuned.close()

    def descend(
        self, block: Block, state: AssignmentState, sums: ClusterSums, start: StepsTaken, plan: StepPlan
    ) -> StepsTaken:
        chosen = self._set_for(block)
        return chosen.descend(block, state, sums, start, plan if chosen is self.tuned else plan.brief())

    def extent(self, block: Block) -> Extent:
        return self._set_for(block).extent(block)

    def nearest(self, block: Block, query: Query) -> Array:
        return self._set_for(block).nearest(block, query)

    def shortlists(self, block: Block, centers: Array, m: int) -> tuple[Array, Array]:
        return self._set_for(block, SHORTLISTS).shortlists(block, centers, m)

    def assign(self, block: Block, state: AssignmentState, sums: ClusterSums, centers: Array) -> None:
        self._set_for(block).assign(block, state, sums, centers)

    def sum_by_label(self, block: Block, labels: Array, sums: ClusterSums) -> None:
        self.portable.sum_by_label(block, labels, sums)

    def costs(self, block: Block, rows: RowIndex, centers: Array, labels: Array) -> Array:
        return self._set_for(block).costs(block, rows, centers, labels)

    def total_cost(self, block: Block, centers: Array, labels: Array) -> Total:
        return self._set_for(block).total_cost(block, centers, labels)

    def total_squares(self, block: Block, point: Array) -> Total:
        return self._set_for(block).total_squares(block, point)

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        return self._set_for(block).closer(block, centers, costs)

    def pivot_stats(self, block: Block, labels: Array, pivots: Pivots) -> PivotStats:
        return self._set_for(block).pivot_stats(block, labels, pivots)

    def distances(self, block: Block, centers: Array, dtype: type[np.floating]) -> Array:
        return self._set_for(block, PAIRS).distances(block, centers, dtype)

    def distance_sums(self, block: Block, others: Array, weights: Array, edges: list[int]) -> Array:
        return self._set_for(block, PAIRS).distance_sums(block, others, weights, edges)

    def sketch(self, block: Block, origin: np.ndarray, scale: float) -> Sketch:
        self._sketched = block
        return self._set_for(block, SKETCH).sketch(block, origin, scale)

    def visit(self, sketch: Sketch, centers: SketchCenters, visit: Visit, facts: RowFacts) -> np.ndarray:
        return self._set_for(self._sketched, SKETCH).visit(sketch, centers, visit, facts)

    def sort_by_label(self, labels: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        return self._set_for(self._sketched, SKETCH).sort_by_label(labels, k)

    def transfer(self, sketch: Sketch, centers: SketchCenters, transfers: Transfers) -> None:
        self._set_for(self._sketched, SKETCH).transfer(sketch, centers, transfers)

    def positions(self, centers: Array) -> Array:
        return self.metric.positions(np.ascontiguousarray(HOST.put(centers), np.float64), np)

    def total(self, values: Array, weights: Array | None = None) -> Total:
        return self._last.total(values, weights)

    def drawn(self, sample: PoissonSample) -> Array:
        return self._last.drawn(sample)

    def rename(self, labels: Array, names: Array) -> None:
        self._last.rename(labels, names)

    def pick_seeds(self, offers: Offers, costs: np.ndarray, weights: np.ndarray, trials: int, most: int) -> list[int]:
        return self._last.pick_seeds(offers, costs, weights, trials, most)
