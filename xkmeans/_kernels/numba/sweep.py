"""The assignment pass: choose the rows whose label may have changed, scan them in tiles, and move those that did.

A tile is scanned against one list of centres, so rows wait in queues until a tile of like rows is full:

* With `center_distances`, there is a queue for each label. Such a tile lies near one centre, and only centres within twice
  its radius of that one can win a row. This pays in few dimensions.
* With `best_two`, every row is scanned, and queue 1 holds those whose last scores are known. They meet only the
  centres that have moved, and go round again if that leaves a doubt. This pays late in a descent with many clusters.
* Queue 0 scans every centre.
"""

import numpy as np

from xkmeans._core.inputs import MOST_COLUMNS
from xkmeans._kernels.numba.bounds import (
    changed_flags,
    find_doubts,
    largest_gap,
    list_near,
    measure_own,
    store_gaps,
)
from xkmeans._kernels.numba.compiling import MetricTag, at, inlined, kernel
from xkmeans._kernels.numba.jobs import claim, fork, join, own_copy
from xkmeans._kernels.numba.loading import load_tile
from xkmeans._kernels.numba.moves import move_row
from xkmeans._kernels.numba.records import (
    AHEAD,
    BATCH,
    BEST,
    CEILING,
    GAP,
    RECHECKED,
    SCANNED,
    SCORED,
    SECOND,
    UNSAFE,
    UPPER,
    BestTwoCache,
    Bounds,
    PackedCenters,
    Sums,
    Table,
    ThreadLocals,
    TileScratch,
)
from xkmeans._kernels.numba.rows import flag_unsafe, list_flagged, list_lines, lowest_bit, quick_cost, reference_costs
from xkmeans._kernels.numba.scores import clear_ranking, rank_tile, rank_with_discounts
from xkmeans._kernels.numba.target import LANES, TILE

_REORDERED = 1 + MOST_COLUMNS * 2.0**-48  # Well above the ratio of two sums of the same terms.


@inlined
def _find_unsafe(table: Table, bounds: Bounds, chunk: range, scan_all: bool, local: ThreadLocals) -> int:
    """List the rows that need a scan, from `local.unsafe[TILE]` on; returns where they end."""
    local.counts[UNSAFE] += flag_unsafe(table, bounds, chunk.start, chunk.stop, local.flags)
    flagged = len(chunk) // LANES if bounds.gaps.size and not scan_all else 0
    return list_flagged(local.flags, flagged, chunk.start, chunk.stop, local.unsafe, TILE)


@inlined
def _enqueue(
    labels: np.ndarray, by_label: bool, scores: np.ndarray, local: ThreadLocals, queued: int, found: int
) -> tuple[int, int]:
    """Queue unsafe rows until a tile is full. Returns how far it got, and that tile's queue or -1."""
    unsafe, queues, lengths = local.unsafe, local.queues, local.lengths
    if not by_label and not scores.size:
        size = lengths[0]
        count = min(TILE - size, found - queued)
        for place in range(count):
            queues[at(size + place)] = unsafe[at(queued + place)]
        lengths[0] = size + count
        return queued + count, 0 if size + count == TILE else -1
    for place in range(queued, found):
        row = unsafe[at(place)]
        queue = labels[at(row)] + 1 if by_label else np.int64(scores[at(row), 1] > -np.inf)
        size = lengths[at(queue)]
        queues[at(queue * TILE + size)], lengths[at(queue)] = row, size + 1
        if size + 1 == TILE:
            return place + 1, int(queue)
    return found, -1


@inlined
def _resume(best_two: BestTwoCache, labels: np.ndarray, rows: np.ndarray, scratch: TileScratch) -> None:
    """Start the ranking from the last one. A row whose centre has moved has no best yet, only a score to beat."""
    for lane in range(TILE):
        row = at(rows[lane])
        scratch.winners[lane] = labels[row]
        scratch.lanes[BEST + lane] = best_two.scores[row, at(best_two.moved[at(labels[row])])]
        scratch.lanes[SECOND + lane] = best_two.scores[row, 1]


@inlined
def _discount(packed: PackedCenters, label: int) -> float:
    return packed.discounts[at(label)] if packed.discounts.size else 1.0


@inlined
def _recheck(
    tag: MetricTag,
    table: Table,
    centers: np.ndarray,
    packed: PackedCenters,
    row: int,
    lane: int,
    listed: np.ndarray,
    count: int,
    scratch: TileScratch,
) -> None:
    """Settle one row's winner by the reference cost, among the centres whose scores leave them a chance."""
    ceiling, rivals, lowest, bar = min(scratch.lanes[CEILING + lane], 1e38), 0, np.inf, np.inf
    for place in range(count):  # The reference cost adds one term at a time, so a quicker sum goes first.
        if not scratch.scores[at(place * TILE + lane)] > ceiling:
            label = listed[at(place)]
            cost = quick_cost(tag, table, centers, row, label) * _discount(packed, label)
            if cost < lowest:
                bar = cost * _REORDERED + 2.0**-1060
                rivals, lowest = 0 if bar < lowest else rivals, cost
            if cost <= bar:
                scratch.rivals[at(rivals)], scratch.winners[lane] = label, label
                rivals += 1
    lowest = np.inf
    for first in range(0, rivals if rivals > 1 else 0, BATCH):
        pairs = min(BATCH, rivals - first)
        for pair in range(pairs):
            scratch.pair_rows[pair], scratch.pair_labels[pair] = row, scratch.rivals[at(first + pair)]
        reference_costs(tag, table, centers, pairs, scratch)
        for pair in range(pairs):
            label = scratch.pair_labels[pair]
            cost = scratch.pair_costs[pair] * _discount(packed, label)
            if cost < lowest or (cost == lowest and label < scratch.winners[lane]):
                lowest, scratch.winners[lane] = cost, label


@kernel
def sweep(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    form: int,
    table: Table,
    centers: np.ndarray,
    packed: PackedCenters,
    center_distances: np.ndarray,
    best_two: BestTwoCache,
    bounds: Bounds,
    scratches: TileScratch,
    thread_locals: ThreadLocals,
    sums: Sums,
) -> None:
    """Label rows. With discounts in the panel, the label that a row has is barred to it."""
    fork(thread, job)
    (k, d), scratch, local = centers.shape, own_copy(scratches, thread), own_copy(thread_locals, thread)
    tally = sums.spares[thread - 1] if thread else sums.table
    labels, unsafe, scores, by_label = bounds.labels, local.unsafe, best_two.scores, center_distances.size > 0
    claiming, found, queued, fetched, unflushed = True, TILE, TILE, TILE, k
    while True:
        queued, queue = _enqueue(labels, by_label, scores, local, queued, found)
        if queue < 0 and claiming:
            chunk = claim(thread, job)
            claiming, queued, fetched = len(chunk) > 0, TILE, TILE
            found = _find_unsafe(table, bounds, chunk, scores.size > 0, local)
            continue
        if queue < 0:  # All rows are claimed, but some queues are partly full.
            while unflushed >= 0 and local.lengths[unflushed] == 0:
                unflushed -= 1
            if unflushed < 0:
                break
            queue = unflushed
        rows, size = local.queues[at(queue * TILE) :], local.lengths[at(queue)]
        local.lengths[at(queue)] = 0
        for lane in range(size, TILE):  # Spare lanes repeat a row, and so write what its own lane does.
            rows[at(lane)] = rows[0]

        load_tile(tag, form, table, rows, packed, scratch)
        clear_ranking(scratch)
        listed, count, home, resumed = packed.everyone, k, queue - 1 if by_label else -1, queue > 0 and not by_label
        if home >= 0:
            radius = measure_own(tag, form, packed, d, home, scratch)
            local.radii[at(home)] = max(local.radii[at(home)], radius)
            listed, count = scratch.shortlist, list_near(packed, center_distances, bounds, home, radius, scratch)
        elif resumed:
            _resume(best_two, labels, rows, scratch)
            listed, count = best_two.listed, best_two.listed.size - TILE
        horizon = min(queued + (TILE if d > 64 else 3 * TILE), found)
        lines, fetched = list_lines(table, unsafe, max(fetched, horizon - AHEAD), horizon, scratch.lines), horizon
        rank_tile(tag, form, packed, d, listed, count, lines, scratch)
        if packed.discounts.size:
            rank_with_discounts(packed, labels, rows, scratch)
        real = (1 << size) - 1
        doubts = find_doubts(tag, form, packed, d, scratch) & real

        for lane in range(size if scores.size else 0):
            scores[at(rows[lane]), 0] = scratch.lanes[BEST + lane]
            scores[at(rows[lane]), 1] = -np.inf if doubts >> lane & 1 else scratch.lanes[SECOND + lane]
        while doubts:
            lane = lowest_bit(doubts)
            doubts &= doubts - 1
            scratch.lanes[at(GAP + lane)] = 0
            if resumed:
                queued, real = queued - 1, real & ~(1 << lane)
                unsafe[at(queued)] = rows[at(lane)]
            else:
                _recheck(tag, table, centers, packed, rows[at(lane)], lane, listed, count, scratch)
                local.counts[RECHECKED] += bounds.gaps.size > 0
        if not bounds.gaps.size:
            for lane in range(size):
                labels[at(rows[lane])] = scratch.winners[lane]
            continue

        local.counts[SCANNED] += size
        local.counts[SCORED] += size * count
        for lane in range(size, TILE):
            scratch.winners[at(lane)], scratch.lanes[at(GAP + lane)] = scratch.winners[0], scratch.lanes[GAP]
        store_gaps(bounds, rows, scratch)
        if home >= 0:
            local.tops[at(home)] = max(local.tops[at(home)], largest_gap(scratch) + bounds.bases[at(home)])
        changed = changed_flags(labels, rows, home, scratch) & real
        while changed:
            lane = lowest_bit(changed)
            changed &= changed - 1
            row, new = rows[at(lane)], np.int64(scratch.winners[at(lane)])
            old, labels[at(row)] = np.int64(labels[at(row)]), new
            move_row(tag, table, centers, sums, tally, local, row, old, new)
            if home >= 0:
                local.radii[at(new)] = max(local.radii[at(new)], scratch.lanes[at(UPPER + lane)])
                local.tops[at(new)] = max(local.tops[at(new)], bounds.gaps[at(row)])
    join(thread, job)
