"""Minkowski centres: in each cluster and column, the point where the pulls from the two sides balance.

The pull of a cell is its weight times |gap|^(p - 1), so the imbalance rises with the centre. Its root is found
for all coordinates at once, by secant steps inside a shrinking bracket. Each step is one pass with exact sums.
"""

import numpy as np

from xkmeans._algorithms.passes import weigh, weight_units
from xkmeans._data.rows import Rows
from xkmeans._kernels.contract import HIGH, LEFT, LOW, RIGHT, Pivots

_PRECISION = 2.0**-36  # as a share of the cells' range


def minimisers(rows: Rows, start: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The centres of least cost for the clusters of these weights. Empty ones stay."""
    p, zeros, occupied = rows.metric.p, np.zeros_like(start), (weights > 0)[:, None]
    extent = weigh(rows, Pivots(start, zeros, zeros, weight_units(weights))).table
    least, greatest = (np.where(occupied, extent[side], start) for side in (LOW, HIGH))
    low, high, pivots = least, greatest, np.clip(start, least, greatest)
    enough = np.maximum((high - low) * _PRECISION, np.spacing(np.maximum(np.abs(low), np.abs(high))))
    unknown, earlier, passes = high > low, None, 0
    while unknown.any():
        furthest = np.maximum(np.maximum(pivots - least, greatest - pivots), 1e-300)
        table = weigh(rows, Pivots(pivots, 1 / furthest, zeros, weight_units(weights) * unknown.any(axis=1))).table
        if p > 2:  # Roots of the pulls are nearly linear in the pivot.
            imbalance = (table[LEFT] ** (1 / (p - 1)) - table[RIGHT] ** (1 / (p - 1))) * furthest
        else:
            imbalance = (table[LEFT] - table[RIGHT]) * furthest ** (p - 1)
        low = np.where(unknown & (imbalance <= 0), pivots, low)
        high = np.where(unknown & (imbalance >= 0), pivots, high)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            if earlier is None:
                step = -np.sign(imbalance) * (greatest - least) / 256
            else:
                step = imbalance * (earlier[0] - pivots) / (imbalance - earlier[1])
        passes += 1
        # A step that is too small to matter is lengthened, so that it crosses the root and closes the bracket.
        guess = pivots + np.where(np.abs(step) < enough, np.where(imbalance < 0, enough, -enough), step)
        trusted = (guess > low) & (guess < high) & (passes < 8 or passes % 2 == 0)
        unknown &= high - low > 2 * enough
        earlier, pivots = (pivots, imbalance), np.where(unknown, np.where(trusted, guess, (low + high) / 2), pivots)
    return pivots
