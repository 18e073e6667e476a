"""One stage of an assignment. A program takes a chunk of rows through every phase, while they are in the cache:

    choose     the rows whose lead has worn out, or those that the stage before left in doubt
    rank       their least scores
    judge      which rows those settle; the others go to the next stage, unless two centres alone contend
    recheck    such pairs by the reference cost, and in the last stage all centres
    move       the rows whose label changed, from one cluster's sums to another's

The phases hand over short lists in the program's own scratch memory, with a barrier between the writing and the
reading. Without `tracked`, a stage serves `nearest`: there are no bounds and no sums, and the labels are its output.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.moves import move_rows
from xkmeans._kernels.triton.ranking import best_three, best_two
from xkmeans._kernels.triton.records import BATCH, ENTRIES, ENTRY, PAUSED, SCANNED
from xkmeans._kernels.triton.rows import INF, append, locate, reference_costs, reserve, when
from xkmeans._kernels.triton.scores import (
    View,
    describe,
    describe_loaded,
    direct_costs,
    load_strips,
    lower_distance,
    upper_distance,
    view_of,
)

# A program's own lists. The first seven run side by side, as do the rows that moved with their two labels.
CHOSEN, NORM, BEST, SECOND, THIRD, LABEL, RIVAL, PAIRED, CROWDED, MOVER, SOURCE, TARGET = map(constexpr, range(12))
PRIVATE_LISTS = constexpr(12)


@triton.jit
def sweep(
    table: tl.tuple,
    plan: tl.tuple,
    panel: tl.tuple,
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
    total = table.n if FIRST else tl.load(lists.Counts)
    total = tl.where(tl.load(Log + PAUSED, bounds.tracked != 0, 0.0) == 0, total, 0)
    Entry = Log + ENTRIES + step % BATCH * ENTRY
    own = lists.Private + tl.program_id(0).to(tl.int64) * PRIVATE_LISTS * lists.room, lists.room
    span = _even_span(total, tl.minimum(lists.room, TILE.span), TILE)
    start, scanned = tl.program_id(0) * span, 0
    while tl.condition(start < total, disable_licm=True):
        count = 0
        while (start < total) & (count + span <= lists.room):
            count = _choose(bounds, lists, own, count, start, tl.minimum(start + span, total), FIRST, TILE)
            start += tl.num_programs(0) * span
        scanned += count
        tl.debug_barrier()
        _rank(table, plan, panel, lists.Staged, own, count, P, TILE)
        tl.debug_barrier()
        moves, pairs, crowded = _judge(table, plan, panel, bounds, lists, own, count, LAST, P, TILE)
        tl.debug_barrier()
        if TILE.ranks == 3:
            moves = _recheck_pairs(table, plan, panel, bounds, own, pairs, moves, P, TILE)
            if LAST:
                moves = _recheck_all(table, plan, panel, bounds, own, crowded, moves, P, TILE)
            tl.debug_barrier()
        if moves > 0:
            movers = _list(own, MOVER), _list(own, SOURCE), _list(own, TARGET), moves
            move_rows(
                table,
                plan,
                panel,
                bounds.Labels,
                sums,
                movers,
                Entry,
                P,
                32 * TILE.warps * TILE.moving // COLUMNS,
                COLUMNS,
            )
    if FIRST:
        tl.atomic_add(Entry + SCANNED, tl.cast(scanned, tl.float64), scanned * bounds.tracked != 0, sem="relaxed")


@triton.jit
def _even_span(total: tensor, most: tensor, TILE: constexpr) -> tensor:
    """How many rows a program takes in its turn: whole tiles, and so that all programs get about as many."""
    turns = tl.maximum(tl.cdiv(total, tl.num_programs(0) * most), 1)
    return tl.maximum(tl.cdiv(total, tl.num_programs(0) * turns * TILE.rows), 1) * TILE.rows


@triton.jit
def _list(own: tl.tuple, WHICH: constexpr) -> tensor:
    return own[0] + WHICH * own[1]


@triton.jit
def _floats(own: tl.tuple, WHICH: constexpr) -> tensor:
    return _list(own, WHICH).to(tl.pointer_type(tl.float32), bitcast=True)


@triton.jit
def _choose(
    bounds: tl.tuple,
    lists: tl.tuple,
    own: tl.tuple,
    count: tensor,
    start: tensor,
    stop: tensor,
    FIRST: constexpr,
    TILE: constexpr,
) -> tensor:
    rows = start + tl.arange(0, TILE.span)
    chosen = rows < stop
    if FIRST:
        known = when(chosen, bounds.tracked)
        gaps = tl.load(bounds.Gaps + rows, known, 0.0)
        chosen &= ~(gaps > tl.load(bounds.Limits + tl.load(bounds.Labels + rows, known, -1) + 1, known, INF))
    else:
        rows = tl.load(lists.Incoming + rows, chosen, 0)
    places, count = append(count, chosen)
    tl.store(_list(own, CHOSEN) + places, rows, chosen)
    return count


@triton.jit
def _listed_rows(own: tl.tuple, at: tensor, count: tensor, TILE: constexpr) -> tensor:
    """A tile of the chosen rows. Row 0 fills it up."""
    places = at + tl.arange(0, TILE.rows)
    return tl.load(_list(own, CHOSEN) + places, places < count, 0)


@triton.jit
def _rank(
    table: tl.tuple,
    plan: tl.tuple,
    panel: tl.tuple,
    Staged: tensor,
    own: tl.tuple,
    count: tensor,
    P: constexpr,
    TILE: constexpr,
) -> None:
    if TILE.ahead:
        coming = _listed_rows(own, 0, count, TILE)
        loaded = load_strips(view_of(table, plan, panel, coming), 0, TILE)
    for at in range(0, count, TILE.rows):
        places = at + tl.arange(0, TILE.rows)
        if TILE.ahead:
            view = view_of(table, plan, panel, coming)
            coming = _listed_rows(own, at + TILE.rows, count, TILE)
            norms, known = describe_loaded(view, loaded, TILE)
            loaded = load_strips(view_of(table, plan, panel, coming), 0, TILE)
        else:
            view = view_of(table, plan, panel, _listed_rows(own, at, count, TILE))
            norms, known = describe(view, plan, panel, Staged, P, TILE)
        if TILE.ranks == 2 and TILE.form != "direct":
            best, second, labels = best_two(view, known, plan, panel, P, TILE)
        else:  # What is not stored is not computed.
            best, second, third, labels, rivals = best_three(view, known, plan, panel, P, TILE)
        if TILE.ranks == 3:
            tl.store(_floats(own, THIRD) + places, third)
            tl.store(_list(own, RIVAL) + places, rivals)
        tl.store(_floats(own, NORM) + places, norms)
        tl.store(_floats(own, BEST) + places, best)
        tl.store(_floats(own, SECOND) + places, second)
        tl.store(_list(own, LABEL) + places, labels)


@triton.jit
def _judge(
    table: tl.tuple,
    plan: tl.tuple,
    panel: tl.tuple,
    bounds: tl.tuple,
    lists: tl.tuple,
    own: tl.tuple,
    count: tensor,
    LAST: constexpr,
    P: constexpr,
    TILE: constexpr,
) -> tl.tuple:
    """Returns how many rows it listed as moved, as having two contenders, and as having more in the last stage."""
    moves, pairs, crowded = 0, 0, 0
    for at in range(0, count, TILE.span):
        places = at + tl.arange(0, TILE.span)
        live = places < count
        rows, labels = tl.load(_list(own, CHOSEN) + places, live, 0), tl.load(_list(own, LABEL) + places, live, 0)
        norms = tl.load(_floats(own, NORM) + places, live, 0.0)
        best, second = (
            tl.load(_floats(own, BEST) + places, live, 0.0),
            tl.load(_floats(own, SECOND) + places, live, 0.0),
        )
        upper = upper_distance(best, labels, norms, table.d, plan, panel, P, TILE)
        gaps = lower_distance(second, norms, table.d, plan, P, TILE) - upper
        moves = _settle(bounds, own, moves, rows, labels, gaps, live & (gaps > 0))
        doubtful = live & ~(gaps > 0)
        if TILE.ranks == 3:
            third = tl.load(_floats(own, THIRD) + places, live, 0.0)
            paired = doubtful & (lower_distance(third, norms, table.d, plan, P, TILE) > upper)
            spots, pairs = append(pairs, paired)
            tl.store(_list(own, PAIRED) + spots, places, paired)
            doubtful &= ~paired
        if LAST:
            spots, crowded = append(crowded, doubtful)
            tl.store(_list(own, CROWDED) + spots, rows, doubtful)
        else:
            tl.store(lists.Outgoing + reserve(lists.Counts + 1, doubtful), rows, doubtful)
    return moves, pairs, crowded


@triton.jit
def _settle(
    bounds: tl.tuple, own: tl.tuple, moves: tensor, rows: tensor, labels: tensor, gaps: tensor, settled: tensor
) -> tensor:
    """Record the leads of rows whose label is known, and list those that move. Returns the length of that list.

    Several warps may hold copies of one lane, so a label that is read here is not written until after a barrier.
    """
    if bounds.tracked != 0:
        old = tl.load(bounds.Labels + rows, settled, 0)
        tl.store(bounds.Gaps + rows, gaps + tl.load(bounds.Bases + labels, settled, 0.0), settled)
        moved = settled & (labels != old)
        places, moves = append(moves, moved)
        tl.store(_list(own, MOVER) + places, rows, moved)
        tl.store(_list(own, SOURCE) + places, old, moved)
        tl.store(_list(own, TARGET) + places, labels, moved)
    else:
        tl.store(bounds.Labels + rows, labels, settled)
    return moves


@triton.jit
def _recheck_pairs(
    table: tl.tuple,
    plan: tl.tuple,
    panel: tl.tuple,
    bounds: tl.tuple,
    own: tl.tuple,
    count: tensor,
    moves: tensor,
    P: constexpr,
    TILE: constexpr,
) -> tensor:
    """Decide between two centres by their reference costs. Each thread takes one row at one of them."""
    PAIRS: constexpr = 16 * TILE.warps
    for at in range(0, count, PAIRS):
        lanes = tl.arange(0, 2 * PAIRS)
        places = tl.load(_list(own, PAIRED) + tl.minimum(at + lanes // 2, count - 1))
        rows = tl.load(_list(own, CHOSEN) + places)
        a, b = tl.load(_list(own, LABEL) + places), tl.load(_list(own, RIVAL) + places)
        owners = tl.where(lanes % 2 == 0, tl.minimum(a, b), tl.maximum(a, b))
        at_low, at_high = _sides(reference_costs(table, rows, panel.Centers, owners, plan.p, P))
        low, high = _sides(owners)
        live = at + tl.arange(0, PAIRS) < count
        labels = tl.where(at_high < at_low, high, low)
        moves = _settle(bounds, own, moves, _sides(rows)[0], labels, tl.zeros([PAIRS], tl.float32), live)
    return moves


@triton.jit
def _sides(values: tensor) -> tl.tuple:
    """The even lanes and the odd ones."""
    return tl.split(tl.reshape(values, [values.shape[0] // 2, 2]))


@triton.jit
def _recheck_all(
    table: tl.tuple,
    plan: tl.tuple,
    panel: tl.tuple,
    bounds: tl.tuple,
    own: tl.tuple,
    count: tensor,
    moves: tensor,
    P: constexpr,
    TILE: constexpr,
) -> tensor:
    """Decide among all centres by their reference costs."""
    for at in range(0, count, TILE.rows):
        places = at + tl.arange(0, TILE.rows)
        rows = tl.load(_list(own, CROWDED) + tl.minimum(places, count - 1))
        starts, factors = locate(table, rows)
        view = View(starts, factors, table.col_step, table.d, panel.Origin)
        best, labels = tl.full([TILE.rows], INF, tl.float64), tl.zeros([TILE.rows], tl.int32)
        for first in range(0, panel.k, TILE.centers):
            owners = first + tl.arange(0, TILE.centers)
            costs = direct_costs(view, plan.p, panel.Columns, panel.column_pitch, first, panel.k, P, TILE)
            least = tl.min(costs, 0)
            lowest = tl.min(tl.where(costs == least[None, :], owners[:, None], panel.k - 1), 0)
            labels = tl.where(least < best, lowest, labels)
            best = tl.minimum(best, least)
        moves = _settle(bounds, own, moves, rows, labels, tl.zeros([TILE.rows], tl.float32), places < count)
    return moves
