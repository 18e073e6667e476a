"""From a tile's `least_costs` to bounds on its distances. `xkmeans._kernels.screen` and `forms` derive them."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.constants import TINY, UNIT
from xkmeans._kernels.triton.forms import BFLOAT_STEP, FLOOR_SLACK, GROW, length_bounds, norm_error
from xkmeans._kernels.triton.rows import root

_FEW_ROUNDINGS = constexpr(32 * UNIT.value)  # `Slack.relative`, less its share for adding terms directly
_LARGE_COST = constexpr(2.0**126)  # A cost that overflowed float32 is at least this.
_LANE_ERROR = constexpr(2.0**-22)  # for each lane, twice the share of a score that `ranking` overwrites to hold it


@triton.jit
def _slack(norms: tensor, d: tensor, screen: tl.tuple, P: constexpr, TILE: constexpr) -> tl.tuple:
    """The relative slack of a distance, and each row's margin."""
    if TILE.form == "direct":
        relative = screen.relative.to(tl.float32)
    else:
        relative = _FEW_ROUNDINGS
        norms = (norms + d.to(tl.float32) * TINY) * GROW
    margins = root(norms, screen.p, P) * screen.per_norm.to(tl.float32) + screen.absolute.to(tl.float32)
    return relative, margins


@triton.jit
def lower_distance(costs: tensor, norms: tensor, d: tensor, screen: tl.tuple, P: constexpr, TILE: constexpr) -> tensor:
    """A lower bound on the distance that each of `costs` belongs to."""
    relative, margins = _slack(norms, d, screen, P, TILE)
    if TILE.form != "direct":
        costs *= GROW
    return root(tl.minimum(costs, _LARGE_COST), screen.p, P) * (1 - relative) - margins


@triton.jit
def upper_distance(
    costs: tensor,
    labels: tensor,
    norms: tensor,
    d: tensor,
    screen: tl.tuple,
    packed: tl.tuple,
    P: constexpr,
    TILE: constexpr,
) -> tensor:
    """An upper bound on each row's distance to the centre in `labels`, from the cost that `ranking` found there."""
    relative, margins = _slack(norms, d, screen, P, TILE)
    costs *= 1 + TILE.centers * _LANE_ERROR
    if TILE.form != "direct":
        costs = (costs + 2 * _lowering(labels, norms, d, packed, TILE)) * GROW
    return root(costs, screen.p, P) * (1 + relative) + margins


@triton.jit
def _lowering(labels: tensor, norms: tensor, d: tensor, packed: tl.tuple, TILE: constexpr) -> tensor:
    """How much was taken off each cost, to make it a lower bound. Its error can be as large again."""
    FORMS_BEFORE: constexpr = 0 if TILE.form == "half" else 1
    Floors = packed.Floors + 2 * FORMS_BEFORE * packed.padded_k + labels
    floors = tl.load(Floors)
    error_weights = tl.load(Floors + packed.padded_k) * (1 + 2 * BFLOAT_STEP)
    of_row = norms * norm_error(d, TILE) + d.to(tl.float32) * TINY
    return length_bounds(norms, d, TILE) * error_weights + floors * FLOOR_SLACK + of_row
