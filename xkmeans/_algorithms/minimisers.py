"""Minkowski centres: in each cluster and column, the point where the pulls from the two sides balance.

The pull of a cell is its weight times |offset|^(p - 1), so the imbalance rises with the centre. Its root is found
for all coordinates at once, by secant steps inside a shrinking bracket. Each step is one pass with exact sums.
"""

import numpy as np

from xkmeans._algorithms.partition import Clusters
from xkmeans._algorithms.passes import pivot_stats, weight_units
from xkmeans._core.changes import ChangedInputError
from xkmeans._core.device import to_host
from xkmeans._kernels.pivots import HIGH, LEFT, LOW, RIGHT, Pivots

_PRECISION = 2.0**-36  # as a share of the cells' range. The cost is flat at its minimum, so this does not show in it.
_FIRST_STEP = 1 / 256  # of that range: the old centre is usually near
_SECANT_PASSES = 8  # After this many, every other step halves the bracket, so that the search must end.
_MOST_PASSES = 100  # 36 halvings reach the precision.
_LEAST_RANGE = 1e-300  # has an inverse in float64


def minimisers(clusters: Clusters) -> np.ndarray:
    """The centres of least cost. Those of empty clusters stay."""
    start, weights = to_host(clusters.centers), to_host(clusters.weights)
    least, greatest = _cell_ranges(clusters, start, weights)
    enough = np.maximum((greatest - least) * _PRECISION, np.spacing(np.maximum(np.abs(least), np.abs(greatest))))
    low, high = least, greatest
    pivots = np.clip(start, least, greatest)
    unknown = high > low
    last = None  # the pivots and imbalances of the pass before
    for passes in range(1, _MOST_PASSES):
        if not unknown.any():
            return pivots
        furthest = np.maximum(np.maximum(pivots - least, greatest - pivots), _LEAST_RANGE)
        imbalance = _imbalance(clusters, pivots, furthest, weight_units(weights) * unknown.any(axis=1))
        low = np.where(unknown & (imbalance <= 0), pivots, low)
        high = np.where(unknown & (imbalance >= 0), pivots, high)
        unknown &= high - low > 2 * enough

        if last is None:
            steps = -np.sign(imbalance) * (greatest - least) * _FIRST_STEP
        else:
            steps = _secant_steps(pivots, imbalance, *last)
        # A step that is too small to matter is lengthened, so that it crosses the root and closes the bracket.
        guesses = pivots + np.where(np.abs(steps) < enough, np.where(imbalance < 0, enough, -enough), steps)
        is_trusted = (guesses > low) & (guesses < high) & (passes < _SECANT_PASSES or passes % 2 == 0)
        last = pivots, imbalance
        pivots = np.where(unknown, np.where(is_trusted, guesses, (low + high) / 2), pivots)
    raise ChangedInputError("the passes for its centres disagree")


def _cell_ranges(clusters: Clusters, start: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest cell of each cluster and column; both are `start` where there is none."""
    zeros = np.zeros_like(start)
    table = pivot_stats(clusters.states, Pivots(start, zeros, zeros, weight_units(weights)), clusters.metric.p).table
    is_occupied = table[LOW] <= table[HIGH]
    return np.where(is_occupied, table[LOW], start), np.where(is_occupied, table[HIGH], start)


def _imbalance(clusters: Clusters, pivots: np.ndarray, furthest: np.ndarray, units: np.ndarray) -> np.ndarray:
    """How much harder the cells below each pivot pull than those above. No cell is beyond `furthest` from it."""
    p = clusters.metric.p
    table = pivot_stats(clusters.states, Pivots(pivots, 1 / furthest, np.zeros_like(pivots), units), p).table
    if p > 2:  # Roots of the pulls are nearly linear in the pivot.
        return (table[LEFT] ** (1 / (p - 1)) - table[RIGHT] ** (1 / (p - 1))) * furthest
    return (table[LEFT] - table[RIGHT]) * furthest ** (p - 1)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")  # A step that is not finite leaves its bracket.
def _secant_steps(
    pivots: np.ndarray, imbalance: np.ndarray, last_pivots: np.ndarray, last_imbalance: np.ndarray
) -> np.ndarray:
    return imbalance * (last_pivots - pivots) / (imbalance - last_imbalance)
