"""The assignment pass: choose the rows whose label may have changed, scan them in tiles, and move those that did.

A tile is scanned against one list of centres, so rows wait in queues until a tile of like rows is full:

* With `apart`, there is a queue for each label. Such a tile lies near one centre, and only centres within twice
  its radius of that one can win a row. This pays in few dimensions.
* With `rest`, queue 1 holds the rows that have a fence, and skips the resting centres. A row that turns out to
  have reached its fence is sent round again. This pays late in a descent with many small clusters.
* Queue 0 scans every centre.
"""

import numpy as np

from xkmeans._kernels.cpu.compiling import Kind, at, inlined, kernel
from xkmeans._kernels.cpu.moves import move_row
from xkmeans._kernels.cpu.records import (
    AHEAD,
    BATCH,
    CEILING,
    FENCE,
    LEAD,
    RADIUS,
    RECHECKED,
    SCANNED,
    SCORED,
    TOP,
    UPPER,
    Bounds,
    Desk,
    Ledger,
    Panel,
    Rest,
    Sums,
    Table,
)
from xkmeans._kernels.cpu.rows import append_rows, list_lines, lowest_bit, reference_costs, unsafe_flags
from xkmeans._kernels.cpu.screening import (
    changed_flags,
    discount_scores,
    fence_beyond,
    fence_resting,
    largest_lead,
    load_tile,
    measure_own,
    near_flags,
    nearest_beyond,
    no_fence,
    pick_winners,
    score_tile,
    store_leads,
)
from xkmeans._kernels.cpu.target import LANES, TILE
from xkmeans._kernels.cpu.team import END, QUOTA, STEP, claim


@inlined
def _find_unsafe(table: Table, bounds: Bounds, start: int, stop: int, unsafe: np.ndarray) -> int:
    """List the rows that need a scan, from `unsafe[TILE]` on; returns where they end."""
    found = TILE
    for first in range(start, stop, LANES):
        flags = (1 << min(LANES, stop - first)) - 1
        if bounds.leads.size and first + LANES <= stop:
            flags = unsafe_flags(table, bounds, first)
        found = append_rows(flags, first, unsafe, found)
    return found


@inlined
def _enqueue(
    labels: np.ndarray, by_label: bool, fences: np.ndarray, ledger: Ledger, queued: int, found: int
) -> tuple[int, int]:
    """Queue unsafe rows until a tile is full. Returns how far it got, and that tile's queue or -1."""
    unsafe, queues, lengths = ledger.unsafe, ledger.queues, ledger.lengths
    if not by_label and not fences.size:
        size = lengths[0]
        count = min(TILE - size, found - queued)
        for place in range(count):
            queues[0, at(size + place)] = unsafe[at(queued + place)]
        lengths[0] = size + count
        return queued + count, 0 if size + count == TILE else -1
    for place in range(queued, found):
        row = unsafe[at(place)]
        queue = labels[at(row)] + 1 if by_label else np.int64(fences[at(row)] > 0)
        size = lengths[at(queue)]
        queues[at(queue), at(size)], lengths[at(queue)] = row, size + 1
        if size + 1 == TILE:
            return place + 1, int(queue)
    return found, -1


@inlined
def _list_near(panel: Panel, apart: np.ndarray, label: int, radius: float, desk: Desk) -> int:
    reach, count = np.float32(radius * 2.05), 0
    fence_beyond(panel, nearest_beyond(apart, label, reach), desk)
    for first in range(0, len(apart), TILE):
        near = near_flags(apart, label, first, reach)
        while near:
            desk.shortlist[at(count)] = first + lowest_bit(near)
            count += 1
            near &= near - 1
    return count


@inlined
def _list_active(rest: Rest, labels: np.ndarray, rows: np.ndarray, desk: Desk) -> int:
    """The centres that are not resting, and the rows' own."""
    count = rest.active
    for place in range(count):
        desk.shortlist[place] = rest.sorted[place]
    for lane in range(TILE):
        label = labels[at(rows[lane])]
        desk.lanes[FENCE + lane] = rest.fences[at(rows[lane])]
        missing = rest.resting[at(label)]
        for place in range(at(rest.active), at(count)):
            missing &= desk.shortlist[place] != label
        desk.shortlist[at(count)] = label
        count += missing
    return count


@inlined
def _recheck(
    kind: Kind,
    table: Table,
    centers: np.ndarray,
    panel: Panel,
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
                desk.pair_rows[at(pairs)], desk.pair_labels[at(pairs)] = row, listed[at(place)]
                pairs += 1
            place += 1
        reference_costs(kind, table, centers, pairs, desk)
        for pair in range(pairs):
            label = desk.pair_labels[pair]
            cost = desk.pair_costs[pair] * (panel.discounts[at(label)] if panel.discounts.size else 1.0)
            if cost < lowest or (cost == lowest and label < desk.winners[lane]):
                lowest, desk.winners[lane] = cost, label


@kernel
def sweep(
    kind: Kind,
    job: np.ndarray,
    form: int,
    table: Table,
    centers: np.ndarray,
    panel: Panel,
    apart: np.ndarray,
    rest: Rest,
    bounds: Bounds,
    desk: Desk,
    ledger: Ledger,
    sums: Sums,
) -> None:
    """Label the rows of the job. With discounts in the panel, the label that a row has is barred to it."""
    k, d = centers.shape
    labels, unsafe, extremes, by_label = bounds.labels, ledger.unsafe, ledger.extremes, apart.size > 0
    claims, found, queued, fetched, unflushed = job[QUOTA], TILE, TILE, TILE, k
    while True:
        queued, queue = _enqueue(labels, by_label, rest.fences, ledger, queued, found)
        if queue < 0 and claims:
            start = claim(job)
            claims = claims - 1 if start < job[END] else 0
            found, queued, fetched = (
                _find_unsafe(table, bounds, start, min(start + job[STEP], job[END]), unsafe),
                TILE,
                TILE,
            )
            continue
        if queue < 0:  # The job is done, but for the queues that are partly full.
            while unflushed >= 0 and ledger.lengths[unflushed] == 0:
                unflushed -= 1
            if unflushed < 0:
                break
            queue = unflushed
        rows, size = ledger.queues[queue], ledger.lengths[queue]
        ledger.lengths[queue] = 0
        for lane in range(size, TILE):  # Spare lanes repeat a row, and so write what its own lane does.
            rows[lane] = rows[0]

        load_tile(kind, table, rows, panel, desk)
        listed, count, own, fenced = panel.everyone, k, queue - 1 if by_label else -1, queue > 0 and not by_label
        if own >= 0:
            radius = measure_own(kind, panel, d, own, desk)
            extremes[own, RADIUS] = max(extremes[own, RADIUS], radius)
            listed, count = desk.shortlist, _list_near(panel, apart, own, radius, desk)
        elif fenced:
            listed, count = desk.shortlist, _list_active(rest, labels, rows, desk)
        else:
            no_fence(desk)
        horizon = min(queued + (TILE if d > 64 else 3 * TILE), found)
        lines, fetched = list_lines(table, unsafe, max(fetched, horizon - AHEAD), horizon, desk.lines), horizon
        score_tile(kind, form, panel, d, listed, count, lines, desk)
        if panel.discounts.size:
            discount_scores(kind, form, panel, d, desk)
            for lane in range(TILE):
                desk.scores[at(labels[at(rows[lane])] * TILE + lane)] = np.inf
        doubts = pick_winners(kind, form, panel, d, listed, count, desk)
        ledger.counts[SCANNED] += size
        ledger.counts[SCORED] += size * count

        real = (1 << size) - 1
        for lane in range(size * fenced):
            if not desk.lanes[FENCE + lane] > desk.lanes[UPPER + lane]:
                queued -= 1
                unsafe[at(queued)], rest.fences[at(rows[lane])] = rows[lane], 0
                real &= ~(1 << lane)
        doubts &= real
        while doubts:
            lane = lowest_bit(doubts)
            doubts &= doubts - 1
            _recheck(kind, table, centers, panel, rows[lane], lane, listed, count, desk)
            desk.lanes[LEAD + lane] = 0
            ledger.counts[RECHECKED] += 1
        if not bounds.leads.size:
            for lane in range(size):
                labels[at(rows[lane])] = desk.winners[lane]
            continue

        for lane in range(size, TILE):
            desk.winners[lane], desk.lanes[LEAD + lane] = desk.winners[0], desk.lanes[LEAD]
        store_leads(bounds, rows, desk)
        if own >= 0:
            extremes[own, TOP] = max(extremes[own, TOP], largest_lead(desk) + bounds.bases[own])
        elif rest.fences.size and not fenced:
            fence_resting(kind, form, panel, d, rest, desk)
            for lane in range(size):
                rest.fences[at(rows[lane])] = desk.lanes[FENCE + lane]
        changed = changed_flags(labels, rows, desk) & real
        while changed:
            lane = lowest_bit(changed)
            changed &= changed - 1
            row, new = rows[at(lane)], np.int64(desk.winners[at(lane)])
            old, labels[at(row)] = np.int64(labels[at(row)]), new
            move_row(kind, table, centers, sums, ledger, row, old, new)
            if own >= 0:
                extremes[at(new), RADIUS] = max(extremes[at(new), RADIUS], desk.lanes[at(UPPER + lane)])
                extremes[at(new), TOP] = max(extremes[at(new), TOP], bounds.leads[at(row)])
            elif fenced and rest.resting[at(old)]:  # Its fence did not allow for that centre.
                rest.fences[at(row)] = 0
