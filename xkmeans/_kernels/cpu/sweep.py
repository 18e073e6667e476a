"""The assignment pass: choose the rows whose label may have changed, scan them in tiles, and move those that did.

A tile is scanned against one list of centres, so rows wait in queues until a tile of like rows is full:

* With `apart`, there is a queue for each label. Such a tile lies near one centre, and only centres within twice
  its radius of that one can win a row. This pays in few dimensions.
* With `standings`, every row is scanned, and queue 1 holds those whose last scores are known. They meet only the
  centres that have moved, and go round again if that leaves a doubt. This pays late in a descent with many clusters.
* Queue 0 scans every centre.
"""

import numpy as np

from xkmeans._base.inputs import MOST_COLUMNS
from xkmeans._kernels.cpu.compiling import Kind, at, inlined, kernel
from xkmeans._kernels.cpu.loading import load_tile
from xkmeans._kernels.cpu.moves import move_row
from xkmeans._kernels.cpu.records import (
    AHEAD,
    BATCH,
    BEST,
    CEILING,
    LEAD,
    RECHECKED,
    SCANNED,
    SCORED,
    SECOND,
    UNSAFE,
    UPPER,
    Bounds,
    Desk,
    Ledger,
    Panel,
    Standings,
    Sums,
    Table,
)
from xkmeans._kernels.cpu.rows import flag_unsafe, list_flagged, list_lines, lowest_bit, quick_cost, reference_costs
from xkmeans._kernels.cpu.scoring import clear_ranking, rank_tile, rank_with_discounts
from xkmeans._kernels.cpu.screening import (
    changed_flags,
    find_doubts,
    largest_lead,
    list_near,
    measure_own,
    store_leads,
)
from xkmeans._kernels.cpu.sharing import claim, dismiss, invite, own_copy
from xkmeans._kernels.cpu.target import LANES, TILE

_REORDERED = 1 + MOST_COLUMNS * 2.0**-48  # Well above the ratio of two sums of the same terms.


@inlined
def _find_unsafe(table: Table, bounds: Bounds, chunk: range, scan_all: bool, ledger: Ledger) -> int:
    """List the rows that need a scan, from `ledger.unsafe[TILE]` on; returns where they end."""
    ledger.counts[UNSAFE] += flag_unsafe(table, bounds, chunk.start, chunk.stop, ledger.flags)
    flagged = len(chunk) // LANES if bounds.leads.size and not scan_all else 0
    return list_flagged(ledger.flags, flagged, chunk.start, chunk.stop, ledger.unsafe, TILE)


@inlined
def _enqueue(
    labels: np.ndarray, by_label: bool, scores: np.ndarray, ledger: Ledger, queued: int, found: int
) -> tuple[int, int]:
    """Queue unsafe rows until a tile is full. Returns how far it got, and that tile's queue or -1."""
    unsafe, queues, lengths = ledger.unsafe, ledger.queues, ledger.lengths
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
def _resume(standings: Standings, labels: np.ndarray, rows: np.ndarray, desk: Desk) -> None:
    """Start the ranking from the last one. A row whose centre has moved has no best yet, only a score to beat."""
    for lane in range(TILE):
        row = at(rows[lane])
        desk.winners[lane] = labels[row]
        desk.lanes[BEST + lane] = standings.scores[row, at(standings.moved[at(labels[row])])]
        desk.lanes[SECOND + lane] = standings.scores[row, 1]


@inlined
def _discount(panel: Panel, label: int) -> float:
    return panel.discounts[at(label)] if panel.discounts.size else 1.0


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
    ceiling, rivals, lowest, bar = min(desk.lanes[CEILING + lane], 1e38), 0, np.inf, np.inf
    for place in range(count):  # The reference cost adds one term at a time, so a quicker sum goes first.
        if not desk.scores[at(place * TILE + lane)] > ceiling:
            label = listed[at(place)]
            cost = quick_cost(kind, table, centers, row, label) * _discount(panel, label)
            if cost < lowest:
                bar = cost * _REORDERED + 2.0**-1060
                rivals, lowest = 0 if bar < lowest else rivals, cost
            if cost <= bar:
                desk.rivals[at(rivals)], desk.winners[lane] = label, label
                rivals += 1
    lowest = np.inf
    for first in range(0, rivals if rivals > 1 else 0, BATCH):
        pairs = min(BATCH, rivals - first)
        for pair in range(pairs):
            desk.pair_rows[pair], desk.pair_labels[pair] = row, desk.rivals[at(first + pair)]
        reference_costs(kind, table, centers, pairs, desk)
        for pair in range(pairs):
            label = desk.pair_labels[pair]
            cost = desk.pair_costs[pair] * _discount(panel, label)
            if cost < lowest or (cost == lowest and label < desk.winners[lane]):
                lowest, desk.winners[lane] = cost, label


@kernel
def sweep(
    kind: Kind,
    thread: int,
    board: np.ndarray,
    form: int,
    table: Table,
    centers: np.ndarray,
    panel: Panel,
    apart: np.ndarray,
    standings: Standings,
    bounds: Bounds,
    desks: Desk,
    ledgers: Ledger,
    sums: Sums,
) -> None:
    """Label rows. With discounts in the panel, the label that a row has is barred to it."""
    invite(thread, board)
    (k, d), desk, ledger = centers.shape, own_copy(desks, thread), own_copy(ledgers, thread)
    tally = sums.spares[thread - 1] if thread else sums.table
    labels, unsafe, scores, by_label = bounds.labels, ledger.unsafe, standings.scores, apart.size > 0
    claiming, found, queued, fetched, unflushed = True, TILE, TILE, TILE, k
    while True:
        queued, queue = _enqueue(labels, by_label, scores, ledger, queued, found)
        if queue < 0 and claiming:
            chunk = claim(thread, board)
            claiming, queued, fetched = len(chunk) > 0, TILE, TILE
            found = _find_unsafe(table, bounds, chunk, scores.size > 0, ledger)
            continue
        if queue < 0:  # All rows are claimed, but some queues are partly full.
            while unflushed >= 0 and ledger.lengths[unflushed] == 0:
                unflushed -= 1
            if unflushed < 0:
                break
            queue = unflushed
        rows, size = ledger.queues[at(queue * TILE) :], ledger.lengths[at(queue)]
        ledger.lengths[at(queue)] = 0
        for lane in range(size, TILE):  # Spare lanes repeat a row, and so write what its own lane does.
            rows[at(lane)] = rows[0]

        load_tile(kind, form, table, rows, panel, desk)
        clear_ranking(desk)
        listed, count, home, resumed = panel.everyone, k, queue - 1 if by_label else -1, queue > 0 and not by_label
        if home >= 0:
            radius = measure_own(kind, form, panel, d, home, desk)
            ledger.radii[at(home)] = max(ledger.radii[at(home)], radius)
            listed, count = desk.shortlist, list_near(panel, apart, bounds, home, radius, desk)
        elif resumed:
            _resume(standings, labels, rows, desk)
            listed, count = standings.listed, standings.listed.size - TILE
        horizon = min(queued + (TILE if d > 64 else 3 * TILE), found)
        lines, fetched = list_lines(table, unsafe, max(fetched, horizon - AHEAD), horizon, desk.lines), horizon
        rank_tile(kind, form, panel, d, listed, count, lines, desk)
        if panel.discounts.size:
            rank_with_discounts(panel, labels, rows, desk)
        real = (1 << size) - 1
        doubts = find_doubts(kind, form, panel, d, desk) & real

        for lane in range(size if scores.size else 0):
            scores[at(rows[lane]), 0] = desk.lanes[BEST + lane]
            scores[at(rows[lane]), 1] = -np.inf if doubts >> lane & 1 else desk.lanes[SECOND + lane]
        while doubts:
            lane = lowest_bit(doubts)
            doubts &= doubts - 1
            desk.lanes[at(LEAD + lane)] = 0
            if resumed:
                queued, real = queued - 1, real & ~(1 << lane)
                unsafe[at(queued)] = rows[at(lane)]
            else:
                _recheck(kind, table, centers, panel, rows[at(lane)], lane, listed, count, desk)
                ledger.counts[RECHECKED] += bounds.leads.size > 0
        if not bounds.leads.size:
            for lane in range(size):
                labels[at(rows[lane])] = desk.winners[lane]
            continue

        ledger.counts[SCANNED] += size
        ledger.counts[SCORED] += size * count
        for lane in range(size, TILE):
            desk.winners[at(lane)], desk.lanes[at(LEAD + lane)] = desk.winners[0], desk.lanes[LEAD]
        store_leads(bounds, rows, desk)
        if home >= 0:
            ledger.tops[at(home)] = max(ledger.tops[at(home)], largest_lead(desk) + bounds.bases[at(home)])
        changed = changed_flags(labels, rows, home, desk) & real
        while changed:
            lane = lowest_bit(changed)
            changed &= changed - 1
            row, new = rows[at(lane)], np.int64(desk.winners[at(lane)])
            old, labels[at(row)] = np.int64(labels[at(row)]), new
            move_row(kind, table, centers, sums, tally, ledger, row, old, new)
            if home >= 0:
                ledger.radii[at(new)] = max(ledger.radii[at(new)], desk.lanes[at(UPPER + lane)])
                ledger.tops[at(new)] = max(ledger.tops[at(new)], bounds.leads[at(row)])
    dismiss(thread, board)
