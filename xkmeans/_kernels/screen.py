"""How far a fast, low-precision score can be from the truth.

A screen works on float32 images of rows and centres: scaled by a power of two, so that nothing overflows,
and shifted to an origin among the centres, so that little cancels. With u = 2^-24, and y and c the images:

* Each image is off by at most u times its norm. As |c| <= |y| + |y - c|, their distance is off by at most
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

from xkmeans._core.device import Array, device_of, to_host
from xkmeans._core.metrics import Metric, power
from xkmeans._kernels.contract import Block

UNIT = 2.0**-24
TINY = 2.0**-100  # A column's allowance for float32 underflow, in a cost.
_FLOAT32_SCALES = (2.0**-120, 2.0**120)


class Slack(NamedTuple):
    """A screened distance is within relative * itself + per_norm * |y| + absolute of the true one."""

    relative: float
    per_norm: float
    absolute: float


class Screen(NamedTuple):
    """The image of a row is row * scale - origin, rounded to float32."""

    scale: float
    origin: np.ndarray  # float64
    narrow: bool  # whether float32 arithmetic can compute that image
    slack: Slack


def plan_screen(block: Block, centers: Array, metric: Metric) -> Screen:
    """A screen for this block, and for any centres within a few times the range of these and of the rows."""
    xp, k = device_of(centers).xp, centers.shape[0]
    screen = uncentred_screen(block, max(block.largest, float(xp.max(xp.abs(centers)))), metric)
    some = xp.sort(centers[:: -(-k // 31), :], axis=0)  # A median, so that one far centre costs no precision.
    origin = to_host(some[some.shape[0] // 2, :]) * screen.scale
    return screen._replace(origin=origin.astype(np.float32).astype(np.float64) if screen.narrow else origin)


def uncentred_screen(block: Block, largest: float, metric: Metric) -> Screen:
    """A screen for magnitudes up to `largest`. Its slack holds for any origin, and its own is zero."""
    d = int(block.X.shape[1])
    exponent = math.frexp(max(largest, 1e-200))[1]
    scale = math.ldexp(1.0, int(60 / metric.p) - 2 - exponent)  # No term exceeds 2^60.
    least, most = (scale * factor for factor in _factor_range(block))
    narrow = block.is_single and _FLOAT32_SCALES[0] < least <= most < _FLOAT32_SCALES[1]

    absolute = 4 * metric.root(d * TINY) + scale * metric.root(d * 2.0**-1000)
    if narrow:
        absolute += d * most * 2.0**-125  # Some devices read subnormal input as zero.
    if metric.unit_rows:
        absolute += 8 * UNIT * scale
    relative = (2 * d + (32 if metric.p in (1, 2) else 1024)) * UNIT  # A general root and power round more.
    return Screen(scale, np.zeros(d), narrow, Slack(relative, 6 * UNIT, min(absolute, 2.0**90)))


def _factor_range(block: Block) -> tuple[float, float]:
    if block.factors is None:
        return 1.0, 1.0
    if block.factor_range is None:
        xp = block.device.compute_device.xp
        block.factor_range = float(xp.min(block.factors)), float(xp.max(block.factors))
    return block.factor_range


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
