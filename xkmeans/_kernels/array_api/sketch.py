"""The portable operations on a sketch. They multiply in float64, where whole numbers of this size never round."""

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import Array, Device, round_up, slices, to_host
from xkmeans._core.products import product
from xkmeans._kernels.sketch import RowFacts, Sketch, SketchCenters, Transfers, Visit

_CALL_WORK = 3e6  # multiply-adds that take a CPU as long as the calls for one run of rows
_GPU_CALL_WORK = 1e10
_CLUSTERS_AT_ONCE, _GPU_CLUSTERS_AT_ONCE = 16, 512  # With more, the product would take longer than its calls.


def sketch_of(block: Block, origin: np.ndarray, scale: float) -> Sketch:
    device = block.compute_device
    xp, origin = device.xp, device.put(origin)
    cells, norms = device.zeros((block.n, round_up(block.d, 2)), xp.int16), device.zeros(block.n, xp.int32)
    for slab in device.slabs(block.n, block.d):
        rounded = xp.round((block.compared_tile(slab) - origin) * scale)
        cells[slab, : block.d] = xp.astype(rounded, xp.int16)
        norms[slab] = xp.astype(xp.vecdot(rounded, rounded), xp.int32)
    return Sketch(cells, norms)


def visit_rows(device: Device, sketch: Sketch, centers: SketchCenters, visit: Visit, facts: RowFacts) -> np.ndarray:
    best, best_costs, own_costs = _best_candidates(device, sketch, centers, visit)
    moves = best_costs < own_costs * visit.surcharges[visit.labels]
    facts.labels[visit.rows] = np.where(moves, best, visit.labels)
    facts.rivals[visit.rows] = np.where(moves, visit.labels, best)
    facts.costs[visit.rows] = np.where(moves, best_costs, own_costs)
    facts.rival_costs[visit.rows] = np.where(moves, own_costs, best_costs)
    return np.flatnonzero(moves)


def sort_by_label(labels: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    order = labels.astype(np.min_scalar_type(k)).argsort(kind="stable")  # NumPy sorts short numbers by radix.
    return order, np.concatenate([[0], np.bincount(labels, minlength=k).cumsum()])


def _best_candidates(device: Device, sketch: Sketch, centers: SketchCenters, visit: Visit) -> tuple[np.ndarray, ...]:
    """A run of rows meets all centres that any of them lists, and a mask hides the others from each."""
    xp, count, (k, width) = device.xp, len(visit.rows), centers.cells.shape
    winners, (best_costs, own_costs) = np.empty(count, np.int32), np.empty((2, count), np.float32)
    center_cells = device.put(centers.cells)
    for run in slices(count, _run_length(device, visit, k, width)):
        labels = visit.labels[run]
        met, penalties = _union_of_lists(visit, labels[0], labels[-1] + 1)
        rows = device.put(visit.rows[run])
        costs = product(_floats(device, sketch.cells, rows), -2 * _floats(device, center_cells, device.put(met)).T)
        costs += device.put(centers.norms[met], xp.float64)
        costs += _floats(device, sketch.norms, rows)[:, None]
        costs = xp.astype(costs, xp.float32)
        own_costs[run] = _at_places(device, costs, device.put(met.searchsorted(labels)))

        costs *= device.put(visit.discounts[met])
        costs += xp.take(device.put(penalties), device.put(labels - labels[0]), axis=0)
        best = xp.argmin(costs, axis=1)
        best_costs[run] = _at_places(device, costs, best)
        winners[run] = np.where(best_costs[run] < np.inf, met[to_host(best)], labels)
    return winners, best_costs, own_costs


def _run_length(device: Device, visit: Visit, k: int, width: int) -> int:
    """Rows that are worth one round of calls. The more they are, the more centres each meets in vain."""
    call_work = _GPU_CALL_WORK if device.on_accelerator else _CALL_WORK
    listed_per_cluster = max(1, len(visit.candidates.entries) // k)
    listed_per_row = listed_per_cluster * (visit.labels[-1] + 1 - visit.labels[0]) / len(visit.rows)
    pairs = min(call_work / (width + 32), device.slab_cells)  # A pair is ranked in the time of 32 multiply-adds.
    length = max(pairs / k, min((pairs / listed_per_row) ** 0.5, pairs / listed_per_cluster))
    return max(1, int(min(length, device.slab_cells / width)))


def _union_of_lists(visit: Visit, first: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Some clusters and all that they list; and for each of the former, 0 at those that it lists, or infinity."""
    edges = visit.candidates.edges[first : stop + 1]
    entries = visit.candidates.entries[edges[0] : edges[-1]]
    met = np.unique(np.concatenate([entries, np.arange(first, stop)]))
    penalties = np.full((stop - first, len(met)), np.inf, np.float32)
    penalties[np.arange(stop - first).repeat(np.diff(edges)), met.searchsorted(entries)] = 0
    return met, penalties


def _floats(device: Device, values: Array, rows: Array) -> Array:
    return device.xp.astype(device.xp.take(values, rows, axis=0), device.xp.float64)


def _at_places(device: Device, matrix: Array, places: Array) -> np.ndarray:
    """One entry of each row, on the host."""
    count, width = matrix.shape
    return to_host(device.xp.take(device.xp.reshape(matrix, (-1,)), device.arange(0, count) * width + places))


def transfer(device: Device, sketch: Sketch, centers: SketchCenters, transfers: Transfers) -> None:
    """A few clusters at a time, by a product with a matrix that has each row's weight in its cluster's place."""
    xp, edges = device.xp, transfers.edges
    at_once = _GPU_CLUSTERS_AT_ONCE if device.on_accelerator else _CLUSTERS_AT_ONCE
    places = np.arange(len(transfers.clusters)).repeat(np.diff(edges))
    for some in slices(len(transfers.clusters), at_once):
        first, own = edges[some.start], device.arange(some.start, some.stop)[:, None]
        for slab in device.slabs(edges[some.stop] - first, max(centers.cells.shape[1], some.stop - some.start)):
            run = slice(first + slab.start, first + slab.stop)
            weights = xp.astype(own == device.put(places[run]), xp.float64) * device.put(transfers.weights[run])
            change = product(weights, _floats(device, sketch.cells, device.put(transfers.rows[run])))
            centers.sums[transfers.clusters[some]] += to_host(change)
    changed = transfers.clusters
    means = np.rint(centers.sums[changed] * (1 / np.maximum(centers.weights[changed], 1))[:, None])
    centers.cells[changed], centers.norms[changed] = means, np.vecdot(means, means)
