"""What a pass needs to know of the centres: their images, their distances apart, and the wear from their moves."""

import math

import numpy as np
from numba import types

from xkmeans._core.metrics import Metric
from xkmeans._kernels.hamerly import ROUND_DOWN, ROUND_UP
from xkmeans._kernels.numba.bounds import local_drift, store_center_distances
from xkmeans._kernels.numba.compiling import MetricTag, at, inlined, kernel
from xkmeans._kernels.numba.jobs import START, claim, fork, join, own_copy
from xkmeans._kernels.numba.loading import load_centers
from xkmeans._kernels.numba.records import (
    DIRECT,
    DRIFT,
    GAP,
    INT16,
    INT16_NORM,
    RADIUS,
    TOP,
    UPPER,
    Bounds,
    PackedCenters,
    TileScratch,
)
from xkmeans._kernels.numba.rows import load_part
from xkmeans._kernels.numba.scores import kept_share, score_tile
from xkmeans._kernels.numba.simd import F64, Memory, Value, Variable, constant, emitted, steps
from xkmeans._kernels.numba.target import TILE
from xkmeans._kernels.screen import TINY


@emitted(types.float64)
def _norm_between(metric: Metric, first: Memory, second: Memory, row: Value, scale: Value) -> Value:
    """An upper bound, but for rounding, on the scaled distance between one row of two matrices."""
    total = Variable(constant(0.0, F64, 8))
    for column in steps(0, first.shape[1], 8):
        total.value += metric.term((load_part(first, row, column, 8) - load_part(second, row, column, 8)) * scale)
    return metric.root(total.value.fold(Value.__add__) + first.shape[1].to(F64) * 2.0**-1000)


@emitted(types.float64)
def _cost_at_origin(metric: Metric, scaled: Memory, row: Value) -> Value:
    total = Variable(constant(0.0, F64, 8))
    for column in steps(0, scaled.shape[1], 8):
        total.value += metric.term(load_part(scaled, row, column, 8))
    return total.value.fold(Value.__add__)


@kernel
def pack_centers(tag: MetricTag, centers: np.ndarray, form: int, packed: PackedCenters) -> None:
    """Fill the panel."""
    k, d = centers.shape
    packed.scaled[k, 0], packed.floors[k] = np.inf if form == DIRECT else 0.0, np.inf
    for j in range(k):
        center, scaled_row, words = centers[j], packed.scaled[j], packed.words[j]
        for f in range(d):
            scaled_row[f] = center[f] * np.float64(packed.scale) - packed.origin[f]
        norm = _cost_at_origin(tag, packed.scaled, j) + d * TINY
        packed.norms[j], packed.floors[j] = norm, norm * kept_share(tag, form, d)
        if form == INT16:
            packed.units[j] = -2 * math.sqrt(norm) / INT16_NORM
            inverse = np.float32(INT16_NORM / math.sqrt(norm))
            for f in range(words.size):
                low, high = np.rint(scaled_row[at(2 * f)] * inverse), np.rint(scaled_row[at(2 * f + 1)] * inverse)
                words[f] = (np.int32(low) & 0xFFFF) | (np.int32(high) << 16)


@inlined
def _find_shifts(tag: MetricTag, centers: np.ndarray, before: np.ndarray, scale: float, shifts: np.ndarray) -> None:
    for j in range(len(centers)):
        shifts[j] = _norm_between(tag, centers, before, j, scale) * ROUND_UP + 2.0**-120


@inlined
def _wear(bounds: Bounds, j: int, step: float, afresh: bool) -> None:
    """Take `step` off the leads of a cluster, or have all its rows scanned."""
    clusters = bounds.clusters
    clusters[j, DRIFT] = 0.0 if afresh else clusters[j, DRIFT] + step
    bounds.limits[j + 1] = np.inf if afresh else clusters[j, DRIFT] * ROUND_UP
    bounds.bases[j] = clusters[j, DRIFT] * ROUND_DOWN


@kernel
def wear_down(
    tag: MetricTag, centers: np.ndarray, before: np.ndarray, scale: float, stale: float, bounds: Bounds
) -> None:
    """Like `bounds.advance`, for a pass without queues by label. A cluster with no lead left starts afresh."""
    shifts, clusters = bounds.shifts, bounds.clusters
    _find_shifts(tag, centers, before, scale, shifts)
    largest = second = 0.0
    for j in range(len(centers)):
        second = max(second, min(largest, shifts[j]))
        largest = max(largest, shifts[j])
    for j in range(len(centers)):
        step, drift = shifts[j] + (second if shifts[j] == largest else largest), clusters[j, DRIFT]
        _wear(bounds, j, step, step >= clusters[j, TOP] - drift or drift > stale * step)
        clusters[j, RADIUS] = clusters[j, TOP] = np.inf  # Such a pass does not track these.


@kernel
def wear_down_locally(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    centers: np.ndarray,
    before: np.ndarray,
    scale: float,
    stale: float,
    bounds: Bounds,
    form: int,
    packed: PackedCenters,
    scratches: TileScratch,
    center_distances: np.ndarray,
    measure: bool,
) -> None:
    """`wear_down`, sharpened by `center_distances`: lower bounds on the distances between centres, which `measure` renews.

    A centre j takes at most drift[a] + drift[j] off a lead in cluster a. It also leaves every row there a lead
    of apart[a, j] - 2 radius, and no row claims more than the cluster's largest lead: so a far centre takes nothing.
    An item is a tile of centres.
    """
    (k, d), clusters, scratch = centers.shape, bounds.clusters, own_copy(scratches, thread)
    if thread == 0 and job[START] == 0:
        _find_shifts(tag, centers, before, scale, bounds.shifts)
        for j in range(k):
            bounds.unmeasured_shifts[j] = (
                0.0 if measure else (bounds.unmeasured_shifts[j] + bounds.shifts[j]) * ROUND_UP
            )
    fork(thread, job)
    tiles = claim(thread, job)
    while len(tiles):
        for first in range(tiles.start * TILE, tiles.stop * TILE, TILE):
            labels = range(first, min(first + TILE, k))
            for j in labels:
                clusters[j, RADIUS] += bounds.shifts[j]
                gap = max(clusters[j, TOP] - clusters[j, DRIFT], 0.0)
                scratch.lanes[UPPER + j - first] = (gap + 2 * clusters[j, RADIUS]) * ROUND_UP
            if measure:
                load_centers(tag, form, first, packed, scratch)
                score_tile(tag, form, packed, d, k, scratch)
                store_center_distances(tag, form, packed, d, first, scratch, center_distances)
            local_drift(center_distances, bounds, first, scratch)
            for j in labels:
                step, drift = scratch.lanes[GAP + j - first] * ROUND_UP, clusters[j, DRIFT]
                gap = max(clusters[j, TOP] - drift, 0.0)
                # A fresh start is free where no lead survives, and it tightens the radius.
                afresh = step >= gap or drift > stale * step or not drift < 4 * gap < np.inf
                _wear(bounds, j, step, afresh)
                if afresh:
                    clusters[j, RADIUS] = clusters[j, TOP] = 0.0
        tiles = claim(thread, job)
    join(thread, job)
