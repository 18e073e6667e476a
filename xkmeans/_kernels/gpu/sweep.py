"""The kernels of an assignment. Each works through a list of rows, whose length it reads on the device.

    select -> screen -> screen ... -> exhaust      rows that three or more centres contend for go right
                 |         |             |
                 +-> duel <+             |         rows with two contenders
                 |    |                  |
                 +----+--> move <--------+         rows whose label changed

No kernel both reads and writes an array, other than by atomics: several warps may hold copies of one lane, and a
slow one would read what a fast one wrote. So `move` stores the labels that the others find. Without `tracked`, the
kernels serve `nearest`: there are no bounds, and `Labels` is the output.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.gpu.rows import append_three, cells, listed, locate, reference_costs, reserve, root, term, when
from xkmeans._kernels.gpu.scores import (
    GROW,
    INF,
    POWER,
    RELATIVE,
    SCALE,
    describe,
    direct_costs,
    least_distance,
    scores,
)

# The places in `Counts`. From WAITING on, each is the length of the list that the next screen takes.
DUELS, MOVES, WAITING = map(constexpr, range(3))
INF_BITS = constexpr(0x7F800000)


@triton.jit
def select(
    Labels: tensor,
    Leads: tensor,
    Limits: tensor,
    Later: tensor,
    Counts: tensor,
    n: tensor,
    tracked: tensor,
    BN: constexpr,
) -> None:
    """List the rows whose lead has worn out."""
    rows = tl.program_id(0) * BN + tl.arange(0, BN)
    known = when(rows < n, tracked)
    limits = tl.load(Limits + tl.load(Labels + rows, known, -1) + 1, known, INF)
    chosen = (rows < n) & ~(tl.load(Leads + rows, known, 0.0) > limits)
    tl.store(Later + reserve(Counts + WAITING, chosen), rows, chosen)


@triton.jit
def _settle(books: tl.tuple, rows: tensor, labels: tensor, leads: tensor, settled: tensor) -> None:
    Labels, Leads, Bases, Moves, Counts, n, tracked = books
    if tracked != 0:
        old = tl.load(Labels + rows)
        tl.store(Leads + rows, leads + tl.load(Bases + labels, settled, 0.0), settled)
        append_three(Moves, Counts + MOVES, n, settled & (labels != old), rows, old, labels)
    else:
        tl.store(Labels + rows, labels, settled)


@triton.jit
def _next_above(keys: tensor, floor: tensor, AXIS: constexpr) -> tensor:
    """Each row's least key above `floor`. The subtraction wraps the others round to the top."""
    step = floor + 1
    above = (keys - tl.expand_dims(step, AXIS)).to(tl.uint32, bitcast=True)
    return tl.min(above, AXIS).to(tl.int32, bitcast=True) + step


@triton.jit
def _best_three(
    view: tl.tuple,
    known: tl.tuple,
    Plan: tensor,
    panel: tl.tuple,
    P: constexpr,
    FORM: constexpr,
    BK: constexpr,
    BD: constexpr,
    WHOLE: constexpr,
    AXIS: constexpr,
) -> tl.tuple:
    """Each row's three least scores, rounded down, and the centres of the first two.

    The bits of a score order as it does. With its lane in the last of them, one integer minimum finds both.
    """
    lanes = tl.arange(0, BK)
    first = tl.full(view[0].shape, INF_BITS, tl.int32)
    second, third = first, first
    first_at, second_at = tl.zeros_like(first), tl.zeros_like(first)
    for at in range(0, panel[4], BK):
        found = scores(view, known, Plan, panel, at, P, FORM, BK, BD, WHOLE)
        keys = (found.to(tl.int32, bitcast=True) & (0x7FFFFFFF - (BK - 1))) | tl.expand_dims(lanes, 1 - AXIS)
        one = tl.min(keys, AXIS)
        two = _next_above(keys, one, AXIS)
        third = tl.minimum(third, _next_above(keys, two, AXIS))
        third = tl.minimum(third, tl.minimum(tl.maximum(second, one), tl.maximum(first, two)))
        second_at = tl.where(one < first, tl.where(two < first, at, first_at), tl.where(one < second, at, second_at))
        second = tl.minimum(tl.minimum(second, two), tl.maximum(first, one))
        first_at = tl.where(one < first, at, first_at)
        first = tl.minimum(first, one)
    labels, rivals = first_at + (first & (BK - 1)), second_at + (second & (BK - 1))
    return _score_of(first, BK), _score_of(second, BK), _score_of(third, BK), labels, rivals


@triton.jit
def _score_of(keys: tensor, BK: constexpr) -> tensor:
    return (keys & -BK).to(tl.float32, bitcast=True)


@triton.jit
def screen(
    X: tensor, row_step: tensor, col_step: tensor, d: tensor, Factors: tensor, factored: tensor,
    Plan: tensor, Images: tensor, High: tensor, Low: tensor, Offsets: tensor, k: tensor,
    Labels: tensor, Leads: tensor, Bases: tensor, tracked: tensor,
    Waiting: tensor, Later: tensor, Duels: tensor, Moves: tensor, Counts: tensor, n: tensor, stage: tensor,
    P: constexpr, FORM: constexpr, BN: constexpr, BK: constexpr, BD: constexpr, WHOLE: constexpr, AXIS: constexpr,
) -> None:  # fmt: skip
    """The one assignment template: images, scores, the best three and the bounds, all in registers."""
    count = tl.load(Counts + WAITING + stage)
    if FORM == "split":
        Offsets += 2 * k
    for at in range(tl.program_id(0) * BN, count, tl.num_programs(0) * BN):
        rows, live = listed(Waiting, count, at, BN)
        starts, factors = locate(X, row_step, Factors, factored, rows)
        view = starts, (factors * tl.load(Plan + SCALE)).to(X.dtype.element_ty), col_step, d
        known, spare, margins = describe(view, Plan, P, FORM, BD, WHOLE)
        best, second, third, labels, rivals = _best_three(
            view, known, Plan, (Images, High, Low, Offsets, k), P, FORM, BK, BD, WHOLE, AXIS
        )
        most = best * (1 + BK * 2.0**-22)  # for the bits that the lane took
        if FORM != "direct":
            most = (most + 2 * (spare + tl.load(Offsets + k + labels))) * GROW
        upper = root(most, tl.load(Plan + POWER), P) * (1 + tl.load(Plan + RELATIVE).to(tl.float32)) + margins
        leads = least_distance(second, margins, Plan, P, FORM) - upper
        sure = live & (leads > 0)
        paired = live & ~sure & (least_distance(third, margins, Plan, P, FORM) > upper)
        crowded = live & ~sure & ~paired
        _settle((Labels, Leads, Bases, Moves, Counts, n, tracked), rows, labels, leads, sure)
        if tl.max((live & ~sure).to(tl.int32), 0) > 0:
            append_three(Duels, Counts + DUELS, n, paired, rows, labels, rivals)
            tl.store(Later + reserve(Counts + WAITING + stage + 1, crowded), rows, crowded)


@triton.jit
def duel(
    X: tensor, row_step: tensor, col_step: tensor, d: tensor, Factors: tensor, factored: tensor,
    Plan: tensor, Centers: tensor, Labels: tensor, Leads: tensor, Bases: tensor, tracked: tensor,
    Duels: tensor, Moves: tensor, Counts: tensor, n: tensor, P: constexpr, BN: constexpr,
) -> None:  # fmt: skip
    """Decide between two centres by their reference costs."""
    count, p = tl.load(Counts + DUELS), tl.load(Plan + POWER)
    for at in range(tl.program_id(0) * BN, count, tl.num_programs(0) * BN):
        rows, live = listed(Duels, count, at, BN)
        a, b = listed(Duels + n, count, at, BN)[0], listed(Duels + 2 * n, count, at, BN)[0]
        low, high = tl.minimum(a, b), tl.maximum(a, b)
        starts, factors = locate(X, row_step, Factors, factored, rows)
        at_low = reference_costs(starts, col_step, factors, Centers, low, d, p, P)
        labels = tl.where(reference_costs(starts, col_step, factors, Centers, high, d, p, P) < at_low, high, low)
        _settle((Labels, Leads, Bases, Moves, Counts, n, tracked), rows, labels, tl.zeros([BN], tl.float32), live)


@triton.jit
def exhaust(
    X: tensor, row_step: tensor, col_step: tensor, d: tensor, Factors: tensor, factored: tensor,
    Plan: tensor, Columns: tensor, k: tensor,
    Labels: tensor, Leads: tensor, Bases: tensor, tracked: tensor,
    Waiting: tensor, Moves: tensor, Counts: tensor, n: tensor, stage: tensor,
    P: constexpr, BN: constexpr, BK: constexpr,
) -> None:  # fmt: skip
    """Decide among all centres by their reference costs."""
    count = tl.load(Counts + WAITING + stage)
    for at in range(tl.program_id(0) * BN, count, tl.num_programs(0) * BN):
        rows, live = listed(Waiting, count, at, BN)
        starts, factors = locate(X, row_step, Factors, factored, rows)
        best, labels = tl.full([BN], INF, tl.float64), tl.zeros([BN], tl.int32)
        for first in range(0, k, BK):
            owners = first + tl.arange(0, BK)
            costs = direct_costs((starts, factors, col_step, d), Plan, Columns, first, k, P, BK)
            least = tl.min(costs, 0)
            labels = tl.where(least < best, tl.min(tl.where(costs == least[None, :], owners[:, None], k), 0), labels)
            best = tl.minimum(best, least)
        _settle((Labels, Leads, Bases, Moves, Counts, n, tracked), rows, labels, tl.zeros([BN], tl.float32), live)


@triton.jit
def _transfer(to: tensor, back: tensor, parts: tensor, live: tensor, placed: tensor) -> None:
    tl.atomic_add(to, parts, live & (parts != 0), sem="relaxed")
    tl.atomic_add(back, -parts, placed & (parts != 0), sem="relaxed")


@triton.jit
def move(
    X: tensor, row_step: tensor, col_step: tensor, d: tensor, Factors: tensor, factored: tensor,
    Weights: tensor, weighted: tensor, unit_sums: tensor, Plan: tensor, Centers: tensor, k: tensor,
    Sums: tensor, copies: tensor, Grid: tensor, limbs: tensor, weight_limbs: tensor, stride: tensor, width: tensor,
    Labels: tensor, Moves: tensor, Counts: tensor, n: tensor, Report: tensor,
    P: constexpr, BN: constexpr, BD: constexpr,
) -> None:  # fmt: skip
    """Relabel the rows that moved, and carry their parts from one cluster's sums to another's.

    The parts lie on a grid, so the atomic additions are exact in any order. Programs spread over `copies` of the sums,
    to contend less. `Report` gains the cost saved, the rows of positive weight that moved, and the rows scanned.
    """
    count, p = tl.load(Counts + MOVES), tl.load(Plan + POWER)
    Sums += (tl.program_id(0) % copies).to(tl.int64) * k * width
    gains, moved = tl.zeros([BN], tl.float64), tl.zeros([BN], tl.float64)
    for at in range(tl.program_id(0) * BN, count, tl.num_programs(0) * BN):
        rows, live = listed(Moves, count, at, BN)
        old, new = listed(Moves + n, count, at, BN)[0], listed(Moves + 2 * n, count, at, BN)[0]
        tl.store(Labels + rows, new, live)
        placed = live & (old >= 0)
        old, new = tl.maximum(old, 0).to(tl.int64), new.to(tl.int64)
        to, back = Sums + new * width, Sums + old * width
        starts, factors = locate(X, row_step, Factors, factored, rows)
        weights = tl.load(Weights + rows, when(live, weighted), 1.0)
        scales = tl.where(unit_sums != 0, weights * factors, weights)
        for first in range(0, d, BD):
            columns = first + tl.arange(0, BD)
            values = cells(starts, col_step, columns, d).to(tl.float64)
            compared = values * factors[:, None]
            before = term(compared - cells(Centers + old * d, 1, columns, d), p, P)
            after = term(compared - cells(Centers + new * d, 1, columns, d), p, P)
            gains += tl.where(placed, tl.sum(before - after, 1) * weights, 0.0)
            rest = values * scales[:, None]  # Past the last column it is 0, and so not added.
            for limb in range(limbs):
                rounder, places = tl.load(Grid + limb), (limb * stride + columns)[None, :]
                parts = (rest + rounder) - rounder
                _transfer(to[:, None] + places, back[:, None] + places, parts, live[:, None], placed[:, None])
                rest -= parts
        moved += (live & (weights != 0)).to(tl.float64)
        for limb in range(weight_limbs):
            rounder = tl.load(Grid + limbs + limb)
            part = (weights + rounder) - rounder
            _transfer(to + limbs * stride + limb, back + limbs * stride + limb, part, live, placed)
            weights -= part
        _transfer(to + width - 1, back + width - 1, tl.full([BN], 1.0, tl.float64), live, placed)
    tl.atomic_add(Report, tl.sum(gains, 0), sem="relaxed")
    tl.atomic_add(Report + 1, tl.sum(moved, 0), sem="relaxed")
    tl.atomic_add(Report + 2, tl.load(Counts + WAITING).to(tl.float64), tl.program_id(0) == 0, sem="relaxed")
