"""One stage of an assignment. A program takes a chunk of rows through every phase, while they are in the cache:

    choose     the rows whose gap the drift has used up, or those that the stage before left in doubt
    rank       their least scores
    judge      which rows those settle; the others go to the next stage, unless two centres alone contend
    recheck    such pairs by the reference cost, and in the last stage all centres
    move       the rows whose label changed, from one cluster's sums to another's

The phases hand over `lists` in the program's own scratch memory, with a barrier between the writing and the reading.
Where the bounds have no gaps, a stage serves `nearest`: there are no sums, and the labels are its output.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.bounds import lower_distance, upper_distance
from xkmeans._kernels.triton.constants import INF, WARP
from xkmeans._kernels.triton.descent import entry_of
from xkmeans._kernels.triton.lists import (
    BEST,
    CHOSEN,
    CROWDED,
    MOVER,
    NEW_LABEL,
    NORM,
    OLD_LABEL,
    PAIRED,
    RIVAL,
    SECOND,
    THIRD,
    WINNER,
    ListScratch,
    append,
    floats,
    ints,
    reserve,
    scratch_of,
)
from xkmeans._kernels.triton.loading import RowView, from_strips, load_strips, load_tile, view_of
from xkmeans._kernels.triton.moves import move_rows
from xkmeans._kernels.triton.ranking import best_three, best_two
from xkmeans._kernels.triton.records import PAUSED, SCANNED
from xkmeans._kernels.triton.rows import locate, only_if, reference_costs
from xkmeans._kernels.triton.scores import direct_costs
from xkmeans._kernels.triton.triton_internals import condition


@triton.jit
def sweep(
    table: tl.tuple,
    screen: tl.tuple,
    packed: tl.tuple,
    bounds: tl.tuple,
    sums: tl.tuple,
    lists: tl.tuple,
    Log: tensor,
    step: tensor,
    FIRST: constexpr,
    LAST: constexpr,
    P: constexpr,
    COLUMNS: constexpr,
    TILE: constexpr,
) -> None:
    """Label rows by one screen: of the whole table in the FIRST stage, and otherwise those on the incoming list."""
    MOVED_ROWS: constexpr = WARP * TILE.warps * TILE.moving // COLUMNS  # at a time, COLUMNS of each
    total = table.n if FIRST else tl.load(lists.Counts)
    is_running = tl.load(Log + PAUSED, bounds.has_gaps != 0, 0.0) == 0
    total = tl.where(is_running, total, 0)
    Entry = entry_of(Log, step)
    scratch = scratch_of(lists)
    span = _even_span(total, tl.minimum(lists.room, TILE.span), TILE)
    start = tl.program_id(0) * span
    scanned = 0
    # What the compiler would hoist out of this loop would hold registers through every phase.
    while condition(start < total, disable_licm=True):
        count = 0
        while (start < total) & (count + span <= lists.room):
            count = _choose(bounds, lists, scratch, count, start, tl.minimum(start + span, total), FIRST, TILE)
            start += tl.num_programs(0) * span
        scanned += count
        tl.debug_barrier()

        _rank(table, screen, packed, lists.Staged, scratch, count, P, TILE)
        tl.debug_barrier()

        movers, paired, crowded = _judge(table, screen, packed, bounds, lists, scratch, count, LAST, P, TILE)
        tl.debug_barrier()

        if TILE.ranks == 3:
            movers = _recheck_pairs(table, screen, packed, bounds, scratch, paired, movers, P, TILE)
            if LAST:
                movers = _recheck_all(table, screen, packed, bounds, scratch, crowded, movers, P, TILE)
            tl.debug_barrier()

        if movers > 0:
            move_rows(table, screen, packed, bounds.Labels, sums, scratch, movers, Entry, P, MOVED_ROWS, COLUMNS)
    if FIRST:
        has_news = scanned * bounds.has_gaps != 0
        tl.atomic_add(Entry + SCANNED, tl.cast(scanned, tl.float64), has_news, sem="relaxed")


@triton.jit
def _even_span(total: tensor, most: tensor, TILE: constexpr) -> tensor:
    """How many rows a program takes in its turn: whole tiles, and so that all programs get about as many."""
    turns = tl.maximum(tl.cdiv(total, tl.num_programs(0) * most), 1)
    return tl.maximum(tl.cdiv(total, tl.num_programs(0) * turns * TILE.rows), 1) * TILE.rows


@triton.jit
def _choose(
    bounds: tl.tuple,
    lists: tl.tuple,
    scratch: ListScratch,
    count: tensor,
    start: tensor,
    stop: tensor,
    FIRST: constexpr,
    TILE: constexpr,
) -> tensor:
    """Add the rows from `start` to `stop` that need a scan to the `count` that are CHOSEN. Returns the new count."""
    rows = start + tl.arange(0, TILE.span)
    chosen = rows < stop
    if FIRST:
        has_gap = only_if(chosen, bounds.has_gaps)
        gaps = tl.load(bounds.Gaps + rows, has_gap, 0.0)
        labels = tl.load(bounds.Labels + rows, has_gap, -1)
        limits = tl.load(bounds.Limits + labels + 1, has_gap, INF)
        chosen &= ~(gaps > limits)
    else:
        rows = tl.load(lists.Incoming + rows, chosen, 0)
    places, count = append(count, chosen)
    tl.store(ints(scratch, CHOSEN) + places, rows, chosen)
    return count


@triton.jit
def _chosen_rows(scratch: ListScratch, at: tensor, count: tensor, TILE: constexpr) -> tensor:
    """A tile of the chosen rows. Row 0 fills it up."""
    places = at + tl.arange(0, TILE.rows)
    return tl.load(ints(scratch, CHOSEN) + places, places < count, 0)


@triton.jit
def _rank(
    table: tl.tuple,
    screen: tl.tuple,
    packed: tl.tuple,
    Staged: tensor,
    scratch: ListScratch,
    count: tensor,
    P: constexpr,
    TILE: constexpr,
) -> None:
    """Score the chosen rows at all centres, and list each row's norm, its least costs and their centres."""
    if TILE.ahead:
        coming = _chosen_rows(scratch, 0, count, TILE)
        loaded = load_strips(view_of(table, screen, packed, coming), 0, TILE)
    for at in range(0, count, TILE.rows):
        places = at + tl.arange(0, TILE.rows)
        if TILE.ahead:
            view = view_of(table, screen, packed, coming)
            coming = _chosen_rows(scratch, at + TILE.rows, count, TILE)
            norms, operands = from_strips(view, loaded, TILE)
            loaded = load_strips(view_of(table, screen, packed, coming), 0, TILE)
        else:
            view = view_of(table, screen, packed, _chosen_rows(scratch, at, count, TILE))
            norms, operands = load_tile(view, screen, packed, Staged, P, TILE)

        if TILE.ranks == 2 and TILE.form != "direct":
            best, second, winners = best_two(view, operands, screen, packed, P, TILE)
        else:  # What is not stored is not computed.
            best, second, third, winners, rivals = best_three(view, operands, screen, packed, P, TILE)

        if TILE.ranks == 3:
            tl.store(floats(scratch, THIRD) + places, third)
            tl.store(ints(scratch, RIVAL) + places, rivals)
        tl.store(floats(scratch, NORM) + places, norms)
        tl.store(floats(scratch, BEST) + places, best)
        tl.store(floats(scratch, SECOND) + places, second)
        tl.store(ints(scratch, WINNER) + places, winners)


@triton.jit
def _judge(
    table: tl.tuple,
    screen: tl.tuple,
    packed: tl.tuple,
    bounds: tl.tuple,
    lists: tl.tuple,
    scratch: ListScratch,
    count: tensor,
    LAST: constexpr,
    P: constexpr,
    TILE: constexpr,
) -> tl.tuple:
    """Settle the rows whose winner is sure, and list the others. Returns the lengths of MOVER, PAIRED and CROWDED."""
    movers = 0
    paired = 0
    crowded = 0
    for at in range(0, count, TILE.span):
        places = at + tl.arange(0, TILE.span)
        live = places < count
        rows = tl.load(ints(scratch, CHOSEN) + places, live, 0)
        winners = tl.load(ints(scratch, WINNER) + places, live, 0)
        norms = tl.load(floats(scratch, NORM) + places, live, 0.0)
        best = tl.load(floats(scratch, BEST) + places, live, 0.0)
        second = tl.load(floats(scratch, SECOND) + places, live, 0.0)

        upper = upper_distance(best, winners, norms, table.d, screen, packed, P, TILE)
        gaps = lower_distance(second, norms, table.d, screen, P, TILE) - upper
        movers = _settle(bounds, scratch, movers, rows, winners, gaps, live & (gaps > 0))

        in_doubt = live & ~(gaps > 0)
        if TILE.ranks == 3:
            third = tl.load(floats(scratch, THIRD) + places, live, 0.0)
            is_pair = in_doubt & (lower_distance(third, norms, table.d, screen, P, TILE) > upper)
            new_places, paired = append(paired, is_pair)
            tl.store(ints(scratch, PAIRED) + new_places, places, is_pair)
            in_doubt &= ~is_pair
        if LAST:
            new_places, crowded = append(crowded, in_doubt)
            tl.store(ints(scratch, CROWDED) + new_places, rows, in_doubt)
        else:
            tl.store(lists.Outgoing + reserve(lists.Counts + 1, in_doubt), rows, in_doubt)
    return movers, paired, crowded


@triton.jit
def _settle(
    bounds: tl.tuple, scratch: ListScratch, movers: tensor, rows: tensor, labels: tensor, gaps: tensor, settled: tensor
) -> tensor:
    """Record the gaps of rows whose label is known, and add those that move to the `movers`. Returns the new count.

    Several warps may hold copies of one lane, so a label that is read here is not written until after a barrier.
    """
    if bounds.has_gaps != 0:
        old = tl.load(bounds.Labels + rows, settled, 0)
        tl.store(bounds.Gaps + rows, gaps + tl.load(bounds.Bases + labels, settled, 0.0), settled)
        changed = settled & (labels != old)
        places, movers = append(movers, changed)
        tl.store(ints(scratch, MOVER) + places, rows, changed)
        tl.store(ints(scratch, OLD_LABEL) + places, old, changed)
        tl.store(ints(scratch, NEW_LABEL) + places, labels, changed)
    else:
        tl.store(bounds.Labels + rows, labels, settled)
    return movers


@triton.jit
def _recheck_pairs(
    table: tl.tuple,
    screen: tl.tuple,
    packed: tl.tuple,
    bounds: tl.tuple,
    scratch: ListScratch,
    count: tensor,
    movers: tensor,
    P: constexpr,
    TILE: constexpr,
) -> tensor:
    """Settle the PAIRED rows by two reference costs. Each thread takes one row at one of its two centres."""
    PAIRS: constexpr = WARP * TILE.warps // 2
    for at in range(0, count, PAIRS):
        lanes = tl.arange(0, 2 * PAIRS)
        places = tl.load(ints(scratch, PAIRED) + tl.minimum(at + lanes // 2, count - 1))
        rows = tl.load(ints(scratch, CHOSEN) + places)
        winners = tl.load(ints(scratch, WINNER) + places)
        rivals = tl.load(ints(scratch, RIVAL) + places)
        candidates = tl.where(lanes % 2 == 0, tl.minimum(winners, rivals), tl.maximum(winners, rivals))
        cost_at_low, cost_at_high = _evens_and_odds(
            reference_costs(table, rows, packed.Centers, candidates, screen.p, P)
        )
        low, high = _evens_and_odds(candidates)
        live = at + tl.arange(0, PAIRS) < count
        labels = tl.where(cost_at_high < cost_at_low, high, low)
        pair_rows = _evens_and_odds(rows)[0]
        movers = _settle(bounds, scratch, movers, pair_rows, labels, tl.zeros([PAIRS], tl.float32), live)
    return movers


@triton.jit
def _evens_and_odds(values: tensor) -> tl.tuple:
    return tl.split(tl.reshape(values, [values.shape[0] // 2, 2]))


@triton.jit
def _recheck_all(
    table: tl.tuple,
    screen: tl.tuple,
    packed: tl.tuple,
    bounds: tl.tuple,
    scratch: ListScratch,
    count: tensor,
    movers: tensor,
    P: constexpr,
    TILE: constexpr,
) -> tensor:
    """Settle the CROWDED rows by their reference costs at all centres."""
    for at in range(0, count, TILE.rows):
        places = at + tl.arange(0, TILE.rows)
        rows = tl.load(ints(scratch, CROWDED) + tl.minimum(places, count - 1))
        Starts, factors = locate(table, rows)
        view = RowView(Starts, factors, table.column_stride, table.d, packed.Origin)
        best = tl.full([TILE.rows], INF, tl.float64)
        labels = tl.zeros([TILE.rows], tl.int32)
        for first in range(0, packed.k, TILE.centers):
            candidates = first + tl.arange(0, TILE.centers)
            costs = direct_costs(view, screen.p, packed.Columns, packed.column_pitch, first, packed.k, P, TILE)
            least = tl.min(costs, 0)
            winners = tl.min(tl.where(costs == least[None, :], candidates[:, None], packed.k - 1), 0)
            labels = tl.where(least < best, winners, labels)
            best = tl.minimum(best, least)
        movers = _settle(bounds, scratch, movers, rows, labels, tl.zeros([TILE.rows], tl.float32), places < count)
    return movers
