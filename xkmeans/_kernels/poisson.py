"""Poisson sampling: each row is kept or not by a number of its own, a hash of its index and of one draw from the host.

So the same rows are kept on any backend and in any chunking.
"""

from typing import Any, NamedTuple

from xkmeans._core.blocks import RowIndex
from xkmeans._core.device import Array

HASHES = 2.0**53  # float64 holds every whole number below this
MULTIPLIERS = 0x5851F42D4C957F2D, 0x2545F4914F6CDD1D  # Odd, with well-spread bits.


class PoissonSample(NamedTuple):
    """Consecutive rows, each to be kept with probability `chance(rates[label], by_cost, cost, weight)`."""

    first: int  # the first row's index in the table, plus the draw
    rates: Array
    by_cost: float
    labels: Array
    costs: Array
    weights: Array

    def chances(self, rows: RowIndex, xp: Any) -> Array:
        def pick(values: Array) -> Array:
            return values[rows] if isinstance(rows, slice) else xp.take(values, rows)

        return chance(xp.take(self.rates, pick(self.labels)), self.by_cost, pick(self.costs), pick(self.weights))


def chance(rate: Any, by_cost: float, cost: Any, weight: Any) -> Any:
    return (rate + by_cost * cost) * weight


def row_hash(state: Any) -> Any:
    """A whole number below HASHES for an int64, or for each in an array. The arithmetic wraps round."""
    state = state * MULTIPLIERS[0]
    state ^= state >> 32
    state *= MULTIPLIERS[1]
    return (state & 0x7FFFFFFFFFFFFFFF) >> 10  # the top 53 bits below the sign
