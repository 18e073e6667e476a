"""Whole-table passes other than assignment. Each is an operation on a block, whose results add up in any chunking."""

from collections.abc import Iterator

import numpy as np

from xkmeans._core.device import Array, device_of, slices, to_host
from xkmeans._core.exact_sums import Total
from xkmeans._core.metrics import Metric
from xkmeans._data.rows import Rows, block_labels, changes_marks
from xkmeans._kernels.array_api.kernels import ArrayApiKernels
from xkmeans._kernels.contract import Block, ClusterSums, Kernels, Pivots, PivotStats, SumLayout, add_pivot_stats

_MOST_SLAB_ROWS = 1 << 22  # Enough to keep a GPU busy for longer than a launch and a read take.


def row_slabs(block: Block) -> Iterator[slice]:
    """Slices of a block, for passes that make a few numbers a row."""
    return slices(block.n, min(4 * block.device.compute_device.slab_cells, _MOST_SLAB_ROWS))


def own_costs(
    kernels: Kernels, block: Block, centers: Array, labels: Array | None = None
) -> Iterator[tuple[slice, Array]]:
    """The reference cost of each row at its own centre, a slab at a time. Labels default to those in the marks."""
    work = block.device.compute_device
    centers = work.put(centers)
    if labels is None and centers.shape[0] > 1:
        labels = block.marked.labels
    for slab in row_slabs(block):
        own = work.zeros(slab.stop - slab.start, work.xp.int32) if labels is None else labels[slab]
        yield slab, kernels.costs(block, slab, centers, own)


def block_cost(kernels: Kernels, block: Block, centers: Array, labels: Array | None = None) -> Total:
    total = Total()
    for slab, costs in own_costs(kernels, block, centers, labels):
        total += kernels.total(costs, None if block.weights is None else block.weights[slab])
    return total


def total_cost(rows: Rows, centers: Array) -> float:
    """The weighted sum of the rows' reference costs."""
    return float(sum(rows.map(block_cost, centers), Total()))


def _block_squares(kernels: Kernels, block: Block, center: Array) -> Total:
    return block_cost(kernels if kernels.metric.p == 2 else ArrayApiKernels(Metric(), block.device), block, center)


def squared_cost(rows: Rows, center: Array) -> float:
    """The weighted sum of squared distances to one centre, whatever the metric."""
    return float(sum(rows.map(_block_squares, center), Total()))


def _block_unit_sums(kernels: Kernels, block: Block, layout: SumLayout) -> np.ndarray:
    work = block.device.compute_device
    tally = ClusterSums.empty(layout, 1)
    ArrayApiKernels(Metric("cosine"), block.device).add_rows(block, work.zeros(block.n, work.xp.int32), tally)
    return tally.table


def unit_row_sums(rows: Rows) -> ClusterSums:
    """The tally of all rows, scaled to length 1, as one cluster."""
    layout = rows.survey.layout(rows.d, Metric("cosine"))
    return ClusterSums(layout, np.sum(rows.map(_block_unit_sums, layout), axis=0))


def _costliest(costs: np.ndarray, indices: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` highest distinct costs, each with its first row."""
    distinct, first = np.unique(costs, return_index=True)
    return distinct[::-1][:count], indices[first[::-1][:count]]


def _block_costliest(kernels: Kernels, block: Block, centers: Array, count: int) -> tuple[np.ndarray, np.ndarray]:
    xp = block.device.compute_device.xp
    best, indices = np.empty(0), np.empty(0, np.int64)
    for slab, costs in own_costs(kernels, block, centers):
        if block.weights is not None:
            costs = costs * xp.astype(block.weights[slab] > 0, xp.float64)
        glimpse = np.unique(np.concatenate([best, to_host(costs[: min(64 * count, costs.shape[0])])]))
        places = xp.nonzero((costs > 0) & (costs >= float(glimpse[-count] if len(glimpse) >= count else 0)))[0]
        found = to_host(xp.take(costs, places)), to_host(places) + (block.start + slab.start)
        best, indices = _costliest(np.concatenate([best, found[0]]), np.concatenate([indices, found[1]]), count)
    return best, indices


def costliest_rows(rows: Rows, centers: Array, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Costs and indices of up to `count` rows of positive weight that are furthest from their centres.

    Their costs differ, so no two of them are the same point.
    """
    costs, indices = zip(*rows.map(_block_costliest, centers, count), strict=True)
    return _costliest(np.concatenate(costs), np.concatenate(indices), count)


@changes_marks
def renumber(kernels: Kernels, block: Block, order: np.ndarray) -> None:
    """Let cluster `order[j]` be called j. Leads stay valid; a row with a tie has none, so it is scanned again."""
    marks = block.marked
    kernels.rename(marks.labels, block.device.compute_device.put(np.argsort(order).astype(np.int32)))
    marks.clusters[...] = _reordered(marks.clusters, order)
    marks.centers = _reordered(marks.centers, order)


def _reordered(values: Array, order: np.ndarray) -> Array:
    device = device_of(values)
    return device.xp.take(values, device.put(order), axis=0)


def _block_box(kernels: Kernels, block: Block) -> np.ndarray:
    work = block.device.compute_device
    corners = [np.empty((0, block.X.shape[1]))]
    for slab in work.slabs(block.n, block.X.shape[1]):
        values = block.read(slab)
        if block.weights is not None:
            values = work.xp.take(values, work.xp.nonzero(block.weights[slab])[0], axis=0)
        if values.shape[0]:
            corners += [to_host(extreme(values, axis=0, keepdims=True)) for extreme in (work.xp.min, work.xp.max)]
    found = np.concatenate(corners)
    return np.stack([found.min(0), found.max(0)]) if len(found) else found


def bounding_box(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest value in each column, over the rows of positive weight."""
    corners = np.concatenate(rows.map(_block_box))
    return corners.min(0), corners.max(0)


def _block_balance(kernels: Kernels, block: Block, probe: Pivots) -> PivotStats:
    return kernels.balance(block, probe)


def weigh(rows: Rows, probe: Pivots) -> PivotStats:
    return add_pivot_stats(rows.map(_block_balance, probe), rows.metric.p)


def weight_units(weights: np.ndarray) -> np.ndarray:
    """Powers of two that bring the clusters' weights below 1; zero for an empty cluster."""
    return np.ldexp(1.0, np.minimum(-np.frexp(weights * 1.001)[1], 1023)) * (weights > 0)


def _block_inertia(kernels: Kernels, block: Block, centers: Array) -> Total:
    return block_cost(kernels, block, centers, block_labels(kernels, block, centers))


def cost_at_nearest(rows: Rows, centers: Array) -> float:
    """Like `total_cost`, for centres that the rows are not assigned to."""
    return float(sum(rows.map(_block_inertia, centers), Total()))
