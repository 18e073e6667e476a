"""The bundles of arrays that kernels take. Kernels allocate nothing, so all scratch memory is made here."""

import math
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import CACHE_LINE, aligned_zeros, round_up
from xkmeans._kernels.numba.target import LANES, TILE
from xkmeans._kernels.records import CLUSTER_FACTS
from xkmeans._kernels.screen import Screen

# Forms of the screen, from fastest to most precise.
INT16, EXPANDED, DIRECT = range(3)
INT16_NORM = 32000.0  # Rows and centres are scaled to this length, so their dot product fits an int32.

MOST_MEASURED_CENTERS = 8192  # The distances between more centres would take over 256 MB.
CHUNK = 2048  # rows that a thread claims at a time: enough to hide the cost of a claim
AHEAD = 4 * TILE  # rows that are prefetched at most; more would push the first of them out of the cache
BATCH = 64  # pairs whose reference costs are computed in one go
_LOOK_UP_LANES = 32  # `target.look_up` reads a table this many entries at a time.
_GUARD = 2 * CACHE_LINE  # bytes between the memory of two threads, as processors fetch lines in pairs
_PREFETCHED_COLUMNS = 1024  # The processor's own prefetcher follows a row that is longer.
_KEPT_LAYOUTS = 32  # Laying out scratch memory takes longer than a small pass.

NOTHING = np.empty(0)
NO_CENTERS = np.empty((0, 0))
NO_CENTER_DISTANCES = np.empty((0, 0), np.float32)


class PrivateVectors:
    """Vectors of given lengths and types for each thread, on cache lines of its own."""

    def __init__(self, *wanted: tuple[int, type]) -> None:
        sizes = [round_up(length * np.dtype(dtype).itemsize, CACHE_LINE) for length, dtype in wanted]
        *starts, end = accumulate(sizes, initial=_GUARD)
        self._spacing = end + _GUARD
        self._dtypes = {dtype for _, dtype in wanted}
        self._places = []
        for (length, dtype), start in zip(wanted, starts, strict=True):
            first = start // np.dtype(dtype).itemsize
            self._places.append((dtype, slice(first, first + length)))

    def zeros(self, threads: int) -> list[Any]:
        """Those of thread 0, and then the spacing, from which `jobs.own_copy` finds the others."""
        memory = aligned_zeros((threads * self._spacing,), np.uint8)
        views: dict[type, np.ndarray] = {dtype: memory.view(dtype) for dtype in self._dtypes}
        return [*[views[dtype][place] for dtype, place in self._places], self._spacing]


class DenseTable(NamedTuple):
    """A dense `Block`. An empty vector stands for ones."""

    X: np.ndarray
    factors: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, block: Block) -> "DenseTable":
        return cls(block.cells.array, _optional(block.factors), _optional(block.weights))


def _optional(values: np.ndarray | None) -> np.ndarray:
    return NOTHING if values is None else np.ascontiguousarray(values)


class PackedCenters(NamedTuple):
    """The centres as the screen sees them, and after them one that is infinitely far, to pad lists with."""

    scale: float
    origin: np.ndarray  # and zeros for the three columns that may be read past the end
    narrow_origin: np.ndarray  # the same in float32, for the rows that are scaled in that
    slack: np.ndarray
    scaled: np.ndarray  # the scaled centres, each padded to an even length
    words: np.ndarray  # those in int16, two to an int32
    units: np.ndarray  # what one int16 step is worth, times -2
    norms: np.ndarray  # the costs at the origin
    floors: np.ndarray  # the norms, less the share that the form's error could be
    everyone: np.ndarray  # 0 .. k - 1, and TILE of padding
    discounts: np.ndarray  # those of a `Query`, or empty

    @classmethod
    def of(cls, screen: Screen, k: int, d: int) -> "PackedCenters":
        origin = np.zeros(d + 3)
        origin[:d] = screen.origin
        pairs = (d + 1) // 2
        padded_k = round_up(k + 1, _LOOK_UP_LANES)
        return cls(
            scale=screen.scale,
            origin=origin,
            narrow_origin=origin.astype(np.float32),
            slack=np.array(screen.slack, np.float32),
            scaled=np.zeros((k + 1, 2 * pairs), np.float32),
            words=np.zeros((k + 1, pairs), np.int32),
            units=np.zeros(padded_k, np.float32),
            norms=np.zeros(padded_k, np.float32),
            floors=np.zeros(padded_k, np.float32),
            everyone=np.minimum(np.arange(k + TILE, dtype=np.int32), k),
            discounts=NOTHING,
        )


# Offsets in `TileScratch.lanes` of what is known about each row of the tile.
NORM = 0 * TILE  # its cost at the origin
MARGIN = 1 * TILE  # see `screen`
UNIT_STEP = 2 * TILE  # what one int16 step is worth
BEST = 3 * TILE  # its least score
SECOND = 4 * TILE  # and the next
FENCE = 5 * TILE  # The centres that were not scored are at least this far away.
UPPER = 6 * TILE  # Its nearest centre is at most this far away.
GAP = 7 * TILE  # Hamerly's
CEILING = 8 * TILE  # A centre whose score is above this cannot be its nearest.
_LANE_FACTS = 9


class TileScratch(NamedTuple):
    """A thread's scratch memory for scanning a tile. The first three hold a row in each lane."""

    tile: np.ndarray  # the scaled rows, a column after another
    words: np.ndarray  # those in int16, two columns to an int32
    scores: np.ndarray  # a listed centre after another
    used: np.ndarray  # for each word, zero if it is zero in every row
    word_list: np.ndarray  # the number of words in use; then, if some are not, a list of those that are
    lanes: np.ndarray  # see the offsets above
    winners: np.ndarray  # each row's best centre
    shortlist: np.ndarray  # the centres that are near the tile
    rivals: np.ndarray  # the centres that contend for one row
    pair_rows: np.ndarray  # a batch for `reference_costs`
    pair_labels: np.ndarray
    pair_costs: np.ndarray
    lines: np.ndarray  # addresses to prefetch while scoring
    spacing: int

    @classmethod
    def of(cls, threads: int, k: int, d: int) -> "TileScratch":
        return cls(*cls.vectors(k, d).zeros(threads))

    @staticmethod
    @lru_cache(_KEPT_LAYOUTS)
    def vectors(k: int, d: int) -> PrivateVectors:
        listed = k + 2 * TILE  # with room for padding, and for vector stores that run past it
        width = round_up(d, 2 * LANES)
        lines_per_row = min(d, _PREFETCHED_COLUMNS) // 8 + 6  # of float64; a short row takes some for its ends
        vectors = {
            "tile": (width * TILE, np.float32),
            "words": (width // 2 * TILE, np.int32),
            "scores": (listed * TILE, np.float32),
            "used": (width // 2, np.int32),
            "word_list": (width // 2 + 2 * LANES, np.int32),
            "lanes": (_LANE_FACTS * TILE, np.float32),
            "winners": (TILE, np.int32),
            "shortlist": (listed, np.int32),
            "rivals": (k, np.int32),
            "pair_rows": (BATCH, np.int64),
            "pair_labels": (BATCH, np.int32),
            "pair_costs": (BATCH, np.float64),
            "lines": (AHEAD * lines_per_row + 16, np.int64),
        }
        return PrivateVectors(*vectors.values())


# What a thread counts in `ThreadLocals.counts`.
GAIN, GAIN_ERROR = 0, 1  # the cost that its moves saved, and what that sum has lost to rounding
MOVED = 2  # rows of positive weight that changed cluster
UNSAFE = 3  # rows whose gaps were used up
SCANNED = 4  # rows that were scanned, some of them twice
SCORED = 5  # pairs of a row and a centre
RECHECKED = 6  # rows that the screen left in doubt
COUNTS = 7

# A thread's places in `ThreadLocals.backlog`.
NEXT, END, PREFETCHED = 0, 1, 2  # in `unsafe`: the next row to queue, the end of the rows, and of those prefetched
LAST_QUEUE = 3  # Once all rows are claimed, the highest queue that may still hold some. Until then it is CLAIMING.
CLAIMING = -2


class ThreadLocals(NamedTuple):
    """A thread's queues and findings in a pass."""

    flags: np.ndarray  # a bit for each row of a chunk that needs a scan
    unsafe: np.ndarray  # those rows, after TILE places of room for rows that go round again
    backlog: np.ndarray
    queues: np.ndarray  # TILE places each, for rows that wait for a full tile
    lengths: np.ndarray  # of the queues
    counts: np.ndarray
    radii: np.ndarray  # by cluster, what the pass found for RADIUS
    tops: np.ndarray  # and for TOP
    touched: np.ndarray  # clusters whose sums this thread changed
    spacing: int

    @classmethod
    def of(cls, threads: int, k: int) -> "ThreadLocals":
        return cls(*cls.vectors(k).zeros(threads))

    @staticmethod
    @lru_cache(_KEPT_LAYOUTS)
    def vectors(k: int) -> PrivateVectors:
        vectors = {
            "flags": (CHUNK // LANES, np.int64),
            "unsafe": (CHUNK + 2 * TILE, np.int64),
            "backlog": (LAST_QUEUE + 1, np.int64),
            "queues": ((min(k, MOST_MEASURED_CENTERS) + 1) * TILE, np.int64),
            "lengths": (k + 1, np.int64),
            "counts": (COUNTS, np.float64),
            "radii": (k, np.float64),
            "tops": (k, np.float64),
            "touched": (k, np.bool_),
        }
        return PrivateVectors(*vectors.values())


class Sums(NamedTuple):
    """`ClusterSums` and their layout. Threads but the first add to tables of their own, which start at zero."""

    table: np.ndarray
    spares: np.ndarray
    grid: np.ndarray
    weight_grid: np.ndarray
    weights_at: int
    unit_rows: bool


NO_SUMS = Sums(np.empty((0, 0)), np.empty((0, 0, 0)), NOTHING, NOTHING, 0, False)


class BestTwoCache(NamedTuple):
    """Each row's best two scores in the last pass. Only the centres that have moved since can change them."""

    scores: np.ndarray  # (n, 2); minus infinity where they are not known. Empty until they are first wanted.
    moved: np.ndarray  # by label
    listed: np.ndarray  # the labels that moved, and TILE of padding

    @classmethod
    def of(cls, n: int, k: int) -> "BestTwoCache":
        return cls(np.full((n, 2), -np.inf, np.float32), np.empty(k, np.bool_), np.empty(k + TILE, np.int32))


NO_BEST_TWO = BestTwoCache.of(0, 0)


class Bounds(NamedTuple):
    """An `AssignmentState` as arrays, and this pass's `hamerly.Thresholds`. Without gaps, a pass only labels."""

    labels: np.ndarray
    gaps: np.ndarray
    clusters: np.ndarray
    limits: np.ndarray
    bases: np.ndarray
    shifts: np.ndarray  # how far each centre has just moved
    unmeasured_shifts: np.ndarray  # and how far since the distances between centres were measured

    @classmethod
    def of(cls, labels: np.ndarray, gaps: np.ndarray, clusters: np.ndarray) -> "Bounds":
        padded_k = round_up(len(clusters) + 1, _LOOK_UP_LANES)
        limits = np.zeros(padded_k, np.float32)
        limits[0] = math.inf  # for the label -1
        bases, shifts, unmeasured_shifts = (np.zeros(padded_k, np.float32) for _ in range(3))
        return cls(labels, gaps, clusters, limits, bases, shifts, unmeasured_shifts)


NO_BOUNDS = Bounds.of(np.empty(0, np.int32), np.empty(0, np.float32), np.empty((0, CLUSTER_FACTS)))
