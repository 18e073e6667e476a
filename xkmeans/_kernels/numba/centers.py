"""What a pass needs to know of the centres: their packed forms, their shifts, and the drift that those add."""

import math

import numpy as np
from numba import types

from xkmeans._core.metrics import Metric
from xkmeans._kernels.hamerly import ROUND_DOWN, ROUND_UP
from xkmeans._kernels.numba.bounds import local_drift, store_center_distances
from xkmeans._kernels.numba.compiling import MetricTag, at, called, inlined, kernel
from xkmeans._kernels.numba.jobs import claim, fork, join, own_copy
from xkmeans._kernels.numba.loading import load_centers
from xkmeans._kernels.numba.records import DIRECT, GAP, INT16, INT16_NORM, UPPER, Bounds, PackedCenters, TileScratch
from xkmeans._kernels.numba.rows import load_part
from xkmeans._kernels.numba.scores import kept_share, score_tile
from xkmeans._kernels.numba.simd import F64, Memory, Value, Variable, constant, emitted, steps
from xkmeans._kernels.numba.target import TILE
from xkmeans._kernels.records import DRIFT, RADIUS, SUM_LANES, TOP
from xkmeans._kernels.screen import LEAST_TERM, TINY

_LEAST_SHIFT = 2.0**-120  # keeps a shift from rounding down to zero in float32
_SPENT = 4  # A cluster whose drift is this many times what is left of its gaps is scanned, which tightens its radius.


@emitted(types.float64)
def _norm_between(metric: Metric, first: Memory, second: Memory, row: Value, scale: Value) -> Value:
    """An upper bound, but for rounding, on the scaled distance between one row of two matrices."""
    total = Variable(constant(0.0, F64, SUM_LANES))
    for column in steps(0, first.shape[1], SUM_LANES):
        differences = load_part(first, row, column, SUM_LANES) - load_part(second, row, column, SUM_LANES)
        total.value += metric.term(differences * scale)
    return metric.root(total.value.fold(Value.__add__) + first.shape[1].to(F64) * LEAST_TERM)


@emitted(types.float64)
def _cost_at_origin(metric: Metric, scaled: Memory, row: Value) -> Value:
    total = Variable(constant(0.0, F64, SUM_LANES))
    for column in steps(0, scaled.shape[1], SUM_LANES):
        total.value += metric.term(load_part(scaled, row, column, SUM_LANES))
    return total.value.fold(Value.__add__)


@inlined
def _pack_center(tag: MetricTag, center: np.ndarray, form: int, packed: PackedCenters, j: int) -> None:
    scaled, words, d = packed.scaled[j], packed.words[j], len(center)
    for column in range(d):
        scaled[column] = center[column] * packed.scale - packed.origin[column]
    norm = _cost_at_origin(tag, packed.scaled, j) + d * TINY
    packed.norms[j] = norm
    packed.floors[j] = norm * kept_share(tag, form, d)
    if form == INT16:
        packed.units[j] = -2 * math.sqrt(norm) / INT16_NORM
        inverse = np.float32(INT16_NORM / math.sqrt(norm))
        for word in range(words.size):
            low = np.int32(np.rint(scaled[at(2 * word)] * inverse))
            high = np.int32(np.rint(scaled[at(2 * word + 1)] * inverse))
            words[word] = (low & 0xFFFF) | (high << 16)


@kernel
def pack_centers(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    tactics: np.ndarray,
    centers: np.ndarray,
    before: np.ndarray,
    packed: PackedCenters,
    shifts: np.ndarray,
) -> None:
    """Fill `packed` and, unless there is no `before`, note how far each centre is from there. An item is a centre."""
    fork(thread, job)
    form, k = tactics[0].form, len(centers)
    items = claim(thread, job)
    while len(items):
        for j in items:
            _pack_center(tag, centers[j], form, packed, j)
            if before.size:
                shifts[j] = _norm_between(tag, centers, before, j, packed.scale) * ROUND_UP + _LEAST_SHIFT
        if items.stop == k:  # The centre that pads lists is infinitely far, whichever cells a row has.
            for column in range(centers.shape[1]):
                packed.scaled[k, column] = np.inf if form == DIRECT else 0.0
            packed.floors[k] = np.inf
        items = claim(thread, job)
    join(thread, job)


@inlined
def _add_to_drift(bounds: Bounds, j: int, increase: float, afresh: bool) -> None:
    """Take `increase` off the gaps of a cluster, or start it `afresh` with a scan of all its rows."""
    drift = 0.0 if afresh else bounds.clusters[j, DRIFT] + increase
    bounds.clusters[j, DRIFT] = drift
    bounds.limits[j + 1] = np.inf if afresh else drift * ROUND_UP
    bounds.bases[j] = drift * ROUND_DOWN


@called
def add_drift(bounds: Bounds, stale_ratio: float) -> None:
    """`hamerly.add_drift`, for a pass without queues by label. A cluster with no gap left starts afresh."""
    shifts, clusters = bounds.shifts, bounds.clusters
    largest = second = 0.0
    for j in range(len(clusters)):
        second = max(second, min(largest, shifts[j]))
        largest = max(largest, shifts[j])
    for j in range(len(clusters)):
        increase = shifts[j] + (second if shifts[j] == largest else largest)
        drift = clusters[j, DRIFT]
        _add_to_drift(bounds, j, increase, increase >= clusters[j, TOP] - drift or drift > stale_ratio * increase)
        clusters[j, RADIUS] = clusters[j, TOP] = np.inf  # Such a pass does not track these.


@called
def note_unmeasured(bounds: Bounds, measures: bool) -> None:
    """Before `add_local_drift`: how far each centre will be from where the distances between centres were measured."""
    for j in range(len(bounds.clusters)):
        bounds.unmeasured_shifts[j] = 0.0 if measures else (bounds.unmeasured_shifts[j] + bounds.shifts[j]) * ROUND_UP


@inlined
def _largest_gap(clusters: np.ndarray, j: int) -> float:
    return max(clusters[j, TOP] - clusters[j, DRIFT], 0.0)


@kernel
def add_local_drift(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    tactics: np.ndarray,
    stale_ratio: np.ndarray,
    d: int,
    bounds: Bounds,
    packed: PackedCenters,
    scratches: TileScratch,
    center_distances: np.ndarray,
) -> None:
    """`add_drift`, sharpened by lower bounds on the distances between centres. An item is a tile of centres.

    A centre j takes at most shift[a] + shift[j] off a gap in cluster a. It also leaves every row there a gap of
    distance[a, j] - 2 radius, and no row claims more than the cluster's largest gap: so a far centre takes nothing.
    """
    fork(thread, job)
    form, clusters, scratch = tactics[0].form, bounds.clusters, own_copy(scratches, thread)
    k = len(clusters)
    tiles = claim(thread, job)
    while len(tiles):
        for first in range(tiles.start * TILE, tiles.stop * TILE, TILE):
            labels = range(first, min(first + TILE, k))
            for j in labels:
                clusters[j, RADIUS] += bounds.shifts[j]
                scratch.lanes[UPPER + j - first] = (_largest_gap(clusters, j) + 2 * clusters[j, RADIUS]) * ROUND_UP
            if tactics[0].measures:
                load_centers(tag, form, first, packed, scratch)
                score_tile(tag, form, packed, d, k, scratch)
                store_center_distances(tag, form, packed, d, first, scratch, center_distances)
            local_drift(center_distances, bounds, first, scratch)
            for j in labels:
                increase = scratch.lanes[GAP + j - first] * ROUND_UP
                drift, gap = clusters[j, DRIFT], _largest_gap(clusters, j)
                afresh = increase >= gap or drift > stale_ratio[0] * increase or not drift < _SPENT * gap < np.inf
                _add_to_drift(bounds, j, increase, afresh)
                if afresh:
                    clusters[j, RADIUS] = clusters[j, TOP] = 0.0
        tiles = claim(thread, job)
    join(thread, job)
