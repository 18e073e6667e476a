"""The records that all kernel sets take and return."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import HOST, Array, Device, aligned_zeros, device_of, round_up
from xkmeans._kernels.screen import Screen

SUM_LANES = 8  # Each limb of a cluster's sums is padded to a multiple of this, for whole SIMD stores.

_BRIEF_STEPS = 4  # The step after each pause is judged, which takes a small table a little longer.

# The columns of `AssignmentState.clusters`.
DRIFT = 0  # how much the moves of the centres have taken off the gaps of the cluster's rows, in total
RADIUS = 1  # No row is further from the centre. Only the Numba kernels keep this and the next below infinity.
TOP = 2  # No row has a larger stored gap.
CLUSTER_FACTS = 3


class Extent(NamedTuple):
    """The range of a block's cells."""

    largest: float  # magnitude; not finite if a cell is not
    smallest: float  # magnitude above zero, or infinity
    # Under cosine, `Block.factors` and their range, from a kernel set that finds them in the same pass.
    factors: Array | None = None
    factor_range: tuple[float, float] = (1.0, 1.0)


class Query(NamedTuple):
    """What `Kernels.nearest` looks for: which centres are a row's *candidates*, and how its costs there are *priced*.

    Without the last two fields, every centre is a candidate at its plain cost. They are given together or not at all.
    """

    centers: Array
    excluded: Array | None = None  # int32: for each row, the one centre that is not a candidate
    discounts: Array | None = None  # for each centre, a factor in (0, 1] on its costs


@dataclass(eq=False)
class AssignmentState:
    """One block's part of a partition: its labels, and the bounds that let a pass skip rows. See `hamerly`."""

    labels: Array  # int32; -1 before the first pass
    gaps: Array  # float32, in the screen's units
    clusters: Array  # float64, (k, CLUSTER_FACTS)
    centers: Array  # those of the last pass
    scanned_share: float = 1.0  # the scans of the last pass, for each row
    screen: Screen | None = None  # from the first pass on
    tactics: np.ndarray | None = None  # what the Numba kernels have learnt of the block. No result depends on it.

    @classmethod
    def unassigned(cls, block: Block, centers: Array) -> "AssignmentState":
        by_row = block.compute_device
        by_cluster = device_of(centers)
        return cls(
            labels=by_row.full(block.n, -1, by_row.xp.int32),
            gaps=by_row.zeros(block.n, by_row.xp.float32),
            clusters=by_cluster.zeros((centers.shape[0], CLUSTER_FACTS), by_cluster.xp.float64),
            centers=centers,
        )

    def copy(self) -> "AssignmentState":
        """A state that passes can change without changing this one."""
        labels, gaps, clusters = map(_copied, (self.labels, self.gaps, self.clusters))
        return AssignmentState(
            labels, gaps, clusters, self.centers, self.scanned_share, self.screen, copy(self.tactics)
        )

    def __sizeof__(self) -> int:
        """Dask goes by this when it decides what to spill to disk."""
        return _bytes_in(self.labels, 4) + _bytes_in(self.gaps, 4) + _bytes_in(self.clusters, 8)


def _bytes_in(array: Array, cell_bytes: int) -> int:
    return math.prod(array.shape) * cell_bytes


def _copied(array: Array) -> Array:
    return device_of(array).xp.asarray(array, copy=True)


class SumLayout:
    """The columns of `ClusterSums.table`: the limbs of the weighted row sums, those of the weight, and the size.

    With `gaps`, each column has a weight of its own, whose limbs follow those of the row sums.
    """

    def __init__(
        self,
        d: int,
        grid: tuple[float, ...],
        weight_grid: tuple[float, ...],
        unit_rows: bool = False,
        gaps: bool = False,
    ) -> None:
        self.d = d
        self.grid = grid  # a rounder for each limb of the row sums; see `exact_sums.grid_for`
        self.weight_grid = weight_grid
        self.grid_arrays = np.array(grid), np.array(weight_grid)
        self.unit_rows = unit_rows  # whether rows are scaled to length 1 before they are added
        self.stride = round_up(d, SUM_LANES)  # from one limb of the row sums to the next
        self.gaps = gaps
        self.column_weights_at = len(grid) * self.stride
        self.weights_at = self.column_weights_at + gaps * len(weight_grid) * self.stride
        self.width = self.weights_at + round_up(len(weight_grid) + 1, SUM_LANES)


@dataclass(eq=False)
class ClusterSums:
    """Each cluster's exact sums, and what the latest passes changed. Those of several blocks add up exactly."""

    layout: SumLayout
    table: Array  # float64, (k, layout.width)
    moved: int = 0  # rows of positive weight that changed cluster
    gains: list[float] = field(default_factory=list)  # their sum is the cost that those moves saved

    @classmethod
    def empty(cls, layout: SumLayout, k: int, device: Device = HOST) -> "ClusterSums":
        shape = k, layout.width
        return cls(layout, aligned_zeros(shape) if device is HOST else device.zeros(shape, device.xp.float64))

    @property
    def k(self) -> int:
        return int(self.table.shape[0])

    def __sizeof__(self) -> int:
        return _bytes_in(self.table, 8)

    def add(self, other: "ClusterSums") -> None:
        self.table += device_of(self.table).put(other.table)
        self.moved += other.moved
        self.gains += other.gains

    def on_host(self) -> "ClusterSums":
        return replace(self, table=HOST.put(self.table))

    def clear_changes(self) -> None:
        self.moved = 0
        self.gains = []

    def row_sums(self) -> Array:
        return self._by_column(0, self.layout.column_weights_at)

    def column_weights(self) -> Array:
        """The weight of the cells behind `row_sums`. Without gaps, one column stands for all."""
        layout = self.layout
        return self._by_column(layout.column_weights_at, layout.weights_at) if layout.gaps else self.weights()[:, None]

    def _by_column(self, first: int, stop: int) -> Array:
        starts = range(first, stop, self.layout.stride)
        return _add_limbs([self.table[:, start : start + self.layout.d] for start in starts])

    def weights(self) -> Array:
        layout = self.layout
        return _add_limbs([self.table[:, layout.weights_at + limb] for limb in range(len(layout.weight_grid))])

    def sizes(self) -> Array:
        return self.table[:, -1]

    def count_empty(self) -> int:
        """How many clusters have no weight."""
        return self.k - int(device_of(self.table).xp.count_nonzero(self.weights()))


def _add_limbs(limbs: list[Array]) -> Array:
    """Add limbs, finest first. The result of a single limb is a view that the next pass changes."""
    total = limbs.pop()
    while limbs:
        total = total + limbs.pop()
    return total


def nesterov_momentum(most: float, iteration: int) -> float:
    """The share of its last move that a centre makes again, after one or more iterations of a descent."""
    return min(most, (iteration - 1) / (iteration + 2))


class StepPlan(NamedTuple):
    """How far a kernel set may take a descent by itself. It never ends one: it pauses wherever a decision is due.

    That is before an update whose shift or gain is at most its limit here, and after a step that moves no row, empties
    a cluster or is the last of `most_steps`.
    """

    most_steps: int
    least_shift: float = 0.0  # of the total squared shift of the centres
    least_gain: float = 0.0  # of the cost that an update saves
    momentum: float = 0.0  # the most that `nesterov_momentum` gives
    iteration: int = 0  # how many the descent has been through before these steps
    tick: Callable[[int], object] | None = None  # told of each step, with the number of rows that moved

    def brief(self) -> "StepPlan":
        """For portable kernels that stand in for tuned ones, which may be ready after these steps."""
        return self._replace(most_steps=min(self.most_steps, _BRIEF_STEPS))


class StepsTaken(NamedTuple):
    """Where a descent stands after some steps of a `StepPlan`, or before the first."""

    centers: Array
    positions: Array  # of `centers`
    update: Array | None = None  # the centres as the last update gave them, before momentum
    gains: tuple[float, ...] = ()  # the cost that each step saved
    moved: int = 0  # rows of positive weight that changed cluster in the last step


class Offers(NamedTuple):
    """Rows that have been drawn as seeds, and what each offers the others. All arrays are on the host.

    The last three list pairs of a drawn row and another, in that order, among them all in which the other would gain.
    """

    drawn: np.ndarray  # int64 indices
    bars: np.ndarray  # A drawn row is accepted if its own cost is still above this when its turn comes.
    places: np.ndarray  # int32: of a pair's drawn row, in `drawn`
    rows: np.ndarray  # int64: its other row
    costs: np.ndarray  # the reference cost of the one at the other
