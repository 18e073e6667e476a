"""Constants from outside this package, wrapped so that kernels can read them. Each is explained where it comes from."""

import math

from triton.language import constexpr

from xkmeans._core import exact_sums, metrics
from xkmeans._kernels import hamerly, pivots, poisson, records, screen
from xkmeans._kernels.triton import tiles

INF = constexpr(math.inf)
WARP = constexpr(tiles.WARP)
LEAST_SQUARED_LENGTH = constexpr(metrics.LEAST_SQUARED_LENGTH)

DIGIT_BITS = constexpr(exact_sums.DIGIT_BITS)
DIGITS = constexpr(exact_sums.DIGITS)
LOWEST_TOP = constexpr(exact_sums.LOWEST_TOP)
LOWEST_POSITION = constexpr(exact_sums.LOWEST_POSITION)

ROUND_UP = constexpr(hamerly.ROUND_UP)
ROUND_DOWN = constexpr(hamerly.ROUND_DOWN)
NEARLY_ALL = constexpr(hamerly.NEARLY_ALL)
STALE_SOON = constexpr(hamerly.STALE_SOON)
STALE_LATE = constexpr(hamerly.STALE_LATE)

LEFT = constexpr(pivots.LEFT)
RIGHT = constexpr(pivots.RIGHT)
SPREAD = constexpr(pivots.SPREAD)
LOW = constexpr(pivots.LOW)
HIGH = constexpr(pivots.HIGH)
PLANES = constexpr(pivots.PLANES)
PIVOT_ROUNDER = constexpr(pivots.PIVOT_ROUNDER)

HASHES = constexpr(poisson.HASHES)
FIRST_MULTIPLIER = constexpr(poisson.MULTIPLIERS[0])
SECOND_MULTIPLIER = constexpr(poisson.MULTIPLIERS[1])

DRIFT = constexpr(records.DRIFT)
CLUSTER_FACTS = constexpr(records.CLUSTER_FACTS)

UNIT = constexpr(screen.UNIT)
TINY = constexpr(screen.TINY)
