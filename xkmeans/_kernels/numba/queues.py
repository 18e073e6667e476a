"""Which rows a sweep scans, and in what company.

A tile is scanned against one list of centres, so rows wait in queues until a tile of like rows is full:

* Where rows queue `by_label`, queue j + 1 holds those of cluster j. Such a tile lies near one centre, and only centres
  within twice its radius of that one can win a row. This pays in few dimensions.
* Where the pass `uses_cache`, every row is scanned, and queue 1 holds those whose last scores are known. They meet only
  the centres that have moved, and go round again if that leaves a doubt. This pays late in a descent, with a large k.
* Queue 0 meets every centre.
"""

from typing import Any

import numpy as np

from xkmeans._kernels.numba.compiling import at, inlined
from xkmeans._kernels.numba.flags import flag_unsafe, list_flagged
from xkmeans._kernels.numba.jobs import claim
from xkmeans._kernels.numba.prefetching import list_lines
from xkmeans._kernels.numba.records import (
    AHEAD,
    CLAIMING,
    END,
    LAST_QUEUE,
    NEXT,
    PREFETCHED,
    UNSAFE,
    BestTwoCache,
    Bounds,
    DenseTable,
    ThreadLocals,
)
from xkmeans._kernels.numba.target import LANES, TILE

NO_QUEUE = -1
_WIDE = 64  # columns. Scoring a tile of wider rows takes so long that fetching one tile ahead is enough.


@inlined
def start_queues(local: ThreadLocals) -> None:
    local.backlog[NEXT] = local.backlog[END] = local.backlog[PREFETCHED] = TILE
    local.backlog[LAST_QUEUE] = CLAIMING


@inlined
def _find_unsafe(table: DenseTable, bounds: Bounds, chunk: range, scans_all: bool, local: ThreadLocals) -> None:
    """Make the rows of a chunk that need a scan the thread's backlog."""
    local.counts[UNSAFE] += flag_unsafe(table, bounds, chunk.start, chunk.stop, local.flags)
    flagged = len(chunk) // LANES if bounds.gaps.size and not scans_all else 0
    local.backlog[NEXT] = local.backlog[PREFETCHED] = TILE
    local.backlog[END] = list_flagged(local.flags, flagged, chunk.start, chunk.stop, local.unsafe, TILE)


@inlined
def _enqueue(tactics: Any, labels: np.ndarray, cached: np.ndarray, local: ThreadLocals) -> int:
    """Queue rows of the backlog until a tile is full. Returns that tile's queue, or NO_QUEUE."""
    unsafe, queues, lengths = local.unsafe, local.queues, local.lengths
    first, end = local.backlog[NEXT], local.backlog[END]
    by_label = tactics.by_label
    if not by_label and not tactics.uses_cache:
        size = lengths[0]
        count = min(TILE - size, end - first)
        for place in range(count):
            queues[at(size + place)] = unsafe[at(first + place)]
        lengths[0] = size + count
        local.backlog[NEXT] = first + count
        return 0 if size + count == TILE else NO_QUEUE
    for place in range(first, end):
        row = unsafe[at(place)]
        queue = labels[at(row)] + 1 if by_label else np.int64(cached[at(row), 1] > -np.inf)
        size = lengths[at(queue)]
        queues[at(queue * TILE + size)] = row
        lengths[at(queue)] = size + 1
        if size + 1 == TILE:
            local.backlog[NEXT] = place + 1
            return int(queue)
    local.backlog[NEXT] = end
    return NO_QUEUE


@inlined
def next_queue(
    thread: int,
    job: np.ndarray,
    tactics: Any,
    table: DenseTable,
    bounds: Bounds,
    cache: BestTwoCache,
    k: int,
    local: ThreadLocals,
) -> int:
    """A queue to scan: a full one or, once all rows are claimed, any that is not empty. NO_QUEUE at the end."""
    queue = _enqueue(tactics, bounds.labels, cache.scores, local)
    if queue != NO_QUEUE:
        return queue
    if local.backlog[LAST_QUEUE] == CLAIMING:
        chunk = claim(thread, job)
        _find_unsafe(table, bounds, chunk, tactics.uses_cache, local)
        if not len(chunk):
            local.backlog[LAST_QUEUE] = k
        return CLAIMING
    queue = local.backlog[LAST_QUEUE]
    while queue != NO_QUEUE and local.lengths[at(queue)] == 0:
        queue -= 1
    local.backlog[LAST_QUEUE] = queue
    return queue


@inlined
def take_tile(local: ThreadLocals, queue: int) -> tuple[np.ndarray, int]:
    """Empty a queue. Returns its rows and their number. Spare lanes repeat the first, and write what it does."""
    rows, size = local.queues[at(queue * TILE) :], local.lengths[at(queue)]
    local.lengths[at(queue)] = 0
    for lane in range(size, TILE):
        rows[at(lane)] = rows[0]
    return rows, size


@inlined
def send_round_again(local: ThreadLocals, row: int) -> None:
    """Put a row back at the head of the backlog."""
    local.backlog[NEXT] -= 1
    local.unsafe[at(local.backlog[NEXT])] = row


@inlined
def list_coming_lines(table: DenseTable, local: ThreadLocals, lines: np.ndarray) -> int:
    """Note the cache lines of the next rows of the backlog, to prefetch while this tile is scored. Returns how many."""
    tiles_ahead = 1 if table.X.shape[1] > _WIDE else 3
    horizon = min(local.backlog[NEXT] + tiles_ahead * TILE, local.backlog[END])
    first = max(local.backlog[PREFETCHED], horizon - AHEAD)
    local.backlog[PREFETCHED] = horizon
    return list_lines(table, local.unsafe, first, horizon, lines)
