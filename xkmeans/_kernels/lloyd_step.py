"""One step of Lloyd's algorithm, for every array library: move each centre to its mean, then reassign the rows.

This is the definition. It is Array API code, so it runs as it stands on NumPy, CuPy, PyTorch and JAX. The Numba and
Triton kernels fuse the same step, and must give its bits. `_algorithms/lloyd.py` decides when a descent stops.
"""

import math

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import Array, device_of, length, to_host
from xkmeans._core.metrics import Metric, inverse_lengths
from xkmeans._kernels.array_api.moves import Transfer
from xkmeans._kernels.array_api.nearest import Scanner
from xkmeans._kernels.hamerly import add_drift
from xkmeans._kernels.records import AssignmentState, ClusterSums, Query, StepPlan, StepsTaken, nesterov_momentum
from xkmeans._kernels.screen import plan_screen


def lloyd_step(
    scanner: Scanner, block: Block, state: AssignmentState, sums: ClusterSums, last: StepsTaken, plan: StepPlan
) -> StepsTaken | None:
    """The step after `last`. If its update is so small that the descent may be over, None: nothing has changed."""
    metric, xp = scanner.metric, device_of(last.centers).xp
    update = updated_centers(sums, last.centers, metric)

    differences = metric.positions(update, xp) - last.positions
    squares = differences * differences
    gain = float(xp.sum(squares * shift_weights(sums, last.centers, metric)))
    if float(xp.sum(squares)) <= plan.least_shift or gain <= plan.least_gain:
        return None

    centers = with_momentum(update, last.update, plan.momentum, plan.iteration + len(last.gains))
    positions = metric.positions(centers, xp)
    sums.clear_changes()
    assign_rows(scanner, block, state, sums, positions)
    return StepsTaken(centers, positions, update, (*last.gains, gain + math.fsum(sums.gains)), sums.moved)


def means(sums: ClusterSums, centers: Array) -> Array:
    """Each cluster's weighted mean, from its exact sums. Where it has no cell, it keeps its centre."""
    xp = device_of(sums.table).xp
    weights = sums.column_weights()
    is_occupied = weights > 0
    if isinstance(weights, np.ndarray) and is_occupied.all():  # On a GPU, asking would take longer than it saves.
        return sums.row_sums() / weights
    return xp.where(is_occupied, sums.row_sums() / xp.where(is_occupied, weights, xp.ones_like(weights)), centers)


def updated_centers(sums: ClusterSums, centers: Array, metric: Metric) -> Array:
    """The update step: the means, scaled to length 1 where the rows were."""
    updated = means(sums, centers)
    if not metric.unit_rows:
        return updated
    xp = device_of(updated).xp
    factors = inverse_lengths(updated, xp)[:, None]
    if sums.layout.unit_rows:
        updated = updated * factors
    return xp.where(factors > 0, updated, centers)  # Where the rows cancel, any direction is as good.


def shift_weights(sums: ClusterSums, centers: Array, metric: Metric) -> Array:
    """The cost that an update saves for each unit of a squared shift: by centre, and with gaps by column too."""
    if not metric.unit_rows:
        return sums.column_weights()
    lengths = metric.root(metric.cost(means(sums, centers), 0.0))
    return sums.column_weights() * lengths[:, None]


def with_momentum(update: Array, last_update: Array | None, most: float, iteration: int) -> Array:
    """The updated centres, carried on by a share of their last move."""
    if not most or last_update is None:
        return update
    return update + (update - last_update) * nesterov_momentum(most, iteration)


def assign_rows(scanner: Scanner, block: Block, state: AssignmentState, sums: ClusterSums, centers: Array) -> None:
    """The assignment step: scan the rows whose label may have changed, and move those whose label has."""
    device, centers = block.compute_device, to_host(centers)
    xp = device.xp
    is_first = state.screen is None
    if is_first:
        state.screen = plan_screen(block, centers, scanner.metric)
    limits, bases = map(device.put, add_drift(state, centers, scanner.metric))
    scan = scanner.prepare(block, Query(centers), state.screen)
    transfer = Transfer(block, scanner.metric, sums)
    scanned = 0
    for slab in device.slabs(block.n):
        may_change = ~(state.gaps[slab] > xp.take(limits, state.labels[slab] + 1))
        places = xp.nonzero(may_change)[0]
        if not length(places):
            continue
        scanned += length(places)
        rows = places + slab.start if slab.start else places
        old_labels = xp.take(state.labels, rows)
        labels, gaps = scan.nearest(rows)
        device.scatter(state.labels, slab, may_change, places, labels)
        device.scatter(state.gaps, slab, may_change, places, gaps + xp.take(bases, labels))
        transfer.move_changed(rows, None if is_first else old_labels, labels, scan.device_centers)
    transfer.finish()
    state.scanned_share = scanned / block.n
