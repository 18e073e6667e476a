"""The bundles of arrays and numbers that kernels take, and the layouts of their plain arrays.

A capital letter marks an array. A flag is an integer, 0 or 1. Strides and pitches count cells.
"""

from typing import NamedTuple

from triton.language import constexpr

from xkmeans._core.device import Array


class GpuTable(NamedTuple):
    """Consecutive rows of a dense `Block`."""

    X: Array
    row_stride: int
    column_stride: int
    n: int
    d: int
    Factors: Array
    has_factors: int
    Weights: Array
    has_weights: int


class ScreenNumbers(NamedTuple):
    """The metric's p, and the scale and the slack of a `Screen`."""

    p: float
    scale: float
    relative: float
    per_norm: float
    absolute: float


class GpuCenters(NamedTuple):
    """The centres in every form that a kernel reads. `centers.pack_centers` writes them, in the terms of `forms`."""

    Centers: Array  # float64, (k, d)
    Origin: Array  # of the scaled rows and centres, in the rows' dtype
    Columns: Array  # float64, transposed: d rows of `column_pitch`, then an overhang that is read but never used
    ScaledColumns: Array  # the scaled centres, in float32 and laid out likewise
    High: Array  # float16, (padded_k, pitch): minus each h, and zero beyond the centres
    Low: Array  # minus each l
    Addends: Array  # the bits of bfloat16, (2, padded_k, `forms.ADDENDS`): for "half", then for "split"
    Floors: Array  # float32, (2, 2, padded_k): the floors and the error weights of "half", then those of "split"
    k: int
    padded_k: int
    pitch: int
    column_pitch: int


class GpuBounds(NamedTuple):
    """An `AssignmentState` as arrays, and this pass's `hamerly.Thresholds`. Without gaps, a pass only labels."""

    Labels: Array
    Gaps: Array
    Limits: Array
    Bases: Array
    has_gaps: int


class GpuSums(NamedTuple):
    """`ClusterSums` and their layout. Programs add to one of several `Copies`, to contend less."""

    Totals: Array
    Copies: Array  # `Totals` itself, if there is only one
    copies: int
    Grid: Array  # the rounders of the rows' limbs, then those of the weights'
    limbs: int
    weight_limbs: int
    stride: int
    width: int
    unit_rows: int


class StageLists(NamedTuple):
    """The rows that one stage of a sweep takes and leaves, and the scratch memory of its programs."""

    Incoming: Array
    Outgoing: Array
    Counts: Array  # the lengths of those two
    Scratch: Array  # int32; each program has `lists.OWN_LISTS` lists of `room` entries
    room: int
    Staged: Array  # float16; each program has a tile of scaled rows, if those do not fit its registers


STAGE_COUNTS = constexpr(64)  # Room for the length of each stage's list: three stages to a slab, and 21 slabs.

# The planes of a descent's centres, each (k, d). They are in the order of the fields of `StepsTaken`.
CENTERS = constexpr(0)
POSITIONS = constexpr(1)
UPDATE = constexpr(2)  # the centres as the update gave them, before momentum
CENTER_PLANES = constexpr(3)

# The rows of `Shifts`, each with an entry for every centre.
SHIFT_COST = constexpr(0)  # the cost between its last two positions, in the screen's units
SQUARED_SHIFT = constexpr(1)  # that of the update alone; minus infinity if the cluster is empty
SHIFT_GAIN = constexpr(2)  # the cost that the update saves
SHIFT_FACTS = constexpr(3)

# The log of a descent is a float64 vector: a head, and then an entry for each step between two reads.
PAUSED = constexpr(0)  # Once it is set, the steps that are still queued do nothing.
STEPS = constexpr(1)  # how many have been taken
FIRST_ENTRY = constexpr(2)
STEPS_PER_READ = constexpr(8)  # More would save reads, but each step that is queued in vain costs its launches.

# The places in an entry of the log.
UPDATE_GAIN = constexpr(0)  # the cost that the update saved
MOVE_GAIN = constexpr(1)  # and that the rows' moves did
MOVED = constexpr(2)  # rows of positive weight that changed cluster
SCANNED = constexpr(3)  # rows that were scanned
ENTRY_SIZE = constexpr(4)
