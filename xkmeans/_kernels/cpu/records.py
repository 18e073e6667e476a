"""The bundles of arrays that kernels take. Kernels allocate nothing, so all scratch memory is made here."""

import math
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from xkmeans._base.arrays import aligned_zeros
from xkmeans._kernels.contract import Block
from xkmeans._kernels.cpu.target import GROUP, TILE
from xkmeans._kernels.screen import Screen

# Forms of the screen, from fastest to most precise.
INT16, EXPANDED, DIRECT = range(3)
INT16_NORM = 32000.0  # Rows and centres are scaled to this length, so their dot product fits an int32.

# What a thread counts in `Desk.counts`.
GAIN, GAIN_ERROR, MOVED, SCANNED, SCORED, RECHECKED = range(6)

# Columns of `Marks.clusters`. Of a cluster's rows, none is further than RADIUS or has a stored lead above TOP.
WEAR, RADIUS, TOP = range(3)

MOST_APART = 8192  # centres whose distances to one another are worth keeping
CHUNK = 2048  # rows that a thread claims at a time
AHEAD = 4 * TILE  # rows that are prefetched at most
BATCH = 64  # pairs whose reference costs are computed in one go

NOTHING = np.empty(0)


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba compiles apart for read-only and writable arrays, so users' arrays are all the first."""
    view = array.view()
    view.flags.writeable = False
    return view


_NO_VALUES = frozen(NOTHING)


@lru_cache(64)
def _places(wanted: tuple[tuple[int, Any], ...]) -> tuple[list[int], int]:
    sizes = (-(-length * np.dtype(dtype).itemsize // 64) * 64 for length, dtype in wanted)
    *starts, end = accumulate(sizes, initial=128)
    return starts, end + 128


def _private(*wanted: tuple[int, Any]) -> list[np.ndarray]:
    """Zeroed vectors of these lengths and types, on cache lines that no other thread's memory shares."""
    starts, size = _places(wanted)
    memory = aligned_zeros((size,), np.uint8)
    return [np.ndarray(*each, memory, start) for each, start in zip(wanted, starts, strict=True)]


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


class Panel(NamedTuple):
    """The centres as the screen sees them."""

    scale: np.floating  # its type is that of the arithmetic which makes images
    origin: np.ndarray
    slack: np.ndarray
    images: np.ndarray  # (k, d, padded to even)
    packed: np.ndarray  # the images in int16, two to an int32
    units: np.ndarray  # what one int16 step is worth, times -2
    norms: np.ndarray  # squared
    floors: np.ndarray  # the norms, less the share that the form's error could be
    everyone: np.ndarray  # 0 .. k - 1, padded for a whole group
    discounts: np.ndarray  # empty, unless the pass is for runners-up

    @classmethod
    def of(cls, screen: Screen, k: int, d: int) -> "Panel":
        kind = np.float32 if screen.narrow else np.float64
        pairs, (units, norms, floors) = (d + 1) // 2, np.empty((3, k), np.float32)
        return cls(
            kind(screen.scale),
            screen.origin.astype(kind),
            np.array(screen.slack, np.float32),
            np.zeros((k, 2 * pairs), np.float32),
            np.empty((k, pairs), np.int32),
            units,
            norms,
            floors,
            np.arange(k + GROUP, dtype=np.int32) % k,
            NOTHING,
        )


class Desk(NamedTuple):
    """One thread's scratch memory for scanning a tile. The first three hold a row in each lane."""

    tile: np.ndarray
    packed: np.ndarray
    scores: np.ndarray
    lanes: np.ndarray  # see the names below
    winners: np.ndarray
    shortlist: np.ndarray
    pair_rows: np.ndarray
    pair_labels: np.ndarray
    pair_costs: np.ndarray
    lines: np.ndarray  # addresses to prefetch while scoring

    @classmethod
    def of(cls, k: int, d: int) -> "Desk":
        listed = k + TILE + GROUP
        return cls(
            *_private(
                ((d + 1) * TILE, np.float32), ((d + 1) // 2 * TILE, np.int32), (listed * TILE, np.float32),
                (8 * TILE, np.float32), (TILE, np.int32), (listed, np.int32),
                (BATCH, np.int64), (BATCH, np.int32), (BATCH, np.float64),
                (AHEAD * (min(d, 1024) // 8 + 6) + 16, np.int64),
            )
        )  # fmt: skip


# Offsets in `Desk.lanes` of what is known about each row of the tile.
NORM, MARGIN, UNIT_STEP, FENCE, UPPER, LEAD, CEILING = (place * TILE for place in range(7))


class Ledger(NamedTuple):
    """One thread's queues and findings in a pass."""

    unsafe: np.ndarray  # the rows of a chunk that need a scan
    queues: np.ndarray  # rows waiting for a full tile, by label
    lengths: np.ndarray
    counts: np.ndarray
    extremes: np.ndarray  # (k, 3), like `Marks.clusters`
    touched: np.ndarray  # clusters whose sums this thread changed

    @classmethod
    def of(cls, k: int) -> "Ledger":
        labelled = min(k, MOST_APART) + 1
        unsafe, queues, lengths, counts, extremes, touched = _private(
            (CHUNK + 2 * TILE, np.int64), (labelled * TILE, np.int64), (k + 1, np.int64),
            (6, np.float64), (3 * k, np.float64), (k, np.bool_),
        )  # fmt: skip
        return cls(unsafe, queues.reshape(-1, TILE), lengths, counts, extremes.reshape(k, 3), touched)


class Sums(NamedTuple):
    """A `Tally`'s table, or a thread's own, and its `Layout`."""

    table: np.ndarray
    grid: np.ndarray
    weight_grid: np.ndarray
    weights_at: int


class Rest(NamedTuple):
    """Centres that have not moved for a while, and that a scan can mostly leave out. Empty if there are none."""

    resting: np.ndarray  # by label
    sorted: np.ndarray  # the labels of the others, then those of the resting ones
    active: int  # how many others there are
    fences: np.ndarray  # for each row, a lower bound on its distance to the resting centres but its own, or 0


NO_SUMS = Sums(np.empty((0, 0)), NOTHING, NOTHING, 0)
NO_REST = Rest(np.empty(0, np.bool_), np.empty(0, np.int32), 0, np.empty(0, np.float32))


class Bounds(NamedTuple):
    """`Marks` as arrays, and this pass's thresholds. Without leads, a pass only labels."""

    labels: np.ndarray
    leads: np.ndarray
    clusters: np.ndarray
    limits: np.ndarray
    bases: np.ndarray
    drift: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, leads: np.ndarray, clusters: np.ndarray) -> "Bounds":
        k = len(clusters)
        padded = -(-k // TILE) * TILE
        return cls(
            labels,
            leads,
            clusters,
            np.full(k + 32 - k % 32, math.inf, np.float32),
            np.zeros(k + -k % 32, np.float32),
            np.zeros(padded, np.float32),
        )
