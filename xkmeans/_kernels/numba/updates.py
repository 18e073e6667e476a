"""The update half of `lloyd_step`, with its bits: each sum that decides them is added in the same order."""

import math
from typing import NamedTuple

import numpy as np

from xkmeans._core.device import round_up
from xkmeans._core.metrics import LEAST_SQUARED_LENGTH
from xkmeans._kernels.numba.compiling import called, called_in_any_order
from xkmeans._kernels.numba.records import Sums
from xkmeans._kernels.records import SUM_LANES

_round_up = called(round_up)


class Centers(NamedTuple):
    """Arrays of (k, d). The last three are empty where the centres are given, not updated."""

    positions: np.ndarray  # what the rows are compared with
    before: np.ndarray  # the positions of the pass before
    centers: np.ndarray
    last_update: np.ndarray  # the centres as the last update gave them, before momentum
    update: np.ndarray  # as this one does


@called
def _add_limbs(totals: np.ndarray, stride: int, limbs: int, out: np.ndarray) -> None:
    """Add limbs that lie `stride` apart, each as long as `out`. The finest go first, as in `ClusterSums`."""
    finest = totals[(limbs - 1) * stride :]
    for column in range(len(out)):
        out[column] = finest[column]
    for limb in range(limbs - 2, -1, -1):
        coarser = totals[limb * stride :]
        for column in range(len(out)):
            out[column] += coarser[column]


@called
def _squared_length(center: np.ndarray) -> float:
    total = 0.0
    for column in range(len(center)):
        total += center[column] * center[column]
    return total


@called
def _inverse_root(square: float) -> float:
    """See `metrics.inverse_lengths`."""
    return 1.0 / math.sqrt(square) if square > LEAST_SQUARED_LENGTH else 0.0


@called
def _position_factor(center: np.ndarray, unit_rows: bool) -> float:
    return _inverse_root(_squared_length(center)) if unit_rows else 1.0


@called
def find_update(sums: Sums, arrays: Centers) -> tuple[float, float]:
    """Fill in `update`. Returns its total squared shift and its gain; a shift of zero if a cluster is empty."""
    k, d = arrays.update.shape
    stride = _round_up(d, SUM_LANES)
    total_shift = gain = 0.0
    for j in range(k):
        totals, update = sums.table[j], arrays.update[j]
        _add_limbs(totals[sums.weights_at :], 1, sums.weight_grid.size, update[:1])
        weight = update[0]
        if weight == 0:
            return 0.0, 0.0
        _add_limbs(totals, stride, sums.grid.size, update)
        for column in range(d):
            update[column] /= weight
        if sums.unit_rows:
            square = _squared_length(update)
            weight *= math.sqrt(square)  # See `lloyd_step.shift_weights`.
            _turn(update, _inverse_root(square), arrays.centers[j])

        factor = _position_factor(update, sums.unit_rows)
        shift = _squared_shift(update, factor, arrays.positions[j])
        total_shift += shift
        gain += shift * weight
    return total_shift, gain


@called_in_any_order
def _squared_shift(update: np.ndarray, factor: float, position: np.ndarray) -> float:
    """No result depends on its last bits: a step that comes near a limit is measured again."""
    total = 0.0
    for column in range(len(update)):
        difference = update[column] * factor - position[column]
        total += difference * difference
    return total


@called
def _turn(mean: np.ndarray, factor: float, center: np.ndarray) -> None:
    """Scale a mean to length 1, in place. Where the rows cancel, any direction is as good, so the centre stays."""
    for column in range(len(mean)):
        mean[column] = mean[column] * factor if factor > 0 else center[column]


@called
def take_update(arrays: Centers, momentum: float, unit_rows: bool) -> None:
    """Move the centres to `update`, and on by `momentum` times their last move."""
    k, d = arrays.update.shape
    for j in range(k):
        center, update, last_update = arrays.centers[j], arrays.update[j], arrays.last_update[j]
        for column in range(d):
            ahead = (update[column] - last_update[column]) * momentum
            center[column] = update[column] + ahead if momentum else update[column]
        for column in range(d):
            last_update[column] = update[column]
        factor = _position_factor(center, unit_rows)
        position, before = arrays.positions[j], arrays.before[j]
        for column in range(d):
            before[column] = position[column]
            position[column] = center[column] * factor
