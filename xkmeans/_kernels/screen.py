"""How far a fast, low-precision score can be from the truth.

A screen works on *scaled* rows and centres: multiplied by a power of two, so that nothing overflows, shifted to an
origin among the centres, so that little cancels, and rounded to float32. With u = 2^-24, and y and c a scaled row
and centre:

* Each is off by at most u times its norm. As |c| <= |y| + |y - c|, their distance is off by at most
  u |y - c| + 2u |y|. Underflow, and the float32 row factor under cosine, add a constant.
* Adding d terms directly is off by a relative (d + 2) u or less, and so is the root of the sum.
* The expansion |y|^2 + |c|^2 - 2 y.c is off by at most kappa (|y|^2 + |c|^2), where kappa is about 2 (d + 4) u
  in float32. Screens subtract that much, which makes a score a lower bound on the cost.

`Slack` holds these terms, each with a factor of two or more to spare. That also covers the rounding of the
reference cost and of the bounds themselves. A label is trusted only where the bounds leave no doubt.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import Array, to_host
from xkmeans._core.metrics import Metric, power
from xkmeans._core.quirks import LEAST_NORMAL

UNIT = 2.0**-24  # the most by which float32 rounds, as a share
LEAST_TERM = 2.0**-1000  # A column's allowance for float64 underflow, in a cost.
TINY = 2.0**-100  # A column's allowance for float32 underflow, in a cost.
_FLOAT32_SCALES = (2.0**-120, 2.0**120)  # A factor in this range is a normal float32, with room to spare.
_TERM_BITS = 60  # No term exceeds 2^60, so a sum of very many stays far from the end of float32.
_LEAST_LARGEST = 1e-200  # keeps the scale of a table of zeros finite
_MOST_ABSOLUTE = 2.0**90  # already puts every row in doubt, and still is a float32
_ORIGIN_CENTERS = 31  # The median of this many serves as well as that of all.


class Slack(NamedTuple):
    """A screened distance is within relative * itself + per_norm * |y| + absolute of the true one."""

    relative: float
    per_norm: float
    absolute: float


class Screen(NamedTuple):
    """A scaled row is row * scale - origin, rounded to float32."""

    scale: float
    origin: np.ndarray  # float64
    narrow: bool  # whether float32 arithmetic can compute that
    slack: Slack

    def suits(self, block: Block) -> bool:
        """Tuned kernels scale rows in their own dtype, which float32 cannot do at the very ends of its range."""
        return self.narrow or not block.fits_float32


def plan_screen(block: Block, centers: Array, metric: Metric) -> Screen:
    """A screen for this block, and for any centres within a few times the range of these and of the rows."""
    centers = to_host(centers)
    screen = uncentred_screen(block, max(block.largest, float(np.abs(centers).max())), metric)
    some = centers[:: math.ceil(len(centers) / _ORIGIN_CENTERS)].copy()
    some.sort(axis=0)
    origin = some[len(some) // 2] * screen.scale  # A median, so that one far centre costs no precision.
    if screen.narrow:
        origin = origin.astype(np.float32).astype(np.float64)
    return Screen(screen.scale, origin, screen.narrow, screen.slack)


def uncentred_screen(block: Block, largest: float, metric: Metric) -> Screen:
    """A screen for magnitudes up to `largest`. Its slack holds for any origin, and its own is zero."""
    d = block.d
    exponent = math.frexp(max(largest, _LEAST_LARGEST))[1] + 2  # A difference can be twice as large, and centres more.
    scale = math.ldexp(1.0, int(_TERM_BITS / metric.p) - exponent)
    least, most = (scale * factor for factor in block.factor_range)
    narrow = block.fits_float32 and _FLOAT32_SCALES[0] < least <= most < _FLOAT32_SCALES[1]

    absolute = 4 * metric.root(d * TINY) + scale * metric.root(d * LEAST_TERM)
    if narrow:
        absolute += d * most * 2 * LEAST_NORMAL  # Some devices read subnormal input as zero.
    if metric.unit_rows:
        absolute += 8 * UNIT * scale
    other_roundings = 32 if metric.p in (1, 2) else 1024  # A general root and power round more.
    slack = Slack(relative=(2 * d + other_roundings) * UNIT, per_norm=6 * UNIT, absolute=min(absolute, _MOST_ABSOLUTE))
    return Screen(scale, np.zeros(d), narrow, slack)


def dot_error(d: int, unit: float = UNIT) -> float:
    """Kappa, for a dot product whose operations are each off by a relative `unit`."""
    return 2 * (d + 8) * UNIT + 4 * unit


# These three take arrays or SIMD vectors. `margin` is per_norm * |y| + absolute.


def upper_distance(cost: Any, margin: Any, slack: Slack, metric: Metric) -> Any:
    return metric.root(cost) * (1 + slack.relative) + margin


def lower_distance(cost: Any, margin: Any, slack: Slack, metric: Metric) -> Any:
    return metric.root(cost) * (1 - slack.relative) - margin


def cost_to_beat(distance: Any, margin: Any, slack: Slack, metric: Metric) -> Any:
    """The screened cost above which a centre is surely further than `distance`."""
    return power((distance + margin) * (1 + 2 * slack.relative), metric.p)
