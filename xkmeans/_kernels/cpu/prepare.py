"""What a pass needs to know of the centres: their images, their distances apart, and the wear from their moves."""

import math

import numpy as np
from numba import types

from xkmeans._base.metrics import Metric
from xkmeans._kernels.bounds import ROUND_DOWN, ROUND_UP
from xkmeans._kernels.cpu.compiling import Kind, at, kernel
from xkmeans._kernels.cpu.loading import load_centers
from xkmeans._kernels.cpu.records import DIRECT, INT16, INT16_NORM, RADIUS, TOP, WEAR, Bounds, Desk, Panel
from xkmeans._kernels.cpu.rows import load_part
from xkmeans._kernels.cpu.scoring import kept_share, score_tile
from xkmeans._kernels.cpu.screening import local_wear, store_apart
from xkmeans._kernels.cpu.sharing import claim, dismiss, invite, own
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


@kernel
def measure_apart(
    kind: Kind, thread: int, board: np.ndarray, form: int, panel: Panel, d: int, desks: Desk, apart: np.ndarray
) -> None:
    """Lower bounds on the distances between centres. An item is a tile of centres."""
    invite(thread, board)
    k, desk = apart.shape[0], own(desks, thread)
    tiles = claim(thread, board)
    while len(tiles):
        for tile in tiles:
            load_centers(kind, form, tile * TILE, panel, desk)
            score_tile(kind, form, panel, d, k, desk)
            store_apart(kind, form, panel, d, tile * TILE, desk, apart)
        tiles = claim(thread, board)
    dismiss(thread, board)


@kernel
def wear_down(
    kind: Kind, centers: np.ndarray, before: np.ndarray, scale: float, stale: float, apart: np.ndarray, bounds: Bounds
) -> None:
    """`bounds.advance`, sharpened by the distances between centres where `apart` has them.

    A centre j takes at most drift[a] + drift[j] off a lead in cluster a. It also leaves every row there a lead
    of apart[a, j] - 2 radius, and no row claims more than the cluster's largest lead: so a far centre takes nothing.
    """
    k, drift, clusters = centers.shape[0], bounds.drift, bounds.clusters
    largest = second = 0.0
    for j in range(k):
        drift[j] = _norm_between(kind, centers, before, j, scale) * ROUND_UP + 2.0**-120
        second = max(second, min(largest, drift[j]))
        largest = max(largest, drift[j])
    for j in range(k):
        step = drift[j] + (second if drift[j] == largest else largest)
        wear, lead = clusters[j, WEAR], max(clusters[j, TOP] - clusters[j, WEAR], 0.0)
        clusters[j, RADIUS] += drift[j]
        if apart.size:
            step = local_wear(apart, j, drift, np.float32((lead + 2 * clusters[j, RADIUS]) * ROUND_UP)) * ROUND_UP
        # A fresh start rescans the whole cluster. It is free where no lead survives, and it tightens the radius.
        if step >= lead or wear > stale * step or (apart.size and not wear < 4 * lead < np.inf):
            clusters[j, WEAR] = clusters[j, RADIUS] = clusters[j, TOP] = 0.0
            bounds.limits[j + 1] = np.inf
        else:
            clusters[j, WEAR] = wear + step
            bounds.limits[j + 1] = (wear + step) * ROUND_UP
        bounds.bases[j] = clusters[j, WEAR] * ROUND_DOWN
        if not apart.size:  # Passes without queues do not track these.
            clusters[j, RADIUS] = clusters[j, TOP] = np.inf
