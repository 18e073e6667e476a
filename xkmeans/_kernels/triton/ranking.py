"""Finding the least scores of a tile of rows, over all centres. This costs more than the scores of narrow rows do.

A score's *key* is its bits as an integer, of which recent cards take the least of three in one instruction. Keys order
as their scores do, except among the negative ones, which all stand for a cost of 0.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.loading import Operands, RowView
from xkmeans._kernels.triton.scores import least_costs, score_tile

_INF_KEY = constexpr(0x7F800000)  # the bits of infinity in float32
_ROW_THREADS = constexpr(4)  # that hold the scores of one row, as tensor cores deal them out


@triton.jit
def best_two(
    view: RowView, operands: Operands, screen: tl.tuple, packed: tl.tuple, P: constexpr, TILE: constexpr
) -> tl.tuple:
    """Each row's two `least_costs`, rounded down, and the centre of the first, from scores of the tensor cores.

    A tile's centres come in pairs. Keep the least key of each *lane*, which is one pair's place in every tile, and of
    each *group*, which is a tile's even or odd centres that one thread holds. The best centre lies in the best lane and
    the best group. The second differs from it in one of those, so it is the second of the lanes or of the groups.
    """
    LANES: constexpr = TILE.centers // 2
    by_lane = tl.full([TILE.rows, LANES], _INF_KEY, tl.int32)
    # For each thread: the keys of its best two groups, and where the best one starts.
    best_group = tl.full([TILE.rows, _ROW_THREADS], _INF_KEY, tl.int32)
    second_group = best_group
    best_start = tl.zeros_like(best_group)
    for at in range(0, packed.k, TILE.centers):
        keys = score_tile(view, operands, screen, packed, at, P, TILE).to(tl.int32, bitcast=True)
        evens, odds = tl.split(tl.reshape(keys, [TILE.rows, LANES, 2]))
        by_lane = tl.minimum(tl.minimum(by_lane, evens), odds)
        even = tl.min(tl.reshape(evens, [TILE.rows, LANES // _ROW_THREADS, _ROW_THREADS]), 1)
        odd = tl.min(tl.reshape(odds, [TILE.rows, LANES // _ROW_THREADS, _ROW_THREADS]), 1)
        least = tl.minimum(even, odd)
        second_group = tl.minimum(second_group, tl.maximum(even, odd))
        second_group = tl.minimum(second_group, tl.maximum(best_group, least))
        is_better = least < best_group
        start = tl.where(odd < even, at + 1, at)
        best_start = tl.where(is_better, start, best_start)
        best_group = tl.minimum(best_group, least)

    by_lane = _with_lanes(by_lane, tl.arange(0, LANES)[None, :], LANES)
    best = tl.min(by_lane, 1)
    second = tl.minimum(_next_above(by_lane, best, 1), tl.min(second_group, 1))
    lane = _lane_of(best, LANES)
    holds_best = tl.arange(0, _ROW_THREADS)[None, :] == lane[:, None] % _ROW_THREADS
    winners = tl.max(tl.where(holds_best, best_start, 0), 1) + 2 * lane
    winners = tl.minimum(winners, packed.k - 1)  # In a tie, the group and the lane may be of different centres.
    return _cost_of(best, LANES, TILE), _cost_of(second, LANES, TILE), winners


@triton.jit
def best_three(
    view: RowView, operands: Operands, screen: tl.tuple, packed: tl.tuple, P: constexpr, TILE: constexpr
) -> tl.tuple:
    """Each row's three `least_costs`, rounded down, and the centres of the first two. A lane is a place in a tile."""
    LANES: constexpr = TILE.centers
    lanes = tl.expand_dims(tl.arange(0, LANES), 1 - TILE.axis)
    best = tl.full([TILE.rows], _INF_KEY, tl.int32)
    second = best
    third = best
    best_tile = tl.zeros_like(best)  # where the tile of that key starts
    second_tile = tl.zeros_like(best)
    for at in range(0, packed.k, TILE.centers):
        keys = score_tile(view, operands, screen, packed, at, P, TILE).to(tl.int32, bitcast=True)
        keys = _with_lanes(keys, lanes, LANES)
        new_best = tl.min(keys, TILE.axis)
        new_second = _next_above(keys, new_best, TILE.axis)
        # Merge this tile's three least keys with those so far, from the third up.
        third = tl.minimum(third, _next_above(keys, new_second, TILE.axis))
        third = tl.minimum(third, tl.minimum(tl.maximum(second, new_best), tl.maximum(best, new_second)))
        is_better = new_best < best
        if_better = tl.where(new_second < best, at, best_tile)
        if_not = tl.where(new_best < second, at, second_tile)
        second_tile = tl.where(is_better, if_better, if_not)
        second = tl.minimum(tl.minimum(second, new_second), tl.maximum(best, new_best))
        best_tile = tl.where(is_better, at, best_tile)
        best = tl.minimum(best, new_best)
    winners = best_tile + _lane_of(best, LANES)
    rivals = second_tile + _lane_of(second, LANES)
    return _cost_of(best, LANES, TILE), _cost_of(second, LANES, TILE), _cost_of(third, LANES, TILE), winners, rivals


@triton.jit
def _with_lanes(keys: tensor, lanes: tensor, LANES: constexpr) -> tensor:
    """Put each key's lane in its last bits, so that one minimum finds both."""
    return (keys & -LANES) | lanes


@triton.jit
def _lane_of(keys: tensor, LANES: constexpr) -> tensor:
    return keys & (LANES - 1)


@triton.jit
def _cost_of(keys: tensor, LANES: constexpr, TILE: constexpr) -> tensor:
    return least_costs((keys & -LANES).to(tl.float32, bitcast=True), TILE)


@triton.jit
def _next_above(keys: tensor, taken: tensor, AXIS: constexpr) -> tensor:
    """Each row's least key above the one that is `taken`. The subtraction wraps the others round to the top."""
    lowest = taken + 1
    excess = (keys - tl.expand_dims(lowest, AXIS)).to(tl.uint32, bitcast=True)
    return tl.min(excess, AXIS).to(tl.int32, bitcast=True) + lowest
