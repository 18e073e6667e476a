"""The passes over one number a row: exact totals, and drawing rows."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.constants import (
    DIGIT_BITS,
    DIGITS,
    FIRST_MULTIPLIER,
    HASHES,
    LOWEST_POSITION,
    LOWEST_TOP,
    SECOND_MULTIPLIER,
)
from xkmeans._kernels.triton.rows import only_if

# The layout of a float64.
_FRACTION_BITS = constexpr(52)
_EXPONENT_MASK = constexpr(0x7FF)
_EXPONENT_BIAS = constexpr(1023)


@triton.jit
def _exponent_of(value: tensor) -> tensor:
    return (value.to(tl.int64, bitcast=True) >> _FRACTION_BITS & _EXPONENT_MASK) - _EXPONENT_BIAS


@triton.jit
def _inverse_power_of_two(exponent: tensor) -> tensor:
    biased = tl.full([], _EXPONENT_BIAS, tl.int64) - exponent
    return (biased << _FRACTION_BITS).to(tl.float64, bitcast=True)


@triton.jit
def add_digits(
    Values: tensor, Weights: tensor, has_weights: tensor, Digits: tensor, n: tensor, TILE: constexpr
) -> None:
    """`Total.of` the weighted values. `Digits` are int64, from LOWEST_POSITION up."""
    for at in range(tl.program_id(0) * TILE.rows, n, tl.num_programs(0) * TILE.rows):
        rows = at + tl.arange(0, TILE.rows)
        values = tl.load(Values + rows, rows < n, 0.0)
        values *= tl.load(Weights + rows, only_if(rows < n, has_weights), 1.0)
        # The position of the top digit. Triton's division truncates, so what is divided must not be negative.
        top = tl.maximum(_exponent_of(tl.max(values)) - LOWEST_TOP * DIGIT_BITS, 0) // DIGIT_BITS + LOWEST_TOP
        rest = values * _inverse_power_of_two(top * DIGIT_BITS)
        for place in tl.static_range(DIGITS):
            digits = tl.floor(rest)
            tl.atomic_add(Digits + top - LOWEST_POSITION - place, tl.sum(digits).to(tl.int64), sem="relaxed")
            rest = (rest - digits) * 2.0**DIGIT_BITS


@triton.jit
def _row_hash(numbers: tensor) -> tensor:
    """`poisson.row_hash`."""
    mixed = numbers * FIRST_MULTIPLIER
    mixed = (mixed ^ mixed >> 32) * SECOND_MULTIPLIER
    return (mixed & 0x7FFFFFFFFFFFFFFF) >> 10


@triton.jit
def flag_drawn(
    Rates: tensor,
    Labels: tensor,
    Costs: tensor,
    Weights: tensor,
    Flags: tensor,
    first_high: tensor,
    first_low: tensor,
    by_cost: tensor,
    n: tensor,
    TILE: constexpr,
) -> None:
    """Flag the rows that a `PoissonSample` keeps. Its `first` comes as two int32, so that its size chooses no type."""
    rows = tl.program_id(0) * TILE.rows + tl.arange(0, TILE.rows)
    live = rows < n
    rates = tl.load(Rates + tl.load(Labels + rows, live, 0))
    chances = (rates + by_cost * tl.load(Costs + rows, live, 0.0)) * tl.load(Weights + rows, live, 0.0)
    first = (first_high.to(tl.int64) << 32) + first_low
    hashes = _row_hash(first + rows)
    tl.store(Flags + rows, (hashes.to(tl.float64) * (1 / HASHES) < chances).to(tl.int8), live)
