"""The kernels that are not part of an assignment: the extent, costs, the seeding update and the balance."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels import contract
from xkmeans._kernels.gpu.rows import cells, locate, reference_costs, reserve, term, when
from xkmeans._kernels.gpu.scores import INF, POWER, SCALE, describe, direct_costs, least_distance, scores

LEFT, RIGHT, SPREAD = constexpr(contract.LEFT), constexpr(contract.RIGHT), constexpr(contract.SPREAD)
LOW, HIGH, BALANCE_ROUNDER = constexpr(contract.LOW), constexpr(contract.HIGH), constexpr(contract.BALANCE_ROUNDER)


@triton.jit
def find_extent(
    X: tensor, row_step: tensor, col_step: tensor, d: tensor, Extents: tensor, n: tensor, BN: constexpr, BD: constexpr
) -> None:
    """For each program, the largest magnitude that it saw, with NaN as infinity, and the least above zero."""
    largest, least = tl.zeros([BN, BD], X.dtype.element_ty), tl.full([BN, BD], INF, X.dtype.element_ty)
    for at in range(tl.program_id(0) * BN, n, tl.num_programs(0) * BN):
        starts = X + tl.minimum(at + tl.arange(0, BN), n - 1).to(tl.int64) * row_step
        for first in range(0, d, BD):
            sizes = tl.abs(cells(starts, col_step, first + tl.arange(0, BD), d))
            largest = tl.maximum(largest, tl.where(sizes < INF, sizes, INF))
            least = tl.minimum(least, tl.where(sizes > 0, sizes, INF))
    tl.store(Extents + 2 * tl.program_id(0), tl.max(largest))
    tl.store(Extents + 2 * tl.program_id(0) + 1, tl.min(least))


@triton.jit
def pair_costs(
    X: tensor, row_step: tensor, col_step: tensor, d: tensor, Factors: tensor, factored: tensor,
    Plan: tensor, Centers: tensor, Which: tensor, picked: tensor, Labels: tensor, Costs: tensor, n: tensor,
    P: constexpr, BN: constexpr,
) -> None:  # fmt: skip
    """The reference cost of each row, or of each in `Which`, at its centre in `Labels`."""
    places = tl.program_id(0).to(tl.int64) * BN + tl.arange(0, BN)
    live = places < n
    rows = tl.where(when(live, 1 - picked), places, tl.load(Which + places, when(live, picked), 0))
    starts, factors = locate(X, row_step, Factors, factored, rows)
    labels = tl.load(Labels + places, live, 0)
    costs = reference_costs(starts, col_step, factors, Centers, labels, d, tl.load(Plan + POWER), P)
    tl.store(Costs + places, costs, live)


@triton.jit
def all_costs(
    X: tensor, row_step: tensor, col_step: tensor, d: tensor, Factors: tensor, factored: tensor,
    Plan: tensor, Columns: tensor, k: tensor, Costs: tensor, n: tensor, P: constexpr, BN: constexpr, BK: constexpr,
) -> None:  # fmt: skip
    """The reference cost of every row at every centre. A program takes one tile."""
    across = tl.cdiv(k, BK)
    rows = tl.program_id(0) // across * BN + tl.arange(0, BN)
    first = tl.program_id(0) % across * BK
    owners = first + tl.arange(0, BK)
    starts, factors = locate(X, row_step, Factors, factored, tl.minimum(rows, n - 1))
    costs = tl.trans(direct_costs((starts, factors, col_step, d), Plan, Columns, first, k, P, BK))
    tl.store(
        Costs + rows.to(tl.int64)[:, None] * k + owners[None, :], costs, (rows < n)[:, None] & (owners < k)[None, :]
    )


@triton.jit
def flag_closer(
    X: tensor, row_step: tensor, col_step: tensor, d: tensor, Factors: tensor, factored: tensor,
    Plan: tensor, Images: tensor, High: tensor, Low: tensor, Offsets: tensor, k: tensor,
    Reach: tensor, Flags: tensor, n: tensor,
    P: constexpr, FORM: constexpr, BN: constexpr, BK: constexpr, BD: constexpr, WHOLE: constexpr, AXIS: constexpr,
) -> None:  # fmt: skip
    """Centres by rows: 1 unless the centre is surely further than the row's `Reach`, in the screen's units."""
    places = tl.program_id(0) * BN + tl.arange(0, BN)
    rows = tl.minimum(places, n - 1)
    if FORM == "split":
        Offsets += 2 * k
    starts, factors = locate(X, row_step, Factors, factored, rows)
    view = starts, (factors * tl.load(Plan + SCALE)).to(X.dtype.element_ty), col_step, d
    known, _, margins = describe(view, Plan, P, FORM, BD, WHOLE)
    reach = tl.expand_dims(tl.load(Reach + rows).to(tl.float32), AXIS)
    margins, along = tl.expand_dims(margins, AXIS), tl.expand_dims(places, AXIS)
    for first in range(0, k, BK):
        owners = first + tl.arange(0, BK)
        found = scores(view, known, Plan, (Images, High, Low, Offsets, k), first, P, FORM, BK, BD, WHOLE)
        near = ~(least_distance(found, margins, Plan, P, FORM) > reach)
        across = tl.expand_dims(owners, 1 - AXIS)
        tl.store(Flags + across.to(tl.int64) * n + along, near.to(tl.int8), (along < n) & (across < k))


@triton.jit
def _on_grid(values: tensor) -> tensor:
    return (values + BALANCE_ROUNDER) - BALANCE_ROUNDER


@triton.jit
def _stretch(Least: tensor, below: tensor, Most: tensor, above: tensor, values: tensor) -> None:
    """Lower a minimum and raise a maximum. A stale look beforehand can only let through an atomic too many."""
    tl.atomic_min(Least, values, values < tl.load(Least, below, -INF), sem="relaxed")
    tl.atomic_max(Most, values, values > tl.load(Most, above, INF), sem="relaxed")


@triton.jit
def weigh(
    X: tensor, row_step: tensor, col_step: tensor, d: tensor, Weights: tensor, weighted: tensor, Labels: tensor,
    Plan: tensor, Probes: tensor, k: tensor, Tables: tensor, Totals: tensor, copies: tensor,
    Listed: tensor, Count: tensor, room: tensor, n: tensor, P: constexpr, BN: constexpr, BD: constexpr,
) -> None:  # fmt: skip
    """`Kernels.balance`, into `copies` of its table. `Probes` holds the four arrays of a `Probe`, end to end."""
    size, copy = tl.cast(k, tl.int64) * d, tl.program_id(0) % copies
    Tables += copy * 5 * size
    for at in range(tl.program_id(0) * BN, n, tl.num_programs(0) * BN):
        rows = at + tl.arange(0, BN)
        labels = tl.load(Labels + rows, rows < n, 0)
        weights = tl.load(Weights + rows, when(rows < n, weighted), 1.0)
        weights = _on_grid(weights * tl.load(Probes + 3 * size + labels, rows < n, 0.0))
        tl.atomic_add(Totals + copy * k + labels, weights, weights > 0, sem="relaxed")
        starts = X + tl.minimum(rows, n - 1).to(tl.int64) * row_step
        for first in range(0, d, BD):
            columns = first + tl.arange(0, BD)
            counted = (weights > 0)[:, None] & (columns < d)[None, :]
            spots = labels.to(tl.int64)[:, None] * d + columns[None, :]
            values = cells(starts, col_step, columns, d).to(tl.float64)
            gaps = (values - tl.load(Probes + spots, counted, 0.0)) * tl.load(Probes + size + spots, counted, 0.0)
            reach = tl.load(Probes + 2 * size + spots, counted, 0.0)
            terms, table = tl.zeros_like(gaps) + weights[:, None], Tables + spots
            lows, highs = table + LOW * size, table + HIGH * size
            if P == 1:
                tl.atomic_add(table + SPREAD * size, terms * tl.abs(gaps), counted, sem="relaxed")
                _stretch(highs, counted & (gaps > reach), lows, counted & (gaps < -reach), values)
            else:
                terms = _on_grid(terms * term(gaps, tl.load(Plan + POWER) - 1, P - 1))
                _stretch(lows, counted, highs, counted, values)
            tl.atomic_add(table + tl.where(gaps < 0, LEFT, RIGHT) * size, terms, counted & (gaps != 0), sem="relaxed")
            near = counted & (gaps != 0) & (tl.abs(gaps) <= reach)
            if tl.max(near.to(tl.int32)) > 0:
                places = tl.reshape(reserve(Count, tl.reshape(near, [BN * BD])), [BN, BD])
                near &= places < room
                tl.store(Listed + 3 * places, spots.to(tl.float64), near)
                tl.store(Listed + 3 * places + 1, values, near)
                tl.store(Listed + 3 * places + 2, weights[:, None], near)
