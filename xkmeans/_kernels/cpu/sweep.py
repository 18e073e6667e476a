"""The assignment pass: choose the rows whose label may have changed, scan them in tiles, and move those that did.

Where it pays, rows queue by label. A tile then lies near one centre, and only centres within twice its radius
of that one can win any of its rows.
"""

import math
from typing import Any

import numpy as np
from numba import types

from xkmeans._base.metrics import Metric
from xkmeans._kernels.bounds import ROUND_DOWN, ROUND_UP
from xkmeans._kernels.cpu.compiling import Kind, at, helper, kernel
from xkmeans._kernels.cpu.records import (
    BATCH,
    CEILING,
    GAIN,
    GAIN_ERROR,
    INT16,
    INT16_NORM,
    LEAD,
    MOVED,
    RADIUS,
    RECHECKED,
    SCANNED,
    SCORED,
    TOP,
    UPPER,
    WEAR,
    Bounds,
    Desk,
    Ledger,
    Panel,
    Table,
)
from xkmeans._kernels.cpu.rows import load_part, lowest_bit, move_values, prefetch_row, reference_costs
from xkmeans._kernels.cpu.screening import (
    discount_scores,
    largest_lead,
    load_centers,
    load_tile,
    local_wear,
    measure_own,
    near_flags,
    nearest_beyond,
    pick_winners,
    score_tile,
    store_apart,
)
from xkmeans._kernels.cpu.simd import F64, Memory, Value, Variable, constant, emitted, steps
from xkmeans._kernels.cpu.target import TILE
from xkmeans._kernels.cpu.team import END, QUOTA, STEP, claim
from xkmeans._kernels.screen import TINY


@emitted(types.float64)
def _norm_between(metric: Metric, first: Memory, second: Memory, row: Value, scale: Value) -> Value:
    """An upper bound, but for rounding, on the scaled distance between one row of two matrices."""
    total = Variable(constant(0.0, F64, 8))
    for column in steps(0, first.shape[1], 8):
        total.value += metric.term((load_part(first, row, column, 8) - load_part(second, row, column, 8)) * scale)
    return metric.root(total.value.fold(Value.__add__) + first.shape[1].to(F64) * 2.0**-1000)


@emitted(types.float64)
def _cost_at_origin(metric: Metric, images: Memory, row: Value) -> Value:
    total = Variable(constant(0.0, F64, 8))
    for column in steps(0, images.shape[1], 8):
        total.value += metric.term(load_part(images, row, column, 8))
    return total.value.fold(Value.__add__)


@kernel
def draw_centers(kind: Kind, centers: np.ndarray, form: int, panel: Panel) -> None:
    """Fill the panel."""
    k, d = centers.shape
    for j in range(k):
        center, image, packed = centers[j], panel.images[j], panel.packed[j]
        for f in range(d):
            image[f] = center[f] * np.float64(panel.scale) - panel.origin[f]
        norm = _cost_at_origin(kind, panel.images, j) + d * TINY
        panel.norms[j] = norm
        if form == INT16:
            panel.units[j] = -2 * math.sqrt(norm) / INT16_NORM
            inverse = np.float32(INT16_NORM / math.sqrt(norm))
            for f in range(packed.size):
                low, high = np.rint(image[at(2 * f)] * inverse), np.rint(image[at(2 * f + 1)] * inverse)
                packed[f] = (np.int32(low) & 0xFFFF) | (np.int32(high) << 16)


@kernel
def measure_apart(kind: Kind, job: np.ndarray, form: int, panel: Panel, d: int, desk: Desk, apart: np.ndarray) -> None:
    """Lower bounds on the distances between centres. An item of the job is a tile of centres."""
    k = apart.shape[0]
    for _ in range(job[QUOTA]):
        start = claim(job)
        if start >= job[END]:
            break
        for tile in range(start, min(start + job[STEP], job[END])):
            load_centers(kind, tile * TILE, panel, d, desk)
            score_tile(kind, form, panel, d, panel.everyone, k, desk)
            store_apart(kind, form, panel, d, tile * TILE, desk, apart)
            for padding in range(k, (tile + 1) * TILE):
                for j in range(k):
                    apart[j, padding] = np.inf


@kernel
def wear_down(
    kind: Kind, centers: np.ndarray, before: np.ndarray, scale: float, stale: float, apart: np.ndarray, bounds: Bounds
) -> None:
    """`bounds.advance`, sharpened by the distances between centres where `apart` has them.

    A centre j takes at most drift[a] + drift[j] off a lead in cluster a. It also leaves every row there a lead
    of apart[a, j] - 2 radius, and no row claims more than the cluster's largest lead: so a far centre takes nothing.
    """
    k, drift, clusters = centers.shape[0], bounds.drift, bounds.clusters
    largest = second = 0.0
    for j in range(k):
        drift[j] = _norm_between(kind, centers, before, j, scale) * ROUND_UP + 2.0**-120
        second = max(second, min(largest, drift[j]))
        largest = max(largest, drift[j])
    for j in range(k):
        step = drift[j] + (second if drift[j] == largest else largest)
        wear, lead = clusters[j, WEAR], max(clusters[j, TOP] - clusters[j, WEAR], 0.0)
        clusters[j, RADIUS] += drift[j]
        if apart.size:
            step = local_wear(apart, j, drift, np.float32((lead + 2 * clusters[j, RADIUS]) * ROUND_UP)) * ROUND_UP
        # A fresh start rescans the whole cluster. It is free where no lead survives, and it tightens the radius.
        if step >= lead or wear > stale * step or (apart.size and not wear < 4 * lead < np.inf):
            clusters[j, WEAR] = clusters[j, RADIUS] = clusters[j, TOP] = 0.0
            bounds.limits[j + 1] = np.inf
        else:
            clusters[j, WEAR] = wear + step
            bounds.limits[j + 1] = (wear + step) * ROUND_UP
        bounds.bases[j] = clusters[j, WEAR] * ROUND_DOWN
        if not apart.size:  # Passes without queues do not track these.
            clusters[j, RADIUS] = clusters[j, TOP] = np.inf


@helper
def pair_costs(kind: Kind, table: Table, centers: np.ndarray, count: int, desk: Desk) -> None:
    reference_costs(kind, table, centers, count, desk)


@helper
def _recheck(
    kind: Kind,
    table: Table,
    centers: np.ndarray,
    discounts: np.ndarray,
    row: int,
    lane: int,
    listed: np.ndarray,
    count: int,
    desk: Desk,
) -> None:
    """Settle one row's winner by the reference cost, among the centres whose scores leave them a chance."""
    ceiling, lowest, place = min(desk.lanes[CEILING + lane], 1e38), np.inf, 0
    while place < count:
        pairs = 0
        while place < count and pairs < BATCH:
            if not desk.scores[at(place * TILE + lane)] > ceiling:
                desk.pair_rows[pairs], desk.pair_labels[pairs] = row, listed[place]
                pairs += 1
            place += 1
        pair_costs(kind, table, centers, pairs, desk)
        for pair in range(pairs):  # Lists are in order, so a tie goes to the lowest label.
            label = desk.pair_labels[pair]
            cost = desk.pair_costs[pair] * (discounts[label] if discounts.size else 1.0)
            if cost < lowest:
                lowest, desk.winners[lane] = cost, label


@helper
def _move(kind: Kind, table: Table, centers: np.ndarray, count: int, desk: Desk, ledger: Ledger, sums: Any) -> None:
    """Move the waiting rows between the sums of their old and new clusters, and count what that saves."""
    tally, grid, weight_grid, weights_at = sums
    movers, counts = ledger.movers, ledger.counts
    first_pass = movers[1, 0] < 0
    if not first_pass:
        for place in range(2 * count):
            desk.pair_rows[place], desk.pair_labels[place] = movers[0, place >> 1], movers[1 + (place & 1), place >> 1]
        pair_costs(kind, table, centers, 2 * count, desk)
    for place in range(count):
        row, old, new = at(movers[0, place]), at(max(movers[1, place], 0)), at(movers[2, place])
        weight = table.weights[row] if table.weights.size else 1.0
        multiplier = weight * table.sum_factors[row] if table.sum_factors.size else weight
        source, target = tally[old, : 0 if first_pass else tally.shape[1]], tally[new]
        move_values(table, row, multiplier, grid, source, target)
        ledger.touched[old] = ledger.touched[new] = True
        counts[MOVED] += weight > 0
        target[at(target.size - 1)] += 1
        rest = weight
        for limb in range(weight_grid.size):
            part = (rest + weight_grid[limb]) - weight_grid[limb]
            rest -= part
            target[at(weights_at + limb)] += part
            if not first_pass:
                source[at(weights_at + limb)] -= part
        if not first_pass:
            source[at(source.size - 1)] -= 1
            # The sum keeps its rounding error (Knuth's two-sum), so the order of the rows does not show in it.
            gain = weight * (desk.pair_costs[2 * place] - desk.pair_costs[2 * place + 1])
            total = counts[GAIN] + gain
            share = total - counts[GAIN]
            counts[GAIN_ERROR] += (counts[GAIN] - (total - share)) + (gain - share)
            counts[GAIN] = total


@kernel
def sweep(
    kind: Kind,
    job: np.ndarray,
    form: int,
    table: Table,
    centers: np.ndarray,
    panel: Panel,
    apart: np.ndarray,
    bounds: Bounds,
    desk: Desk,
    ledger: Ledger,
    sums: Any,
) -> None:
    """Label the rows of the job. With discounts in the panel, the label that a row has is barred to it."""
    k, d = centers.shape
    labels, leads, limits, bases = bounds.labels, bounds.leads, bounds.limits, bounds.bases
    unsafe, queues, lengths, movers, extremes = (
        ledger.unsafe,
        ledger.queues,
        ledger.lengths,
        ledger.movers,
        ledger.extremes,
    )
    by_label = -1 if apart.size else 0  # A mask: without `apart`, all rows share queue 0.
    claims, found, queued, flushed, waiting = job[QUOTA], 0, 0, 0, 0
    while True:
        # Fill queues until one holds a tile. When the job runs out, the part-filled ones follow.
        queue, size = 0, 0
        while queued < found and size < TILE:
            row = unsafe[at(queued)]
            prefetch_row(table, row)
            queue = (labels[at(row)] + 1) & by_label
            size = lengths[at(queue)] + 1
            queues[at(queue), at(size - 1)], lengths[at(queue)] = row, size
            queued += 1
        if size < TILE:
            if claims:
                start = claim(job)
                claims = claims - 1 if start < job[END] else 0
                found = queued = 0
                for i in range(at(start), at(min(start + job[STEP], job[END]))):
                    unsafe[at(found)] = i
                    found += not (leads.size and leads[i] > limits[at(labels[i] + 1)])
                continue
            while flushed <= k and lengths[flushed] == 0:
                flushed += 1
            if flushed > k:
                break
            queue, size = flushed, lengths[flushed]
        rows = queues[queue]
        lengths[queue] = 0
        for lane in range(size, TILE):
            rows[lane] = rows[0]

        load_tile(kind, table, rows, panel, desk)
        listed, count, fence = panel.everyone, k, np.float32(np.inf)
        if queue:
            radius = measure_own(kind, panel, d, queue - 1, desk)
            extremes[queue - 1, RADIUS] = max(extremes[queue - 1, RADIUS], radius)
            reach = np.float32(radius * 2.05)
            listed, count, fence = desk.shortlist, 0, nearest_beyond(apart, queue - 1, reach)
            for first in range(0, k, TILE):
                near = near_flags(apart, queue - 1, first, reach)
                while near:
                    listed[at(count)] = first + lowest_bit(near)
                    count += 1
                    near &= near - 1
        score_tile(kind, form, panel, d, listed, count, desk)
        if panel.discounts.size:
            discount_scores(kind, form, panel, d, desk)
            for lane in range(TILE):
                desk.scores[at(labels[at(rows[lane])] * TILE + lane)] = np.inf
        doubts = pick_winners(kind, form, panel, d, listed, count, fence, desk) & ((1 << size) - 1)
        ledger.counts[SCANNED] += size
        ledger.counts[SCORED] += size * count
        while doubts:
            lane = lowest_bit(doubts)
            doubts &= doubts - 1
            _recheck(kind, table, centers, panel.discounts, rows[lane], lane, listed, count, desk)
            ledger.counts[RECHECKED] += 1

        if not leads.size:
            for lane in range(size):
                labels[at(rows[lane])] = desk.winners[lane]
            continue
        if queue:
            extremes[queue - 1, TOP] = max(extremes[queue - 1, TOP], largest_lead(desk) + bases[queue - 1])
        first_new = waiting
        for lane in range(at(size)):
            row, new = rows[lane], desk.winners[lane]
            leads[at(row)] = desk.lanes[at(LEAD) + lane] + bases[at(new)]
            movers[0, at(waiting)] = lane
            waiting += new != labels[at(row)]
        for place in range(first_new, waiting):
            lane = movers[0, place]
            row, new = rows[at(lane)], desk.winners[at(lane)]
            movers[0, place], movers[1, place], movers[2, place] = row, labels[at(row)], new
            labels[at(row)] = new
            if queue:
                extremes[new, RADIUS] = max(extremes[new, RADIUS], desk.lanes[UPPER + lane])
                extremes[new, TOP] = max(extremes[new, TOP], leads[at(row)])
        if waiting > BATCH - TILE - 1:
            _move(kind, table, centers, waiting, desk, ledger, sums)
            waiting = 0
    if waiting:
        _move(kind, table, centers, waiting, desk, ledger, sums)


@kernel
def hand_in(
    kind: Kind, ledger: Ledger, own: np.ndarray, tally: np.ndarray, clusters: np.ndarray, counts: np.ndarray
) -> None:
    """Add one thread's findings to the shared ones, and clear them. `own` is its tally, or empty if it had none."""
    for j in range(clusters.shape[0]):
        for column in (RADIUS, TOP):
            clusters[j, column] = max(clusters[j, column], ledger.extremes[j, column] * ROUND_UP)
            ledger.extremes[j, column] = 0.0
        if ledger.touched[j] and own.size:
            source, target = own[j], tally[j]
            for place in range(source.size):
                target[place] += source[place]
                source[place] = 0.0
        ledger.touched[j] = False
    for place in range(counts.size):
        counts[place] = ledger.counts[place]
        ledger.counts[place] = 0.0
