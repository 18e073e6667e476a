"""The passes over one number a row: exact totals, drawing rows, and renaming labels."""

import math

import numpy as np
from numba import types

from xkmeans._core.exact_sums import DIGIT_BITS, DIGITS, LOWEST_POSITION, LOWEST_TOP, NOT_FINITE
from xkmeans._kernels import poisson
from xkmeans._kernels.numba.compiling import MetricTag, at, called, kernel
from xkmeans._kernels.numba.jobs import claim, fork, join
from xkmeans._kernels.numba.simd import F64, I64, Memory, Value, Variable, call, constant, emitted, most, steps, when
from xkmeans._kernels.numba.target import LANES

_chance = called(poisson.chance)
_row_hash = called(poisson.row_hash)

# The layout of a float64.
_FRACTION_BITS = 52
_EXPONENT_BIAS = 1023


def _weighted(values: Memory, weights: Memory, first: Value, stop: Value) -> Value:
    """LANES values from `first` on, each times its weight, with zeros from `stop` on."""
    some = Variable(values.load_first(first, stop - first, LANES))
    with when(weights.size > 0):
        some.value *= weights.load_first(first, stop - first, LANES)
    return some.value


@emitted(types.float64)
def _largest(values: Memory, weights: Memory, start: Value, stop: Value) -> Value:
    largest = Variable(constant(0.0, F64, LANES))
    for first in steps(start, stop, LANES):
        largest.value = most(_weighted(values, weights, first, stop), largest.value)
    return largest.value.fold(most)


@emitted()
def _add_scaled(
    values: Memory, weights: Memory, start: Value, stop: Value, scale: Value, sums: Memory, top: Value
) -> None:
    """Cut the weighted values, times `scale`, into digits, and add those to `sums` from the place `top` down."""
    totals = [Variable(constant(0.0, F64, LANES)) for _ in range(DIGITS)]
    for first in steps(start, stop, LANES):
        rest = _weighted(values, weights, first, stop) * scale
        for total in totals:
            digit = call("floor", rest)
            total.value += digit
            rest = (rest - digit) * 2.0**DIGIT_BITS
    for place, total in enumerate(totals):
        digit = total.value.fold(Value.__add__)
        is_finite = digit < math.inf
        with when(is_finite):
            sums[top - place] += digit.to(I64)
        with when(~is_finite):
            sums[NOT_FINITE - LOWEST_POSITION] += 1


@called
def add_run(values: np.ndarray, weights: np.ndarray, start: int, stop: int, sums: np.ndarray) -> None:
    """Add a run of weighted values to a row of digits. Empty weights stand for ones."""
    largest = _largest(values, weights, start, stop)
    exponent = int(np.float64(largest).view(np.int64) >> _FRACTION_BITS) - _EXPONENT_BIAS
    top = max(exponent // DIGIT_BITS, LOWEST_TOP)  # the position of the top digit
    scale = np.int64((_EXPONENT_BIAS - top * DIGIT_BITS) << _FRACTION_BITS).view(np.float64)
    _add_scaled(values, weights, start, stop, scale, sums, top - LOWEST_POSITION)


@kernel
def add_digits(
    tag: MetricTag, thread: int, job: np.ndarray, values: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """`Total.of` the weighted values, as a row of digits for each thread."""
    fork(thread, job)
    items = claim(thread, job)
    while len(items):
        add_run(values, weights, items.start, items.stop, sums[thread])
        items = claim(thread, job)
    join(thread, job)


@kernel
def draw(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    first: int,
    by_cost: float,
    rates: np.ndarray,
    labels: np.ndarray,
    costs: np.ndarray,
    weights: np.ndarray,
    kept: np.ndarray,
) -> None:
    """Flag the rows that a `PoissonSample` keeps."""
    fork(thread, job)
    items = claim(thread, job)
    while len(items):
        for row in items:
            chance = _chance(rates[at(labels[at(row)])], by_cost, costs[at(row)], weights[at(row)])
            kept[at(row)] = _row_hash(first + row) / poisson.HASHES < chance
        items = claim(thread, job)
    join(thread, job)


@kernel
def rename(tag: MetricTag, thread: int, job: np.ndarray, labels: np.ndarray, names: np.ndarray) -> None:
    """`Kernels.rename`."""
    fork(thread, job)
    items = claim(thread, job)
    while len(items):
        for row in items:
            labels[at(row)] = names[at(labels[at(row)])]
        items = claim(thread, job)
    join(thread, job)
