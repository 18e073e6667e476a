"""Finding the least scores of a tile of rows, over all centres. This costs as much as the scores of narrow rows do."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.gpu.rows import INF
from xkmeans._kernels.gpu.scores import View, least_costs, scores

INF_BITS = constexpr(0x7F800000)


@triton.jit
def best_two(
    view: View, known: tl.tuple, norms: tensor, plan: tl.tuple, panel: tl.tuple, P: constexpr, TILE: constexpr
) -> tl.tuple:
    """Each row's two `least_costs`, and the centre of the first, for two minima a score.

    Keep the least score of each tile of centres, and of each lane across the tiles. The best centre lies in the best
    tile and the best lane. The second differs from it in one of those, so it is the second of the tiles or the lanes.
    """
    lanes = tl.expand_dims(tl.arange(0, TILE.centers), 1 - TILE.axis)
    first = tl.full([TILE.rows], INF, tl.float32)
    second, first_at = first, tl.zeros([TILE.rows], tl.int32)
    by_lane, _ = tl.broadcast(tl.expand_dims(first, TILE.axis), lanes)
    for at in range(0, panel.k, TILE.centers):
        found = scores(view, known, plan, panel, at, P, TILE)
        by_lane = tl.minimum(by_lane, found)
        least = tl.min(found, TILE.axis)
        second = tl.minimum(second, tl.maximum(first, least))
        first_at = tl.where(least < first, at, first_at)
        first = tl.minimum(first, least)
    lane = tl.min(tl.where(by_lane == tl.expand_dims(first, TILE.axis), lanes, TILE.centers), TILE.axis)
    second = tl.minimum(second, tl.min(tl.where(lanes == tl.expand_dims(lane, TILE.axis), INF, by_lane), TILE.axis))
    labels = tl.minimum(first_at + lane, panel.k - 1)  # In a tie, the tile and the lane may be of different centres.
    return least_costs(first, norms, view.d, TILE), least_costs(second, norms, view.d, TILE), labels


@triton.jit
def best_three(
    view: View, known: tl.tuple, norms: tensor, plan: tl.tuple, panel: tl.tuple, P: constexpr, TILE: constexpr
) -> tl.tuple:
    """Each row's three `least_costs`, rounded down, and the centres of the first two.

    The bits of a cost order as it does. With its lane in the last of them, one integer minimum finds both.
    """
    LANE: constexpr = TILE.centers - 1
    lanes = tl.expand_dims(tl.arange(0, TILE.centers), 1 - TILE.axis)
    first = tl.full([TILE.rows], INF_BITS, tl.int32)
    second, third = first, first
    first_at, second_at = tl.zeros_like(first), tl.zeros_like(first)
    for at in range(0, panel.k, TILE.centers):
        found = scores(view, known, plan, panel, at, P, TILE)
        costs = least_costs(found, tl.expand_dims(norms, TILE.axis), view.d, TILE)
        keys = (costs.to(tl.int32, bitcast=True) & (0x7FFFFFFF - LANE)) | lanes
        one = tl.min(keys, TILE.axis)
        two = _next_above(keys, one, TILE.axis)
        third = tl.minimum(third, _next_above(keys, two, TILE.axis))
        third = tl.minimum(third, tl.minimum(tl.maximum(second, one), tl.maximum(first, two)))
        second_at = tl.where(one < first, tl.where(two < first, at, first_at), tl.where(one < second, at, second_at))
        second = tl.minimum(tl.minimum(second, two), tl.maximum(first, one))
        first_at = tl.where(one < first, at, first_at)
        first = tl.minimum(first, one)
    labels, rivals = first_at + (first & LANE), second_at + (second & LANE)
    return _cost_of(first, LANE), _cost_of(second, LANE), _cost_of(third, LANE), labels, rivals


@triton.jit
def _next_above(keys: tensor, floor: tensor, AXIS: constexpr) -> tensor:
    """Each row's least key above `floor`. The subtraction wraps the others round to the top."""
    step = floor + 1
    above = (keys - tl.expand_dims(step, AXIS)).to(tl.uint32, bitcast=True)
    return tl.min(above, AXIS).to(tl.int32, bitcast=True) + step


@triton.jit
def _cost_of(keys: tensor, LANE: constexpr) -> tensor:
    return (keys & (0x7FFFFFFF - LANE)).to(tl.float32, bitcast=True)
