"""The bundles of arrays that kernels take. Kernels allocate nothing, so all scratch memory is made here."""

import math
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from xkmeans._core.device import aligned_zeros
from xkmeans._kernels.contract import Block
from xkmeans._kernels.numba.target import LANES, TILE
from xkmeans._kernels.screen import Screen

# Forms of the screen, from fastest to most precise.
INT16, EXPANDED, DIRECT = range(3)
INT16_NORM = 32000.0  # Rows and centres are scaled to this length, so their dot product fits an int32.

# What a thread counts in `ThreadLocals.counts`.
GAIN, GAIN_ERROR, MOVED, UNSAFE, SCANNED, SCORED, RECHECKED = range(7)

# Columns of `AssignmentState.clusters`. Of a cluster's rows, none is further than RADIUS or has a stored lead above TOP.
DRIFT, RADIUS, TOP = range(3)

MOST_MEASURED_CENTERS = 8192  # centres whose distances to one another are worth keeping
CHUNK = 2048  # rows that a thread claims at a time
AHEAD = 4 * TILE  # rows that are prefetched at most
BATCH = 64  # pairs whose reference costs are computed in one go

NOTHING = np.empty(0)
NO_CENTER_DISTANCES = np.empty((0, 0), np.float32)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba compiles apart for read-only and writable arrays, so users' arrays are all the first."""
    view = array.view()
    view.flags.writeable = False
    return view


_NO_VALUES = frozen(NOTHING)


def _padded(length: int, multiple: int) -> int:
    return length + -length % multiple


@lru_cache(64)
def _places(wanted: tuple[tuple[int, Any], ...]) -> tuple[list[int], int]:
    *starts, end = accumulate((_padded(length * np.dtype(dtype).itemsize, 64) for length, dtype in wanted), initial=128)
    return starts, end + 128


def private(threads: int, *wanted: tuple[int, Any]) -> list[Any]:
    """Zeroed vectors of these lengths and types for each thread, on cache lines of its own.

    Returns those of thread 0 and the spacing, from which `sharing.own_copy` finds the others.
    """
    starts, size = _places(wanted)
    memory = aligned_zeros((threads * size,), np.uint8)
    return [*(np.ndarray(*each, memory, start) for each, start in zip(wanted, starts, strict=True)), size]


class Table(NamedTuple):
    """A `Block`. An empty vector stands for ones."""

    X: np.ndarray
    factors: np.ndarray
    weights: np.ndarray
    sum_factors: np.ndarray  # what scales a row before it is added to its cluster's sum

    @classmethod
    def of(cls, block: Block, scale_sums: bool) -> "Table":
        factors, weights = (
            _NO_VALUES if each is None else frozen(np.ascontiguousarray(each))
            for each in (block.factors, block.weights)
        )
        return cls(frozen(block.X), factors, weights, factors if scale_sums else _NO_VALUES)


class PackedCenters(NamedTuple):
    """The centres as the screen sees them, and after them one that is infinitely far, to pad lists with."""

    scale: np.floating  # its type is that of the arithmetic which makes images
    origin: np.ndarray  # and zeros for columns that are read past the end
    slack: np.ndarray
    scaled: np.ndarray  # each padded to an even length
    words: np.ndarray  # the images in int16, two to an int32
    units: np.ndarray  # what one int16 step is worth, times -2
    norms: np.ndarray  # the costs at the origin
    floors: np.ndarray  # the norms, less the share that the form's error could be
    everyone: np.ndarray  # 0 .. k - 1, and TILE of padding
    discounts: np.ndarray  # empty, unless the pass is for runners-up

    @classmethod
    def of(cls, screen: Screen, k: int, d: int) -> "PackedCenters":
        kind = np.float32 if screen.narrow else np.float64
        pairs, (units, norms, floors) = (d + 1) // 2, np.zeros((3, _padded(k + 1, 32)), np.float32)
        origin = np.zeros(d + 3, kind)
        origin[:d] = screen.origin
        return cls(
            kind(screen.scale),
            origin,
            np.array(screen.slack, np.float32),
            np.zeros((k + 1, 2 * pairs), np.float32),
            np.zeros((k + 1, pairs), np.int32),
            units,
            norms,
            floors,
            np.minimum(np.arange(k + TILE, dtype=np.int32), k),
            NOTHING,
        )


class TileScratch(NamedTuple):
    """A thread's scratch memory for scanning a tile. The first three hold a row in each lane."""

    tile: np.ndarray
    words: np.ndarray
    scores: np.ndarray
    used: np.ndarray  # for each word of `words`, zero if it is zero in every row
    word_list: np.ndarray  # the number of words in use; then, if some are not, a list of those that are
    lanes: np.ndarray  # see the names below
    winners: np.ndarray
    shortlist: np.ndarray
    rivals: np.ndarray
    pair_rows: np.ndarray
    pair_labels: np.ndarray
    pair_costs: np.ndarray
    lines: np.ndarray  # addresses to prefetch while scoring
    spacing: int

    @classmethod
    def of(cls, threads: int, k: int, d: int) -> "TileScratch":
        listed, width = k + 2 * TILE, _padded(d, 2 * LANES)
        return cls(
            *private(
                threads, (width * TILE, np.float32), (width // 2 * TILE, np.int32), (listed * TILE, np.float32),
                (width // 2, np.int32), (width // 2 + 2 * LANES, np.int32),
                (9 * TILE, np.float32), (TILE, np.int32), (listed, np.int32),
                (k, np.int32), (BATCH, np.int64), (BATCH, np.int32), (BATCH, np.float64),
                (AHEAD * (min(d, 1024) // 8 + 6) + 16, np.int64),
            )
        )  # fmt: skip


# Offsets in `TileScratch.lanes` of what is known about each row of the tile. BEST and SECOND are scores.
NORM, MARGIN, UNIT_STEP, BEST, SECOND, FENCE, UPPER, GAP, CEILING = (place * TILE for place in range(9))


class ThreadLocals(NamedTuple):
    """A thread's queues and findings in a pass."""

    flags: np.ndarray  # a bit for each row of a chunk that needs a scan
    unsafe: np.ndarray  # those rows, after TILE places of room for rows that go round again
    queues: np.ndarray  # TILE places each, for rows that wait for a full tile
    lengths: np.ndarray
    counts: np.ndarray
    radii: np.ndarray  # by cluster, what the pass found for RADIUS
    tops: np.ndarray  # and for TOP
    touched: np.ndarray  # clusters whose sums this thread changed
    spacing: int

    @classmethod
    def of(cls, threads: int, k: int) -> "ThreadLocals":
        return cls(
            *private(
                threads, (CHUNK // LANES, np.int64), (CHUNK + 2 * TILE, np.int64),
                ((min(k, MOST_MEASURED_CENTERS) + 1) * TILE, np.int64), (k + 1, np.int64),
                (RECHECKED + 1, np.float64), (k, np.float64), (k, np.float64), (k, np.bool_),
            )
        )  # fmt: skip


class Sums(NamedTuple):
    """A `ClusterSums`'s table and its `SumLayout`. Threads but the first add to tables of their own, which start at zero."""

    table: np.ndarray
    spares: np.ndarray
    grid: np.ndarray
    weight_grid: np.ndarray
    weights_at: int


class BestTwoCache(NamedTuple):
    """Each row's best two scores in the last pass. Only the centres that have moved since can change them."""

    scores: np.ndarray  # (n, 2); minus infinity where they are not known. Empty if none are kept.
    moved: np.ndarray  # by label
    listed: np.ndarray  # the labels that moved, and TILE of padding


NO_SUMS = Sums(np.empty((0, 0)), np.empty((0, 0, 0)), NOTHING, NOTHING, 0)
NO_BEST_TWO = BestTwoCache(np.empty((0, 2), np.float32), np.empty(0, np.bool_), np.empty(0, np.int32))


class Bounds(NamedTuple):
    """`AssignmentState` as arrays, and this pass's thresholds. Without leads, a pass only labels."""

    labels: np.ndarray
    gaps: np.ndarray
    clusters: np.ndarray
    limits: np.ndarray
    bases: np.ndarray
    shifts: np.ndarray  # how far each centre has just moved
    unmeasured_shifts: np.ndarray  # and how far since their distances apart were measured

    @classmethod
    def of(cls, labels: np.ndarray, gaps: np.ndarray, clusters: np.ndarray) -> "Bounds":
        k = len(clusters)
        bases, shifts, unmeasured_shifts = np.zeros((3, _padded(k, 32)), np.float32)
        return cls(
            labels, gaps, clusters, np.full(_padded(k + 1, 32), math.inf, np.float32), bases, shifts, unmeasured_shifts
        )
