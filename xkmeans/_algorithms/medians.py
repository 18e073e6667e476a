"""Exact weighted medians of every cluster and column, from a few passes that each return little.

A pass weighs the cells on either side of a pivot and lists those near it. Either the median is among the
listed, or the pass narrows the bracket around it and the next pivot is interpolated. The old centre is the
first pivot, so two passes usually do. The answer does not depend on the pivots.
"""

import numpy as np

from xkmeans._algorithms.passes import weigh, weight_units
from xkmeans._data.rows import Rows
from xkmeans._kernels.contract import HIGH, LEFT, LOW, RIGHT, SPREAD, Pivots, PivotStats

_LIST_ALL = 1 << 14  # cells of a table so small that one pass lists them all
_LISTED_SHARE = 1 / 64  # of a larger table's cells, that a pass aims to list at most


def medians(rows: Rows, start: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, float]:
    """Medians for the clusters of these weights and sizes, and the cost that they save on `start`, to rounding.

    Where a median is an interval, it is the midpoint. An empty cluster stays where it is.
    """
    result, pivots, ones, saved = start.copy(), start, np.ones_like(start), np.zeros_like(start)
    unknown = np.broadcast_to((weights > 0)[:, None], start.shape).copy()
    reach = ones * (np.inf if rows.n * rows.d <= _LIST_ALL else 0.0)
    bracket, budget, passes = None, max(_LIST_ALL, _LISTED_SHARE * rows.n * rows.d), 0
    while unknown.any():
        found = weigh(rows, Pivots(pivots, ones, reach, weight_units(weights) * unknown.any(axis=1)))
        if found.listed is None:  # More cells lay near the pivots than their brackets suggested.
            reach, budget = 0 * ones, budget / 4
            continue
        total = np.where(found.weights > 0, found.weights, 1)[:, None]
        listed = _on_heavy_side(found, found.listed, pivots, total / 2)
        below, through, median = _locate(found, listed, pivots, total / 2)
        over, under = below > total / 2, through < total / 2
        located = unknown & ~over & ~under
        result = np.where(located, median, result)
        saved += found.table[SPREAD] * (bracket is None)
        saved -= located * _spread_at(np.where(located, median, pivots), pivots, found, listed)
        unknown &= over | under
        if bracket is None:  # Half the weight lies within twice the mean distance of any pivot.
            radius = 2.001 * found.table[SPREAD] / total + np.spacing(np.abs(pivots))
            bracket = np.stack([pivots - radius, 0 * ones, pivots + radius, ones])
        bracket[:2] = np.where(unknown & under, [found.table[HIGH], through / total], bracket[:2])
        bracket[2:] = np.where(unknown & over, [found.table[LOW], below / total], bracket[2:])
        passes += 1
        pivots, reach = _next_trial(bracket, unknown, sizes[:, None], budget, halve=passes > 3 and passes % 2 == 0)
    return result, float(saved.sum(axis=1) @ (1 / np.where(weights > 0, weight_units(weights), 1)))


def _on_heavy_side(found: PivotStats, listed: np.ndarray, pivots: np.ndarray, half: np.ndarray) -> np.ndarray:
    """Where over half of the weight is on one side of a pivot, the cells on the other need no sorting."""
    places = listed[:, 0].astype(np.int64)
    heavy = (found.table[RIGHT] > half).astype(float) - (found.table[LEFT] > half)
    return listed.compress((listed[:, 1] - pivots.ravel()[places]) * heavy.ravel()[places] >= 0, axis=0)


def _spread_at(points: np.ndarray, pivots: np.ndarray, found: PivotStats, listed: np.ndarray) -> np.ndarray:
    """The cost of each column at a point that only listed cells part from its pivot."""
    steps, places = points - pivots, listed[:, 0].astype(np.int64)
    toward = np.where(steps > 0, found.table[RIGHT], found.table[LEFT])
    offsets, own_steps = listed[:, 1] - pivots.ravel()[places], steps.ravel()[places]
    overshoot = np.maximum(np.abs(own_steps) - np.abs(offsets), 0) * ((offsets > 0) == (own_steps > 0))
    passed = np.bincount(places, overshoot * listed[:, 2], pivots.size).reshape(pivots.shape)
    return found.table[SPREAD] + np.abs(steps) * (found.weights[:, None] - 2 * toward) + 2 * passed


def _locate(found: PivotStats, listed: np.ndarray, pivots: np.ndarray, half: np.ndarray) -> list[np.ndarray]:
    """The weight below the listed cells, that up to and including them, and the median if it is between the two."""
    table, count = found.table, pivots.size
    on_pivot = (2 * half - table[LEFT] - table[RIGHT]).ravel()
    places, values, weights = listed[:, 0].astype(np.int64), listed[:, 1], listed[:, 2]
    is_left = values < pivots.ravel()[places]
    below = table[LEFT].ravel() - np.bincount(places, weights * is_left, count)
    through = below + on_pivot + np.bincount(places, weights, count)

    # Each column's run, in order: the nearest cell below, the listed ones and the pivot, the nearest cell above.
    every = np.arange(count)
    places = np.concatenate([every, places, every, every])
    values = np.concatenate([table[LOW].ravel(), values, pivots.ravel(), table[HIGH].ravel()])
    weights = np.concatenate([below, weights, on_pivot, np.broadcast_to(4 * half, pivots.shape).ravel() - through])
    order = values.argsort()
    order = order[places[order].astype(np.min_scalar_type(count)).argsort(kind="stable")]
    lengths = np.bincount(places, minlength=count)
    starts = lengths.cumsum() - lengths
    running = (weights[order] * 2.0**52).astype(np.int64).cumsum()  # It may wrap round; differences stay right.
    running -= np.repeat(np.concatenate([[0], running[starts[1:] - 1]]), lengths)
    target = np.repeat(np.broadcast_to(half * 2.0**52, pivots.shape).astype(np.int64), lengths)
    lower, upper = (
        values[order[starts + np.add.reduceat(short, starts)]] for short in (running < target, running <= target)
    )
    with np.errstate(invalid="ignore"):
        return [each.reshape(pivots.shape) for each in (below, through, (lower + upper) / 2)]


def _next_trial(
    bracket: np.ndarray, unknown: np.ndarray, sizes: np.ndarray, budget: float, halve: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Pivots where the weight should reach one half, and a reach that allows for the guess being off."""
    low, low_share, high, high_share = bracket
    width = np.maximum(high_share - low_share, 2.0**-52)
    pivots = low + (high - low) * (0.5 - low_share) / width
    if halve:  # Interpolation can creep; halving the floats in the bracket cannot.
        ordinals = [np.sign(end).astype(np.int64) * np.abs(end).view(np.int64) for end in (low, high)]
        middle = (ordinals[0] >> 1) + (ordinals[1] >> 1)
        pivots = np.sign(middle) * np.abs(middle).view(np.float64)
    rows_off = np.minimum(0.5 - low_share, high_share - 0.5) * sizes
    rows_near = unknown * (0.25 * rows_off + 3 * np.sqrt(np.abs(rows_off)) + 8)
    reach = (high - low) * np.minimum(rows_near / (width * np.maximum(sizes, 1)), 1)
    return np.clip(pivots, low, high), reach * (2 * rows_near.sum() <= budget)
