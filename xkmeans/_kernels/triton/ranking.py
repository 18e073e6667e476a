"""Finding the least scores of a tile of rows, over all centres. This costs more than the scores of narrow rows do.

A score's *key* is its bits as an integer, of which recent cards take the least of three in one instruction. Keys order
as their scores do, except among the negative ones, which all stand for a cost of 0.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.scores import View, least_costs, scores

INF_BITS = constexpr(0x7F800000)
THREADS = constexpr(4)  # that hold the scores of one row, as tensor cores deal them out


@triton.jit
def best_two(view: View, known: tl.tuple, plan: tl.tuple, panel: tl.tuple, P: constexpr, TILE: constexpr) -> tl.tuple:
    """Each row's two `least_costs`, rounded down, and the centre of the first, from scores of the tensor cores.

    A tile's centres come in pairs. Keep the least key of each *lane*, which is one pair's place in every tile, and of
    each *group*, which is a tile's even or odd centres that one thread holds. The best centre lies in the best lane and
    the best group. The second differs from it in one of those, so it is the second of the lanes or of the groups.
    """
    LANES: constexpr = TILE.centers // 2
    by_lane = tl.full([TILE.rows, LANES], INF_BITS, tl.int32)
    first = tl.full([TILE.rows, THREADS], INF_BITS, tl.int32)
    second, first_at = first, tl.zeros_like(first)
    for at in range(0, panel.k, TILE.centers):
        keys = scores(view, known, plan, panel, at, P, TILE).to(tl.int32, bitcast=True)
        evens, odds = tl.split(tl.reshape(keys, [TILE.rows, LANES, 2]))
        by_lane = tl.minimum(tl.minimum(by_lane, evens), odds)
        even = tl.min(tl.reshape(evens, [TILE.rows, LANES // THREADS, THREADS]), 1)
        odd = tl.min(tl.reshape(odds, [TILE.rows, LANES // THREADS, THREADS]), 1)
        least = tl.minimum(even, odd)
        second = tl.minimum(tl.minimum(second, tl.maximum(even, odd)), tl.maximum(first, least))
        first_at = tl.where(least < first, tl.where(odd < even, at + 1, at), first_at)
        first = tl.minimum(first, least)
    by_lane = _with_lanes(by_lane, tl.arange(0, LANES)[None, :], LANES)
    best = tl.min(by_lane, 1)
    next_best = tl.minimum(_next_above(by_lane, best, 1), tl.min(second, 1))
    lane = best & (LANES - 1)
    group = tl.max(tl.where(tl.arange(0, THREADS)[None, :] == lane[:, None] % THREADS, first_at, 0), 1)
    labels = tl.minimum(group + 2 * lane, panel.k - 1)  # In a tie, the group and the lane may be of different centres.
    return _cost_of(best, LANES, TILE), _cost_of(next_best, LANES, TILE), labels


@triton.jit
def best_three(view: View, known: tl.tuple, plan: tl.tuple, panel: tl.tuple, P: constexpr, TILE: constexpr) -> tl.tuple:
    """Each row's three `least_costs`, rounded down, and the centres of the first two. A lane is a place in a tile."""
    LANES: constexpr = TILE.centers
    lanes = tl.expand_dims(tl.arange(0, LANES), 1 - TILE.axis)
    first = tl.full([TILE.rows], INF_BITS, tl.int32)
    second, third = first, first
    first_at, second_at = tl.zeros_like(first), tl.zeros_like(first)
    for at in range(0, panel.k, TILE.centers):
        keys = _with_lanes(scores(view, known, plan, panel, at, P, TILE).to(tl.int32, bitcast=True), lanes, LANES)
        one = tl.min(keys, TILE.axis)
        two = _next_above(keys, one, TILE.axis)
        third = tl.minimum(third, _next_above(keys, two, TILE.axis))
        third = tl.minimum(third, tl.minimum(tl.maximum(second, one), tl.maximum(first, two)))
        second_at = tl.where(one < first, tl.where(two < first, at, first_at), tl.where(one < second, at, second_at))
        second = tl.minimum(tl.minimum(second, two), tl.maximum(first, one))
        first_at = tl.where(one < first, at, first_at)
        first = tl.minimum(first, one)
    labels, rivals = first_at + (first & (LANES - 1)), second_at + (second & (LANES - 1))
    return _cost_of(first, LANES, TILE), _cost_of(second, LANES, TILE), _cost_of(third, LANES, TILE), labels, rivals


@triton.jit
def _with_lanes(keys: tensor, lanes: tensor, LANES: constexpr) -> tensor:
    """With its lane in the last bits of a key, one minimum finds both."""
    return (keys & -LANES) | lanes


@triton.jit
def _next_above(keys: tensor, floor: tensor, AXIS: constexpr) -> tensor:
    """Each row's least key above `floor`. The subtraction wraps the others round to the top."""
    step = floor + 1
    above = (keys - tl.expand_dims(step, AXIS)).to(tl.uint32, bitcast=True)
    return tl.min(above, AXIS).to(tl.int32, bitcast=True) + step


@triton.jit
def _cost_of(keys: tensor, LANES: constexpr, TILE: constexpr) -> tensor:
    return least_costs((keys & -LANES).to(tl.float32, bitcast=True), TILE)
