"""What every kernel set does. `records` and `pivots` define what the operations take and return.

Results never depend on which set ran: labels come from the reference cost, and sums are exact.

Arrays with an entry for each row are on the block's compute device. Centres are float64 *positions*, as
`Metric.positions` gives them. They, `ClusterSums` and what a state keeps for each cluster may also be on the host.
"""

from typing import Protocol

import numpy as np

from xkmeans._core.blocks import Block, RowIndex
from xkmeans._core.device import Array, Device
from xkmeans._core.exact_sums import Total
from xkmeans._core.metrics import Metric
from xkmeans._kernels.pivots import Pivots, PivotStats
from xkmeans._kernels.poisson import PoissonSample
from xkmeans._kernels.records import AssignmentState, ClusterSums, Extent, Offers, Query, StepPlan, StepsTaken
from xkmeans._kernels.sketch import RowFacts, Sketch, SketchCenters, Transfers, Visit


class Kernels(Protocol):
    """The hot operations, for one metric."""

    metric: Metric
    centers_device: Device  # where centres and their sums are cheapest to keep and to update

    @property
    def name(self) -> str:
        """Of the kernel set that ran last."""

    def extent(self, block: Block) -> Extent:
        """The range of the block's cells. This is the one operation that takes a block which is not yet surveyed."""

    def positions(self, centers: Array) -> Array:
        """`Metric.positions` of centres of any library and float dtype, on `centers_device`."""

    def nearest(self, block: Block, query: Query) -> Array:
        """Each row's best centre among its candidates, as int32. A tie goes to the lowest index."""

    def shortlists(self, block: Block, centers: Array, m: int) -> tuple[Array, Array]:
        """The int32 labels of each row's `m` best centres, best first, and its reference costs there. Ties go alike."""

    def assign(self, block: Block, state: AssignmentState, sums: ClusterSums, centers: Array) -> None:
        """The assignment step: label each row with its nearest centre in `state`, and move it there in `sums`."""

    def descend(
        self, block: Block, state: AssignmentState, sums: ClusterSums, start: StepsTaken, plan: StepPlan
    ) -> StepsTaken:
        """Repeat `lloyd_step` on a table of one block until a decision is due; see `StepPlan`.

        The rows must be assigned to the centres of `start`, and the metric's centres must be means.
        """

    def sum_by_label(self, block: Block, labels: Array, sums: ClusterSums) -> None:
        """Add each row to the sums of the cluster that its int32 label names."""

    def costs(self, block: Block, rows: RowIndex, centers: Array, labels: Array) -> Array:
        """The reference cost of each of `rows` at its centre in `labels`, which is as long.

        For a sparse block it is right to within rounding, and the same in every kernel set.
        """

    def total_cost(self, block: Block, centers: Array, labels: Array) -> Total:
        """The weighted total of the reference costs of all rows, each at its centre in `labels`."""

    def total_squares(self, block: Block, point: Array) -> Total:
        """The same of their squared distances from a point of shape (1, d), whatever the metric's p."""

    def total(self, values: Array, weights: Array | None = None) -> Total:
        """`Total.of` some float64 values, each times its weight."""

    def drawn(self, sample: PoissonSample) -> Array:
        """The places, in order, of the rows that are kept."""

    def rename(self, labels: Array, names: Array) -> None:
        """Replace each label, in place, by `names[label]`. Both are int32."""

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        """Pairs (centre, row), sorted, among them all whose reference cost is below that row's in `costs`."""

    def pick_seeds(self, offers: Offers, costs: np.ndarray, weights: np.ndarray, trials: int, most: int) -> list[int]:
        """Up to `most` seeds: each the one of the next `trials` accepted rows that saves most, or the first such.

        Each lowers the rows' `costs` in place. Only the first may be the best of fewer. Savings are added in row order.
        """

    def distances(self, block: Block, centers: Array, dtype: type[np.floating]) -> Array:
        """`Metric.distance` from every row to every centre, right to within rounding."""

    def distance_sums(self, block: Block, others: Array, weights: Array, edges: list[int]) -> Array:
        """For each row, the weighted sum of its distances to each run `others[edges[j]:edges[j + 1]]`."""

    def pivot_stats(self, block: Block, labels: Array, pivots: Pivots) -> PivotStats:
        """For each cluster and column, sum up the cells below its pivot and those above it."""

    def sketch(self, block: Block, origin: np.ndarray, scale: float) -> Sketch:
        """The rows as they are compared, less `origin`, times `scale`, and rounded. None may exceed its RADIUS."""

    def visit(self, sketch: Sketch, centers: SketchCenters, visit: Visit, facts: RowFacts) -> np.ndarray:
        """Compare some rows with their candidates, and update `facts`. Returns the places of those that move."""

    def transfer(self, sketch: Sketch, centers: SketchCenters, transfers: Transfers) -> None:
        """Add to the sums of some clusters, and round their means anew. `centers` has their new weights already."""

    def sort_by_label(self, labels: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The stable order of int32 labels on the host, and the k + 1 edges of their runs in it."""

    def close(self) -> None:
        """Release threads and scratch memory."""
