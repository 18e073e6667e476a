"""Centres together with the assignment of all rows to them: the state that every part of a fit works on."""

import math
from copy import copy

import numpy as np

from xkmeans._algorithms import passes
from xkmeans._core.blocks import Block
from xkmeans._core.changes import ChangedInputError
from xkmeans._core.device import HOST, Array, device_of, length, to_host
from xkmeans._data.memory import SoleState
from xkmeans._data.rows import Rows
from xkmeans._kernels.contract import Kernels
from xkmeans._kernels.records import AssignmentState, ClusterSums, StepPlan, StepsTaken

_LEADING_COLUMNS = 1024  # Wider centres are first sorted by some of their columns, which nearly always tell them apart.


class Clusters:
    """A label for each row of a table, and the exact sums by label. It owns both, so a table can have many at once.

    Attributes:
        device: Where its centres, sums and weights are.
        centers: One float64 row for each cluster.
        positions: The centres as rows are compared with them; see `Metric.positions`.
        states: The labels and bounds of each block.
        weights: The total weight of each cluster's rows.
        empty: How many clusters have no weight.
    """

    weights: Array
    empty: int
    median_windows: np.ndarray | float = (
        0.0  # a guess that `medians` leaves for its next call. No result depends on it.
    )

    def __init__(self, rows: Rows, centers: Array, positions: Array) -> None:
        """The rows have no labels yet."""
        self.rows, self.metric, self.k = rows, rows.metric, length(centers)
        self.device = rows.kernels.centers_device
        self.centers, self.positions = centers, positions
        self.sums = ClusterSums.empty(rows.sum_layout, self.k, self.device)
        self.states = rows.new_states(positions)

    @classmethod
    def nearest(cls, rows: Rows, centers: Array) -> "Clusters":
        """Each row with its nearest centre. A cluster may be empty."""
        clusters = cls(rows, centers, passes.positions_for(rows, centers))
        clusters._assign()
        return clusters

    @classmethod
    def labelled(cls, rows: Rows, labels: Array, k: int) -> "Clusters":
        """The clusters that `labels` names. Their centres are only placeholders."""
        device = rows.kernels.centers_device
        placeholders = device.full((k, rows.d), 1.0, device.xp.float64)
        clusters = cls(rows, placeholders, placeholders)
        clusters.states.update(_label_block, clusters.sums, labels)
        clusters._count()
        return clusters

    def cost(self) -> float:
        """The weighted sum of the rows' reference costs."""
        return passes.total_cost(self.states, self.positions)

    def labels(self) -> Array:
        """As the user receives them."""
        if self.rows.survey.blank:
            return self.rows.per_row(passes.reported_labels, to_host(self.positions))
        return self.states.labels(passes.nearest_labels, self.positions)

    def sizes(self) -> Array:
        """The number of rows that `labels` gives each cluster, as int64."""
        sizes = self.device.xp.astype(self.sums.sizes(), self.device.xp.int64)
        return sizes - self.device.put(passes.count_blank(self.states, self.k)) if self.rows.survey.blank else sizes

    @property
    def row_labels(self) -> Array:
        """The labels themselves, on the compute device. The table must be in memory."""
        assert isinstance(self.states, SoleState)
        return self.states.state.labels

    def _assign(self) -> None:
        self.states.update(_assign_block, self.sums, self.positions)
        self._count()

    def _count(self) -> None:
        self.weights = self.sums.weights()
        self.empty = self.k - int(self.device.xp.count_nonzero(self.weights))


class Partition(Clusters):
    """Each row is with its nearest centre, and no cluster is empty unless the distinct rows have run out."""

    def __init__(self, rows: Rows, centers: Array, rounding: bool = False) -> None:
        device = rows.kernels.centers_device
        centers = device.put(centers, device.xp.float64)
        super().__init__(rows, centers, _positions(rows, centers))
        self.rounding = rounding  # whether centres are kept in the output dtype
        self._assign()
        self._repair()

    def copy(self) -> "Partition":
        """A partition that can move on while this one stays. The table must be in memory."""
        assert isinstance(self.states, SoleState)
        twin = copy(self)
        twin.states = self.states.copy()
        twin.sums = ClusterSums.empty(self.sums.layout, self.k, self.device)
        twin.sums.add(self.sums)
        twin._count()
        return twin

    def move_to(self, centers: Array) -> tuple[int, float]:
        """Reassign the rows to new centres. Returns how many moved, and the cost that their moves saved."""
        self.sums.clear_changes()
        self._place(centers)
        self._repair()
        return self.sums.moved, math.fsum(self.sums.gains)

    def take_steps(self, plan: StepPlan, last_update: Array | None) -> StepsTaken | None:
        """Let the kernels take Lloyd's steps until a decision is due. None if they cannot on this table or metric."""
        sole = self.states.sole()
        if sole is None or not self.has_plain_means:
            return None
        block, state = sole
        start = StepsTaken(self.centers, self.positions, last_update)
        taken = self.rows.kernels.descend(block, state, self.sums, start, plan)
        if not taken.gains:
            return taken
        self.centers, self.positions = taken.centers, taken.positions
        self._count()
        if not self.empty:
            return taken
        self.sums.clear_changes()
        self._repair()
        last_gain = taken.gains[-1] + math.fsum(self.sums.gains)
        return taken._replace(gains=(*taken.gains[:-1], last_gain), moved=taken.moved + self.sums.moved)

    def positions_of(self, centers: Array) -> Array:
        return _positions(self.rows, centers)

    def rounded(self, centers: Array) -> Array:
        """Centres as this partition keeps them."""
        if not self._rounds:
            return centers
        xp = self.device.xp
        return self.device.put(self.device.put(centers, xp.float32), xp.float64)

    def sort_by(self, centers: Array) -> Array:
        """Renumber the clusters so that `centers`, their next ones, are in lexicographic order; returns those."""
        order = lexicographic_order(to_host(centers))
        return centers if (order[:-1] < order[1:]).all() else self.renumber(order, centers)

    def renumber(self, order: np.ndarray, centers: Array) -> Array:
        """Let cluster `order[j]` be called j. Returns `centers` in that order, for the `move_to` that must follow."""
        self.states.update(_renumber_block, self.sums, order)
        self.sums.table[...] = _reordered(self.sums.table, order)
        return _reordered(centers, order)

    @property
    def has_plain_means(self) -> bool:
        """Whether an update is that of `lloyd_step`, and nothing more."""
        return self.metric.has_mean_centers and not self._rounds

    @property
    def _rounds(self) -> bool:
        return self.rounding and self.rows.dtype is not np.float64

    def _place(self, centers: Array) -> None:
        self.centers, self.positions = centers, self.positions_of(centers)
        self._assign()

    def _repair(self) -> None:
        """Move the centres of empty clusters onto the worst-served rows, for as long as one of those would gain.

        A centre keeps the row that it was put on, so each round fills a cluster for good, and k rounds are enough.
        """
        xp = self.device.xp
        for _ in range(self.k):
            if not self.empty:
                return
            costs, indices = passes.costliest_rows(self.states, self.positions, self.empty)
            if not len(indices):
                return
            exact = self.metric.positions(self.device.put(HOST.put(self.rows.take(indices), np.float64)), xp)
            candidates = self.rounded(passes.without_gaps(self.rows, exact))
            would_gain = to_host(self.metric.cost(exact, self.metric.positions(candidates, xp))) < costs
            if not would_gain.any():
                return
            centers = to_host(self.centers).copy()
            vacant = np.flatnonzero(to_host(self.weights) == 0)[: would_gain.sum()]
            centers[vacant] = to_host(candidates)[would_gain]
            self._place(self.device.put(centers))
            if self.empty and not to_host(self.weights)[vacant].any():
                raise ChangedInputError("no row went to a centre that was put on one")


def lexicographic_order(values: np.ndarray) -> np.ndarray:
    """Of the rows of a matrix."""
    width = _LEADING_COLUMNS
    while width < values.shape[1]:
        order = _order_by_bytes(values[:, :width])
        if np.diff(values[order, :width], axis=0).any(axis=1).all():
            return order
        width *= 8
    return _order_by_bytes(values)


def _order_by_bytes(values: np.ndarray) -> np.ndarray:
    """As keys, the rows' bytes sort in one go: big-endian, and with the sign's effect undone."""
    bits = (values + 0.0).view(np.int64)
    keys = (bits ^ (bits >> 63 | np.int64(-1 << 63))).astype(">i8", order="C")
    return keys.view(f"V{keys.itemsize * keys.shape[1]}")[:, 0].argsort(kind="stable")


def _positions(rows: Rows, centers: Array) -> Array:
    return rows.kernels.positions(centers) if rows.metric.unit_rows else centers


def _assign_block(kernels: Kernels, block: Block, state: AssignmentState, sums: ClusterSums, centers: Array) -> None:
    kernels.assign(block, state, sums, centers)


def _label_block(kernels: Kernels, block: Block, state: AssignmentState, sums: ClusterSums, labels: Array) -> None:
    state.labels[...] = block.compute_device.put(labels[block.start : block.start + block.n])
    kernels.sum_by_label(block, state.labels, sums)


def _renumber_block(kernels: Kernels, block: Block, state: AssignmentState, _: ClusterSums, order: np.ndarray) -> None:
    """Let cluster `order[j]` be called j. Gaps stay valid; a row with a tie has none, so it is scanned again."""
    kernels.rename(state.labels, block.compute_device.put(order.argsort().astype(np.int32)))
    state.clusters[...] = _reordered(state.clusters, order)
    state.centers = _reordered(state.centers, order)


def _reordered(values: Array, order: np.ndarray) -> Array:
    device = device_of(values)
    return device.xp.take(values, device.put(order), axis=0)
