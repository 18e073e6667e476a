"""Sets of rows as the bits of integers: finding those that need a scan, and listing them."""

from typing import Any

from numba import types

from xkmeans._kernels.numba.prefetching import fetch_beside_bounds
from xkmeans._kernels.numba.simd import Memory, Value, Variable, constant, emitted, steps, where
from xkmeans._kernels.numba.target import LANES, append_flagged, look_up


@emitted(types.int64)
def flag_unsafe(table: Any, bounds: Any, start: Value, stop: Value, flags: Memory) -> Value:
    """For each whole group of LANES rows, note a bit for each whose gap is used up. Returns how many there are."""
    count = Variable(constant(0))
    groups = where(bounds.gaps.size > 0, (stop - start) / LANES, 0)
    for group in steps(0, groups):
        first = start + group * LANES
        fetch_beside_bounds(table, bounds, first)
        limits = look_up(bounds.limits, bounds.labels.load(first, LANES) + 1)
        is_safe = bounds.gaps.load(first, LANES) > limits
        unsafe = (~is_safe).flags()
        flags[group] = unsafe
        count.value += unsafe.bit_count()
    return count.value


@emitted(types.int64)
def list_flagged(flags: Memory, flagged: Value, start: Value, stop: Value, rows: Memory, count: Value) -> Value:
    """Append rows to the `count` in `rows`: by their flags in the first `flagged` groups, and then all.

    Returns the new count, and may write past it. In one loop with `flag_unsafe`, loads would wait for these stores.
    """
    total = Variable(count)
    for group in steps(0, flagged):
        total.value = append_flagged(flags[group], start + group * LANES, rows, total.value)
    rest = start + flagged * LANES
    for first in steps(rest, stop, LANES):
        rows[total.value + first - rest] = constant(range(LANES)) + first
    return total.value + stop - rest


@emitted(types.int64)
def lowest_bit(flags: Value) -> Value:
    """The place of the lowest bit that is set. One must be."""
    return flags.lowest_bit()
