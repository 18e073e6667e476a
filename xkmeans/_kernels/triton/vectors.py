"""The kernels that take one number a row: exact totals, and drawing rows."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._core import exact_sums
from xkmeans._kernels import poisson
from xkmeans._kernels.triton.rows import when

DIGIT_BITS, DIGITS, LOWEST_TOP = map(constexpr, (exact_sums.DIGIT_BITS, exact_sums.DIGITS, exact_sums.LOWEST_TOP))
LOWEST = constexpr(exact_sums.LOWEST_POSITION)
HASHES = constexpr(poisson.HASHES)
FIRST_MULTIPLIER, SECOND_MULTIPLIER = map(constexpr, poisson.MULTIPLIERS)


@triton.jit
def add_digits(Values: tensor, Weights: tensor, weighted: tensor, Digits: tensor, n: tensor, TILE: constexpr) -> None:
    """`Total.of` the weighted values. `Digits` are int64, from the position `LOWEST` up."""
    for at in range(tl.program_id(0) * TILE.rows, n, tl.num_programs(0) * TILE.rows):
        rows = at + tl.arange(0, TILE.rows)
        values = tl.load(Values + rows, rows < n, 0.0) * tl.load(Weights + rows, when(rows < n, weighted), 1.0)
        exponent = (tl.max(values).to(tl.int64, bitcast=True) >> 52 & 0x7FF) - 1023
        top = tl.maximum(exponent - LOWEST_TOP * DIGIT_BITS, 0) // DIGIT_BITS + LOWEST_TOP
        rest = values * ((1023 - top * DIGIT_BITS) << 52).to(tl.float64, bitcast=True)
        for place in tl.static_range(DIGITS):
            digits = tl.floor(rest)
            tl.atomic_add(Digits + top - LOWEST - place, tl.sum(digits).to(tl.int64), sem="relaxed")
            rest = (rest - digits) * 2.0**DIGIT_BITS


@triton.jit
def flag_drawn(
    Rates: tensor,
    Labels: tensor,
    Costs: tensor,
    Weights: tensor,
    Flags: tensor,
    high: tensor,
    low: tensor,
    by_cost: tensor,
    n: tensor,
    TILE: constexpr,
) -> None:
    """Flag the rows that a `PoissonSample` keeps. Its `first` comes in two halves, so that its size chooses no type."""
    rows = tl.program_id(0) * TILE.rows + tl.arange(0, TILE.rows)
    live = rows < n
    rates = tl.load(Rates + tl.load(Labels + rows, live, 0))
    chances = (rates + by_cost * tl.load(Costs + rows, live, 0.0)) * tl.load(Weights + rows, live, 0.0)
    state = ((high.to(tl.int64) << 32) + low + rows) * FIRST_MULTIPLIER
    state = (state ^ state >> 32) * SECOND_MULTIPLIER
    hashes = (state & 0x7FFFFFFFFFFFFFFF) >> 10
    tl.store(Flags + rows, (hashes.to(tl.float64) * (1 / HASHES) < chances).to(tl.int8), live)
