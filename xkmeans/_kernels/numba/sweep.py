"""The assignment pass. Each tile of the rows that `queues` picks goes through these steps, while it is in the cache:

    load      scale the rows, and put one in each SIMD lane
    rank      score them at their candidates, and keep the best two
    settle    recheck the rows whose best score leaves a doubt, by the reference cost
    record    store their gaps, and move those whose label has changed

Sets of a tile's rows are integers with a bit for each lane.
"""

import numpy as np

from xkmeans._core.inputs import MOST_COLUMNS
from xkmeans._kernels.numba.bounds import changed_flags, find_doubts, largest_gap, list_near, measure_own, store_gaps
from xkmeans._kernels.numba.compiling import MetricTag, at, inlined, kernel
from xkmeans._kernels.numba.flags import lowest_bit
from xkmeans._kernels.numba.jobs import fork, join, own_copy
from xkmeans._kernels.numba.loading import load_tile
from xkmeans._kernels.numba.moves import move_row
from xkmeans._kernels.numba.queues import (
    NO_QUEUE,
    list_coming_lines,
    next_queue,
    send_round_again,
    start_queues,
    take_tile,
)
from xkmeans._kernels.numba.ranking import clear_ranking, rank_tile, rank_with_discounts
from xkmeans._kernels.numba.records import (
    BATCH,
    BEST,
    CEILING,
    CLAIMING,
    GAP,
    RECHECKED,
    SCANNED,
    SCORED,
    SECOND,
    UPPER,
    BestTwoCache,
    Bounds,
    DenseTable,
    PackedCenters,
    Sums,
    ThreadLocals,
    TileScratch,
)
from xkmeans._kernels.numba.rows import quick_cost, reference_costs
from xkmeans._kernels.numba.target import TILE

_REORDERED = 1 + MOST_COLUMNS * 2.0**-48  # Well above the ratio of two sums of the same terms,
_UNDERFLOW = 2.0**-1060  # and above their difference where they are subnormal.
_HIGHEST_SCORE = 1e38  # is still below that of the centre which pads lists
_MIXED = -1  # in place of the label that all rows of a tile have


@kernel
def sweep(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    tactics_array: np.ndarray,
    table: DenseTable,
    centers: np.ndarray,
    packed: PackedCenters,
    center_distances: np.ndarray,
    cache: BestTwoCache,
    bounds: Bounds,
    scratches: TileScratch,
    thread_locals: ThreadLocals,
    sums: Sums,
) -> None:
    """Label rows. If `packed` has discounts, the label that a row comes with is excluded for it."""
    fork(thread, job)
    tactics = tactics_array[0]
    form = tactics.form
    k, d = centers.shape
    scratch, local = own_copy(scratches, thread), own_copy(thread_locals, thread)
    own_sums = sums.spares[thread - 1] if thread else sums.table
    start_queues(local)
    while True:
        queue = next_queue(thread, job, tactics, table, bounds, cache, k, local)
        if queue == CLAIMING:
            continue
        if queue == NO_QUEUE:
            break
        rows, size = take_tile(local, queue)
        shared_label = queue - 1 if tactics.by_label else _MIXED
        resumes = tactics.uses_cache and queue > 0

        load_tile(tag, form, table, rows, packed, scratch)

        clear_ranking(scratch)
        candidates, count = packed.everyone, k
        if shared_label != _MIXED:
            radius = measure_own(tag, form, packed, d, shared_label, scratch)
            local.radii[at(shared_label)] = max(local.radii[at(shared_label)], radius)
            candidates = scratch.shortlist
            count = list_near(packed, center_distances, bounds, shared_label, radius, scratch)
        elif resumes:
            _resume_ranking(cache, bounds.labels, rows, scratch)
            candidates, count = cache.listed, tactics.moved_centers
        rank_tile(tag, form, packed, d, candidates, count, list_coming_lines(table, local, scratch.lines), scratch)
        if packed.discounts.size:
            rank_with_discounts(packed, bounds.labels, rows, scratch)

        settled = (1 << size) - 1
        doubts = find_doubts(tag, form, packed, d, scratch) & settled
        if tactics.uses_cache:
            _cache_best_two(cache, rows, size, doubts, scratch)
        if resumes:
            settled &= ~doubts
        while doubts:
            lane = lowest_bit(doubts)
            doubts &= doubts - 1
            scratch.lanes[at(GAP + lane)] = 0
            if resumes:
                send_round_again(local, rows[at(lane)])
            else:
                _recheck(tag, table, centers, packed, rows[at(lane)], lane, candidates, count, scratch)
                local.counts[RECHECKED] += bounds.gaps.size > 0

        if bounds.gaps.size:
            local.counts[SCANNED] += size
            local.counts[SCORED] += size * count
            _record_gaps(bounds, rows, size, shared_label, scratch, local)
            changed = changed_flags(bounds.labels, rows, shared_label, scratch) & settled
            _move_rows(tag, table, centers, bounds, sums, own_sums, rows, changed, shared_label, scratch, local)
        else:
            _record_labels(bounds.labels, rows, size, scratch)
    join(thread, job)


@inlined
def _resume_ranking(cache: BestTwoCache, labels: np.ndarray, rows: np.ndarray, scratch: TileScratch) -> None:
    """Start the ranking from the last one. A row whose centre has moved has no best yet, only a score to beat."""
    for lane in range(TILE):
        row = at(rows[lane])
        scratch.winners[lane] = labels[row]
        scratch.lanes[BEST + lane] = cache.scores[row, at(cache.moved[at(labels[row])])]
        scratch.lanes[SECOND + lane] = cache.scores[row, 1]


@inlined
def _cache_best_two(cache: BestTwoCache, rows: np.ndarray, size: int, doubts: int, scratch: TileScratch) -> None:
    for lane in range(size):
        is_in_doubt = doubts >> lane & 1
        cache.scores[at(rows[lane]), 0] = scratch.lanes[BEST + lane]
        cache.scores[at(rows[lane]), 1] = -np.inf if is_in_doubt else scratch.lanes[SECOND + lane]


@inlined
def _discount(packed: PackedCenters, label: int) -> float:
    return packed.discounts[at(label)] if packed.discounts.size else 1.0


@inlined
def _recheck(
    tag: MetricTag,
    table: DenseTable,
    centers: np.ndarray,
    packed: PackedCenters,
    row: int,
    lane: int,
    candidates: np.ndarray,
    count: int,
    scratch: TileScratch,
) -> None:
    """Settle one row's winner, among the candidates whose scores leave them a chance.

    The reference cost adds one term at a time, so a quicker sum goes first, and leaves only the *rivals* that it cannot
    tell apart.
    """
    ceiling = min(scratch.lanes[CEILING + lane], _HIGHEST_SCORE)
    scratch.winners[lane] = min(scratch.winners[lane], len(centers) - 1)  # The padding can win a row that became NaN.
    rivals = 0
    lowest = bar = np.inf
    for place in range(count):
        if scratch.scores[at(place * TILE + lane)] > ceiling:
            continue
        label = candidates[at(place)]
        cost = quick_cost(tag, table, centers, row, label) * _discount(packed, label)
        if cost < lowest:
            bar = cost * _REORDERED + _UNDERFLOW
            if bar < lowest:  # It beats all before it.
                rivals = 0
            lowest = cost
        if cost <= bar:
            scratch.rivals[at(rivals)] = scratch.winners[lane] = label
            rivals += 1
    if rivals > 1:
        scratch.winners[lane] = _best_rival(tag, table, centers, packed, row, rivals, scratch)


@inlined
def _best_rival(
    tag: MetricTag,
    table: DenseTable,
    centers: np.ndarray,
    packed: PackedCenters,
    row: int,
    rivals: int,
    scratch: TileScratch,
) -> int:
    """The rival of least reference cost, and among equals the lowest label."""
    lowest, best = np.inf, scratch.rivals[0]
    for first in range(0, rivals, BATCH):
        pairs = min(BATCH, rivals - first)
        for pair in range(pairs):
            scratch.pair_rows[pair] = row
            scratch.pair_labels[pair] = scratch.rivals[at(first + pair)]
        reference_costs(tag, table, centers, pairs, scratch)
        for pair in range(pairs):
            label = scratch.pair_labels[pair]
            cost = scratch.pair_costs[pair] * _discount(packed, label)
            if cost < lowest or (cost == lowest and label < best):
                lowest, best = cost, label
    return best


@inlined
def _record_labels(labels: np.ndarray, rows: np.ndarray, size: int, scratch: TileScratch) -> None:
    for lane in range(size):
        labels[at(rows[lane])] = scratch.winners[lane]


@inlined
def _record_gaps(
    bounds: Bounds, rows: np.ndarray, size: int, shared_label: int, scratch: TileScratch, local: ThreadLocals
) -> None:
    for lane in range(size, TILE):  # The first row may have been rechecked since its copies were ranked.
        scratch.winners[at(lane)] = scratch.winners[0]
        scratch.lanes[at(GAP + lane)] = scratch.lanes[GAP]
    store_gaps(bounds, rows, scratch)
    if shared_label != _MIXED:
        top = largest_gap(scratch) + bounds.bases[at(shared_label)]
        local.tops[at(shared_label)] = max(local.tops[at(shared_label)], top)


@inlined
def _move_rows(
    tag: MetricTag,
    table: DenseTable,
    centers: np.ndarray,
    bounds: Bounds,
    sums: Sums,
    own_sums: np.ndarray,
    rows: np.ndarray,
    changed: int,
    shared_label: int,
    scratch: TileScratch,
    local: ThreadLocals,
) -> None:
    """Give the rows in the set `changed` their new labels, and move them between the sums."""
    while changed:
        lane = lowest_bit(changed)
        changed &= changed - 1
        row = rows[at(lane)]
        old, new = np.int64(bounds.labels[at(row)]), np.int64(scratch.winners[at(lane)])
        bounds.labels[at(row)] = new
        move_row(tag, table, centers, sums, own_sums, local, row, old, new)
        if shared_label != _MIXED:
            local.radii[at(new)] = max(local.radii[at(new)], scratch.lanes[at(UPPER + lane)])
            local.tops[at(new)] = max(local.tops[at(new)], bounds.gaps[at(row)])
