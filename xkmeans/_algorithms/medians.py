"""Exact weighted medians of every cluster and column, from a few passes that each return little.

A pass weighs the cells on either side of a pivot and lists those in a window around it. Either the median is among the
listed, or the pass narrows the bracket around it and the next pivot is interpolated. The old centre is the first pivot,
so two passes usually do. The first windows are guessed from the last update, which spares most clusters the second.
The answer does not depend on the pivots.

A *coordinate* is one column of one cluster. Arrays here are (k, d), with an entry for each.
"""

from typing import NamedTuple

import numpy as np

from xkmeans._algorithms.partition import Clusters
from xkmeans._algorithms.passes import pivot_stats, weight_units
from xkmeans._core.changes import ChangedInputError
from xkmeans._core.device import to_host
from xkmeans._kernels.pivots import HIGH, LEFT, LOW, RIGHT, SPREAD, Pivots, PivotStats

_LIST_ALL = 1 << 14  # cells of a table so small that one pass lists them all
_LISTED_SHARE = 1 / 64  # of a larger table's cells, that a pass aims to list at most: sorting them then costs little
_INTERPOLATED_PASSES = 3  # After this many, every other pivot halves its bracket, so that the search must end.
_SPACING = np.pi  # of n normal values near their median, times n, over their mean distance from it
_MOST_PASSES = 200  # 64 halvings leave one float, and a few passes are lost to lists that overflow.
_WEIGHT_STEPS = 2.0**52  # A weight, or half a sum of weights, is a whole number of these parts of 1.


class _Listed(NamedTuple):
    """The cells in the windows."""

    coordinates: np.ndarray  # cluster * d + column
    values: np.ndarray
    weights: np.ndarray


class _Bracket(NamedTuple):
    """Values between which each median lies, and the shares of the weight that lie below them."""

    low: np.ndarray
    low_share: np.ndarray
    high: np.ndarray
    high_share: np.ndarray


def medians(clusters: Clusters) -> tuple[np.ndarray, float]:
    """The clusters' medians, and the cost that they save on the present centres, to rounding.

    Where a median is an interval, it is the midpoint. An empty cluster stays where it is.
    """
    start, weights, sizes = map(to_host, (clusters.centers, clusters.weights, clusters.sums.sizes()))
    cells, units, ones = clusters.rows.n * clusters.rows.d, weight_units(weights), np.ones_like(start)
    result, saved = start.copy(), np.zeros_like(start)
    unknown = np.broadcast_to((weights > 0)[:, None], start.shape).copy()
    pivots = start
    windows = np.full_like(start, np.inf if cells <= _LIST_ALL else clusters.median_windows)
    most_listed = max(_LIST_ALL, _LISTED_SHARE * cells)
    spacings = np.zeros_like(start)
    bracket = None
    passes = 0
    for _ in range(_MOST_PASSES):
        if not unknown.any():
            clusters.median_windows = _guessed_windows(np.abs(result - start), spacings, most_listed)
            return result, float(saved.sum(axis=1) @ (1 / np.where(weights > 0, units, 1)))
        stats = pivot_stats(clusters.states, Pivots(pivots, ones, windows, units * unknown.any(axis=1)), p=1)
        if stats.listed is None:  # More cells lay near the pivots than their brackets suggested.
            windows = np.zeros_like(start)
            most_listed /= 4
            continue
        passes += 1
        entries, stats = stats.listed, stats._replace(weights=stats.weights.reshape(len(start), -1))
        unknown &= stats.weights > 0
        totals = np.where(stats.weights > 0, stats.weights, 1)
        if bracket is None:
            bracket = _first_bracket(pivots, stats.table[SPREAD] / totals)
            saved += stats.table[SPREAD]
            spacings = _SPACING * stats.table[SPREAD] / totals / np.maximum(sizes, 1)[:, None]

        half = totals / 2
        listed = _on_heavy_side(stats, entries, pivots, half)
        below, through, median = _locate(stats, listed, pivots, half)
        is_lower, is_higher = unknown & (below > half), unknown & (through < half)
        located = unknown & ~is_lower & ~is_higher
        result = np.where(located, median, result)
        saved -= np.where(located, _spread_at(np.where(located, median, pivots), pivots, stats, listed), 0.0)

        unknown = is_lower | is_higher
        bracket = _Bracket(
            low=np.where(is_higher, stats.table[HIGH], bracket.low),
            low_share=np.where(is_higher, through / totals, bracket.low_share),
            high=np.where(is_lower, stats.table[LOW], bracket.high),
            high_share=np.where(is_lower, below / totals, bracket.high_share),
        )
        pivots = _next_pivots(bracket, halve=passes > _INTERPOLATED_PASSES and passes % 2 == 0)
        windows = _next_windows(bracket, unknown, sizes[:, None], most_listed)
    raise ChangedInputError("the passes for its medians disagree")


def _guessed_windows(steps: np.ndarray, spacings: np.ndarray, most_listed: float) -> np.ndarray | float:
    """For the next update, from this one's steps; or none, if they would list too many cells.

    A median moves about as many cells as last time, or as its cluster's others did.
    """
    cells_passed = steps / np.where(spacings > 0, spacings, np.inf)
    cells_ahead = 1.5 * cells_passed + 2 * cells_passed.mean(axis=1, keepdims=True) + 8
    return cells_ahead * spacings if 2 * cells_ahead.sum() <= most_listed else 0.0


def _first_bracket(pivots: np.ndarray, mean_distances: np.ndarray) -> _Bracket:
    """By Markov's inequality, half the weight lies within twice the mean distance of any pivot."""
    radius = 2.001 * mean_distances + np.spacing(np.abs(pivots))
    return _Bracket(pivots - radius, np.zeros_like(pivots), pivots + radius, np.ones_like(pivots))


def _on_heavy_side(stats: PivotStats, entries: np.ndarray, pivots: np.ndarray, half: np.ndarray) -> _Listed:
    """Where over half of the weight is on one side of a pivot, the cells on the other need no sorting."""
    coordinates = entries[:, 0].astype(np.int64)
    heavy_side = (stats.table[RIGHT] > half).astype(float) - (stats.table[LEFT] > half)
    is_kept = (entries[:, 1] - pivots.ravel()[coordinates]) * heavy_side.ravel()[coordinates] >= 0
    kept = entries.compress(is_kept, axis=0)
    return _Listed(kept[:, 0].astype(np.int64), kept[:, 1], kept[:, 2])


def _spread_at(points: np.ndarray, pivots: np.ndarray, stats: PivotStats, listed: _Listed) -> np.ndarray:
    """The cost of each coordinate at a point that only listed cells part from its pivot."""
    steps = points - pivots
    weight_ahead = np.where(steps > 0, stats.table[RIGHT], stats.table[LEFT])
    offsets = listed.values - pivots.ravel()[listed.coordinates]
    own_steps = steps.ravel()[listed.coordinates]
    is_ahead = (offsets > 0) == (own_steps > 0)
    overshoot = np.where(is_ahead, np.maximum(np.abs(own_steps) - np.abs(offsets), 0), 0.0)
    passed = np.bincount(listed.coordinates, overshoot * listed.weights, pivots.size).reshape(pivots.shape)
    return stats.table[SPREAD] + np.abs(steps) * (stats.weights - 2 * weight_ahead) + 2 * passed


def _locate(stats: PivotStats, listed: _Listed, pivots: np.ndarray, half: np.ndarray) -> list[np.ndarray]:
    """The weight below the listed cells, that up to and including them, and the median if it is between the two."""
    table, count = stats.table, pivots.size
    halves = np.broadcast_to(half, pivots.shape).ravel()
    on_pivot = (2 * half - table[LEFT] - table[RIGHT]).ravel()
    is_left = listed.values < pivots.ravel()[listed.coordinates]
    below = table[LEFT].ravel() - np.bincount(listed.coordinates, listed.weights * is_left, count)
    through = below + on_pivot + np.bincount(listed.coordinates, listed.weights, count)

    # The nearest cell on each side stands for all beyond it. The upper one weighs so much that the search ends by it.
    every = np.arange(count)
    runs = _Listed(
        coordinates=np.concatenate([every, listed.coordinates, every, every]),
        values=np.concatenate([table[LOW].ravel(), listed.values, pivots.ravel(), table[HIGH].ravel()]),
        weights=np.concatenate([below, listed.weights, on_pivot, 4 * halves - through]),
    )
    return [each.reshape(pivots.shape) for each in (below, through, _weighted_medians(runs, halves))]


def _weighted_medians(cells: _Listed, halves: np.ndarray) -> np.ndarray:
    """For each coordinate, the value at which its cells' running weight reaches its entry in `halves`."""
    count = len(halves)
    order = cells.values.argsort()
    order = order[cells.coordinates[order].astype(np.min_scalar_type(count)).argsort(kind="stable")]
    lengths = np.bincount(cells.coordinates, minlength=count)
    starts = lengths.cumsum() - lengths
    running = (cells.weights[order] * _WEIGHT_STEPS).astype(np.int64).cumsum()  # If it wraps, differences stay right.
    running -= np.repeat(np.concatenate([[0], running[starts[1:] - 1]]), lengths)
    targets = np.repeat((halves * _WEIGHT_STEPS).astype(np.int64), lengths)
    lower = cells.values[order[starts + np.add.reduceat(running < targets, starts)]]
    upper = cells.values[order[starts + np.add.reduceat(running <= targets, starts)]]
    with np.errstate(invalid="ignore"):  # They are infinite where the median lies outside the window.
        return (lower + upper) / 2


def _share_inside(bracket: _Bracket) -> np.ndarray:
    return np.maximum(bracket.high_share - bracket.low_share, 1 / _WEIGHT_STEPS)


def _next_pivots(bracket: _Bracket, halve: bool) -> np.ndarray:
    """Where the weight should reach one half. Interpolation can creep; halving the floats in the bracket cannot."""
    low, high = bracket.low, bracket.high
    if halve:
        low_rank, high_rank = (np.sign(end).astype(np.int64) * np.abs(end).view(np.int64) for end in (low, high))
        middle = (low_rank >> 1) + (high_rank >> 1)
        pivots = np.sign(middle) * np.abs(middle).view(np.float64)
    else:
        pivots = low + (high - low) * (0.5 - bracket.low_share) / _share_inside(bracket)
    return np.clip(pivots, low, high)


def _next_windows(bracket: _Bracket, unknown: np.ndarray, sizes: np.ndarray, most_listed: float) -> np.ndarray:
    """Windows that allow for the interpolation being off, or none if those would list too many cells."""
    rows_to_go = np.minimum(0.5 - bracket.low_share, bracket.high_share - 0.5) * sizes
    # A quarter for an uneven density, three standard deviations for chance, and a few rows where those are nothing.
    rows_off = np.where(unknown, 0.25 * rows_to_go + 3 * np.sqrt(np.abs(rows_to_go)) + 8, 0.0)
    if 2 * rows_off.sum() > most_listed:
        return np.zeros_like(rows_off)
    rows_inside = _share_inside(bracket) * np.maximum(sizes, 1)
    return (bracket.high - bracket.low) * np.minimum(rows_off / rows_inside, 1)
