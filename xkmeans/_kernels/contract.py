"""What every kernel set does, and the records it does it with.

Results never depend on which set ran: labels come from the reference cost, and sums are exact.
Arrays other than `Block.X` are in the block's workspace, unless a docstring says otherwise. Centres, tallies and what
`AssignmentState` keeps for each cluster may also be on the host.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from xkmeans._core.device import HOST, Array, Device, aligned_zeros, device_of, to_host
from xkmeans._core.exact_sums import Total
from xkmeans._core.metrics import Metric
from xkmeans._core.quirks import LEAST_NORMAL
from xkmeans._kernels.poisson import PoissonSample

SUM_LANES = 8  # Each limb of a `ClusterSums` is padded to a multiple of this, for whole SIMD stores.


@dataclass
class AssignmentState:
    """What a block remembers between passes, so that it can skip rows whose label cannot have changed.

    A row's lead is a lower bound on how much further its second-nearest centre is than its nearest. Each move
    of the centres wears the leads down, by the same amount for all rows of a cluster. So the wear is totalled
    per cluster, a row stores its lead plus the wear so far, and it is safe while that exceeds the total.
    """

    labels: Array  # int32; -1 before the first pass
    gaps: Array  # float32, in the screen's units
    clusters: Array  # float64, (k, 3): the wear, then two facts about each cluster that a kernel set may keep
    centers: Array  # float64, those of the last pass
    share: float = 1.0  # the scans of the last pass, for each row
    plan: Any = None  # whatever else the kernel set keeps; picklable


@dataclass
class Block:
    """Consecutive rows in one array."""

    X: Array  # float32, float64 or, for the Numba kernels, row-major uint8; never written to
    device: Device
    weights: Array | None = None  # float64
    start: int = 0  # the place of the first row in the whole table
    factors: Array | None = None  # float64; under cosine, what scales each row to length 1
    largest: float = 0.0  # at least the largest magnitude in the rows as they are compared
    marks: AssignmentState | None = None
    smallest: float = 0.0  # at most the least magnitude above zero in `X`
    factor_range: tuple[float, float] | None = None  # the least and the greatest of `factors`, once they are known

    @property
    def n(self) -> int:
        return int(self.X.shape[0])

    @property
    def is_single(self) -> bool:
        """Whether float32 holds every cell."""
        return bool(self.X.dtype == self.device.xp.float32 or self.X.dtype == self.device.xp.uint8)

    @property
    def marked(self) -> AssignmentState:
        assert self.marks is not None, "the block has not been assigned"
        return self.marks

    def raw(self, which: slice | Array) -> Array:
        """Some rows of `X`, in its own space."""
        if isinstance(which, slice) or (self.device is HOST and not self.X.flags.c_contiguous):
            return self.X[which, :]  # NumPy's `take` would first copy all of an array that is not row-major.
        return self.device.xp.take(self.X, self.device.put(which, self.device.index_dtype), axis=0)

    def stored(self, which: slice | Array) -> Array:
        """Some rows of `X`, as float64 in the workspace."""
        work = self.device.compute_device
        if self.device.name == "jax" and self.device.on_cpu:  # A view, where JAX would compile for each new shape.
            return to_host(self.X)[which].astype(np.float64, copy=False)
        if self.device.name == "jax" and not isinstance(which, slice):
            return work.put(self.raw(self.device.padded(which)))[: len(which)].astype(np.float64)
        if work is self.device and self.smallest >= LEAST_NORMAL:  # There is nothing that a plain cast could flush.
            return work.xp.astype(self.raw(which), work.xp.float64, copy=False)
        return work.put(self.raw(which), work.xp.float64)

    def read(self, which: slice | Array) -> Array:
        """Some rows as they are compared with centres: float64, and of length 1 under cosine."""
        rows = self.stored(which)
        return rows if self.factors is None else rows * self.pick(self.factors, which)[:, None]

    def pick(self, values: Array, which: slice | Array) -> Array:
        """Some entries of a per-row vector."""
        return values[which] if isinstance(which, slice) else self.device.compute_device.xp.take(values, which)


@dataclass(frozen=True)
class SumLayout:
    """The columns of a `ClusterSums`: the limbs of the weighted row sums, those of the weight, and the row count."""

    d: int
    grid: tuple[float, ...]
    weight_grid: tuple[float, ...]

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.grid), np.array(self.weight_grid)

    @cached_property
    def stride(self) -> int:
        return -(-self.d // SUM_LANES) * SUM_LANES

    @cached_property
    def weights_at(self) -> int:
        return len(self.grid) * self.stride

    @cached_property
    def width(self) -> int:
        return self.weights_at + -(-(len(self.weight_grid) + 1) // SUM_LANES) * SUM_LANES


@dataclass
class ClusterSums:
    """The addable record of a pass: each cluster's exact sums, and what the pass changed."""

    layout: SumLayout
    table: Array  # float64, (k, layout.width); the row count is the last column
    moved: int = 0  # rows of positive weight that changed cluster
    gains: list[float] = field(default_factory=list)  # their sum is the cost that those moves saved

    @classmethod
    def empty(cls, layout: SumLayout, k: int, device: Device = HOST) -> "ClusterSums":
        shape = k, layout.width
        return cls(layout, aligned_zeros(shape) if device is HOST else device.zeros(shape, device.xp.float64))

    def add(self, other: "ClusterSums") -> None:
        self.table += other.table
        self.moved += other.moved
        self.gains += other.gains

    def sums(self) -> Array:
        d, stride = self.layout.d, self.layout.stride
        return _join([self.table[:, at : at + d] for at in range(0, self.layout.weights_at, stride)])

    def weights(self) -> Array:
        return _join([self.table[:, self.layout.weights_at + limb] for limb in range(len(self.layout.weight_grid))])

    def sizes(self) -> Array:
        return self.table[:, -1]


def _join(limbs: list[Array]) -> Array:
    """Add limbs, finest first. The result of a single limb is a view that the next pass changes."""
    total = limbs.pop()
    while limbs:
        total = total + limbs.pop()
    return total


# The rows of `PivotStats.table`. With gap = (cell - pivot) * unit, they hold for each cluster and column:
LEFT, RIGHT = 0, 1  # the sum of weight * |gap|^(p - 1) over the cells below, and above, the pivot
SPREAD = 2  # for p = 1, the sum of weight * |gap|, in any order
LOW, HIGH = 3, 4  # for p = 1, the nearest cell beyond the reach on each side; otherwise the least and the greatest
PIVOT_ROUNDER = 3.0  # Rounds a weight or a term to a multiple of 2^-51. Those of a cluster add up to 1 at most.


class Pivots(NamedTuple):
    """Trial centres, for the rules that search for each coordinate. Host arrays, (k, d) but for the last."""

    pivots: np.ndarray
    units: np.ndarray  # bring every gap to 1 or less; ones for p = 1
    reach: np.ndarray  # for p = 1, cells this near the pivot, but not on it, are listed
    weight_units: np.ndarray  # bring a cluster's weight to 1 or less; zero skips the cluster


class PivotStats(NamedTuple):
    """What a block's rows say of a `Pivots`, on the host. Rows whose weight rounds to zero are left out."""

    table: np.ndarray  # (5, k, d)
    weights: np.ndarray  # of the clusters
    listed: np.ndarray | None  # rows of (cluster * d + column, cell, weight); None if there were too many


def blank_pivot_table(k: int, d: int, p: float) -> np.ndarray:
    table = np.zeros((5, k, d))
    table[LOW], table[HIGH] = (-np.inf, np.inf) if p == 1 else (np.inf, -np.inf)
    return table


def add_pivot_stats(parts: list[PivotStats], p: float) -> PivotStats:
    if len(parts) == 1:
        return parts[0]
    tables = np.stack([part.table for part in parts])
    lower, upper = (np.max, np.min) if p == 1 else (np.min, np.max)
    table = np.stack([*tables[:, :LOW].sum(axis=0), lower(tables[:, LOW], axis=0), upper(tables[:, HIGH], axis=0)])
    lists = [part.listed for part in parts if part.listed is not None]
    listed = np.concatenate(lists) if len(lists) == len(parts) else None
    return PivotStats(table, np.sum([part.weights for part in parts], axis=0), listed)


def most_listed(block: Block) -> int:
    return min(block.n * block.X.shape[1], max(1 << 16, block.n * block.X.shape[1] // 32))


class StepPlan(NamedTuple):
    """How far a kernel set may take a descent by itself. It pauses wherever the stopping rule may have to act."""

    most_steps: int
    shift: float  # It pauses before an update whose total squared shift is at most this,
    gain: float  # or that saves at most this much cost.
    momentum: Callable[[int], float]  # for each step, from 0: the share of its last move that a centre makes again
    tick: Callable[[int], object] | None  # told of each step, with the number of rows that moved


class StepsTaken(NamedTuple):
    """Where the steps of a `StepPlan` ended. Without a step, the centres are those that were given."""

    centers: Array
    positions: Array  # of `centers`
    update: Array | None  # the centres as the last update gave them, before momentum
    gains: list[float]  # the cost that each step saved
    moved: int  # rows of positive weight that changed cluster in the last step


class Kernels(Protocol):
    """The hot operations, for one metric. Centres are float64, as `Metric.positions` gives them."""

    name: str
    metric: Metric
    centers_device: Device  # where centres and tallies are cheapest to keep and to update

    def extent(self, block: Block) -> tuple[float, float]:
        """The largest magnitude in `X`, not finite if a cell is not, and the smallest above zero, or infinity.

        Under cosine, a set that can do so in the same pass also gives the block its `factors`.
        """

    def positions(self, centers: Array) -> Array:
        """`Metric.positions` of centres of any library and float dtype, in `centers_device`."""

    def nearest(self, block: Block, centers: Array) -> Array:
        """Each row's nearest centre, as int32."""

    def runners_up(self, block: Block, centers: Array, labels: Array, discounts: Array) -> Array:
        """Each row's best centre other than its label, by the reference cost times a discount in (0, 1]."""

    def assign(self, block: Block, centers: Array, tally: ClusterSums) -> None:
        """Bring `block.marks` up to date with `centers`, and add the rows that moved to `tally`."""

    def descend(self, block: Block, tally: ClusterSums, start: StepsTaken, step_plan: StepPlan) -> StepsTaken | None:
        """Lloyd's steps on a table of one block, from centres that it is assigned to. None if the set leaves these
        to its caller. It also pauses after a step that moves no row or empties a cluster."""

    def costs(self, block: Block, which: slice | Array, centers: Array, labels: Array) -> Array:
        """The reference cost of each of the rows `which` at its centre in `labels`, which is as long."""

    def total(self, values: Array, weights: Array | None = None) -> Total:
        """`Total.of` some float64 values, each times its weight."""

    def drawn(self, sample: PoissonSample) -> Array:
        """The places, in order, of the rows that are kept."""

    def rename(self, labels: Array, names: Array) -> None:
        """Replace each label, in place, by `names[label]`. Both are int32."""

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        """Pairs (centre, row), sorted, among them all whose reference cost is below that row's in `costs`."""

    def distances(self, block: Block, centers: Array, dtype: type[np.floating]) -> Array:
        """`Metric.distance` from every row to every centre, right to within rounding."""

    def distance_sums(self, block: Block, others: Array, weights: Array, edges: list[int]) -> Array:
        """For each row, the weighted sum of its distances to each run `others[edges[j]:edges[j + 1]]`."""

    def balance(self, block: Block, probe: Pivots) -> PivotStats:
        """Weigh each cluster's cells against its pivots. Labels are those in `block.marks`."""

    def close(self) -> None:
        """Release threads and scratch memory."""


def fresh_marks(block: Block, centers: Array) -> AssignmentState:
    work, beside = block.device.compute_device, device_of(centers)
    xp = work.xp
    clusters = beside.zeros((centers.shape[0], 3), beside.xp.float64)
    return AssignmentState(work.full(block.n, -1, xp.int32), work.zeros(block.n, xp.float32), clusters, centers)
