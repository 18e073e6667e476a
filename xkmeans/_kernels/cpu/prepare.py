"""What a pass needs to know of the centres: their images, their distances apart, and the wear from their moves."""

import math

import numpy as np
from numba import types

from xkmeans._base.metrics import Metric
from xkmeans._kernels.bounds import ROUND_DOWN, ROUND_UP
from xkmeans._kernels.cpu.compiling import Kind, at, inlined, kernel
from xkmeans._kernels.cpu.loading import load_centers
from xkmeans._kernels.cpu.records import DIRECT, INT16, INT16_NORM, LEAD, RADIUS, TOP, UPPER, WEAR, Bounds, Desk, Panel
from xkmeans._kernels.cpu.rows import load_part
from xkmeans._kernels.cpu.scoring import kept_share, score_tile
from xkmeans._kernels.cpu.screening import local_wear, store_apart
from xkmeans._kernels.cpu.sharing import START, claim, dismiss, invite, own_copy
from xkmeans._kernels.cpu.simd import F64, Memory, Value, Variable, constant, emitted, steps
from xkmeans._kernels.cpu.target import TILE
from xkmeans._kernels.screen import TINY


@emitted(types.float64)
def _norm_between(metric: Metric, first: Memory, second: Memory, row: Value, scale: Value) -> Value:
    """An upper bound, but for rounding, on the scaled distance between one row of two matrices."""
    total = Variable(constant(0.0, F64, 8))
    for column in steps(0, first.shape[1], 8):
        total.value += metric.term((load_part(first, row, column, 8) - load_part(second, row, column, 8)) * scale)
    return metric.root(total.value.fold(Value.__add__) + first.shape[1].to(F64) * 2.0**-1000)


@emitted(types.float64)
def _cost_at_origin(metric: Metric, images: Memory, row: Value) -> Value:
    total = Variable(constant(0.0, F64, 8))
    for column in steps(0, images.shape[1], 8):
        total.value += metric.term(load_part(images, row, column, 8))
    return total.value.fold(Value.__add__)


@kernel
def draw_centers(kind: Kind, centers: np.ndarray, form: int, panel: Panel) -> None:
    """Fill the panel."""
    k, d = centers.shape
    panel.images[k, 0], panel.floors[k] = np.inf if form == DIRECT else 0.0, np.inf
    for j in range(k):
        center, image, packed = centers[j], panel.images[j], panel.packed[j]
        for f in range(d):
            image[f] = center[f] * np.float64(panel.scale) - panel.origin[f]
        norm = _cost_at_origin(kind, panel.images, j) + d * TINY
        panel.norms[j], panel.floors[j] = norm, norm * kept_share(kind, form, d)
        if form == INT16:
            panel.units[j] = -2 * math.sqrt(norm) / INT16_NORM
            inverse = np.float32(INT16_NORM / math.sqrt(norm))
            for f in range(packed.size):
                low, high = np.rint(image[at(2 * f)] * inverse), np.rint(image[at(2 * f + 1)] * inverse)
                packed[f] = (np.int32(low) & 0xFFFF) | (np.int32(high) << 16)


@inlined
def _find_drift(kind: Kind, centers: np.ndarray, before: np.ndarray, scale: float, drift: np.ndarray) -> None:
    for j in range(len(centers)):
        drift[j] = _norm_between(kind, centers, before, j, scale) * ROUND_UP + 2.0**-120


@inlined
def _wear(bounds: Bounds, j: int, step: float, afresh: bool) -> None:
    """Take `step` off the leads of a cluster, or have all its rows scanned."""
    clusters = bounds.clusters
    clusters[j, WEAR] = 0.0 if afresh else clusters[j, WEAR] + step
    bounds.limits[j + 1] = np.inf if afresh else clusters[j, WEAR] * ROUND_UP
    bounds.bases[j] = clusters[j, WEAR] * ROUND_DOWN


@kernel
def wear_down(kind: Kind, centers: np.ndarray, before: np.ndarray, scale: float, stale: float, bounds: Bounds) -> None:
    """Like `bounds.advance`, for a pass without queues by label. A cluster with no lead left starts afresh."""
    drift, clusters = bounds.drift, bounds.clusters
    _find_drift(kind, centers, before, scale, drift)
    largest = second = 0.0
    for j in range(len(centers)):
        second = max(second, min(largest, drift[j]))
        largest = max(largest, drift[j])
    for j in range(len(centers)):
        step, wear = drift[j] + (second if drift[j] == largest else largest), clusters[j, WEAR]
        _wear(bounds, j, step, step >= clusters[j, TOP] - wear or wear > stale * step)
        clusters[j, RADIUS] = clusters[j, TOP] = np.inf  # Such a pass does not track these.


@kernel
def wear_down_locally(
    kind: Kind,
    thread: int,
    board: np.ndarray,
    centers: np.ndarray,
    before: np.ndarray,
    scale: float,
    stale: float,
    bounds: Bounds,
    form: int,
    panel: Panel,
    desks: Desk,
    apart: np.ndarray,
    measure: bool,
) -> None:
    """`wear_down`, sharpened by `apart`: lower bounds on the distances between centres, which `measure` renews.

    A centre j takes at most drift[a] + drift[j] off a lead in cluster a. It also leaves every row there a lead
    of apart[a, j] - 2 radius, and no row claims more than the cluster's largest lead: so a far centre takes nothing.
    An item is a tile of centres.
    """
    (k, d), clusters, desk = centers.shape, bounds.clusters, own_copy(desks, thread)
    if thread == 0 and board[START] == 0:
        _find_drift(kind, centers, before, scale, bounds.drift)
        for j in range(k):
            bounds.strayed[j] = 0.0 if measure else (bounds.strayed[j] + bounds.drift[j]) * ROUND_UP
    invite(thread, board)
    tiles = claim(thread, board)
    while len(tiles):
        for first in range(tiles.start * TILE, tiles.stop * TILE, TILE):
            labels = range(first, min(first + TILE, k))
            for j in labels:
                clusters[j, RADIUS] += bounds.drift[j]
                lead = max(clusters[j, TOP] - clusters[j, WEAR], 0.0)
                desk.lanes[UPPER + j - first] = (lead + 2 * clusters[j, RADIUS]) * ROUND_UP
            if measure:
                load_centers(kind, form, first, panel, desk)
                score_tile(kind, form, panel, d, k, desk)
                store_apart(kind, form, panel, d, first, desk, apart)
            local_wear(apart, bounds, first, desk)
            for j in labels:
                step, wear = desk.lanes[LEAD + j - first] * ROUND_UP, clusters[j, WEAR]
                lead = max(clusters[j, TOP] - wear, 0.0)
                # A fresh start is free where no lead survives, and it tightens the radius.
                afresh = step >= lead or wear > stale * step or not wear < 4 * lead < np.inf
                _wear(bounds, j, step, afresh)
                if afresh:
                    clusters[j, RADIUS] = clusters[j, TOP] = 0.0
        tiles = claim(thread, board)
    dismiss(thread, board)
