"""Whole-table passes other than assignment. Each is an operation on a block, whose results add up in any chunking."""

from collections.abc import Iterator

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import HOST, Array, device_of, length, to_host
from xkmeans._core.exact_sums import Total
from xkmeans._core.metrics import Metric, filled
from xkmeans._core.sparse import is_sparse
from xkmeans._data.memory import MemoryRows
from xkmeans._data.rows import BlockStates, Rows
from xkmeans._kernels.contract import Kernels
from xkmeans._kernels.lloyd_step import means
from xkmeans._kernels.pivots import Pivots, PivotStats, add_pivot_stats
from xkmeans._kernels.records import AssignmentState, ClusterSums, Query, SumLayout

_GLIMPSE = 64  # rows for each that is wanted, whose costs set a bar that few of the rest pass
_FEW_ROWS, _MANY_CELLS = 6, 1 << 12


def positions_for(rows: Rows, centers: Array) -> Array:
    """A user's centres, of any library and dtype, as the kernels of `rows` take them."""
    if centers.shape[1] != rows.d:
        raise ValueError(f"X has {rows.d} columns, but the centres have {centers.shape[1]}.")
    positions = rows.kernels.positions(centers)
    if not isinstance(positions, np.ndarray):
        return positions
    if not np.isfinite(positions).all():
        raise ValueError("The values that the centres have must all be finite.")
    return np.array(positions, order="C")


def nearest_labels(kernels: Kernels, block: Block, centers: Array) -> Array:
    return kernels.nearest(block, Query(block.compute_device.put(centers)))


def reported_labels(kernels: Kernels, block: Block, centers: Array) -> Array:
    """`nearest_labels` as users get them."""
    return _where_blank(block, nearest_labels(kernels, block, centers), -1)


def _where_blank(block: Block, values: Array, fill: float) -> Array:
    """Results by row, with `fill` for the rows that have nothing to compare."""
    if not block.blank:
        return values
    xp = block.compute_device.xp
    is_blank = xp.reshape(block.factors == 0, (-1, *[1] * (values.ndim - 1)))
    return xp.where(is_blank, block.compute_device.full(1, fill, values.dtype), values)


def _block_blank_labels(kernels: Kernels, block: Block, state: AssignmentState, k: int) -> np.ndarray:
    labels = to_host(state.labels[block.factors == 0]) if block.blank else np.empty(0, np.intp)
    return np.bincount(labels, minlength=k)


def count_blank(states: BlockStates, k: int) -> np.ndarray:
    """Inside a fit, a row with nothing to compare is in some cluster, with no weight. Each cluster's number of them."""
    return np.sum(states.map(_block_blank_labels, k), axis=0)


def labels_of_few(rows: Rows, centers: Array) -> Array | None:
    """For a row or two and many centres, which would take longer to pack than to read; otherwise None.

    The two change places: the centres are read as a table, where they lie, and each row is its one centre.
    """
    if not (isinstance(rows, MemoryRows) and rows.device is HOST and rows.n <= _FEW_ROWS) or rows.metric.unit_rows:
        return None
    is_plain = type(centers) is np.ndarray and centers.dtype in (np.float32, np.float64) and not rows.metric.gaps
    if not is_plain or rows.is_sparse or centers.size < _MANY_CELLS or centers.shape[1] != rows.d:
        return None
    table, zeros = Block.dense(centers, HOST), np.zeros(len(centers), np.int32)
    points = rows.block.wide_tile(slice(0, rows.n))
    costs = np.array([rows.kernels.costs(table, slice(0, table.n), point[None], zeros) for point in points])
    return rows.output_device.put(costs.argmin(1).astype(np.int32)) if np.isfinite(costs).all() else None


def center_distances(kernels: Kernels, block: Block, centers: Array, dtype: type[np.floating]) -> Array:
    """A row with no direction counts as being at right angles to all."""
    centers = centers if is_sparse(centers) else block.compute_device.put(centers)
    return _where_blank(block, kernels.distances(block, centers, dtype), 1.0)


def labels_and_distances(kernels: Kernels, block: Block, centers: Array, m: int, dtype: type[np.floating]) -> Array:
    """Of each row's `m` nearest centres, side by side in one array. Even a float32 holds any label."""
    device = block.compute_device
    labels, costs = kernels.shortlists(block, device.put(centers), m)
    kind = getattr(device.xp, dtype.__name__)
    labels, distances = device.xp.astype(labels, kind), device.put(kernels.metric.distance(costs), kind)
    return device.xp.concat([_where_blank(block, labels, -1), _where_blank(block, distances, 1.0)], axis=1)


def own_costs(kernels: Kernels, block: Block, centers: Array, labels: Array) -> Iterator[tuple[slice, Array]]:
    """The reference cost of each row at its own centre, a slab at a time."""
    centers = block.compute_device.put(centers)
    for slab in block.vector_slabs():
        yield slab, kernels.costs(block, slab, centers, labels[slab])


def _added(totals: list[Total]) -> float:
    return float(sum(totals[1:], totals[0]))


def _block_cost(kernels: Kernels, block: Block, state: AssignmentState, centers: Array) -> Total:
    return kernels.total_cost(block, centers, state.labels)


def total_cost(states: BlockStates, centers: Array) -> float:
    """The weighted sum of the rows' reference costs, each at the centre of its label."""
    return _added(states.map(_block_cost, centers))


def _block_cost_at_nearest(kernels: Kernels, block: Block, centers: Array) -> Total:
    return kernels.total_cost(block, centers, nearest_labels(kernels, block, centers))


def cost_at_nearest(rows: Rows, centers: Array) -> float:
    """Like `total_cost`, for centres that the rows are not assigned to."""
    return _added(rows.map(_block_cost_at_nearest, centers))


def _block_squared_cost(kernels: Kernels, block: Block, point: Array) -> Total:
    return kernels.total_squares(block, point)


def squared_cost(rows: Rows, point: Array) -> float:
    """The weighted sum of squared distances to one point, whatever the metric."""
    return _added(rows.map(_block_squared_cost, point))


def _block_sum(kernels: Kernels, block: Block, layout: SumLayout) -> np.ndarray:
    device = block.compute_device
    sums = ClusterSums.empty(layout, 1)
    kernels.sum_by_label(block, device.zeros(block.n, device.xp.int32), sums)
    return sums.table


def unit_row_sums(rows: Rows) -> ClusterSums:
    """The sums of all rows, scaled to length 1, as one cluster."""
    layout = rows.survey.sum_layout(rows.d, Metric("cosine"))
    return ClusterSums(layout, np.sum(rows.map(_block_sum, layout), axis=0))


def without_gaps(rows: Rows, values: Array) -> Array:
    """Float64 `values` that are some of the rows, with its column's mean in each gap, so that they can be centres."""
    if not rows.metric.gaps:
        return values
    if rows.column_means is None:
        whole = ClusterSums(rows.sum_layout, np.sum(rows.map(_block_sum, rows.sum_layout), axis=0))
        rows.column_means = means(whole, 0.0)
    return filled(values, device_of(values).put(rows.column_means))


def _costliest(costs: np.ndarray, indices: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` highest distinct costs, each with its first row."""
    distinct, first = np.unique(costs, return_index=True)
    return distinct[::-1][:count], indices[first[::-1][:count]]


def _block_costliest(
    kernels: Kernels, block: Block, state: AssignmentState, centers: Array, count: int
) -> tuple[np.ndarray, np.ndarray]:
    xp = block.compute_device.xp
    highest, indices = np.empty(0), np.empty(0, np.int64)
    for slab, costs in own_costs(kernels, block, centers, state.labels):
        if block.weights is not None:
            costs = costs * xp.astype(block.weights[slab] > 0, xp.float64)
        glimpse = to_host(costs[: min(_GLIMPSE * count, length(costs))])
        known = np.unique(np.concatenate([highest, glimpse]))
        bar = float(known[-count]) if len(known) >= count else 0.0
        places = xp.nonzero((costs > 0) & (costs >= bar))[0]
        highest = np.concatenate([highest, to_host(xp.take(costs, places))])
        indices = np.concatenate([indices, to_host(places) + (block.start + slab.start)])
        highest, indices = _costliest(highest, indices, count)
    return highest, indices


def costliest_rows(states: BlockStates, centers: Array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Costs and indices of up to `count` rows of positive weight that are furthest from their centres.

    Their costs differ, so no two of them are the same point.
    """
    costs, indices = zip(*states.map(_block_costliest, centers, count), strict=True)
    return _costliest(np.concatenate(costs), np.concatenate(indices), count)


def _block_corners(kernels: Kernels, block: Block, fill: np.ndarray) -> np.ndarray:
    """Two rows that have the bounding box of the block's, or none if no row has weight."""
    device = block.compute_device
    xp = device.xp
    corners = []
    if block.is_sparse:
        rows = np.arange(block.n) if block.weights is None else np.flatnonzero(block.weights)
        array = block.compared_runs(rows).as_array(block.d)
        ends = (array.min, array.max) if len(rows) else ()
        return np.reshape([end(axis=0).toarray() for end in ends], (-1, block.d))
    for slab in device.slabs(block.n, block.d):
        values = filled(block.compared_tile(slab), device.put(fill))
        if block.weights is not None:
            values = xp.take(values, xp.nonzero(block.weights[slab])[0], axis=0)
        if length(values):
            corners += [to_host(xp.min(values, axis=0)), to_host(xp.max(values, axis=0))]
    if not corners:
        return np.empty((0, block.d))
    return np.stack([np.min(corners, axis=0), np.max(corners, axis=0)])


def bounding_box(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest value in each column, over the rows of positive weight."""
    corners = np.concatenate(rows.map(_block_corners, without_gaps(rows, np.full((1, rows.d), np.nan))))
    return corners.min(axis=0), corners.max(axis=0)


def _block_pivot_stats(kernels: Kernels, block: Block, state: AssignmentState, pivots: Pivots) -> PivotStats:
    return kernels.pivot_stats(block, state.labels, pivots)


def pivot_stats(states: BlockStates, pivots: Pivots, p: float) -> PivotStats:
    """How the cells of each cluster lie about its pivots."""
    return add_pivot_stats(states.map(_block_pivot_stats, pivots), p)


def weight_units(weights: np.ndarray) -> np.ndarray:
    """Powers of two that bring the clusters' weights below 1; zero for an empty cluster."""
    exponents = np.frexp(weights * 1.001)[1]  # with room for each row's weight to be rounded up
    units = np.ldexp(1.0, np.minimum(-exponents, np.finfo(float).maxexp - 1))
    return np.where(weights > 0, units, 0.0)
