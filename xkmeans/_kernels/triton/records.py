"""The bundles of arrays and numbers that kernels take. A capital letter marks an array, and 0 or 1 is a flag."""

from typing import NamedTuple

from triton.language import constexpr

from xkmeans._core.device import Array


class Table(NamedTuple):
    """Consecutive rows of a block. Steps are in cells."""

    X: Array
    row_step: int
    col_step: int
    n: int
    d: int
    Factors: Array
    factored: int
    Weights: Array
    weighted: int


class Plan(NamedTuple):
    """The metric's p, and the numbers of a `Screen`."""

    p: float
    scale: float
    relative: float
    per_norm: float
    absolute: float


class PackedCenters(NamedTuple):
    """The centres in every form that a kernel reads; `panel.draw_centers` writes them."""

    Centers: Array  # float64, (k, d)
    Origin: Array  # of the images, in the rows' dtype
    Columns: Array  # float64, transposed: d rows of `column_pitch`, then an overhang that is read but never used
    Images: Array  # float32, likewise
    High: Array  # float16, (padded_k, pitch): minus each h, and zero beyond the centres
    Low: Array  # minus each l
    Addends: Array  # the bits of bfloat16, (2, padded_k, `scores.ADDENDS`): for "half", then for "split"
    Offsets: Array  # float32, (4, padded_k): the offsets and the error weights of "half", then those of "split"
    k: int
    padded_k: int
    pitch: int
    column_pitch: int


class Bounds(NamedTuple):
    """A block's `AssignmentState`, and the vectors of `bounds.advance`. Unless they are `tracked`, there are only the labels."""

    Labels: Array
    Gaps: Array
    Limits: Array
    Bases: Array
    tracked: int


class Sums(NamedTuple):
    """A `ClusterSums` and its `SumLayout`. Programs add to one of several `Copies`, to contend less."""

    Totals: Array
    Copies: Array  # `Totals` itself, if there is only one
    copies: int
    Grid: Array  # the rounders of the rows' limbs, then those of the weights'
    limbs: int
    weight_limbs: int
    stride: int
    width: int
    unit_sums: int  # whether rows are summed at length 1


class Lists(NamedTuple):
    """The rows that one stage of a sweep takes and leaves, and the scratch memory of its programs."""

    Incoming: Array
    Outgoing: Array
    Counts: Array  # the lengths of those two
    Private: Array  # int32; each program has `sweep.PRIVATE_LISTS` lists of `room` entries
    room: int
    Staged: Array  # float16; each program has the images of a tile of rows, if those do not fit its registers


# The log of a descent, a float64 vector: whether it has paused and the steps taken, then an entry for each step of
# a batch. An entry has the gains of the update and of the rows' moves, and how many rows moved and were scanned.
PAUSED, STEPS, ENTRIES = map(constexpr, range(3))
UPDATE_GAIN, MOVE_GAIN, MOVED, SCANNED, ENTRY = map(constexpr, range(5))
BATCH = constexpr(8)  # Steps queued between two reads. Each that is queued in vain takes some 15 microseconds.
